package install

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/airlock/airlock/integration/internal/hook"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func put(t *testing.T, path, content string) string {
	t.Helper()
	check(t, write(file{path: path}, []byte(content)))
	return path
}

func get(t *testing.T, path string) string {
	t.Helper()
	data, err := read(path)
	check(t, err)
	return string(data)
}

// guard is that of a new user, who has no agent on the PATH.
func guard(t *testing.T, kind string) Guard {
	for name, value := range map[string]string{"HOME": t.TempDir(), "PATH": t.TempDir(), "CLAUDE_CONFIG_DIR": "", "CODEX_HOME": "", "XDG_CONFIG_HOME": ""} {
		t.Setenv(name, value)
	}
	g, err := New(hook.Hook{Kind: kind, Program: "/bin/airlock", Home: t.TempDir()}, "")
	check(t, err)
	return g
}

func install(t *testing.T, g Guard) {
	t.Helper()
	_, err := g.Install(t.Context())
	check(t, err)
}

func remove(t *testing.T, g Guard) {
	t.Helper()
	_, err := g.Remove(t.Context())
	check(t, err)
}

func wantHealth(t *testing.T, g Guard, detail string) {
	t.Helper()
	if found := Check(t.Context(), g.Hook, t.TempDir()); len(found) != 1 || !strings.HasPrefix(found[0].Detail, detail) {
		t.Errorf("want %q, got %+v", detail, found)
	}
}

const own = `{
	"zeta": 12345678901234567890,
	"alpha": "<\u00e9> && x",
	"hooks": {
		"Stop": [],
		"PreToolUse": [
			{
				"matcher": "Bash",
				"hooks": [
					{
						"command": "my-lint"
					}
				]
			}
		]
	}
}
`

func TestRemoveRestoresTheSettings(t *testing.T) {
	for _, content := range []string{own, "\ufeff" + strings.ReplaceAll(own, "\n", "\r\n"), `{"env":{},  "hooks":{}}`} {
		g := guard(t, hook.ClaudeCode)
		put(t, g.Settings(), content)
		install(t, g)
		if now := get(t, g.Settings()); content == own && !strings.HasPrefix(now, own[:strings.LastIndex(own, "\n\t\t]")]) || !strings.Contains(now, g.launcher()) {
			t.Errorf("it became %s", now)
		}
		remove(t, g)
		if get(t, g.Settings()) != content {
			t.Errorf("%s came back as %s", content, get(t, g.Settings()))
		}
	}
	for _, kind := range hook.Kinds() {
		g := guard(t, kind)
		install(t, g)
		remove(t, g)
		for _, path := range append(g.Paths(), g.stateDir()) {
			if _, err := os.Stat(path); err == nil {
				t.Errorf("%s is left", path)
			}
		}
	}
}

func TestRemoveKeepsLaterChanges(t *testing.T) {
	g := guard(t, hook.ClaudeCode)
	put(t, g.Settings(), own)
	install(t, g)
	put(t, g.Settings(), strings.Replace(get(t, g.Settings()), "my-lint", "newer", 1))
	remove(t, g)
	if get(t, g.Settings()) != strings.Replace(own, "my-lint", "newer", 1) {
		t.Error(get(t, g.Settings()))
	}
}

func TestAReleasedHookIsUpgradedInItsPlace(t *testing.T) {
	const released = `{"hooks":{"PreToolUse":[
		{"matcher":"Bash","hooks":[{"type":"command","command":"AIRLOCK_HOME=/old /old/airlock hook KIND --wait 45s || exit 2","timeout":60}]},
		{"hooks":[{"command":"my-lint"}]}]}}`
	for kind, groupsLeft := range map[string]int{hook.ClaudeCode: 1, hook.Codex: 2} { // Codex trusts my-lint by its place
		g := guard(t, kind)
		put(t, g.Settings(), strings.Replace(released, "KIND", kind, 1))
		wantHealth(t, g, "out of date")
		install(t, g)
		if now := get(t, g.Settings()); strings.Contains(now, "/old") || !strings.Contains(now[:strings.Index(now, "my-lint")], "--part hook") {
			t.Error(now)
		}
		remove(t, g)
		if strings.Contains(get(t, g.Settings()), "airlock") || strings.Count(get(t, g.Settings()), `"hooks": [`) != groupsLeft {
			t.Error(get(t, g.Settings()))
		}
	}
}

func TestCheckNoticesWhatChanged(t *testing.T) {
	for _, kind := range []string{hook.ClaudeCode, hook.OpenCode} {
		g := guard(t, kind)
		install(t, g)
		wantHealth(t, g, "guarded")
		moved := g
		moved.Program = "/elsewhere/airlock"
		wantHealth(t, moved, "out of date")
		check(t, os.Remove(g.Settings()))
		wantHealth(t, g, "missing")
	}
	g := guard(t, hook.Codex)
	install(t, g)
	put(t, g.codexConfig(), "[mcp_servers.new]\ncommand = \"server\"\n")
	wantHealth(t, g, "out of date")
}

func TestCodexsOwnChoicesAreKept(t *testing.T) {
	g := guard(t, hook.Codex)
	const strict = "sandbox_mode = \"read-only\"\n"
	put(t, g.codexConfig(), strict)
	install(t, g)
	if get(t, g.codexConfig()) != strict {
		t.Error(get(t, g.codexConfig()))
	}
	put(t, g.codexEnvironments(), "default = \"mine\"\n")
	if _, err := g.Install(t.Context()); err == nil || !strings.Contains(err.Error(), "your own") {
		t.Error(err)
	}
}

// spellings are the ways in which editors save a text.
var spellings = map[string]func(string) string{
	"plain": func(s string) string { return s },
	"BOM":   func(s string) string { return "\ufeff" + s },
	"CRLF":  func(s string) string { return strings.ReplaceAll(s, "\n", "\r\n") },
	"UTF-16": func(s string) string {
		encoded, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(s)
		return encoded
	},
}

func TestCodexsConfigInEverySpelling(t *testing.T) {
	const server = "[mcp_servers.a]\ncommand = \"server\"\n"
	for name, spell := range spellings {
		for content, want := range map[string]string{
			"sandbox_mode = \"read-only\"\n" + server:   "",
			"'sandbox_mode' = \"read-only\"\n" + server: "",
			server: sandboxLine + server,
		} {
			g := guard(t, hook.Codex)
			put(t, g.codexConfig(), spell(content))
			install(t, g)
			if want == "" {
				want = spell(content)
			} else if name == "CRLF" {
				want = spell(want)
			}
			if now := get(t, g.codexConfig()); now != want || !strings.Contains(get(t, g.codexEnvironments()), "include_local = true") {
				t.Errorf("%s: it became %q, beside %q", name, now, get(t, g.codexEnvironments()))
			}
			remove(t, g)
			if now := get(t, g.codexConfig()); now != spell(content) {
				t.Errorf("%s: %q came back as %q", name, content, now)
			}
		}
	}
}

func TestRemoveFindsTheGuardInEverySpelling(t *testing.T) {
	for name, spell := range spellings {
		for _, kind := range hook.Kinds() {
			g := guard(t, kind)
			install(t, g)
			for _, path := range g.Paths() {
				put(t, path, spell(get(t, path)))
			}
			remove(t, g)
			for _, path := range g.Paths() {
				if left := get(t, path); left != "" {
					t.Errorf("%s: %s still has %q", name, path, left)
				}
			}
		}
	}
}

func TestCheckReadsAProjectsSettingsInEverySpelling(t *testing.T) {
	for name, spell := range spellings {
		project := t.TempDir()
		put(t, filepath.Join(project, ".claude/settings.json"), spell("{\"disableAllHooks\": true}\n"))
		if guard(t, hook.ClaudeCode).checkProject(project) == nil {
			t.Errorf("%s: it was not noticed that the hooks are off", name)
		}
	}
}

func TestInstallLeavesABadFileAlone(t *testing.T) {
	for content, cause := range map[string]string{
		"{\n\"a\": 1,\n}":              "line 3",
		"{\r\n// mine\r\n}":            "without comments",
		`{"a": 1`:                      "line 1",
		`{} {}`:                        "line 1",
		`[]`:                           "must be a JSON object",
		`{"hooks": []}`:                "hooks must be",
		`{"hooks":{"PreToolUse":{}}}`:  "must be a JSON array",
		`{"hooks":{"PreToolUse":[1]}}`: "each of",
		`{"disableAllHooks": true}`:    "disableAllHooks",
		`{"sandbox":{"enabled":true}}`: "own sandbox",
		`{"env":{"CLAUDE_CODE_SHELL_PREFIX":"mine"}}`: "needs for itself",
	} {
		g := guard(t, hook.ClaudeCode)
		file := put(t, g.Settings(), content)
		_, err := g.Install(t.Context())
		if now, _ := os.ReadFile(file); err == nil || !strings.Contains(err.Error(), cause) || string(now) != content {
			t.Errorf("%s: %v, and the file has %s", content, err, now)
		}
	}
}

func TestInstallKeepsALinkAndTheMode(t *testing.T) {
	g := guard(t, hook.ClaudeCode)
	target, link := put(t, filepath.Join(g.Dir, "dotfiles/settings.json"), " \n"), g.Settings()
	check(t, os.Chmod(target, 0o640))
	check(t, os.Symlink(target, link))
	for _, want := range []bool{true, false} {
		if changes, err := g.Install(t.Context()); err != nil || len(changes) > 0 != want {
			t.Fatalf("it changed %v: %v", changes, err)
		}
	}
	info, err := os.Stat(target)
	check(t, err)
	if info.Mode().Perm() != 0o640 || info.Size() < 100 {
		t.Fatalf("the link's target has mode %v and %d bytes", info.Mode(), info.Size())
	}
}
