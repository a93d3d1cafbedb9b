//go:build linux

package changeset_test

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"google.golang.org/protobuf/proto"

	airlockv1 "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/changeset"
	ot "github.com/airlock/airlock/worker/internal/changeset/overlaytest"
	"github.com/airlock/airlock/worker/internal/upper"
)

func TestChangesAndImpact(t *testing.T) {
	type impact = airlockv1.Impact
	for name, c := range map[string]struct {
		start, ops []ot.Op
		want       string
		impact     *impact
	}{
		"nothing":          {impact: &impact{}},
		"idle copy-up":     {ops: []ot.Op{{Verb: "open", Path: "d/old"}, ot.Write("d/temp", "x"), ot.Remove("d/temp")}, impact: &impact{}},
		"renamed and back": {ops: []ot.Op{ot.Rename("d", "e"), ot.Rename("e", "d")}, impact: &impact{}},
		"edit": {
			ops: []ot.Op{ot.Write("a.txt", "b\n")}, want: "modified file a.txt", impact: &impact{FilesModified: 1, BytesWritten: 2},
		},
		"edit that keeps size and time": {
			start: []ot.Op{{Verb: "touch", Path: "a.txt", MTime: 1e18}}, ops: []ot.Op{{Verb: "write", Path: "a.txt", Arg: "b\n", MTime: 1e18}},
			want: "modified file a.txt", impact: &impact{FilesModified: 1, BytesWritten: 2},
		},
		"modes and times": {
			ops:  []ot.Op{ot.Chmod(".", 0o700), ot.Chmod("a.txt", 0o755), {Verb: "touch", Path: "d", MTime: 1e18}},
			want: "modified directory . (metadata); modified file a.txt (metadata); modified directory d (metadata)", impact: &impact{FilesModified: 3},
		},
		"deleted tree": {
			start: []ot.Op{ot.Grow("d/sub/big", 1<<21, "")}, ops: []ot.Op{ot.Remove("d")},
			want:   "deleted directory d; deleted file d/old; deleted directory d/sub; deleted file d/sub/big",
			impact: &impact{FilesDeleted: 2, DirectoriesDeleted: 2, BytesDeleted: 1<<21 + 4},
		},
		"recreated directory": {
			start: []ot.Op{ot.Write("d/old", "")}, ops: []ot.Op{ot.Remove("d"), ot.Write("d/new", "")},
			want: "created file d/new; deleted file d/old", impact: &impact{FilesCreated: 1, FilesDeleted: 1},
		},
		"renamed file": {
			ops: []ot.Op{ot.Rename("a.txt", "d/b")}, want: "renamed file d/b from a.txt", impact: &impact{FilesRenamed: 1},
		},
		"renamed directory": {
			start: []ot.Op{ot.Mkdir("d/empty"), ot.Symlink("d/link", "old")}, ops: []ot.Op{ot.Rename("d", "e")},
			want:   "renamed directory e from d; renamed directory e/empty from d/empty; renamed symlink e/link from d/link; renamed file e/old from d/old",
			impact: &impact{FilesRenamed: 2},
		},
		"other content is no rename": {
			ops:  []ot.Op{ot.Remove("a.txt"), ot.Write("b.txt", "b\n")},
			want: "deleted file a.txt; created file b.txt", impact: &impact{FilesDeleted: 1, FilesCreated: 1, BytesDeleted: 2, BytesWritten: 2},
		},
		"one copy saves one of two": {
			start: []ot.Op{ot.Write("b.txt", "a\n")}, ops: []ot.Op{ot.Remove("a.txt"), ot.Remove("b.txt"), ot.Write("c.txt", "a\n")},
			want: "deleted file b.txt; renamed file c.txt from a.txt", impact: &impact{FilesDeleted: 1, FilesRenamed: 1, BytesDeleted: 2},
		},
		"kind changed": {
			ops:    []ot.Op{ot.Remove("d"), ot.Symlink("d", "/etc")},
			want:   "deleted directory d; created symlink d; deleted file d/old",
			impact: &impact{FilesCreated: 1, FilesDeleted: 1, DirectoriesDeleted: 1, BytesDeleted: 4},
		},
		"hard links": {
			ops: []ot.Op{ot.Link("a.txt", "b"), ot.Link("a.txt", "c")}, want: "created file b; created file c", impact: &impact{FilesCreated: 2, BytesWritten: 2},
		},
		"odd name": {
			ops: []ot.Op{{Verb: "fifo", Path: "\xff\n"}}, want: "created other \\xff\n", impact: &impact{FilesCreated: 1},
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, c.start...)
			before := ot.Look(t, w.ws)
			draft := w.run(c.ops...)
			equal(t, w.brief(draft.Changes()), c.want)
			equal(t, draft.Empty(), c.want == "")
			if !proto.Equal(draft.Impact(), c.impact) {
				t.Errorf("the impact is %v, want %v", draft.Impact(), c.impact)
			}
			ot.Equal(t, "the host", ot.Look(t, w.ws), before)
		})
	}
}

func TestWiped(t *testing.T) {
	w := newWorld(t)
	equal(t, len(w.run(ot.Remove("d")).Wiped()), 0)
	equal(t, len(w.run(ot.Rename("d", "e"), ot.Remove("a.txt")).Wiped()), 0)
	equal(t, fmt.Sprint(w.run(ot.Remove("d"), ot.Remove("a.txt")).Wiped()), "["+w.ws+"]")
	w.hold("held", ot.Remove("d"))
	equal(t, fmt.Sprint(w.run(ot.Remove("a.txt")).Wiped()), "["+w.ws+"]")
}

func TestDrop(t *testing.T) {
	w := newWorld(t, ot.Write(".git/index", "1"))
	draft := w.run(ot.Write(".git/index", "2"))
	equal(t, draft.Drop(w.ws+"/.git/index"), true)
	equal(t, draft.Empty(), true)

	draft = w.run(ot.Rename("a.txt", "\xff"), ot.Remove("d"))
	equal(t, draft.Drop(w.ws+"/d/old") || draft.Drop(w.ws+"/none") || draft.Drop("/elsewhere"), false)
	equal(t, draft.Drop(w.ws+`/\xff`) && draft.Drop(w.ws+"/d"), true)
	equal(t, w.brief(draft.Changes()), "deleted file a.txt")
	_, err := draft.Seal()
	ot.Check(t, errors.Join(err, w.Stack(w.delta, "job")))
}

func TestCovers(t *testing.T) {
	w := newWorld(t, ot.Write("d/secret/key", "k"))
	for _, c := range []struct {
		op      ot.Op
		denied  string
		covered bool
	}{
		{ot.Write("d/secret/new", ""), "d/secret", true},
		{ot.Remove("d"), "d/secret", true},
		{ot.Rename("d", "e"), "d/secret", true},
		{ot.Chmod("d/secret", 0o777), "d/secret", true},
		{ot.Link("d/secret/key", "copy"), "d/secret", true},
		{ot.Write("new/.env", ""), "new/.env", true},
		{ot.Symlink("new", "d"), "new/.env", true},
		{ot.Write("d/secret2", ""), "d/secret", false},
		{ot.Remove("d/old"), "d/secret", false},
		{ot.Remove("d"), "d/absent", false},
	} {
		if got := w.run(c.op).Covers([]string{"/elsewhere", w.ws + "/" + c.denied}); (got == w.ws+"/"+c.denied) != c.covered {
			t.Errorf("%+v with %s denied: got %q", c.op, c.denied, got)
		}
	}
}

func TestLimitsAndBadStreams(t *testing.T) {
	w := newWorld(t)
	for limits, op := range map[changeset.Limits]ot.Op{{Bytes: 1 << 21}: ot.Write("big", strings.Repeat("x", 3<<20)), {Entries: 2}: ot.Remove("d")} {
		w.limits = limits
		draft, err := w.try("job", op)
		wantErr(t, err, changeset.ErrLimit)
		_, err = draft.Seal()
		wantErr(t, err, changeset.ErrLimit)
	}
	wantErr(t, w.Begin("job", time.Now(), w.limits).Read(changeset.Root{Path: w.ws}, strings.NewReader("junk")), upper.ErrMalformed)
	if _, err := w.Begin("../job", time.Now(), w.limits).Seal(); err == nil {
		t.Error("a name left the store")
	}
	for p, e := range ot.Look(t, w.Dir()) {
		if !e.Mode.IsDir() {
			t.Errorf("%s is left in the store", p)
		}
	}
}

func TestBeforeAndAfter(t *testing.T) {
	w := newWorld(t, ot.Symlink("in", "d/../a.txt"))
	big := strings.Repeat("0123456789", 300_000)
	draft := w.run(ot.Write("a.txt", "new"), ot.Remove("d/old"), ot.Write("e/f", "f"))
	top := w.ws[1:]
	ot.Check(t, fstest.TestFS(draft.Before(), top+"/a.txt", top+"/d/old"))
	ot.Check(t, fstest.TestFS(draft.After(), top+"/a.txt", top+"/e/f"))

	ot.Do(t, w.dir, ot.Write("decoy", "outside"))
	draft = w.run(ot.Write("a.txt", "new"), ot.Symlink("abs", w.ws+"/d"), ot.Symlink("out", "../decoy"), ot.Symlink("out2", w.dir+"/decoy"),
		ot.Symlink("loop", "loop"), ot.Op{Verb: "fifo", Path: "fifo"}, ot.Write("\xff", big))
	for name, want := range map[string]string{"in": "new", "abs/old": "old\n", "\xff": big, "out": "", "out2": "", "loop": "", "fifo": "", "../decoy": ""} {
		if got, err := fs.ReadFile(draft.After(), top+"/"+name); string(got) != want || (err == nil) != (want != "") {
			t.Errorf("%q has %.20q, %v", name, got, err)
		}
	}
	f, err := draft.After().Open(top + "/\xff")
	ot.Check(t, err)
	digits := make([]byte, 4)
	_, err = f.(io.ReaderAt).ReadAt(digits, 2_999_993)
	ot.Check(t, errors.Join(err, f.Close()))
	equal(t, string(digits), "3456")
	draft.Discard()
	_, err = draft.Before().Stat(top)
	wantErr(t, err, fs.ErrClosed)
}

func TestStoredSets(t *testing.T) {
	w := newWorld(t)
	draft := w.run(ot.Remove("d"), ot.Grow("sparse", 100_000, "end"))
	content := append(make([]byte, 100_000), "end"...)
	equal(t, draft.Changes()[2].Hash, fmt.Sprintf("sha256:%x", sha256.Sum256(content)))
	draft.Changes()[1].Marks = []string{"kept_in_git"}
	_, err := draft.Seal()
	ot.Check(t, err)

	page, total, err := w.Changes("job", 1, 1)
	if err != nil || total != 3 || len(page) != 1 || !proto.Equal(page[0], draft.Changes()[1]) {
		t.Fatalf("got %v of %d, %v", page, total, err)
	}
	f, err := w.OpenFile("job", "sparse")
	ot.Check(t, err)
	got, err := io.ReadAll(f)
	ot.Check(t, errors.Join(err, f.Close()))
	equal(t, bytes.Equal(got, content), true)
	_, err = w.OpenFile("job", w.ws+"/a.txt")
	wantErr(t, err, fs.ErrNotExist)
	_, _, err = w.Changes("other", 0, 0)
	wantErr(t, err, changeset.ErrNotFound)

	// Paging keeps the set decoded, which must not outlive its file.
	page, _, err = w.Changes("job", 2, 1)
	ot.Check(t, err)
	equal(t, w.brief(page), "created file sparse")
	_, err = w.run(ot.Remove("a.txt")).Seal()
	ot.Check(t, err)
	page, _, err = w.Changes("job", 0, 1)
	ot.Check(t, err)
	equal(t, w.brief(page), "deleted file a.txt")
}
