//go:build linux

package promote

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/airlock/airlock/worker/internal/changeset"
	ot "github.com/airlock/airlock/worker/internal/changeset/overlaytest"
)

func (w *world) ask(q Request) Outcome {
	w.t.Helper()
	outcome, err := w.request(q)
	ot.Check(w.t, err)
	return outcome
}

func TestUndoPathByPath(t *testing.T) {
	eachLayout(t, func(t *testing.T, wsDir, storeDir string) {
		w, before, _ := busy(t, wsDir, storeDir)
		w.apply("job")
		_, err := w.request(Request{Name: "job", Path: "elsewhere"})
		wantErr(t, err, ErrUntouched)
		w.ask(Request{Name: "job", Path: "tree/sub/f"})
		w.has("tree/sub/f", "f")
		w.has("edited", "new")
		w.ask(Request{Name: "job", Path: w.ws + "/edited"})
		w.has("edited", "old")
		// What was taken back is the user's again, and no concern of the rest of the undo.
		before["edited"] = ot.Do(t, w.ws, ot.Write("edited", "the user's"))["edited"]
		w.undo("job")
		ot.Equal(t, "undone", w.look().WithoutDirTimes(), before.WithoutDirTimes())
		wantErr(t, w.tryApply("job"), ErrUndone)
	})
}

func TestUndoOfOnePathInANewDirectory(t *testing.T) {
	w := usual(t)
	start := w.look()
	w.auto("job", ot.Write("new/f", "f"), ot.Write("new/g", "g"))
	w.ask(Request{Name: "job", Path: "new/f"})
	if got := w.look(); got["new/f"].Content != "" || got["new/g"].Content != "g" {
		t.Fatalf("the workspace is %v", got)
	}
	w.undo("job")
	ot.Equal(t, "undone", w.look().WithoutDirTimes(), start.WithoutDirTimes())
}

func TestWhatForceDisplacesComesBack(t *testing.T) {
	eachLayout(t, func(t *testing.T, wsDir, storeDir string) {
		for name, host := range map[string][]ot.Op{
			"edit":             {ot.Write("a.txt", "later")},
			"deletion":         {ot.Remove("a.txt")},
			"gain":             {ot.Write("new/later", "later")},
			"recreation":       {ot.Write("gone", "later")},
			"directory":        {ot.Remove("a.txt"), ot.Write("a.txt/later", "later")},
			"parent is a link": {ot.Remove("d"), ot.Symlink("d", "new")},
		} {
			w := newWorld(t, wsDir, storeDir, ot.Write("a.txt", "a"), ot.Write("d/old", "old"), ot.Write("gone", "gone"))
			start := w.look()
			w.auto("job", ot.Write("a.txt", "job"), ot.Write("d/old", "job"), ot.Remove("gone"), ot.Write("new/f", "f"))
			later := ot.Do(t, w.ws, host...)
			wantErr(t, func() error { _, err := w.request(Request{Name: "job", Displaced: true}); return err }(), ErrNoneDisplaced)
			outcome := w.ask(Request{Name: "job", Force: true})
			ot.Equal(t, name, w.look().WithoutDirTimes(), start.WithoutDirTimes())
			if len(outcome.Displaced) != 1 {
				t.Fatalf("%s: the outcome is %+v", name, outcome)
			}
			w.Budget = 0
			ot.Check(t, w.Collect(none, time.Hour))

			w.ask(Request{Name: "job", Displaced: true})
			path := strings.TrimPrefix(outcome.Displaced[0], w.ws+"/")
			got := w.look().WithoutDirTimes()
			for _, p := range []string{path, path + "/later"} {
				if want := later.WithoutDirTimes()[p]; got[p] != want {
					t.Fatalf("%s: %s came back as %v, want %v", name, p, got[p], want)
				}
			}
			// That has set the files from before the job aside in turn.
			ot.Check(t, w.Collect(none, time.Hour))
			w.ask(Request{Name: "job", Displaced: true})
			ot.Equal(t, name+", and back", w.look().WithoutDirTimes(), start.WithoutDirTimes())
		}
	})
}

func TestKillAtEachStepOfAForcedUndo(t *testing.T) {
	eachLayout(t, func(t *testing.T, wsDir, storeDir string) {
		for n, killed := 0, true; killed; n++ {
			w, to, _ := busy(t, wsDir, storeDir)
			w.apply("job")
			from := ot.Do(t, w.ws, ot.Write("edited", "later"))
			killed = w.kill("force", n)
			ot.Check(t, w.Recover())
			done := w.either(fmt.Sprint("killed at ", n), from, to)
			outcome, err := w.request(Request{Name: "job", Force: true})
			if err != nil || outcome.Already != done || len(outcome.Displaced) != 1 || !w.either("tried again", from, to) {
				t.Fatalf("killed at %d, then tried again: %+v, %v", n, outcome, err)
			}
			w.ask(Request{Name: "job", Displaced: true})
			w.has("edited", "later")
		}
	})
}

func TestBuildOutputDoesNotBlockUndo(t *testing.T) {
	for name, host := range map[string]ot.Op{
		"rebuilt": ot.Write("build/app", "later"), "cleaned": ot.Remove("build"), "gained": ot.Write("new/build/cache", "later"),
	} {
		w := usual(t, ot.Write("build/app", "old"))
		w.auto("job", ot.Write("a.txt", "job"), ot.Write("build/app", "job"), ot.Write("new/f", "f"))
		ot.Do(t, w.ws, host)
		outcome := w.ask(Request{Name: "job", Disposable: func(_, path string) bool { return strings.Contains(path+"/", "/build/") }})
		if got := w.look(); got["a.txt"].Content != "a\n" || got["new"].Mode != 0 || len(outcome.Left)+len(outcome.Displaced) != 1 {
			t.Errorf("%s: the outcome is %+v, and the workspace %v", name, outcome, got)
		}
	}
}

func TestAFailedRollbackSaysWhereTheFilesAre(t *testing.T) {
	w := usual(t)
	start := w.look()
	w.hold("job", ot.Write("a.txt", "job"), ot.Remove("d"))
	w.checkpoint = func(point string) error {
		if point == "settle" || point == "revert" {
			return syscall.EIO
		}
		return nil
	}
	err := w.tryApply("job")
	if !errors.As(err, new(*RollbackError)) || !strings.Contains(err.Error(), w.ws) || !strings.Contains(err.Error(), w.path(undoDir, "job")) {
		t.Fatalf("got %v", err)
	}
	w.checkpoint = func(string) error { return nil }
	ot.Check(t, w.Collect(all, time.Hour))
	ot.Equal(t, "rolled back", w.look(), start)
}

func TestOpenBefore(t *testing.T) {
	eachLayout(t, func(t *testing.T, wsDir, storeDir string) {
		want := map[string]string{"text": "old\n", "binary": "a\x00b", "empty": "", "d/large": strings.Repeat("large", 300_000)}
		w := newWorld(t, wsDir, storeDir)
		for path, content := range want {
			ot.Do(t, w.ws, ot.Write(path, content))
		}
		check := func(state, name string, earlier ...string) {
			t.Helper()
			for path, content := range want {
				f, err := w.OpenBefore(name, path, w.round, earlier)
				if err != nil {
					t.Fatalf("%s: %s: %v", state, path, err)
				}
				if got, err := io.ReadAll(f); errors.Join(err, f.Close()) != nil || string(got) != content {
					t.Fatalf("%s: %s held %.20q, %v", state, path, got, err)
				}
			}
		}
		w.hold("job", ot.Write("text", "new"), ot.Write("binary", "new"), ot.Write("empty", "new"), ot.Remove("d"), ot.Write("made", ""))
		check("held", "job")
		w.apply("job")
		check("applied", "job")
		ot.Do(t, w.ws, ot.Write("text", "later"))
		w.ask(Request{Name: "job", Force: true})
		check("undone", "job")
		_, err := w.OpenBefore("job", "made", 1, nil)
		wantErr(t, err, ErrNoFileBefore)

		// Other bytes of the same size are never passed off as the old ones.
		ot.Check(t, os.WriteFile(w.ws+"/binary", []byte("x\x00y"), 0o644))
		ot.Check(t, os.WriteFile(w.ws+"/d/large", []byte(strings.ToUpper(want["d/large"])), 0o644))
		for _, path := range []string{"binary", "d/large"} {
			_, err = w.OpenBefore("job", path, 1, nil)
			wantErr(t, err, ErrBeforeGone)
		}

		want = map[string]string{"chained": strings.Repeat("\x00x", 1<<20)}
		w.hold("first", ot.Write("chained", want["chained"]))
		ot.Check(t, w.store.Stack(w.delta, "first"))
		w.hold("second", ot.Remove("chained"))
		check("over a held job", "second", "first")
	})
}

func TestUndoOfANewNameTakesTheRenameBack(t *testing.T) {
	for _, asked := range [][]string{{"b"}, {"a.txt", "b"}, {"e"}, {"e/old"}} {
		w := usual(t)
		start := w.look()
		w.auto("job", ot.Rename("a.txt", "b"), ot.Rename("d", "e"))
		for _, p := range asked {
			w.ask(Request{Name: "job", Path: p})
		}
		if asked[0][0] == 'e' {
			w.wantFiles(map[string]string{"d/old": "old\n", "e/old": absent, "b": "a\n"})
		} else {
			w.wantFiles(map[string]string{"a.txt": "a\n", "b": absent, "e/old": "old\n"})
		}
		w.undo("job")
		ot.Equal(t, "undone", w.look().WithoutDirTimes(), start.WithoutDirTimes())
	}
}

func TestUndoLeavesTheGitObjectsThatALaterReferenceMayNeed(t *testing.T) {
	for _, tagged := range []bool{false, true} {
		w := usual(t, ot.Write(".git/HEAD", "head"), ot.Write(".git/refs/main", "old"), ot.Write(".git/objects/aa/old", "old"))
		w.auto("job", ot.Write(".git/refs/main", "new"), ot.Write(".git/objects/bb/new", "new"), ot.Remove(".git/objects/aa"))
		object := absent
		if tagged {
			changeset.Now()
			ot.Check(t, os.WriteFile(w.ws+"/.git/refs/tag", []byte("new"), 0o644))
			object = "new"
		}
		w.undo("job")
		w.wantFiles(map[string]string{".git/refs/main": "old", ".git/objects/aa/old": "old", ".git/objects/bb/new": object})
	}
}
