//go:build linux

package changeset_test

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/airlock/airlock/worker/internal/changeset"
	ot "github.com/airlock/airlock/worker/internal/changeset/overlaytest"
)

func names(s ot.Snapshot) string { return strings.Join(slices.Sorted(maps.Keys(s)), " ") }

func TestStackAndRestack(t *testing.T) {
	ot.AsUser(t, func() {
		w := newWorld(t)
		view := func() string {
			return names(ot.Job{Root: w.ws, Delta: changeset.DeltaOf(w.delta, w.ws)}.Run(t).View)
		}
		w.hold("1", ot.Remove("d"), ot.Write("e/1", "1"), ot.Write("e/2", "2"), ot.Chmod("e", 0), ot.Symlink("out", w.dir))
		w.hold("2", ot.Write("d/new", ""), ot.Remove("e/1"), ot.Remove("a.txt"))
		equal(t, view(), ". d d/new e e/2 out")
		equal(t, changeset.DeltaOf(w.delta, w.ws+"/out/ws"), "")
		ot.Check(t, w.Restack(w.delta, "1"))
		equal(t, view(), ". a.txt e e/1 e/2 out")
		ot.Check(t, w.Restack(w.delta))
		equal(t, view(), ". a.txt d d/old")
	})
}

// spool runs a job on the workspace as private state, and returns what the job saw at its end.
func (w *world) spool(name string, ops ...ot.Op) ot.Snapshot {
	w.t.Helper()
	result := ot.Job{Root: w.ws, Ops: ops}.Run(w.t)
	changed, err := w.Spool(name, bytes.NewReader(result.Stream), w.limits)
	ot.Check(w.t, err)
	equal(w.t, changed, len(ops) > 0)
	return result.View
}

func TestMergeGivesWhatTheJobSaw(t *testing.T) {
	ot.AsUser(t, func() {
		w := newWorld(t, ot.Write("readonly/f", ""), ot.Chmod("readonly", 0o555), ot.Write("gone/f", ""), ot.Chmod("gone", 0o555))
		start := w.spool("idle")
		w.spool("dropped", ot.Remove("d"))
		ot.Check(t, errors.Join(w.DropSpool("dropped"), changeset.Merge(w.SpoolFile("dropped"), w.ws, 0), changeset.Merge(w.SpoolFile("idle"), w.ws, 0)))
		ot.Equal(t, "without a spool", ot.Look(t, w.ws).WithoutDirTimes(), start.WithoutDirTimes())

		want := w.spool("job", ot.Remove("d"), ot.Write("d/new", "n"), ot.Remove("a.txt"), ot.Grow("a.txt/sparse", 1<<20, "end"), ot.Remove("gone"),
			ot.Write("readonly/g", "g"), ot.Link("readonly/g", "link"), ot.Symlink("\xff", "/"), ot.Write(".airlock-building", "mine"))
		ot.Check(t, changeset.Merge(w.SpoolFile("job"), w.ws, 1<<20))
		ot.Equal(t, "merged", ot.Look(t, w.ws).WithoutDirTimes(), want.WithoutDirTimes())
	})
}

func TestMergeFollowsNoLinkAndDropsSetuid(t *testing.T) {
	w := newWorld(t)
	want := ot.Do(t, w.dir, ot.Write("outside/decoy", "safe"))["outside/decoy"]
	w.spool("links", ot.Symlink("dir", w.dir+"/outside"), ot.Symlink("file", w.dir+"/outside/decoy"))
	w.spool("writes", ot.Write("dir/decoy", "x"), ot.Write("file", "x"), ot.Chmod("file", 0o4755))
	ot.Check(t, errors.Join(changeset.Merge(w.SpoolFile("links"), w.ws, 0), changeset.Merge(w.SpoolFile("writes"), w.ws, 0)))
	equal(t, ot.Look(t, w.dir+"/outside")["decoy"], want)
	equal(t, ot.Look(t, w.ws)["file"].Mode, 0o755)
}

func TestMergesTakeTurns(t *testing.T) {
	w := newWorld(t, ot.Mkdir("cache"))
	for i := range 4 {
		w.spool(fmt.Sprint(i), ot.Write(fmt.Sprint("cache/", i), "x"), ot.Write("d/old", strings.Repeat("x", 1<<20)))
	}
	var group sync.WaitGroup
	for i := range 8 {
		group.Go(func() {
			if err := changeset.Merge(w.SpoolFile(fmt.Sprint(i/2)), w.ws, 2<<20); err != nil {
				t.Error(err)
			}
		})
	}
	group.Wait()
	equal(t, names(ot.Look(t, w.ws)), ". a.txt cache cache/0 cache/1 cache/2 cache/3 d d/old")
}

func TestPrivateStateIsBounded(t *testing.T) {
	w := newWorld(t)
	big := ot.Write("big", strings.Repeat("x", 200_000))
	_, err := w.Spool("job", bytes.NewReader(ot.Job{Root: w.ws, Ops: []ot.Op{big}}.Run(t).Stream), changeset.Limits{Bytes: 100_000})
	wantErr(t, err, changeset.ErrLimit)
	w.spool("job", big)
	wantErr(t, changeset.Merge(w.SpoolFile("job"), w.ws, 100_000), changeset.ErrOverBudget)
	equal(t, names(ot.Look(t, w.ws)), ".")
}

func TestAMergeThatWasCutOffIsThrownAway(t *testing.T) {
	w := newWorld(t)
	w.spool("job", ot.Write("new", ""))
	ot.Check(t, errors.Join(os.WriteFile(w.ws+".lock", []byte("v1 -1\n"), 0o600), changeset.Merge(w.SpoolFile("job"), w.ws, 0)))
	equal(t, names(ot.Look(t, w.ws)), ". new")
}
