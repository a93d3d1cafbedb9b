//go:build linux

package promote

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/airlock/airlock/internal/work"
	"github.com/airlock/airlock/worker/internal/changeset"
	ot "github.com/airlock/airlock/worker/internal/changeset/overlaytest"
	"github.com/airlock/airlock/worker/internal/changeset/tree"
	"github.com/airlock/airlock/worker/internal/dirindex"
)

func isCache(_, p string) bool { return strings.Contains(p+"/", "/cache/") }

// watched seals a job's set as a worker does. The host does its work after the job's, and before the set is read.
func (w *world) watched(name string, job []ot.Op, host func()) {
	w.t.Helper()
	w.store.Disposable = func(string) func(string, string) bool { return isCache }
	draft := w.store.Begin(name, changeset.Now(), changeset.Limits{})
	census := changeset.TakeCensus([]string{w.ws}, isCache)
	defer census.Close()
	draft.Watch(census)
	root := changeset.Root{Path: w.ws, Delta: changeset.DeltaOf(w.delta, w.ws)}
	result := ot.Job{Root: root.Path, Delta: root.Delta, Ops: job}.Run(w.t)
	host()
	ot.Check(w.t, draft.Read(root, bytes.NewReader(result.Stream)))
	for _, c := range draft.Changes() {
		if isCache("", c.Path) {
			c.Marks = append(c.Marks, work.MarkDisposable)
		}
	}
	w.seal(name, draft)
}

func (w *world) tryCheck(name string) error {
	set, err := w.store.Load(name)
	ot.Check(w.t, err)
	defer set.Close()
	_, err = w.Check(set, name, changeset.DeltaOf(w.delta, w.ws) != "")
	return err
}

func (w *world) wantFiles(want map[string]string) {
	w.t.Helper()
	got := w.look()
	for p, content := range want {
		if entry, there := got[p]; there == (content == absent) || there && entry.Content != content {
			w.t.Fatalf("want %q in %s, got %v", content, p, got)
		}
	}
}

const absent = "<absent>"

func list(ops ...ot.Op) []ot.Op { return ops }

func TestWhatTheHostRemovesDuringAJobConflicts(t *testing.T) {
	for name, c := range map[string]struct {
		job, host []ot.Op
		path      string
	}{
		"edited":               {list(ot.Write("a.txt", "job")), list(ot.Remove("a.txt")), "a.txt"},
		"edited, renamed":      {list(ot.Write("d/old", "job")), list(ot.Rename("d/old", "b")), "d/old"},
		"replaced by a rename": {list(ot.Write("t", "job"), ot.Rename("t", "a.txt")), list(ot.Remove("a.txt")), "a.txt"},
		"renamed":              {list(ot.Rename("a.txt", "b")), list(ot.Remove("a.txt")), "a.txt"},
		"deleted, renamed":     {list(ot.Remove("a.txt")), list(ot.Rename("a.txt", "b")), "a.txt"},
		"its directory":        {list(ot.Write("d/new", "job")), list(ot.Rename("d", "e")), "d"},
		"directory made again": {list(ot.Write("d/old", "job")), list(ot.Remove("d"), ot.Mkdir("d")), "d/old"},
		"in a renamed tree":    {list(ot.Rename("d", "e")), list(ot.Remove("d/old")), "d/old"},
		"gain in a deleted":    {list(ot.Remove("d")), list(ot.Write("d/gained", "")), "d/gained"},
	} {
		t.Run(name, func(t *testing.T) {
			w := usual(t)
			w.watched("job", c.job, func() { ot.Do(t, w.ws, c.host...) })
			w.refuses(w.tryCheck, "job", c.path)
			w.refuses(w.tryApply, "job", c.path)
		})
	}
}

func TestARenamedWorkspaceDoesNotComeBack(t *testing.T) {
	w := usual(t)
	w.watched("job", list(ot.Write("new", "")), func() { ot.Check(t, os.Rename(w.ws, w.ws+"-moved")) })
	err := w.tryApply("job")
	if _, there := os.Lstat(w.ws); !errors.As(err, new(*ConflictError)) || there == nil {
		t.Fatalf("got %v, and the workspace is there: %t", err, there == nil)
	}
}

func TestADeletionIsSeenBeyondWhatAJobWaitsFor(t *testing.T) {
	w := usual(t, ot.Write("z/z/z/deep", "old"))
	for i := range 300 {
		ot.Check(t, os.Mkdir(fmt.Sprint(w.ws, "/wide", i), 0o755))
	}
	w.watched("first", list(ot.Write("new", "")), func() {})
	w.watched("job", list(ot.Write("z/z/z/deep", "job")), func() { ot.Do(t, w.ws, ot.Remove("z/z/z/deep")) })
	w.refuses(w.tryApply, "job", "z/z/z/deep")
}

func TestNewFilesApplyWhileOtherNamesComeAndGo(t *testing.T) {
	w := usual(t, ot.Write("again", ""))
	w.watched("first", list(ot.Remove("again")), func() {})
	w.apply("first")
	w.watched("job", list(ot.Write("again", "job"), ot.Write("d/new", "job")), func() {
		ot.Do(t, w.ws, ot.Remove("a.txt"), ot.Write("b", ""), ot.Rename("d/old", "d/older"))
	})
	ot.Check(t, w.tryCheck("job"))
	w.apply("job")
	w.wantFiles(map[string]string{"again": "job", "d/new": "job", "a.txt": absent, "d/old": absent})
}

func TestAFileMadeAgainOverAHeldDeletion(t *testing.T) {
	w := usual(t)
	w.watched("A", list(ot.Remove("a.txt")), func() {})
	ot.Check(t, w.store.Stack(w.delta, "A"))
	w.watched("B", list(ot.Write("a.txt", "B")), func() { w.apply("A") })
	ot.Check(t, w.tryCheck("B"))
	w.apply("B")
	w.wantFiles(map[string]string{"a.txt": "B"})
}

func TestDisposablePathsNeverConflict(t *testing.T) {
	type files = map[string]string
	for name, c := range map[string]struct {
		job, host []ot.Op
		want      files
	}{
		"both edit":   {list(ot.Write("d/cache/x", "job")), list(ot.Write("d/cache/x", "the host")), files{"d/cache/x": "job"}},
		"both create": {list(ot.Write("cache/y", "job")), list(ot.Write("cache/y", "the host"), ot.Write("cache/z", "z"), ot.Chmod("cache", 0o700)), files{"cache/y": "job", "cache/z": "z"}},
		"both delete": {list(ot.Remove("d/cache")), list(ot.Remove("d/cache")), files{"d/cache": absent}},
		"cleaned":     {list(ot.Write("d/cache/x", "job")), list(ot.Remove("d/cache")), files{"d/cache/x": "job"}},
		"gain":        {list(ot.Remove("d/cache")), list(ot.Write("d/cache/sub/y", "")), files{"d/cache": absent}},
		"rebuilt":     {list(ot.Remove("d/cache"), ot.Write("d/cache/y", "job")), list(ot.Write("d/cache/z", "")), files{"d/cache/x": absent, "d/cache/y": "job"}},
		"other kind":  {list(ot.Write("d/cache/y", "job")), list(ot.Write("d/cache/y/z", "")), files{"d/cache/y": "job"}},

		"edit within a deleted directory": {list(ot.Remove("d")), list(ot.Write("d/cache/x", "host"), ot.Write("d/cache/y", "")), files{"d": absent}},
		"loss within a deleted directory": {list(ot.Remove("d")), list(ot.Remove("d/cache")), files{"d": absent}},
		"gain within a deleted directory": {list(ot.Remove("e")), list(ot.Write("e/cache/y", "")), files{"e": absent}},
		"its directory is deleted":        {list(ot.Write("d/cache/y", "job")), list(ot.Remove("d")), files{"d": absent}},
	} {
		for _, during := range []bool{true, false} {
			t.Run(fmt.Sprintf("%s, during the job: %t", name, during), func(t *testing.T) {
				w := usual(t, ot.Write("d/cache/x", "old"), ot.Write("e/f", ""))
				host := func(now bool) {
					if now {
						ot.Do(t, w.ws, c.host...)
					}
				}
				w.watched("job", append(c.job, ot.Write("result", "job")), func() { host(during) })
				host(!during)
				ot.Check(t, w.tryCheck("job"))
				w.apply("job")
				c.want["result"] = "job"
				w.wantFiles(c.want)
			})
		}
	}
}

func TestARepositoryIsNoDisposableGain(t *testing.T) {
	w := usual(t, ot.Write("cache/x", ""))
	w.watched("job", list(ot.Remove("cache")), func() {})
	ot.Do(t, w.ws, ot.Write("cache/clone/.git/HEAD", ""))
	w.refuses(w.tryApply, "job", "cache/clone")
}

func TestADisposableFileThatAppearsAtTheLastMomentStays(t *testing.T) {
	w := usual(t, ot.Mkdir("cache"))
	w.watched("job", list(ot.Write("cache/x", "job"), ot.Write("result", "job")), func() {})
	w.checkpoint = func(point string) error {
		if point == "wrote journal" {
			ot.Do(t, w.ws, ot.Write("cache/x", "host"))
		}
		return nil
	}
	w.apply("job")
	w.wantFiles(map[string]string{"cache/x": "host", "result": "job"})
}

// holders keep a file of the host writable until release is called.
var holders = map[string]func(t *testing.T, file string) (release func()){
	"open": func(t *testing.T, file string) func() {
		f, err := os.OpenFile(file, os.O_WRONLY|os.O_APPEND, 0)
		ot.Check(t, err)
		return func() { ot.Check(t, f.Close()) }
	},
	"mapped": func(t *testing.T, file string) func() {
		f, err := os.OpenFile(file, os.O_RDWR, 0)
		ot.Check(t, err)
		data, err := unix.Mmap(int(f.Fd()), 0, 1, unix.PROT_WRITE, unix.MAP_SHARED)
		ot.Check(t, errors.Join(err, f.Close()))
		return func() { ot.Check(t, unix.Munmap(data)) }
	},
}

func testOpenFilesStay(t *testing.T) {
	for _, hold := range holders {
		for _, job := range []ot.Op{ot.Write("d/old", "job"), ot.Chmod("d/old", 0o600), ot.Remove("d"), ot.Rename("d", "e")} {
			w := usual(t)
			w.watched("job", list(job), func() {})
			release := hold(t, w.ws+"/d/old")
			w.refuses(w.tryCheck, "job", "d/old")
			w.refuses(w.tryApply, "job", "d/old")
			release()
			reader, err := os.Open(w.ws + "/d/old")
			ot.Check(t, err)
			w.apply("job")
			ot.Check(t, reader.Close())
		}
		w := usual(t)
		w.watched("job", list(ot.Write("new/log", "job")), func() {})
		w.apply("job")
		release := hold(t, w.ws+"/new/log")
		w.refuses(w.tryUndo, "job", "new/log")
		release()
		w.undo("job")
	}
}

func TestAFileThatIsOpenForWritingStays(t *testing.T) { testOpenFilesStay(t) }

func TestAFileThatIsOpenForWritingStaysForAnOrdinaryUser(t *testing.T) {
	ot.AsUser(t, func() { testOpenFilesStay(t) })
}

// This is how writers are found where no lease can be had, as on another user's file.
func TestWritersAreFoundInProc(t *testing.T) {
	w := usual(t)
	host, err := tree.Open(w.ws)
	ot.Check(t, err)
	defer host.Close()
	reader, err := os.Open(w.ws + "/d/old")
	ot.Check(t, err)
	defer func() { _ = reader.Close() }()
	for name, hold := range holders {
		release, found := hold(t, w.ws+"/a.txt"), new(writers)
		if pid := found.pid(host, "a.txt"); pid != fmt.Sprint(os.Getpid()) || found.pid(host, "d/old") != "" {
			t.Errorf("%s: the writer is %q, and that of a file being read %q", name, pid, found.pid(host, "d/old"))
		}
		release()
	}
}

func TestAFileOpenedBetweenCheckAndMoveIsPutBack(t *testing.T) {
	w := usual(t)
	w.watched("job", list(ot.Remove("d")), func() {})
	w.checkpoint = func(point string) error {
		if point == "wrote journal" {
			t.Cleanup(holders["open"](t, w.ws+"/d/old"))
		}
		return nil
	}
	w.refuses(w.tryApply, "job", "d/old")
}

func TestAnOpenDisposableFileIsLeftOut(t *testing.T) {
	w := usual(t, ot.Write("d/cache/log", "host"), ot.Write("d/cache/x", ""))
	defer holders["open"](t, w.ws+"/d/cache/log")()
	w.watched("all", list(ot.Remove("d")), func() {})
	w.refuses(w.tryApply, "all", "d/cache/log")
	w.watched("job", list(ot.Remove("d/cache")), func() {})
	w.apply("job")
	w.wantFiles(map[string]string{"d/cache/log": "host", "d/cache/x": absent})
}

func TestBranchSwitches(t *testing.T) {
	const main, other = "ref: refs/heads/main\n", "ref: refs/heads/other\n"
	a, b := strings.Repeat("a", 40), strings.Repeat("b", 40)
	checkout := b + " " + a + " T <t> 1 +0000\tcheckout: moving from main to x\n"
	detached := list(ot.Write(".git/HEAD", a), ot.Write(".git/logs/HEAD", checkout))
	moved := func(why string) []ot.Op {
		return list(ot.Write(".git/HEAD", b), ot.Write(".git/logs/HEAD", checkout+a+" "+b+" T <t> 2 +0000\t"+why+"\n"))
	}
	for name, c := range map[string]struct {
		start, host   []ot.Op
		edit, refused string
	}{
		"switch":            {nil, list(ot.Write(".git/HEAD", other)), "d/old", "."},
		"away and back":     {nil, list(ot.Write(".git/HEAD", other), ot.Write(".git/HEAD", main)), "d/old", ""},
		"disposable only":   {nil, list(ot.Write(".git/HEAD", other)), "cache/x", ""},
		"nested":            {list(ot.Write("d/.git/HEAD", main)), list(ot.Write("d/.git/HEAD", other)), "d/old", "d"},
		"another":           {list(ot.Write("d/.git/HEAD", main)), list(ot.Write("d/.git/HEAD", other)), "a.txt", ""},
		"linked":            {list(ot.Write("d/.git", "gitdir: ../.git/w\n"), ot.Write(".git/w/HEAD", main)), list(ot.Write(".git/w/HEAD", other)), "d/old", "d"},
		"detached commit":   {detached, moved("commit: more"), "a.txt", ""},
		"detached checkout": {detached, moved("checkout: moving from x to y"), "a.txt", "."},
	} {
		for _, during := range []bool{true, false} {
			t.Run(fmt.Sprintf("%s, during the job: %t", name, during), func(t *testing.T) {
				w := usual(t, append(list(ot.Write(".git/HEAD", main)), c.start...)...)
				host := func(now bool) {
					if now {
						ot.Do(t, w.ws, c.host...)
					}
				}
				w.watched("job", list(ot.Write(c.edit, "job")), func() { host(during) })
				host(!during)
				if c.refused == "" {
					w.apply("job")
					return
				}
				w.refuses(w.tryCheck, "job", c.refused)
				w.refuses(w.tryApply, "job", c.refused)
			})
		}
	}
}

func TestASwitchOfTheRepositoryAroundTheWorkspace(t *testing.T) {
	w := usual(t)
	top := path.Dir(w.ws)
	ot.Do(t, top, ot.Write(".git/HEAD", "ref: refs/heads/main\n"))
	w.watched("job", list(ot.Write("a.txt", "job")), func() { ot.Do(t, top, ot.Write(".git/HEAD", "ref: refs/heads/b\n")) })
	w.refuses(w.tryApply, "job", "..")
}

func TestAJobOverAHeldSwitch(t *testing.T) {
	w := usual(t, ot.Write(".git/HEAD", "ref: refs/heads/main\n"))
	w.watched("A", list(ot.Write(".git/HEAD", "ref: refs/heads/feature\n")), func() {})
	ot.Check(t, w.store.Stack(w.delta, "A"))
	w.watched("B", list(ot.Write("a.txt", "B")), func() {})
	ot.Check(t, w.tryCheck("B"))
	w.watched("C", list(ot.Write("d/old", "C")), func() { w.apply("A") })
	w.apply("B", "C")
}

func TestADeletionDeepInALargeWorkspaceConflicts(t *testing.T) {
	var start []ot.Op
	for i := range 2500 {
		start = append(start, ot.Mkdir(fmt.Sprint("wide", i)))
	}
	w := usual(t, append(start, ot.Write(".z/y/x/notes", "old"))...)
	w.watched("beside", list(ot.Write(".z/y/x/new", "job")), func() { ot.Do(t, w.ws, ot.Write(".z/y/x/other", "host")) })
	w.apply("beside")
	w.watched("job", list(ot.Write(".z/y/x/other", "job")), func() { ot.Do(t, w.ws, ot.Remove(".z/y/x/other")) })
	w.refuses(w.tryApply, "job", ".z/y/x/other")
}

func TestPastTheLimitOfTheCensusAChangedDirectoryConflicts(t *testing.T) {
	usualLimit := dirindex.MaxDirectories
	t.Cleanup(func() { dirindex.MaxDirectories = usualLimit })
	dirindex.MaxDirectories = 1
	w := usual(t)
	w.watched("alone", list(ot.Write("d/new", "job")), func() {})
	w.apply("alone")
	w.watched("job", list(ot.Write("d/old", "job")), func() { ot.Do(t, w.ws, ot.Remove("d/old")) })
	w.refuses(w.tryApply, "job", "d/old")
}
