//go:build linux

package changeset_test

import (
	"strings"
	"testing"
	"time"

	"github.com/airlock/airlock/worker/internal/changeset"
	ot "github.com/airlock/airlock/worker/internal/changeset/overlaytest"
	"github.com/airlock/airlock/worker/internal/changeset/tree"
)

// settle runs ops beside a job that has left something at one path. It returns what is dropped, and what conflicts.
func settle(w *world, path string, left changeset.Left, ops ...ot.Op) (dropped int, conflicts string) {
	draft := w.run(append(ops, ot.Write("other", ""))...)
	dropped = len(draft.SettleRaces(func(at string, _ tree.Node) (changeset.Left, bool) { return left, at == w.ws+"/"+path }, true))
	_, err := draft.Seal()
	ot.Check(w.t, err)
	set, err := w.Load("job")
	ot.Check(w.t, err)
	defer set.Close()
	for _, r := range set.Parts()[0].Records {
		if r.Stale && !r.Quiet {
			conflicts += r.Path
		}
	}
	return dropped, conflicts
}

func TestAMoveIntoARemovedDirectoryConflicts(t *testing.T) {
	w := newWorld(t)
	dropped, _ := settle(w, "out", changeset.Left{}, ot.Write("out/log", "x"))
	equal(t, dropped, 1)
	dropped, conflicts := settle(w, "out", changeset.Left{}, ot.Mkdir("out"), ot.Rename("a.txt", "out/a"))
	equal(t, dropped, 0)
	equal(t, conflicts, "out/a")
}

func TestARemovalWinsOnlyOverAppendsToWhatItSaw(t *testing.T) {
	w := newWorld(t)
	for age, want := range map[time.Duration]string{-time.Hour: "", time.Hour: "a.txt"} {
		left := changeset.Left{Node: tree.Node{Kind: tree.File}, Appended: true, Base: tree.Node{MTime: time.Now().Add(age).UnixNano()}}
		_, conflicts := settle(w, "a.txt", left, ot.Remove("a.txt"))
		equal(t, conflicts, want)
	}
}

func TestALargerRewriteIsNoAppend(t *testing.T) {
	w := newWorld(t, ot.Write("big", strings.Repeat("a", 2<<20)))
	_, err := w.run(ot.Write("big", strings.Repeat("b", 3<<20)), ot.Write("a.txt", "a\nb\n")).Seal()
	ot.Check(t, err)
	left, err := w.Left("job")
	ot.Check(t, err)
	equal(t, left[w.ws+"/big"].Appended, false)
	equal(t, left[w.ws+"/a.txt"].Appended, true)
}
