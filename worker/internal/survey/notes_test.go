package survey

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/airlock/airlock/worker/internal/survey/usergit"
)

func TestNotesOnWhatGitMade(t *testing.T) {
	t.Parallel()
	home := emptyLab(t)
	home.write(".gitconfig", "[commit]\ngpgSign\n[tag]\ngpgSign\n[core]\nhooksPath = /hooks\n")
	host := usergit.Host{Home: home.dir, Getenv: func(string) string { return "" }, Denied: func(string) bool { return false }}
	settings := usergit.Read(host, "/copy", "agent", "a@b")
	expect := func(l lab, want string, act func()) {
		t.Helper()
		before, changes := l.job(act)
		var got []string
		for _, note := range settings.Notes(host, before, os.DirFS("/"), changes, func(string) bool { return false }) {
			got = append(got, strings.Fields(note)[1])
		}
		if strings.Join(got, " ") != want {
			t.Errorf("the notes are on %q, want %q", got, want)
		}
	}
	l := newLab(t)
	expect(l, "commit git", func() { l.git("commit", "--allow-empty", "-m", "x"); l.git("gc") })
	expect(l, "tag", func() { l.git("tag", "v1") })
	expect(l, "", func() { l.git("switch", "topic") })
	expect(l, "", func() { l.git("clone", ".", "copy") })

	states := t.TempDir()
	l.must(exec.Command("tar", "--no-same-owner", "-xzf", "testdata/reftable.tar.gz", "-C", states).Run())
	for command, want := range map[string]string{"git commit --allow-empty -m x": "commit git", "git switch topic": "", "git gc": ""} {
		l := emptyLab(t)
		l.must(os.CopyFS(l.dir, os.DirFS(filepath.Join(states, "start"))))
		expect(l, want, func() {
			l.must(os.RemoveAll(l.dir))
			l.must(os.CopyFS(l.dir, os.DirFS(filepath.Join(states, command))))
		})
	}
}
