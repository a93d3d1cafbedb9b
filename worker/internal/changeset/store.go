//go:build linux

// Package changeset works out what a job changed, and keeps it.
//
// A job's way through it:
//
//	started := changeset.Now()        // before the job can read a file
//	draft := store.Begin(name, started, limits)
//	defer draft.Discard()
//	draft.Watch(census)               // taken before the job starts
//	draft.Read(root, stream)          // for each writable root
//	draft.Covers(denied), draft.Changes(), draft.Before(), draft.After(), draft.Drop(path)
//	digest, err := draft.Seal()       // unless draft.Empty()
//
// A delta is a directory of changes that overlayfs shows over a root: a session's
// held sets, or what jobs have added to a cache.
//
// Invariants:
//   - The stream says only what the upper directory holds. What was there before,
//     what is deleted or renamed, and every hash are found here.
//   - Nothing here writes to a root, or follows a link out of one.
//   - A sealed set is one file that never changes. Its digest covers the
//     manifest, and through the manifest's hashes the content.
//   - Cost follows the change, never the size of a root. The exception is the census: see package dirindex.
//
// Paths given to this package are absolute and raw, except where a method says
// that it takes them as a Change has them, escaped by text.Path.
package changeset

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
)

// Errors that callers tell apart.
var (
	ErrNotFound = errors.New("the change set is no longer kept")
	ErrCorrupt  = errors.New("the change set is damaged; run the job again")
	ErrVersion  = errors.New("a newer Airlock wrote it; upgrade this one")
	ErrLimit    = errors.New("the job changed more than its limit allows")
)

// The store's directories.
const (
	setsDir  = "sets"
	spoolDir = "spool"
	tempDir  = "temp"
)

// Store is a directory of change sets. Any number of goroutines and processes may share one.
type Store struct {
	// Disposable, if set, returns the test for disposable paths in the policy of a set's job. It serves
	// for what the host adds later, which has no marks. Set it before the store is used.
	Disposable func(set string) func(root, path string) bool

	dir    string
	listed atomic.Pointer[listing]
}

// Open opens the store in dir, which it creates if need be.
func Open(dir string) (*Store, error) {
	for _, sub := range []string{setsDir, spoolDir, tempDir} {
		if err := os.MkdirAll(filepath.Join(dir, sub), 0o700); err != nil {
			return nil, fmt.Errorf("open the change set store: %w", err)
		}
	}
	dir, err := realPath(dir)
	if err != nil {
		return nil, fmt.Errorf("open the change set store: %w", err)
	}
	return &Store{dir: dir}, nil
}

// Dir returns the store's directory, absolute and free of links.
func (s *Store) Dir() string { return s.dir }

// CheckName refuses a name that could not be a file of the store.
func CheckName(name string) error {
	if name == "" || len(name) > 200 || name[0] == '.' || strings.ContainsAny(name, "/\x00") {
		return fmt.Errorf("%q cannot name a change set: use up to 200 bytes, with no slash and no leading dot", name)
	}
	return nil
}

func (s *Store) path(sub, name string) (string, error) {
	return filepath.Join(s.dir, sub, name), CheckName(name)
}

// Sets describes the sealed sets: the name of each, and when it was sealed.
func (s *Store) Sets() ([]os.FileInfo, error) { return s.list(setsDir) }

func (s *Store) list(sub string) ([]os.FileInfo, error) {
	entries, err := os.ReadDir(filepath.Join(s.dir, sub))
	infos := make([]os.FileInfo, 0, len(entries))
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			infos = append(infos, info)
		}
	}
	return infos, err
}

// Remove deletes a sealed set, if it is there.
func (s *Store) Remove(name string) error { return s.remove(setsDir, name) }

func (s *Store) remove(sub, name string) error {
	file, err := s.path(sub, name)
	if err == nil {
		err = os.Remove(file)
	}
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	return err
}

// Sweep deletes the spools and unfinished drafts for which stale is true.
func (s *Store) Sweep(stale func(os.FileInfo) bool) error {
	var errs []error
	for _, sub := range []string{spoolDir, tempDir} {
		infos, err := s.list(sub)
		errs = append(errs, err)
		for _, info := range infos {
			if stale(info) {
				errs = append(errs, s.remove(sub, info.Name()))
			}
		}
	}
	return errors.Join(errs...)
}

// realPath resolves the links in as much of p as exists.
func realPath(p string) (string, error) {
	p, err := filepath.Abs(p)
	if err != nil {
		return "", err
	}
	resolved, err := filepath.EvalSymlinks(p)
	if errors.Is(err, os.ErrNotExist) {
		resolved, err = realPath(filepath.Dir(p))
		resolved = filepath.Join(resolved, filepath.Base(p))
	}
	return resolved, err
}

// File returns the path of a sealed set's file, to measure it by.
func (s *Store) File(name string) string { return filepath.Join(s.dir, setsDir, name) }
