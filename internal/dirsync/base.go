package dirsync

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/airlock/airlock/internal/atomicfile"
)

const (
	baseVersion = 1
	// keepBases is how long the records of a workspace outlast its last transfer.
	keepBases = 30 * 24 * time.Hour
)

type storedBase struct {
	Version int  `json:"version"`
	Files   tree `json:"files"`
	// Pushed says that the directory has been pushed from here, as opposed to one that only ever received pulls.
	Pushed  bool     `json:"pushed,omitempty"`
	Exclude []string `json:"exclude,omitempty"`
}

// nameFor hashes any text into a file name.
func nameFor(s string) string { return fmt.Sprintf("%.16x", sha256.Sum256([]byte(s))) }

func (t *transfer) baseFileOf(workspace string) string {
	return filepath.Join(t.StateDir, nameFor(workspace), nameFor(t.root.Name())+".json")
}

// loadBase reads the base of this workspace and directory.
func (t *transfer) loadBase(push bool) (err error) {
	t.baseFile = t.baseFileOf(t.Workspace.GetId())
	if err := os.MkdirAll(filepath.Dir(t.baseFile), 0o700); err != nil {
		return fmt.Errorf("make a place to remember what was pushed: %w", err)
	}
	if t.stored, err = readBase(t.baseFile); err != nil {
		return err
	}
	if slices.Contains(t.Exclude, "") {
		t.stored.Exclude = nil
	}
	t.Excluded = slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(slices.Concat(t.stored.Exclude, t.Exclude)))), func(s string) bool { return s == "" })
	if push {
		t.stored.Pushed, t.stored.Exclude = true, t.Excluded
	} else if entries, err := os.ReadDir(t.root.Name()); err == nil && !slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() != pullDir }) {
		t.stored.Files = tree{} // whoever pulls into an empty directory wants it all
	}
	t.base = t.stored.Files
	return nil
}

func readBase(file string) (storedBase, error) {
	stored := storedBase{Version: baseVersion, Files: tree{}}
	err := readJSON(file, &stored, &stored.Version, baseVersion)
	return stored, err
}

// readJSON fills a record, of which version is a field, unless its file is missing.
func readJSON(file string, record any, version *int, newest int) error {
	data, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil {
		err = json.Unmarshal(data, record)
	}
	switch {
	case *version > newest:
		return fmt.Errorf("%s has version %d, newer than this Airlock reads (%d); upgrade Airlock", file, *version, newest)
	case err != nil:
		return fmt.Errorf("read what was last pushed or pulled: %w; remove %s to start anew", err, file)
	}
	return nil
}

func writeJSON(file string, record any) error {
	if err := os.MkdirAll(filepath.Dir(file), 0o700); err != nil {
		return err
	}
	return atomicfile.Write(file, func(f *os.File) error { return json.NewEncoder(f).Encode(record) })
}

// agree notes that both sides have had this entry at a path.
func (t *transfer) agree(p string, e entry) {
	t.base[p] = e
	if e == (entry{}) {
		delete(t.base, p)
	}
}

// agreeOn notes that both sides have had these edits, and saves the base.
func (t *transfer) agreeOn(edits tree) error {
	for p, e := range edits {
		t.agree(p, e)
	}
	err := writeJSON(t.baseFile, t.stored)
	others, _ := filepath.Glob(filepath.Join(t.StateDir, "[0-9a-f]*")) // what is not found is not removed
	for _, other := range others {
		if info, err := os.Stat(other); err == nil && len(info.Name()) == len(nameFor("")) && time.Since(info.ModTime()) > keepBases {
			_ = os.RemoveAll(other) // the next transfer tries again
		}
	}
	return err
}
