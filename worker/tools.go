//go:build linux

package worker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/airlock/airlock/internal/fspath"
	"github.com/airlock/airlock/internal/policy"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/worker/internal/changeset"
	"github.com/airlock/airlock/worker/internal/sandbox"
	"github.com/airlock/airlock/worker/internal/session"
	"github.com/airlock/airlock/worker/internal/settings"
	"github.com/airlock/airlock/worker/internal/survey/usergit"
	"github.com/airlock/airlock/worker/internal/upper"
)

// npmCopy is where a job finds npm's settings if their usual place is denied.
const npmCopy = ".config/npm/npmrc"

func (p plan) npmDenied() bool {
	_, denied := p.mounts.Denied(filepath.Join(p.home, policy.NpmSettings))
	return denied && p.mounts.Settings[policy.NpmSettings] != ""
}

// copySettings is done for each job, so that it sees the host's changes.
func (p plan) copySettings() (string, error) {
	files := maps.Clone(p.mounts.Settings)
	if len(files) == 0 {
		return "", nil
	}
	if p.npmDenied() {
		files[npmCopy] = files[policy.NpmSettings]
		delete(files, policy.NpmSettings)
	}
	dir, err := settings.Copy(filepath.Join(p.agentDir, "settings"), files)
	if err != nil {
		return "", fmt.Errorf("copy the user's settings: %w", err)
	}
	return dir, nil
}

func (p plan) settingsEnv() []string {
	if !p.npmDenied() {
		return nil
	}
	return []string{"npm_config_userconfig=" + filepath.Join(p.cacheMount(), npmCopy)}
}

// below names what shows through the agent's cache: the user's settings and downloads. So the agent's own files win.
func (p plan) below() map[string]string {
	below := map[string]string{}
	if p.settings != "" {
		below[p.cacheMount()] = p.settings
	}
	for name, dir := range p.mounts.Caches {
		below[filepath.Join(p.cacheMount(), name)] = dir
	}
	return below
}

// inCache reports whether what a job writes in a mount belongs in the agent's cache.
func (p plan) inCache(mount string) bool {
	name, err := filepath.Rel(p.cacheMount(), mount)
	return err == nil && (name == "." || p.mounts.Caches[name] != "") && !slices.Contains(p.roots, mount)
}

// spoolNested spools what a job wrote over one of the host's downloads, as a change to the whole cache.
func (c *collector) spoolNested(mount string, stream io.Reader) error {
	name, err := filepath.Rel(c.plan.cacheMount(), mount)
	if err != nil {
		return err
	}
	nested, nesting := io.Pipe()
	var writing sync.WaitGroup
	writing.Go(func() { _ = nesting.CloseWithError(upper.Nest(nesting, stream, name)) }) // it cannot fail
	err = c.spool(mount, nested)
	_ = nested.Close() // likewise
	writing.Wait()
	return err
}

// keepCache adds what the job wrote in HOME to the agent's cache.
func (w *worker) keepCache(ctx context.Context, p plan, written *collector, j *record.Job) (err error) {
	for _, mount := range slices.Sorted(maps.Keys(written.spools)) {
		if p.inCache(mount) {
			err = errors.Join(err, session.CacheOf(p.agentDir).Keep(ctx, w.store.SpoolFile(written.spools[mount]), j, w.lookup(ctx)))
		}
	}
	return err
}

// gitsOwnFile matches the usual names of git's settings, which a shut home denies with all its hidden files.
var gitsOwnFile = regexp.MustCompile(`/\.git(config|ignore|attributes|message)[^/]*$|/\.config/git/(config|ignore|attributes)[^/]*$`)

func (p plan) gitHost() usergit.Host {
	return usergit.Host{Home: p.home, Getenv: os.Getenv, Denied: func(path string) bool {
		return fspath.WithinAny(path, p.denied) && (!p.mounts.HomeShut || !gitsOwnFile.MatchString(path))
	}}
}

func (p plan) agentAddress() string { return p.job.Agent() + "@airlock.invalid" }

// readGitSettings is done for each job, so that it sees the host's changes.
func (p plan) readGitSettings() usergit.Settings {
	if !p.rules.Sandbox.Filesystem.Toolchains {
		return usergit.Identity(sandbox.GitSettings, p.job.Agent(), p.agentAddress())
	}
	return usergit.Read(p.gitHost(), sandbox.GitSettings, p.job.Agent(), p.agentAddress())
}

// gitNotes says where the job's git did not do as the user's would have.
func (p plan) gitNotes(draft *changeset.Draft) []string {
	return p.git.Notes(p.gitHost(), draft.Before(), draft.After(), draft.Changes(), func(path string) bool {
		target, err := filepath.EvalSymlinks(path)
		shown := fspath.WithinAny(target, slices.Concat(p.roots, p.mounts.Read)) && !fspath.WithinAny(target, p.denied)
		return err != nil || shown // what the host lacks is not missed
	})
}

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
