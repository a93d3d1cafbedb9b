//go:build linux

package upper_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	ot "github.com/airlock/airlock/worker/internal/changeset/overlaytest"
	"github.com/airlock/airlock/worker/internal/changeset/tree"
	"github.com/airlock/airlock/worker/internal/upper"
)

func TestMain(m *testing.M) { ot.Main(m) }

// describe reads a stream into a line for each entry, and checks what a Reader promises.
func describe(t *testing.T, stream []byte) (lines []string, err error) {
	r, kinds := upper.NewReader(bytes.NewReader(stream)), map[string]upper.Kind{}
	for {
		e, err := r.Next()
		if errors.Is(err, io.EOF) {
			return lines, nil
		} else if err != nil {
			return lines, err
		}
		if !tree.Valid(e.Path) || kinds[e.Path] != 0 || e.Path != "." && kinds[path.Dir(e.Path)] != upper.Dir ||
			e.Kind == upper.Hardlink && kinds[e.Target] != upper.File {
			t.Fatalf("the reader let %+v through", e)
		}
		kinds[e.Path] = e.Kind
		line := fmt.Sprintf("%s %q %o", []string{"", "dir", "file", "symlink", "hardlink", "fifo", "whiteout"}[e.Kind], e.Path, e.Mode)
		if e.Opaque {
			line += " opaque"
		}
		if e.Target != "" {
			line += " -> " + e.Target
		}
		end := int64(0)
		_ = r.Extents(func(offset int64, data []byte) error { // Next returns its error
			if offset < end || offset+int64(len(data)) > e.Size {
				t.Fatalf("%q has an extent of %d at %d", e.Path, len(data), offset)
			}
			end = offset + int64(len(data))
			line += fmt.Sprintf(" %d:%q", offset, data)
			return nil
		})
		lines = append(lines, line)
	}
}

var everyKind = []string{
	`dir "." 755`,
	`whiteout "a.txt" 0`,
	`dir "d" 755 opaque`,
	`file "d/new" 644`,
	`fifo "fifo" 640`,
	`file "first" 4750 0:"one"`,
	`symlink "link" 777 -> /etc`,
	`hardlink "second" 4750 -> first`,
	`file "sparse" 644 1048576:"end"`,
	`file "\xff\n" 0 0:"odd"`,
}

func expect(t *testing.T, stream []byte, want ...string) {
	t.Helper()
	if got, err := describe(t, stream); err != nil || !slices.Equal(got, want) {
		t.Fatalf("got %v and\n%s\nwant\n%s", err, strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func TestARealOverlay(t *testing.T) {
	dir := ot.Dir(t)
	ot.Do(t, dir, ot.Write("a.txt", "a"), ot.Write("d/old", ""), ot.Write("untouched", ""), ot.Chmod(".", 0o755))
	expect(t, ot.Job{Root: dir, Ops: []ot.Op{
		ot.Remove("a.txt"), ot.Remove("d"), ot.Write("d/new", ""), {Verb: "fifo", Path: "fifo"}, ot.Write("first", "one"), ot.Chmod("first", 0o4750),
		ot.Symlink("link", "/etc"), ot.Link("first", "second"), ot.Grow("sparse", 1<<20, "end"), ot.Write("\xff\n", "odd"), ot.Chmod("\xff\n", 0),
	}}.Run(t).Stream, everyKind...)
}

func fixture(t testing.TB) []byte {
	stream, err := os.ReadFile("testdata/layer-v1")
	ot.Check(t, err)
	return stream
}

func TestTheFirstFormat(t *testing.T) {
	stream := fixture(t)
	expect(t, stream, everyKind...)
	for n := range stream {
		if _, err := describe(t, stream[:n]); !errors.Is(err, upper.ErrMalformed) {
			t.Fatalf("cut at %d: %v", n, err)
		}
	}
	stream[bytes.IndexByte(stream, '\n')+1]++
	if _, err := describe(t, stream); !errors.Is(err, upper.ErrVersion) {
		t.Fatalf("a newer version: %v", err)
	}
}

func TestUnreadableEntriesSocketsAndHugeHoles(t *testing.T) {
	ot.AsUser(t, func() {
		dir := ot.Dir(t)
		ot.Do(t, dir, ot.Write("shut/f", "x"), ot.Chmod("shut/f", 0), ot.Chmod("shut", 0), ot.Chmod(".", 0o755), ot.Write("terabyte", ""))
		ot.Check(t, errors.Join(os.Truncate(dir+"/terabyte", 1<<40), unix.Mknod(dir+"/socket", unix.S_IFSOCK, 0)))
		// The second pass sees the modes that the first put back.
		for range 2 {
			var stream bytes.Buffer
			ot.Check(t, upper.Write(&stream, dir))
			expect(t, stream.Bytes(), `dir "." 755`, `dir "shut" 0`, `file "shut/f" 0 0:"x"`, `whiteout "socket" 0`, `file "terabyte" 644`)
		}
	})
}

func TestTheHostLearnsWhyTheGuestFailed(t *testing.T) {
	var stream bytes.Buffer
	if upper.Write(&stream, t.TempDir()+"/missing") == nil {
		t.Fatal("a missing layer was sent")
	}
	if _, err := describe(t, stream.Bytes()); !errors.Is(err, upper.ErrGuest) || !strings.Contains(err.Error(), "no such file") {
		t.Fatalf("got %v", err)
	}
}

func TestForgedStreams(t *testing.T) {
	root, file := upper.Entry{Kind: upper.Dir, Path: "."}, func(p string) upper.Entry { return upper.Entry{Kind: upper.File, Path: p, Size: 1} }
	deep := []upper.Entry{root}
	for p := "x"; len(p) < 2*upper.MaxPath; p += "/" + strings.Repeat("x", 255) {
		deep = append(deep, upper.Entry{Kind: upper.Dir, Path: p})
	}
	for name, entries := range map[string][]upper.Entry{
		"nothing":         {},
		"no root":         {file("a")},
		"two roots":       {root, root},
		"dot dot":         {root, file("..")},
		"absolute":        {root, file("/etc")},
		"NUL":             {root, file("a\x00")},
		"long name":       {root, file(strings.Repeat("x", 256))},
		"long path":       deep,
		"repeated":        {root, file("a"), file("a")},
		"through a link":  {root, {Kind: upper.Symlink, Path: "a", Target: "/"}, file("a/b")},
		"link to outside": {root, {Kind: upper.Hardlink, Path: "a", Target: "/etc/passwd"}},
		"device mode":     {root, {Kind: upper.File, Path: "a", Mode: unix.S_IFBLK}},
		"negative size":   {root, {Kind: upper.File, Path: "a", Size: -1}},
		"past its size":   {root, file("overflows")},
		"unknown kind":    {root, {Kind: 9, Path: "a"}},
	} {
		var stream bytes.Buffer
		enc := upper.NewEncoder(&stream)
		for _, e := range entries {
			e.ModTime = time.Unix(1, 0)
			if _ = enc.Add(e); e.Path == "overflows" {
				_, _ = enc.WriteAt([]byte("x"), 1)
			}
		}
		ot.Check(t, enc.Close())
		if _, err := describe(t, stream.Bytes()); !errors.Is(err, upper.ErrMalformed) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func FuzzReader(f *testing.F) {
	f.Add(fixture(f))
	f.Fuzz(func(t *testing.T, stream []byte) { _, _ = describe(t, stream) })
}
