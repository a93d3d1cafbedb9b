//go:build linux

package promote

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"google.golang.org/protobuf/proto"

	pb "github.com/airlock/airlock/proto/airlock/v1"
	ot "github.com/airlock/airlock/worker/internal/changeset/overlaytest"
)

var members = []string{"first", "second", "third"}

// all applies the members, or undoes them, as one batch.
func (p *Promoter) all(verb string) error {
	var approved []Approved
	var requests []Request
	for _, name := range members {
		set, err := p.store.Load(name)
		if err != nil {
			return err
		}
		approved = append(approved, Approved{Name: name, Digest: set.Digest()})
		requests = slices.Insert(requests, 0, Request{Name: name, Round: 1, Force: verb == "force all"})
		set.Close()
	}
	if verb == "apply all" {
		_, err := p.Apply(approved...)
		return err
	}
	_, err := p.UndoAll(requests)
	return err
}

// chained holds three jobs, each of which builds on the one before, and returns the workspace before and after them.
func chained(t ot.T, wsDir, storeDir string) (w *world, before, after ot.Snapshot) {
	w = newWorld(t, wsDir, storeDir, ot.Write("edited", "0"), ot.Write("tree/f", "f"), ot.Write("last", "old"), ot.Grow("unhashed", 1<<21, "x"))
	for i, ops := range [][]ot.Op{
		{ot.Write("edited", "1"), ot.Write("made/a", "a")},
		{ot.Write("edited", "22"), ot.Write("made/b", "b"), ot.Remove("tree"), ot.Remove("unhashed")},
		{ot.Write("edited", "333"), ot.Rename("made/a", "moved"), ot.Write("last", "new")},
	} {
		after = w.hold(members[i], ops...)
		ot.Check(t, w.store.Stack(w.delta, members[i]))
	}
	return w, w.look(), after
}

func TestKillAtEachStepOfABatch(t *testing.T) {
	eachLayout(t, func(t *testing.T, wsDir, storeDir string) {
		for _, verb := range []string{"apply all", "undo all", "force all"} {
			var w *world
			var from, to ot.Snapshot
			rolledBack, stood := 0, 0
			for n, killed, done := 0, true, true; killed; n++ {
				if done {
					w, from, to = chained(t, wsDir, storeDir)
				}
				if done && verb != "apply all" {
					ot.Check(t, w.all("apply all"))
					if verb == "force all" {
						ot.Do(t, w.ws, ot.Write("last", "the user's"))
					}
					from, to = w.look(), from
				}
				killed = w.kill(verb, n)
				// Every so often recovery is killed too, after each thing that it gets done.
				for at := 0; n%5 == 0 && w.kill("recover", at); at++ {
				}
				ot.Check(t, w.Recover())
				if done = w.either(fmt.Sprintf("%s killed at %d", verb, n), from, to); !done {
					rolledBack++
					continue
				}
				if stood++; w.all(verb) != nil || !w.either("repeated", from, to) {
					t.Fatalf("%s killed at %d: a repeat failed", verb, n)
				}
			}
			t.Logf("%s: %d rolled back, %d stood", verb, rolledBack, stood)
			if rolledBack < 20 || stood < 6 {
				t.Fatal("the checkpoints are not being reached")
			}
		}
	})
}

func TestFailureAtEachStepOfABatch(t *testing.T) {
	eachLayout(t, func(t *testing.T, wsDir, storeDir string) {
		w, from, to := chained(t, wsDir, storeDir)
		for _, verb := range []string{"apply all", "undo all"} {
			for n, done := 0, false; !done; n++ {
				left := n
				w.checkpoint = func(string) error {
					if left--; left == -1 {
						return syscall.ENOSPC
					}
					return nil
				}
				err := w.all(verb)
				if done = w.either(fmt.Sprint("failure at ", n), from, to); done != (err == nil) || !done && !errors.Is(err, syscall.ENOSPC) {
					t.Fatalf("failure at %d: done is %t, but the error is %v", n, done, err)
				}
			}
			from, to = w.look(), from
		}
	})
}

func wantCulprit(t *testing.T, err error, index int, words string) {
	t.Helper()
	if member, ok := errors.AsType[*MemberError](err); !ok || member.Index != index || !strings.Contains(err.Error(), words) {
		t.Fatalf("got %v, want %q of member %d", err, words, index)
	}
}

func TestAConflictOfTheLastSetTouchesNoFile(t *testing.T) {
	dir := ot.Dir(t)
	w, _, _ := chained(t, dir, dir)
	ot.Do(t, w.ws, ot.Write("last", "the user's"))
	w.checkpoint = func(stage string) error { t.Error("reached", stage); return nil }
	wantCulprit(t, w.all("apply all"), 2, "/last was changed")
}

func TestSetsThatDidNotBuildOnEachOtherConflict(t *testing.T) {
	w := usual(t)
	w.hold("first", ot.Write("a.txt", "first\n"))
	w.hold("second", ot.Write("other", "other\n"))
	w.hold("third", ot.Write("a.txt", "third\n"))
	before := w.look()
	wantCulprit(t, w.all("apply all"), 2, "/a.txt is also changed by an earlier job of the batch")
	ot.Equal(t, "after the conflict", w.look(), before)
	w.apply("first", "second")
}

func TestABatchIsUndoneWholeOrOneByOne(t *testing.T) {
	dir := ot.Dir(t)
	w, before, _ := chained(t, dir, dir)
	ot.Check(t, w.all("apply all"))
	edited := ot.Do(t, w.ws, ot.Write("made/theirs", "the user's"))
	wantCulprit(t, w.all("undo all"), 2, "made/theirs")
	ot.Equal(t, "after the conflict", w.look(), edited)
	ot.Do(t, w.ws, ot.Remove("made/theirs"))
	w.undo("third", "second", "first")
	ot.Equal(t, "undone", w.look().WithoutDirTimes(), before.WithoutDirTimes())
}

func TestNetImpact(t *testing.T) {
	dir := ot.Dir(t)
	w, _, _ := chained(t, dir, dir)
	got, err := w.store.NetImpact(members...)
	want := &pb.Impact{
		FilesModified: 2, FilesCreated: 2, FilesDeleted: 2, DirectoriesCreated: 1, DirectoriesDeleted: 1,
		BytesWritten: 8, BytesReplaced: 4, BytesDeleted: 1<<21 + 2,
	}
	if err != nil || !proto.Equal(got, want) {
		t.Fatalf("got %v, %v", got, err)
	}
}
