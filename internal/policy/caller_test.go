package policy

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/airlock/airlock/internal/fspath"
)

func TestCallersToolchains(t *testing.T) {
	home := tree(t, "w/bin/", "w/out->~/notes", "env/pyvenv.cfg", "env/bin/", "bundle/rg", "notes/diary", "repo/pyvenv.cfg", "repo/.git/", "repo/bin/")
	t.Setenv("PATH", "/usr/bin")
	for name, content := range map[string]string{"bundle/rg": "\x7fELF", "notes/diary": "text", "repo/bin/deploy": "#!/bin/sh"} {
		equal(t, name, os.WriteFile(home+"/"+name, []byte(content), 0o755), nil)
	}
	for _, c := range []struct {
		keys, path, read, want string
		writable               bool
	}{
		{"write: [~/w]", "~/env/bin:~/bundle:/gone:/usr/bin", "~/bundle ~/env", "~/env/bin:~/bundle:/gone:/usr/bin", false},
		// An agent that is tied to its workspace cannot read other files by calling them programs.
		{"write: [~/w]", "~/notes:~/repo/bin:~:~/gone:/proc/self/cwd:/usr/bin", "", "/usr/bin", false},
		{"write: [~/w]", "~/w/out:/usr/bin", "", "~/w/out:/usr/bin", true},
		{"write: [~/w]", "/usr/bin:~/w/bin", "", "/usr/bin:~/w/bin", true},
		{"write: [~/w]", "/proc/self/cwd/../../../usr/bin", "", "/usr/bin", false},
		{"write: [~/w]", "bin:/usr/bin", "", "bin:/usr/bin", true},
		{"any_workspace: true, deny: [~/env]", "~/notes:/usr/bin", "~/notes", "~/notes:/usr/bin", false},
	} {
		caller := map[string]string{"PATH": strings.ReplaceAll(c.path, "~", home), "VIRTUAL_ENV": home + "/repo", "JAVA_HOME": home + "/gone"}
		if strings.HasPrefix(c.keys, "any") {
			delete(caller, "VIRTUAL_ENV")
		}
		m, err := filesystem(t, c.keys+", toolchains: true").ForCaller(caller).Resolve(home, "~/w")
		ours := func(list []string) string {
			return strings.ReplaceAll(strings.Join(slices.DeleteFunc(list, func(s string) bool {
				return !fspath.Within(s, home) && !strings.Contains(s, "="+home) && !strings.HasPrefix(s, "PATH=")
			}), " "), home, "~")
		}
		equal(t, c.path, []any{ours(m.Read), ours(m.Env), m.PathWritable, err}, []any{c.read, "PATH=" + c.want + ":/usr/local/bin:/bin", c.writable, nil})
	}
}

func TestCachesAndSettings(t *testing.T) {
	home := tree(t, "w/planted->~/private", "private/", ".npm/_cacache/", ".cache/pip->~/w/planted", ".cargo/registry/closed/", "moved/pkg/mod/", "go/pkg/mod/",
		".npmrc", ".condarc", ".config/go/env")
	for _, path := range slices.Concat(hostCaches, hostSettings, []toolPath{{variable: "XDG_CACHE_HOME"}, {variable: "XDG_CONFIG_HOME"}}) {
		if path.variable != "" {
			t.Setenv(path.variable, "")
		}
	}
	t.Setenv("GOPATH", home+"/moved:/other")
	m, err := filesystem(t, "toolchains: true, write: [~/w], deny: [~/.npmrc, ~/.condarc, ~/.cargo/registry/closed]").Resolve(home, "")
	equal(t, "caches", []any{m.Caches, err}, []any{map[string]string{".npm/_cacache": home + "/.npm/_cacache", "go/pkg/mod": home + "/moved/pkg/mod"}, nil})
	equal(t, "settings", m.Settings, map[string]string{".npmrc": home + "/.npmrc", ".config/go/env": home + "/.config/go/env"})
	m, _ = filesystem(t, "write: [~/w]").Resolve(home, "")
	equal(t, "without toolchains", len(m.Caches)+len(m.Settings), 0)
}
