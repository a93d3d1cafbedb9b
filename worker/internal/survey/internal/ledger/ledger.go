// Package ledger keeps lists of entries by path, in a directory. The paths are
// spread over at most 256 files of bounded size, so a job reads and writes only
// those of the paths that it changes.
package ledger

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"

	"golang.org/x/sync/errgroup"

	"github.com/airlock/airlock/internal/atomicfile"
	"github.com/airlock/airlock/internal/lockfile"
)

const (
	formatVersion = 1
	maxPageBytes  = 1 << 20
)

// Ledger is for one goroutine, and sees each file as it was when first read.
type Ledger[T any] struct {
	dir   string
	pages map[byte]*page[T]
	edits map[byte][]func(*page[T])
}

type page[T any] struct {
	Version int            `json:"version"`
	Paths   map[string][]T `json:"paths"`
}

// Open does no I/O. The directory is made when the first entry is saved.
func Open[T any](dir string) *Ledger[T] {
	return &Ledger[T]{dir: dir, pages: map[byte]*page[T]{}, edits: map[byte][]func(*page[T]){}}
}

func pageOf(path string) byte { return sha256.Sum256([]byte(path))[0] }

func (l *Ledger[T]) file(n byte) string { return filepath.Join(l.dir, fmt.Sprintf("%02x.json", n)) }

func (l *Ledger[T]) read(n byte) (*page[T], error) {
	p := &page[T]{Version: formatVersion, Paths: map[string][]T{}}
	data, err := os.ReadFile(l.file(n))
	if errors.Is(err, fs.ErrNotExist) || err == nil && len(data) == 0 {
		return p, nil
	}
	if err == nil {
		err = json.Unmarshal(data, p)
	}
	if err == nil && p.Version != formatVersion {
		err = fmt.Errorf("it has format %d and this release reads %d: upgrade Airlock", p.Version, formatVersion)
	}
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", l.file(n), err)
	}
	return p, nil
}

// Get returns a path's entries.
func (l *Ledger[T]) Get(path string) (entries []T, err error) {
	n := pageOf(path)
	if l.pages[n] == nil {
		if l.pages[n], err = l.read(n); err != nil {
			return nil, err
		}
	}
	return l.pages[n].Paths[path], nil
}

// All returns the entries of every path.
func (l *Ledger[T]) All() (map[string][]T, error) {
	all := map[string][]T{}
	for n := range 256 {
		p, err := l.read(byte(n))
		if err != nil {
			return nil, err
		}
		maps.Copy(all, p.Paths)
	}
	return all, nil
}

// Edit has Save replace a path's entries with what change makes of them.
func (l *Ledger[T]) Edit(path string, change func([]T) []T) {
	n := pageOf(path)
	l.edits[n] = append(l.edits[n], func(p *page[T]) { p.Paths[path] = change(p.Paths[path]) })
}

// Save applies the edits to the files as they are now, under a lock.
func (l *Ledger[T]) Save(ctx context.Context) error {
	if len(l.edits) == 0 {
		return nil
	}
	if err := os.MkdirAll(l.dir, 0o700); err != nil {
		return err
	}
	lock, err := lockfile.Wait(ctx, filepath.Join(l.dir, "lock"))
	if err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()
	var writes errgroup.Group
	writes.SetLimit(16) // replacing a file mostly waits for the disk
	for n := range l.edits {
		data, err := l.edited(n)
		writes.Go(func() error {
			if err != nil {
				return err
			}
			return atomicfile.WriteUnsynced(l.file(n), data)
		})
	}
	return writes.Wait()
}

func (l *Ledger[T]) edited(n byte) ([]byte, error) {
	p, err := l.read(n)
	if err != nil {
		return nil, err
	}
	for _, edit := range l.edits[n] {
		edit(p)
	}
	data, err := json.Marshal(p)
	if len(data) > maxPageBytes {
		return nil, fmt.Errorf("%s is full", l.file(n))
	}
	return data, err
}
