//go:build linux

package worker

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/airlock/airlock/worker/internal/sandbox"
)

// javaStore is where a job in an image finds the authorities to trust, in Java's format.
const javaStore = sandbox.RunDir + "/cacerts"

// withJavaTrust points every JVM of an image at javaStore. Covering their own stores would miss one
// that the job installs, and keep its package manager from updating them.
func withJavaTrust(env []string) []string {
	const name = "JAVA_TOOL_OPTIONS="
	own := ""
	for _, pair := range env {
		if options, ok := strings.CutPrefix(pair, name); ok {
			own = " " + options
		}
	}
	return append(env, name+"-Djavax.net.ssl.trustStore="+javaStore+own)
}

// javaStores returns the trust stores of this host's JDKs, free of links.
func javaStores(home string) []string {
	jdks := []string{os.Getenv("JAVA_HOME")}
	if java, err := exec.LookPath("java"); err == nil {
		java, _ = filepath.EvalSymlinks(java)
		jdks = append(jdks, filepath.Dir(filepath.Dir(java)))
	}
	for _, pattern := range []string{
		"/usr/lib/jvm/*", "/usr/lib64/jvm/*", "/usr/java/*", "/usr/local/*", "/opt/*", "/opt/*/*", home + "/.sdkman/candidates/java/*",
		home + "/.jdks/*", home + "/.gradle/jdks/*", home + "/.asdf/installs/java/*", home + "/.local/share/mise/installs/java/*",
	} {
		matches, _ := filepath.Glob(pattern)
		jdks = append(jdks, matches...)
	}
	var stores []string
	for _, jdk := range jdks {
		if filepath.IsAbs(jdk) {
			stores = append(stores, jdk+"/lib/security/cacerts", jdk+"/jre/lib/security/cacerts")
		}
	}
	return existing(stores...)
}

// trustInJava writes a trust store with the proxy's authority into dir, and returns the files that it is
// to cover. A JVM could be told of it in JAVA_TOOL_OPTIONS, but would say so on standard error at each start.
func (w *worker) trustInJava(dir string) (map[string]string, error) {
	file, covers := filepath.Join(dir, "cacerts"), map[string]string{}
	for _, store := range javaStores(w.home) {
		covers[store] = file
	}
	if len(covers) == 0 {
		return nil, nil
	}
	data, err := w.ca.JavaStore()
	if err != nil {
		return nil, err
	}
	return covers, os.WriteFile(file, data, 0o644)
}
