package policy

import (
	"path/filepath"
	"strings"
	"testing"
)

func TestTheHomesHiddenFilesAreShut(t *testing.T) {
	home := tree(t, ".claude.json", ".config/app/a", ".config/token", "notes", "p/.env", "dots/zshrc", ".zshrc->dots/zshrc", ".sys->/usr", ".up->.")
	const all = ".claude.json,.config,dots/zshrc"
	for _, c := range []struct{ keys, workspace, hidden string }{
		{"any_workspace: true", "~", all},
		{"any_workspace: true", filepath.Dir(home), all},
		{"any_workspace: true", "~/p", ""},
		{"write: ['~']", "~/p", all},
		{"read: ['~']", "~", all},
		{"read: ['~'], write: [~/p]", "", ""},
		{"any_workspace: true, read: [~/.config/app, ~/.zshrc]", "~", ".claude.json,.config/token"},
	} {
		m, err := filesystem(t, c.keys).Resolve(home, c.workspace)
		hidden := strings.ReplaceAll(strings.Join(m.hidden(), ","), home+"/", "")
		equal(t, c.keys+" in "+c.workspace, []any{hidden, err}, []any{c.hidden, nil})
	}
}

func TestAHigherWorkspaceLiftsNothing(t *testing.T) {
	home := tree(t, "src/p/.env", "src/p/db/a.sql")
	p := filesystem(t, "any_workspace: true, deny: [.env, keys/prod, /tmp/private], protected: ['db/*.sql']")
	m, err := p.Resolve(home, "~/src", home+"/src/p")
	equal(t, "names", p.DeniedNames(), []string{".env", "keys"})
	equal(t, "mounts", []any{m.hidden(), m.Protected(home + "/src/p/db/a.sql"), err}, []any{[]string{home + "/src/p/.env"}, true, nil})
	for path, want := range map[string]bool{"/tmp/a/.env": true, "/tmp/keys/prod/k": true, "/tmp/private/k": true, "/tmp/private2": false, "/tmp/a.env": false} {
		equal(t, path, p.Denies(path), want)
	}
}

func TestMaskingIsOnUnlessTurnedOff(t *testing.T) {
	on, off := mustParse(t, "agent: a"), mustParse(t, "agent: a\nmask_secrets: false")
	equal(t, "default", []bool{on.MaskSecrets, Local("a").MaskSecrets, strings.Contains(string(on.Canonical()), "mask")}, []bool{true, true, false})
	equal(t, "stored", mustParse(t, string(off.Canonical())).MaskSecrets, false)
}
