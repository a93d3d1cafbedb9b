package dirsync

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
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
}

// nameFor makes a file's name of any text.
func nameFor(s string) string { return fmt.Sprintf("%.16x", sha256.Sum256([]byte(s))) }

// loadBase reads the base of this workspace and directory.
func (t *transfer) loadBase(dir string) (err error) {
	if t.StateDir == "" {
		cache, err := os.UserCacheDir()
		if err != nil {
			return fmt.Errorf("find a place to remember what was pushed: %w", err)
		}
		t.StateDir = filepath.Join(cache, "airlock", "transfers")
	}
	t.baseFile = filepath.Join(t.StateDir, nameFor(t.Workspace.GetId()), nameFor(dir)+".json")
	if err := os.MkdirAll(filepath.Dir(t.baseFile), 0o700); err != nil {
		return fmt.Errorf("make a place to remember what was pushed: %w", err)
	}
	t.base, err = readBase(t.baseFile)
	return err
}

func readBase(file string) (tree, error) {
	stored := storedBase{Files: tree{}}
	data, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		return stored.Files, nil
	}
	if err == nil {
		err = json.Unmarshal(data, &stored)
	}
	switch {
	case stored.Version > baseVersion:
		return nil, fmt.Errorf("%s has version %d, newer than this Airlock reads (%d); upgrade Airlock", file, stored.Version, baseVersion)
	case err != nil:
		return nil, fmt.Errorf("read what was last pushed: %w; remove %s to start anew", err, file)
	}
	return stored.Files, nil
}

// agree notes that both sides have had this entry at a path.
func (t *transfer) agree(p string, e entry) {
	if t.base[p] = e; e == (entry{}) {
		delete(t.base, p)
	}
}

func (t *transfer) saveBase() error {
	err := atomicfile.Write(t.baseFile, func(f *os.File) error { return json.NewEncoder(f).Encode(storedBase{baseVersion, t.base}) })
	others, _ := filepath.Glob(filepath.Join(t.StateDir, "[0-9a-f]*")) // what is not found is not removed
	for _, other := range others {
		if info, err := os.Stat(other); err == nil && len(info.Name()) == len(nameFor("")) && time.Since(info.ModTime()) > keepBases {
			_ = os.RemoveAll(other) // the next transfer tries again
		}
	}
	return err
}
