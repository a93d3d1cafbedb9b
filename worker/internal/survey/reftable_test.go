package survey

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/airlock/airlock/internal/work"
)

// The states were recorded by ../reftable/testdata/generate.
func TestReftable(t *testing.T) {
	states := t.TempDir()
	if out, err := exec.Command("tar", "--no-same-owner", "-xzf", "testdata/reftable.tar.gz", "-C", states).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	for command, want := range map[string]string{
		"git commit --allow-empty -m x": "", "git commit --amend -m x": "", "git switch topic": "", "git stash pop": "", "git gc": "",
		"git branch -D topic": work.MarkHistoryLost, "git reset --hard HEAD~1": "deleted " + work.MarkHistoryLost, "git stash drop": work.MarkDiscarded,
	} {
		l := emptyLab(t)
		l.must(os.CopyFS(l.dir, os.DirFS(filepath.Join(states, "start"))))
		l.expect(command, want, func() {
			l.must(os.RemoveAll(l.dir))
			l.must(os.CopyFS(l.dir, os.DirFS(filepath.Join(states, command))))
		})
	}
}
