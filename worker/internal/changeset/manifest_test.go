//go:build linux

package changeset

import (
	"bytes"
	"errors"
	"io"
	"os"
	"testing"

	"github.com/airlock/airlock/worker/internal/changeset/tree"
)

// These manifests have a right digest: only the check of their shape stands in the way.
func TestForgedManifestsAreRefused(t *testing.T) {
	dir, link := State{Node: tree.Node{Kind: tree.Dir}}, State{Node: tree.Node{Kind: tree.Symlink, Target: "/"}}
	root := &Record{Path: ".", Old: dir, New: dir, Quiet: true}
	file := State{Node: tree.Node{Kind: tree.File, Size: 8}, kept: &[]extent{{0, 8, 0}}}
	store, err := Open(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	for name, records := range map[string][]*Record{
		"sound":          {root, {Path: "a", New: link}},
		"no root":        {{Path: "a", New: link}},
		"root deleted":   {{Path: ".", Old: dir}},
		"dot dot":        {root, {Path: "..", New: dir}, {Path: "../a", New: link}},
		"unclean":        {root, {Path: "a", New: dir}, {Path: "a/../../b", New: link}},
		"absolute":       {root, {Path: "/a", New: link}},
		"empty":          {root, {Path: "", New: link}},
		"through a link": {root, {Path: "a", Old: dir, New: link}, {Path: "a/b", New: link}},
		"repeated":       {root, {Path: "a", New: dir}, {Path: "a", New: link}},
		"device":         {root, {Path: "a", New: State{Node: tree.Node{Kind: tree.Other}}}},
		"hidden":         {root, {Path: "a", New: link, Quiet: true}},
		"no content":     {root, {Path: "a", New: file}},
	} {
		data, _ := (&manifest{name: name, parts: []*Part{{Path: "/w", Real: "/w", Records: records}}}).encode()
		if err := os.WriteFile(store.dir+"/sets/"+name, data, 0o600); err != nil {
			t.Fatal(err)
		}
		if err := store.Diff(io.Discard, "", name); errors.Is(err, ErrCorrupt) == (name == "sound") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func FuzzManifest(f *testing.F) {
	fixture, err := os.ReadFile("testdata/set-v1")
	if err != nil {
		f.Fatal(err)
	}
	f.Add(fixture[bytes.Index(fixture, []byte("\x03job")):])
	f.Fuzz(func(t *testing.T, data []byte) {
		var m manifest
		(&codec{buf: data, reading: true, version: 1}).manifest(&m)
		for _, part := range m.parts {
			if part.check(1<<20) != nil {
				return
			}
			for _, r := range part.Records {
				if !tree.Valid(r.Path) || part.Record(r.Path) != r {
					t.Fatalf("%q passed the check", r.Path)
				}
			}
		}
		for c := range m.changes() {
			c.wire()
		}
	})
}

func TestALargeFilesHashIgnoresHowItsZerosAreStored(t *testing.T) {
	hash := func(size int64, offset int64, data string) string {
		h := newHasher(size)
		_, _ = h.WriteAt([]byte(data), offset)
		return h.finish()
	}
	want := hash(1<<40, 4095, "ab")
	if got := hash(1<<40, 0, string(make([]byte, 4095))+"ab"+string(make([]byte, 9000))); got != want {
		t.Errorf("written zeros give %s, and a hole %s", got, want)
	}
	if hash(1<<40, 4095+4096, "ab") == want || hash(1<<40+1, 4095, "ab") == want {
		t.Error("the hash misses the offset or the size")
	}
}
