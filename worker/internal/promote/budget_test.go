//go:build linux

package promote

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/airlock/airlock/internal/work"
	"github.com/airlock/airlock/worker/internal/changeset"
	ot "github.com/airlock/airlock/worker/internal/changeset/overlaytest"
	"github.com/airlock/airlock/worker/internal/changeset/tree"
)

func all(string) bool  { return true }
func none(string) bool { return false }

// filled writes a file of so many KiB, without holes.
func filled(path string, kib int, with string) ot.Op {
	return ot.Write(path, strings.Repeat(with, kib<<10))
}

// holdMarked is hold, with what lies in a directory called build marked as disposable, and files called tracked as in git.
func (w *world) holdMarked(name string, ops ...ot.Op) {
	draft := w.start(ot.Job{Ops: ops}).read(name)
	for _, c := range draft.Changes() {
		if strings.Contains(c.Path+"/", "/build/") {
			c.Marks = append(c.Marks, work.MarkDisposable)
		} else if strings.HasSuffix(c.Path, "/tracked") {
			c.Marks = append(c.Marks, work.MarkInGit)
		}
	}
	w.seal(name, draft)
}

func (p *Promoter) reserveFor(name string, pending func(string) bool) (allFits bool, err error) {
	set, err := p.store.Load(name)
	if err != nil {
		return false, err
	}
	defer set.Close()
	return p.Reserve(set, pending)
}

// auto does what a worker does with a job that needs no person.
func (w *world) auto(name string, ops ...ot.Op) {
	w.t.Helper()
	w.holdMarked(name, ops...)
	_, err := w.reserveFor(name, none)
	ot.Check(w.t, err)
	w.apply(name)
	ot.Check(w.t, w.Trim(none))
}

// stored measures the sets and the undo data on disk.
func (w *world) stored() (total int64) {
	store, err := tree.Open(w.store.Dir())
	ot.Check(w.t, err)
	defer store.Close()
	for _, dir := range []string{"sets", undoDir, outlineDir + "/sets"} {
		names, err := store.List(dir)
		ot.Check(w.t, err)
		for _, name := range names {
			used, err := store.Usage(dir + "/" + name)
			ot.Check(w.t, err)
			total += used
		}
	}
	return total
}

func (w *world) wantNoRoom(name string, pending func(string) bool, disk bool) {
	w.t.Helper()
	var noRoom *NoRoomError
	if _, err := w.reserveFor(name, pending); !errors.As(err, &noRoom) || noRoom.Disk != disk {
		w.t.Fatalf("reserving for %s: %v", name, err)
	}
}

func (w *world) has(path, want string) {
	w.t.Helper()
	if got, err := os.ReadFile(w.ws + "/" + path); string(got) != want {
		w.t.Fatalf("%s holds %.40q (%v), want %.40q", path, got, err, want)
	}
}

func TestAThinnedJobIsForecastAsIncomplete(t *testing.T) {
	w := usual(t, filled("tracked", 600, "t"), ot.Write("notes", "old"))
	w.Budget = 512 << 10
	w.auto("job", ot.Write("tracked", "small"), ot.Write("notes", "newer"))
	forecast, err := w.ForecastUndo([]Request{{Name: "job", Round: 1}})
	if err != nil || len(forecast.Incomplete) != 1 || len(forecast.Collected) > 0 {
		t.Fatalf("the forecast is %+v, %v", forecast, err)
	}
}

func TestOnlyWhatIsReallyStoredNeedsRoom(t *testing.T) {
	w := usual(t, filled("large", 600, "x"), filled("tracked", 600, "t"), filled("build/app", 600, "b"), ot.Grow("sparse", 1<<25, "x"))
	w.Budget = 512 << 10
	w.holdMarked("replace", ot.Write("large", "small"))
	w.wantNoRoom("replace", all, false)
	w.holdMarked("stash", ot.Write("tracked", "small"), ot.Write(".git/objects/ab/cd", "the old content"))
	w.wantNoRoom("stash", all, false)
	ot.Check(t, errors.Join(w.store.Remove("replace"), w.store.Remove("stash")))
	w.auto("rest", ot.Write("tracked", "small"), ot.Remove("build"), ot.Remove("sparse"), filled("new", 600, "n"))
	if w.stored() > w.Budget {
		t.Fatalf("%d bytes are stored", w.stored())
	}
	outcome, err := w.request(Request{Name: "rest"})
	if _, stays := w.look()["new"]; err != nil || stays || len(outcome.Missing) != 2 || stat(t, w.ws+"/sparse").Size < 1<<25 {
		t.Fatalf("the undo gave %+v, %v", outcome, err)
	}
}

func TestRebuildsPushOutOnlyEachOther(t *testing.T) {
	eachLayout(t, func(t *testing.T, wsDir, storeDir string) {
		w := newWorld(t, wsDir, storeDir, ot.Write("notes", "mine"), filled("build/app", 200, "a"),
			ot.Write("pkg/todo", "mine too"), filled("pkg/build/lib", 300, "l"), ot.Chmod("pkg/build", 0o555))
		w.Budget = 1 << 20
		w.auto("mixed", ot.Write("notes", "job"), ot.Remove("pkg"), filled("build/app", 200, "b"))
		for i := range 8 {
			w.auto(fmt.Sprint("build", i), filled("build/app", 200, fmt.Sprint(i)))
			if w.stored() > w.Budget {
				t.Fatalf("%d bytes are stored after build %d", w.stored(), i)
			}
		}
		wantErr(t, w.tryUndo("build0"), ErrCollected)
		w.undo("build7")
		w.has("build/app", strings.Repeat("6", 200<<10))
		outcome, err := w.request(Request{Name: "mixed"})
		if err != nil || fmt.Sprint(outcome.Missing) != fmt.Sprintf("[%s/build/app %[1]s/pkg/build/lib]", w.ws) {
			t.Fatalf("the undo gave %+v, %v", outcome, err)
		}
		w.has("notes", "mine")
		w.has("pkg/todo", "mine too")
	})
}

func TestWorkersRaceForTheLastOfTheBudget(t *testing.T) {
	w := usual(t)
	var won atomic.Int32
	var racing sync.WaitGroup
	for i := range 6 {
		name := fmt.Sprint("job", i)
		ot.Do(t, w.ws, filled(name, 400, "x"))
		w.hold(name, ot.Remove(name))
	}
	for name := range w.digests {
		racing.Go(func() {
			other, err := New(w.store)
			if err == nil {
				other.Budget = 1 << 20
				_, err = other.reserveFor(name, all)
			}
			if err == nil {
				won.Add(1)
			} else if !errors.As(err, new(*NoRoomError)) {
				t.Error(err)
			}
		})
	}
	racing.Wait()
	if won.Load() != 2 {
		t.Fatalf("%d jobs got room, want 2", won.Load())
	}
	// The room of jobs that were rejected is free again.
	w.Budget = 1 << 20
	w.hold("late", ot.Remove("job0"), ot.Remove("job1"))
	w.wantNoRoom("late", all, false)
	_, err := w.reserveFor("late", none)
	ot.Check(t, err)
}

func TestAPromiseOutlivesTheLedgerAndASmallerBudget(t *testing.T) {
	w := usual(t, filled("first", 600, "1"), filled("second", 600, "2"))
	w.auto("first", ot.Remove("first"))
	ot.Check(t, os.Remove(w.path(ledgerFile)))
	w.Budget = 1 << 20
	ot.Check(t, w.Recover())
	w.hold("second", ot.Remove("second"))
	w.wantNoRoom("second", none, false)

	_, err := w.Apply(Approved{Name: "second", Digest: w.digests["second"], Waived: true})
	ot.Check(t, err)
	w.Budget = 0
	ot.Check(t, w.Collect(none, time.Hour))
	wantErr(t, w.tryUndo("second"), ErrCollected)
	w.undo("first")
	w.has("first", strings.Repeat("1", 600<<10))
}

func TestAStoreWithoutRoom(t *testing.T) {
	ot.AsUser(t, func() {
		w := newWorld(t, ot.Tmpfs(t, "size=64m"), ot.Tmpfs(t, "size=4m"),
			filled("huge", 5000, "h"), filled("large", 2000, "l"), filled("build/a", 3000, "a"), filled("build/b", 5000, "b"), ot.Write("notes", "mine"))
		w.hold("huge", ot.Remove("huge"))
		w.wantNoRoom("huge", none, true)
		w.auto("fits", ot.Remove("build/a"))
		w.auto("takes its place", ot.Remove("large"))
		w.auto("mixed", ot.Remove("build/b"), ot.Remove("notes"))
		_, err := w.Apply(Approved{Name: "huge", Digest: w.digests["huge"], Waived: true})
		ot.Check(t, err)
		wantErr(t, w.tryUndo("huge"), ErrCollected)
		w.undo("mixed", "takes its place")
		w.has("notes", "mine")
	})
}

func TestCollect(t *testing.T) {
	w := usual(t)
	for i, name := range []string{"expired", "spared", "newer"} {
		ot.Do(t, w.ws, filled(name, 100, "x"))
		w.auto(name, ot.Remove(name))
		at := time.Now().Add(-time.Duration(4-i) * time.Hour)
		ot.Check(t, errors.Join(os.Chtimes(w.path("sets", name), at, at), os.Chtimes(w.path(receiptDir, name), at, at)))
	}
	w.hold("held", ot.Remove("a.txt"))
	ot.Check(t, os.MkdirAll(w.path(undoDir, "abandoned", "0-0.new"), 0o700))
	ot.Check(t, w.Collect(func(name string) bool { return name == "spared" }, 150*time.Minute))

	if left, _ := w.names(undoDir); strings.Join(left, " ") != "newer spared" {
		t.Errorf("the undo data left is %v", left)
	}
	ot.Check(t, w.withLedger(func(l *ledger) error {
		if len(l.entries) != 2 || l.lines != 2 || l.promised < 200<<10 || l.promised > 250<<10 {
			t.Errorf("the ledger has %d lines and promises %d bytes: %v", l.lines, l.promised, l.entries)
		}
		return nil
	}))
	wantErr(t, w.tryUndo("expired"), ErrCollected)
	wantErr(t, w.tryApply("expired"), changeset.ErrNotFound)
	w.undo("newer", "spared")
	w.apply("held")
}

func TestAnEvictedSetIsNotAppliedAgain(t *testing.T) {
	w := usual(t)
	w.Budget = 0
	w.auto("job", ot.Write("build/app", "new"))
	if already, err := w.Apply(Approved{Name: "job", Digest: w.digests["job"]}); !already || err != nil || w.stored() != 0 {
		t.Errorf("applying it again: %t, %v, with %d bytes stored", already, err, w.stored())
	}
}
