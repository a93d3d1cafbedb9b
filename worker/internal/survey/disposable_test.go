package survey

import (
	"testing"

	"github.com/airlock/airlock/internal/work"
)

func TestDisposable(t *testing.T) {
	inClone := func(l lab, args ...string) { l.git(append([]string{"-C", "build/dep"}, args...)...) }
	commit := func(l lab) { inClone(l, "commit", "--allow-empty", "-m", "mine") }
	for _, c := range []struct {
		name    string
		prepare func(lab)
		work    string // The path that is not disposable.
	}{
		{"a clean clone", func(lab) {}, ""},
		{"built within the clone", func(l lab) { l.write("build/dep/x.o", "x"); l.write("build/dep/d/x.log", "x") }, ""},
		{"a checkout of an older commit", func(l lab) { inClone(l, "switch", "--detach", "HEAD~1") }, ""},
		{"an unpushed commit", commit, "build/dep/.git/HEAD"},
		{"a tagged unpushed commit", func(l lab) { commit(l); inClone(l, "tag", "v1") }, "build/dep/.git/HEAD"},
		{"a detached commit", func(l lab) { inClone(l, "switch", "--detach"); commit(l) }, "build/dep/.git/HEAD"},
		{"a stash", func(l lab) { l.write("build/dep/a.txt", "mine"); inClone(l, "stash") }, "build/dep/.git/HEAD"},
		{"an uncommitted edit", func(l lab) { l.write("build/dep/a.txt", "mine") }, "build/dep/a.txt"},
		{"an untracked file", func(l lab) { l.write("build/dep/new.c", "mine") }, "build/dep/new.c"},
		{"a tracked file", func(l lab) { l.write("build/run.sh", "mine"); l.git("add", "build/run.sh") }, "build/run.sh"},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			l := newLab(t)
			l.write(".gitignore", "*.log\n")
			l.commit("ignore")
			l.git("clone", ".", "build/dep")
			l.write("build/app", "binary")
			c.prepare(l)
			changes, _ := l.survey(func() { l.remove("build") })
			if !l.marked(changes, "build/app", work.MarkDisposable) || c.work != "" && l.marked(changes, c.work, work.MarkDisposable) {
				t.Errorf("wrong marks: %v", changes)
			}
			for _, change := range changes {
				if c.work == "" && !l.marked(changes, change.Path[len(l.dir):], work.MarkDisposable) {
					t.Errorf("%s is not disposable", change.Path)
				}
			}
		})
	}
}

func TestInGit(t *testing.T) {
	overwrite := func(l lab) { l.write("a.txt", "new\n") }
	dirty := func(l lab) { l.write("a.txt", lines+"work\n") }
	for _, c := range []struct {
		name         string
		prepare, act func(lab)
		want         bool
	}{
		{"committed", func(lab) {}, overwrite, true},
		{"deleted", func(lab) {}, func(l lab) { l.remove("a.txt") }, true},
		{"switched", func(lab) {}, func(l lab) { l.git("switch", "topic") }, true},
		{"edited", dirty, overwrite, false},
		{"only staged", func(l lab) { dirty(l); l.git("add", "-A") }, overwrite, false},
		{"stashed", dirty, func(l lab) { l.git("stash") }, true},
		{"committed by the job", dirty, func(l lab) { l.commit("x"); overwrite(l); l.commit("y") }, true},
		{"amended away", func(l lab) { dirty(l); l.commit("x") }, func(l lab) { overwrite(l); l.git("commit", "-a", "--amend", "-m", "y") }, false},
		{"with the repository", func(lab) {}, func(l lab) { overwrite(l); l.remove(".git") }, false},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			l := newLab(t)
			c.prepare(l)
			if changes, _ := l.survey(func() { c.act(l) }); l.marked(changes, "a.txt", work.MarkInGit) != c.want {
				t.Errorf("wrong marks: %v", changes)
			}
		})
	}
}
