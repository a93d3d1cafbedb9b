//go:build linux

package promote

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/airlock/airlock/worker/internal/changeset"
	ot "github.com/airlock/airlock/worker/internal/changeset/overlaytest"
)

func TestALaterEditStands(t *testing.T) {
	w := usual(t)
	w.hold("A", ot.Write("a.txt", "A\n"), ot.Remove("d"))
	w.hold("B", ot.Write("a.txt", "B\n"))
	w.apply("B")
	w.refuses(w.tryApply, "A", "a.txt")
	if got := w.look(); got["a.txt"].Content != "B\n" || got["d/old"].Content != "old\n" {
		t.Fatalf("the workspace is %v", got)
	}
}

func TestHostChangesThatConflict(t *testing.T) {
	const then = 1e18
	stamped := func(op ot.Op) ot.Op { op.MTime = then; return op }
	ops := func(ops ...ot.Op) []ot.Op { return ops }
	for name, c := range map[string]struct {
		job, host []ot.Op
		path      string
		// afterOnly marks a change that, made while the job runs, looks like part of the job's start.
		afterOnly bool
	}{
		"edit":                {job: ops(ot.Write("a.txt", "job")), host: ops(ot.Write("a.txt", "host")), path: "a.txt"},
		"edit of a deleted":   {job: ops(ot.Remove("d")), host: ops(ot.Write("d/old", "host")), path: "d/old"},
		"edit that hides":     {job: ops(ot.Remove("same")), host: ops(stamped(ot.Write("same", "2"))), path: "same"},
		"large edit hides":    {job: ops(ot.Remove("large")), host: ops(stamped(ot.Grow("large", 1<<21, "2"))), path: "large"},
		"chmod":               {job: ops(ot.Write("a.txt", "job")), host: ops(ot.Chmod("a.txt", 0o600)), path: "a.txt"},
		"create":              {job: ops(ot.Write("new", "job")), host: ops(ot.Write("new", "host")), path: "new"},
		"gain":                {job: ops(ot.Remove("d")), host: ops(ot.Write("d/gained", "host")), path: "d/gained"},
		"gain of a directory": {job: ops(ot.Remove("d")), host: ops(ot.Mkdir("d/gained")), path: "d/gained"},
		"gain in a recreated": {job: ops(ot.Remove("d"), ot.Write("d/new", "")), host: ops(ot.Write("d/gained", "")), path: "d/gained"},
		"gain in a renamed":   {job: ops(ot.Rename("d", "e")), host: ops(ot.Write("d/gained", "")), path: "d/gained"},
		"delete":              {job: ops(ot.Write("a.txt", "job")), host: ops(ot.Remove("a.txt")), path: "a.txt", afterOnly: true},
		"delete of a parent":  {job: ops(ot.Write("d/new", "")), host: ops(ot.Remove("d")), path: "d", afterOnly: true},
		"parent is a link":    {job: ops(ot.Write("d/new", "")), host: ops(ot.Rename("d", "e"), ot.Symlink("d", "e")), path: "d"},
	} {
		for _, during := range []bool{false, true} {
			if during && c.afterOnly {
				continue
			}
			t.Run(fmt.Sprintf("%s, during the job: %t", name, during), func(t *testing.T) {
				w := usual(t, stamped(ot.Write("same", "1")), stamped(ot.Grow("large", 1<<21, "1")))
				job := w.start(ot.Job{Ops: c.job})
				if during {
					ot.Do(t, w.ws, c.host...)
				}
				w.seal("job", job.read("job"))
				if !during {
					ot.Do(t, w.ws, c.host...)
				}
				w.refuses(w.tryApply, "job", c.path)
			})
		}
	}
}

// The writes here are microseconds from the job's start, well within one tick of the kernel's clock.
func TestTheEdgeOfTheJobsStart(t *testing.T) {
	w := usual(t)
	job := w.start(ot.Job{Ops: []ot.Op{ot.Write("a.txt", "job")}})
	write := func() { ot.Check(t, os.WriteFile(w.ws+"/a.txt", []byte("host"), 0o644)) }
	for i := range 10 {
		before, after := fmt.Sprint("before", i), fmt.Sprint("after", i)
		job.started = changeset.Now()
		write()
		w.seal(after, job.read(after))
		w.refuses(w.tryApply, after, "a.txt")

		write()
		job.started = changeset.Now()
		w.seal(before, job.read(before))
		w.apply(before)
	}
}

func TestJobsOnDifferentFilesDoNotConflict(t *testing.T) {
	w := usual(t)
	start := w.look()
	w.hold("A", ot.Write("d/a", "a"), ot.Write("out/a", "a"))
	w.hold("B", ot.Write("d/b", "b"), ot.Write("out/b", "b"))
	during := w.start(ot.Job{Ops: []ot.Op{ot.Write("d/c", "c")}})
	w.apply("A", "B")
	w.seal("C", during.read("C"))
	w.apply("C")
	got := w.look()
	for _, p := range []string{"d/a", "d/b", "d/c", "out/a", "out/b"} {
		if got[p].Content != filepath.Base(p) {
			t.Errorf("%s has %q", p, got[p].Content)
		}
	}
	w.refuses(w.tryUndo, "A", "out/b")
	w.undo("B", "A", "C")
	ot.Equal(t, "undone", w.look().WithoutDirTimes(), start.WithoutDirTimes())
}

func TestAChainAppliesAndUndoesOnlyInOrder(t *testing.T) {
	w := usual(t)
	start := w.look()
	w.hold("A", ot.Write("a.txt", "A"))
	ot.Check(t, w.store.Stack(w.delta, "A"))
	want := w.hold("B", ot.Op{Verb: "append", Path: "a.txt", Arg: "B"})
	w.refuses(w.tryApply, "B", "a.txt")
	w.apply("A", "B")
	ot.Equal(t, "applied", w.look().WithoutDirTimes(), want.WithoutDirTimes())
	w.refuses(w.tryUndo, "A", "a.txt")
	w.undo("B", "A")
	ot.Equal(t, "undone", w.look(), start)
}

func TestUndoRefusesToLoseLaterWork(t *testing.T) {
	for path, host := range map[string]ot.Op{
		"a.txt": ot.Write("a.txt", "later"), "d": ot.Mkdir("d"), "new/later": ot.Write("new/later", ""), "new/f": ot.Remove("new/f"),
	} {
		w := usual(t)
		w.hold("job", ot.Write("a.txt", "job"), ot.Remove("d"), ot.Write("new/f", ""))
		w.apply("job")
		ot.Do(t, w.ws, host)
		w.refuses(w.tryUndo, "job", path)
	}
}

func TestAWriteBetweenCheckAndMoveIsKept(t *testing.T) {
	for _, path := range []string{"a.txt", "d/old", "new"} {
		w := usual(t)
		w.hold("job", ot.Write("a.txt", "job"), ot.Remove("d"), ot.Write("new", "job"))
		var want ot.Snapshot
		w.checkpoint = func(point string) error {
			if point == "wrote journal" {
				want = ot.Do(t, w.ws, ot.Write(path, "raced"))
			}
			return nil
		}
		if err := w.tryApply("job"); err == nil || !strings.Contains(err.Error(), w.ws+"/"+path+" was") {
			t.Fatalf("got %v, want a conflict on %s", err, path)
		}
		ot.Equal(t, "rolled back", w.look().WithoutDirTimes(), want.WithoutDirTimes())
	}
}

func TestSameTime(t *testing.T) {
	want := time.Unix(11, 123456789).UnixNano()
	for have, same := range map[int64]bool{want: true, want - 89: true, 11e9: true, 10e9: true, want - 1: false, want + 11: false, 12e9: false, 9e9: false} {
		if sameTime(want, have) != same {
			t.Errorf("sameTime(%d, %d) is %t", want, have, !same)
		}
	}
}
