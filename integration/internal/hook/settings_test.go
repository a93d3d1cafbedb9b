package hook

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

var installed = Hook{Kind: ClaudeCode, Program: "/bin/airlock", Home: "/state"}

func TestMergeKeepsTheUsersSettings(t *testing.T) {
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
					}OLD
				]
			}NEW
		]
	}
}
`
	const added = `,
			{
				"matcher": "Bash",
				"hooks": [
					{
						"type": "command",
						"command": "AIRLOCK_HOME=/state /bin/airlock hook claude-code --wait 0s || exit 2",
						"timeout": 60,
						"onFailure": "block"
					}
				]
			}`
	want := strings.NewReplacer("OLD", "", "NEW", added).Replace(own)
	plain := strings.NewReplacer("OLD", "", "NEW", "").Replace(own)
	crlf := strings.NewReplacer("\n", "\r\n").Replace
	for name, c := range map[string][2]string{
		"first time":      {plain, want},
		"again":           {want, want},
		"BOM and CRLF":    {"\ufeff" + crlf(plain), crlf(want)},
		"an earlier hook": {strings.NewReplacer("OLD", `,{"command":"/old/airlock hook claude-code"}`, "NEW", "").Replace(own), want},
	} {
		if got, err := installed.merge([]byte(c[0])); string(got) != c[1] {
			t.Errorf("%s: %v\n%s", name, err, got)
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
	} {
		file := write(t, filepath.Join(t.TempDir(), "settings.json"), content)
		_, err := installed.Install(file, true)
		if now, _ := os.ReadFile(file); err == nil || !strings.Contains(err.Error(), cause) || string(now) != content {
			t.Errorf("%s: %v, and the file has %s", content, err, now)
		}
	}
}

func TestInstallKeepsALinkAndTheMode(t *testing.T) {
	dir := t.TempDir()
	target, link := write(t, filepath.Join(dir, "dotfiles/settings.json"), " \n"), filepath.Join(dir, "settings.json")
	check(t, os.Chmod(target, 0o640))
	check(t, os.Symlink(target, link))
	for _, want := range []bool{true, false} {
		if changed, err := installed.Install(link, true); err != nil || changed != want {
			t.Fatalf("changed is %v: %v", changed, err)
		}
	}
	info, err := os.Stat(target)
	check(t, err)
	if info.Mode().Perm() != 0o640 || info.Size() < 100 {
		t.Fatalf("the link's target has mode %v and %d bytes", info.Mode(), info.Size())
	}
}
