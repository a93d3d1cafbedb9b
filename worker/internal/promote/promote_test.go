//go:build linux

package promote

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/airlock/airlock/worker/internal/changeset"
	ot "github.com/airlock/airlock/worker/internal/changeset/overlaytest"
	"github.com/airlock/airlock/worker/internal/changeset/tree"
	"github.com/airlock/airlock/worker/internal/upper"
)

func stat(t *testing.T, file string) *syscall.Stat_t {
	t.Helper()
	info, err := os.Lstat(file)
	ot.Check(t, err)
	return info.Sys().(*syscall.Stat_t)
}

// forge seals a set from entries that no overlay need have had.
func (w *world) forge(name, root string, entries ...upper.Entry) {
	var stream bytes.Buffer
	enc := upper.NewEncoder(&stream)
	for _, e := range append([]upper.Entry{{Kind: upper.Dir, Path: ".", Mode: 0o755}}, entries...) {
		e.ModTime = time.Now()
		ot.Check(w.t, enc.Add(e))
	}
	ot.Check(w.t, enc.Close())
	draft := w.store.Begin(name, changeset.Now(), changeset.Limits{})
	ot.Check(w.t, draft.Read(changeset.Root{Path: root}, &stream))
	w.seal(name, draft)
}

func TestARecreatedDirectoryHoldsOnlyWhatIsNew(t *testing.T) {
	w := usual(t)
	want := w.hold("job", ot.Remove("d"), ot.Write("d/new", ""))
	w.apply("job")
	if _, old := want["d/old"]; old {
		t.Fatal("the job still saw d/old")
	}
	ot.Equal(t, "applied", w.look(), want)
}

func TestApplyAndUndoHappenOnce(t *testing.T) {
	w := usual(t)
	w.hold("job", ot.Write("a.txt", "job"))
	wantErr(t, w.tryUndo("job"), ErrNotApplied)
	_, err := w.Apply(Approved{Name: "job", Digest: "sha256:other"})
	wantErr(t, err, ErrDigest)
	wantErr(t, w.tryApply("unknown"), changeset.ErrNotFound)
	for _, verb := range []func() (bool, error){
		func() (bool, error) { return w.Apply(Approved{Name: "job", Digest: w.digests["job"]}) },
		func() (bool, error) { return w.undoOnce("job") },
	} {
		var did atomic.Int32
		var group sync.WaitGroup
		for range 8 {
			group.Go(func() {
				if already, err := verb(); err != nil {
					t.Error(err)
				} else if !already {
					did.Add(1)
				}
			})
		}
		group.Wait()
		if did.Load() != 1 {
			t.Fatalf("%d of 8 racing calls did the work", did.Load())
		}
	}
	wantErr(t, w.tryApply("job"), ErrUndone)
}

func TestOneOfRacingJobsInNestedWorkspacesWins(t *testing.T) {
	w := usual(t)
	w.hold("outer", ot.Write("d/old", "outer"))
	w.seal("inner", w.start(ot.Job{Root: w.ws + "/d", Ops: []ot.Op{ot.Write("old", "inner")}}).read("inner"))
	var inside atomic.Int32
	w.checkpoint = func(point string) error {
		if point == "prepared" && inside.Add(1) > 1 {
			t.Error("both passed their checks")
		}
		return nil
	}
	errs := make(chan error)
	for _, name := range []string{"outer", "inner"} {
		go func() { errs <- w.tryApply(name) }()
	}
	var conflict *ConflictError
	if a, b := <-errs, <-errs; (a == nil) == (b == nil) || !errors.As(errors.Join(a, b), &conflict) {
		t.Fatalf("got %v and %v, want one conflict", a, b)
	}
}

func TestUnrelatedWorkspacesDoNotWait(t *testing.T) {
	w := usual(t)
	unlock, err := w.lock([]string{w.ws + "2"}, "other")
	ot.Check(t, err)
	defer unlock()
	w.hold("job", ot.Remove("a.txt"))
	w.apply("job")
}

func TestDeletingATreeIsAMove(t *testing.T) {
	w := usual(t)
	inode := stat(t, w.ws+"/d/old").Ino
	w.hold("job", ot.Remove("d"))
	w.apply("job")
	if kept := stat(t, w.path(undoDir, "job", "0-0.old", "old")); kept.Ino != inode {
		t.Fatal("the undo data is a copy")
	}
}

func TestASetThatIsFlushedWhileItIsPrepared(t *testing.T) {
	w := usual(t)
	var ops []ot.Op
	for i := range manyFiles {
		ops = append(ops, ot.Write(fmt.Sprint("new/", i), fmt.Sprint(i)))
	}
	before, left := w.look(), w.hold("job", ops...)
	w.apply("job")
	ot.Equal(t, "after the apply", w.look(), left)
	w.undo("job")
	ot.Equal(t, "after the undo", w.look(), before)
}

func TestOwnersAttributesAndHoles(t *testing.T) {
	w := usual(t, ot.Write("theirs", "x"))
	// Only root can give files away. For any other user the same must hold of its own.
	owner, other := os.Geteuid(), os.Geteuid()
	if tree.Privileged() {
		owner, other = 1234, 5678
	}
	var stream bytes.Buffer
	job := ot.Dir(t)
	ot.Do(t, job, ot.Write("a.txt", "job"), ot.Chmod("a.txt", 0o4755), ot.Symlink("new-link", "a.txt"), ot.Write("new/f", ""), ot.Write("moved", "x"))
	ot.Check(t, os.WriteFile(job+"/sparse", nil, 0o644))
	ot.Check(t, errors.Join(os.Truncate(job+"/sparse", 1<<36), unix.Mknod(job+"/theirs", unix.S_IFCHR, 0), upper.Write(&stream, job)))
	ot.Check(t, errors.Join(os.Chown(w.ws, owner, -1), os.Chown(w.ws+"/a.txt", other, -1), os.Chown(w.ws+"/theirs", other, -1)))
	ot.Check(t, unix.Setxattr(w.ws+"/a.txt", "user.note", []byte("kept"), 0))
	draft := w.store.Begin("job", changeset.Now(), changeset.Limits{Bytes: 1 << 20})
	ot.Check(t, draft.Read(changeset.Root{Path: w.ws}, &stream))
	w.seal("job", draft)
	w.apply("job")

	for p, want := range map[string]int{"a.txt": other, "moved": other, "new": owner, "new/f": owner, "new-link": owner} {
		if got := stat(t, w.ws+"/"+p).Uid; int(got) != want {
			t.Errorf("%s belongs to %d, want %d", p, got, want)
		}
	}
	note := make([]byte, 4)
	if _, err := unix.Getxattr(w.ws+"/a.txt", "user.note", note); err != nil || string(note) != "kept" || stat(t, w.ws+"/a.txt").Mode&0o7777 != 0o4755 {
		t.Errorf("a.txt has the attribute %q (%v) and mode %o", note, err, stat(t, w.ws+"/a.txt").Mode)
	}
	if st := stat(t, w.ws+"/sparse"); st.Size != 1<<36 || st.Blocks > 64 {
		t.Errorf("the sparse file has %d bytes in %d blocks", st.Size, st.Blocks)
	}
	w.undo("job")
}

func TestARootThatWasMissing(t *testing.T) {
	w := usual(t)
	start := w.look()
	w.forge("job", w.ws+"/x/y", upper.Entry{Kind: upper.File, Path: "f", Mode: 0o644})
	w.apply("job")
	if got := w.look(); got["x/y/f"].Mode != 0o644 {
		t.Fatalf("the workspace is %v", got)
	}
	w.undo("job")
	ot.Equal(t, "undone", w.look().WithoutDirTimes(), start.WithoutDirTimes())
}

func TestSeveralRootsAreOneTransaction(t *testing.T) {
	w, other := usual(t), usual(t)
	ops := []ot.Op{ot.Write("a.txt", "job")}
	first, second := w.start(ot.Job{Ops: ops}), other.start(ot.Job{Ops: ops})
	draft := first.read("job")
	ot.Check(t, draft.Read(second.root, bytes.NewReader(second.result.Stream)))
	w.seal("job", draft)
	start := w.look()
	w.checkpoint = func(point string) error {
		if point == "wrote journal" {
			return os.Rename(other.ws+"/a.txt", other.ws+"/away")
		}
		return nil
	}
	var conflict *ConflictError
	if err := w.tryApply("job"); !errors.As(err, &conflict) || conflict.Path != other.ws+"/a.txt" {
		t.Fatalf("got %v", err)
	}
	ot.Equal(t, "the first root", w.look(), start)
	w.checkpoint = func(string) error { return nil }
	ot.Check(t, os.Rename(other.ws+"/away", other.ws+"/a.txt"))
	w.apply("job")
	if w.look()["a.txt"].Content != "job" || other.look()["a.txt"].Content != "job" {
		t.Fatal("a root was left out")
	}
}

func TestForgedSetsStayInside(t *testing.T) {
	w := usual(t)
	outside := filepath.Dir(w.ws) + "/outside"
	ot.Do(t, filepath.Dir(w.ws), ot.Write("outside/decoy", "safe"), ot.Symlink("ws/out", outside), ot.Link("outside/decoy", "ws/hard"))
	want := ot.Look(t, outside)

	w.forge("through a link", w.ws,
		upper.Entry{Kind: upper.File, Path: "hard", Mode: 0o777},
		upper.Entry{Kind: upper.Dir, Path: "out", Mode: 0o777},
		upper.Entry{Kind: upper.Whiteout, Path: "out/decoy"},
		upper.Entry{Kind: upper.File, Path: "out/planted", Mode: 0o644})
	w.apply("through a link")
	if got := w.look(); !got["out"].Mode.IsDir() || got["out/planted"].Mode != 0o644 {
		t.Errorf("the link was not replaced: %v", got)
	}

	w.forge("root swapped", w.ws+"/d", upper.Entry{Kind: upper.File, Path: "planted", Mode: 0o644})
	w.forge("root planted", w.ws+"/missing/root", upper.Entry{Kind: upper.File, Path: "planted", Mode: 0o644})
	ot.Do(t, w.ws, ot.Remove("d"), ot.Symlink("d", outside), ot.Symlink("missing", outside))
	w.refuses(w.tryApply, "root swapped", "d")
	w.refuses(w.tryApply, "root planted", "missing/root")

	w.forge("the store", filepath.Dir(w.store.Dir()), upper.Entry{Kind: upper.Whiteout, Path: "store"})
	wantErr(t, w.tryApply("the store"), fs.ErrPermission)
	ot.Equal(t, "outside", ot.Look(t, outside), want)
}

func TestAlteredBytesAreNotApplied(t *testing.T) {
	w := usual(t)
	w.hold("job", ot.Remove("d"), ot.Write("script", "reviewed"))
	start, file := w.look(), w.path("sets", "job")
	data, err := os.ReadFile(file)
	ot.Check(t, err)
	for old, forged := range map[string]string{"reviewed": "smuggled", "script": "../out"} {
		ot.Check(t, os.WriteFile(file, bytes.Replace(data, []byte(old), []byte(forged), 1), 0o600))
		wantErr(t, w.tryApply("job"), changeset.ErrCorrupt)
		ot.Equal(t, "refused", w.look(), start)
	}
}

func TestAMountPointIsNeverMoved(t *testing.T) {
	ot.AsUser(t, func() {
		w := usual(t, ot.Mkdir("d/volume"))
		w.hold("job", ot.Remove("d"))
		ot.Check(t, unix.Mount("tmpfs", w.ws+"/d/volume", "tmpfs", 0, "mode=755"))
		defer func() { _ = unix.Unmount(w.ws+"/d/volume", 0) }()
		w.refuses(w.tryApply, "job", "d/volume")
	})
}

// The fixture is the journal of an apply that died after moving a.txt out.
func TestRecoverTheFirstJournalFormat(t *testing.T) {
	w := usual(t)
	want := w.look()
	fixture, err := os.ReadFile("testdata/journal-v1.json")
	ot.Check(t, err)
	fixture = bytes.ReplaceAll(fixture, []byte("/workspace"), []byte(w.ws))
	ot.Check(t, errors.Join(os.Mkdir(w.path(undoDir, "job"), 0o700), os.Rename(w.ws+"/a.txt", w.path(undoDir, "job", "0-0.old"))))

	ot.Check(t, os.WriteFile(w.path(journalDir, "job"), bytes.Replace(fixture, []byte(`"version": 1`), []byte(`"version": 2`), 1), 0o600))
	wantErr(t, w.Recover(), changeset.ErrVersion)
	ot.Check(t, errors.Join(os.WriteFile(w.path(journalDir, "job"), fixture, 0o600), w.Recover()))
	want["."] = ot.Entry{Mode: fs.ModeDir | 0o755, MTime: 1e18}
	ot.Equal(t, "recovered", w.look(), want)

	ot.Check(t, os.WriteFile(w.path(receiptDir, "job"), fixture, 0o600))
	if already, err := w.Apply(Approved{Name: "job", Digest: "sha256:fixture"}); !already || err != nil {
		t.Fatalf("with the fixture as a receipt: %t, %v", already, err)
	}
}

func cpuTime() time.Duration {
	var usage unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// BenchmarkDelete shows that each phase is linear in what is deleted, and does not grow with the rest of the workspace.
func BenchmarkDelete(b *testing.B) {
	for _, files := range []int{10_000, 100_000} {
		dir := ot.Dir(b)
		w := newWorld(b, dir, dir, ot.Write("a.txt", "a"))
		for i := range files {
			sub := fmt.Sprintf("%s/tree/%d", w.ws, i/100)
			ot.Check(b, errors.Join(os.MkdirAll(sub, 0o755), os.WriteFile(fmt.Sprint(sub, "/", i), nil, 0o644)))
		}
		unix.Sync()
		for _, path := range []string{"a.txt", "tree"} {
			b.Run(fmt.Sprintf("%s/workspace=%d", path, files), func(b *testing.B) {
				spent := map[string]time.Duration{}
				timed := func(point string, do func()) {
					start, cpu := time.Now(), cpuTime()
					do()
					spent[point] += time.Since(start)
					spent[point+"-cpu"] += cpuTime() - cpu
				}
				for b.Loop() {
					name := fmt.Sprint(len(w.digests))
					timed("seal", func() { w.forge(name, w.ws, upper.Entry{Kind: upper.Whiteout, Path: path}) })
					timed("apply", func() { w.apply(name) })
					timed("undo", func() { w.undo(name) })
				}
				for point, d := range spent {
					b.ReportMetric(d.Seconds()*1000/float64(b.N), point+"-ms")
				}
			})
		}
	}
}
