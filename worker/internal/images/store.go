//go:build linux

// Package images keeps a worker's unpacked images.
//
// An image's directory is named after its archive's hash, and gets that name only once it is
// verified and on disk. It then never changes, and is not removed while a job holds it.
package images

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync"

	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/worker/internal/changeset"
	"github.com/airlock/airlock/worker/internal/changeset/tree"
)

var hashText = regexp.MustCompile(`^[0-9a-f]{64}$`)

// Store is a directory of one worker's. It is safe for concurrent use.
type Store struct {
	dir string

	mu   sync.Mutex
	held map[string]*holders // by the archive's hash
}

// holders are the jobs that use an image or wait for it.
type holders struct {
	count int
	// turn is held by the one that looks for the image, and unpacks it if it is missing.
	turn chan struct{}
}

// Open takes a directory over, and removes what a killed predecessor left unfinished.
func Open(dir string) (*Store, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	dir, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return nil, err
	}
	s := &Store{dir: dir, held: map[string]*holders{}}
	return s, errors.Join(changeset.RemoveAll(s.temp()), os.Mkdir(s.temp(), 0o700))
}

func (s *Store) temp() string { return filepath.Join(s.dir, "temp") }

// Hold returns the directory of an image, which stays until release is called. If it
// must be unpacked, fetch gives the archive. After an error there is nothing to release.
func (s *Store) Hold(ctx context.Context, image *record.Image, fetch func() (io.Reader, error)) (dir string, release func(), err error) {
	hash := image.ArchiveSha256
	if !hashText.MatchString(hash) {
		return "", nil, fmt.Errorf("the image %s has the malformed hash %.80q", image.Name, hash)
	}
	h, release := s.join(hash)
	dir = filepath.Join(s.dir, hash)
	select {
	case h.turn <- struct{}{}:
		if _, err = os.Stat(dir); err != nil {
			err = s.install(dir, image, fetch)
		}
		<-h.turn
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		release()
		return "", nil, fmt.Errorf("unpack the image %s: %w", image.Name, err)
	}
	return dir, release, nil
}

func (s *Store) join(hash string) (h *holders, leave func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if h = s.held[hash]; h == nil {
		h = &holders{turn: make(chan struct{}, 1)}
		s.held[hash] = h
	}
	h.count++
	return h, sync.OnceFunc(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if h.count--; h.count == 0 {
			delete(s.held, hash)
		}
	})
}

func (s *Store) install(dir string, image *record.Image, fetch func() (io.Reader, error)) error {
	archive, err := fetch()
	if err != nil {
		return err
	}
	temp, err := os.MkdirTemp(s.temp(), "")
	if err != nil {
		return err
	}
	if err = unpack(temp, archive, image); err == nil {
		err = os.Rename(temp, dir)
	}
	if err != nil {
		return errors.Join(err, changeset.RemoveAll(temp))
	}
	return nil
}

// Unpacked returns the hashes of the images that are here.
func (s *Store) Unpacked() (hashes []string) {
	entries, _ := os.ReadDir(s.dir) // what cannot be listed cannot be removed either
	for _, entry := range entries {
		if hashText.MatchString(entry.Name()) {
			hashes = append(hashes, entry.Name())
		}
	}
	return hashes
}

// Spare returns about how much disk the images take that no job holds.
func (s *Store) Spare() (bytes int64) {
	files, err := tree.Open(s.dir)
	if err != nil {
		return 0
	}
	defer files.Close()
	for _, hash := range s.Unpacked() {
		s.mu.Lock()
		held := s.held[hash] != nil
		s.mu.Unlock()
		if !held {
			size, _ := files.Usage(hash) // it may be going; what was seen counts
			bytes += size
		}
	}
	return bytes
}

// Collect removes the images that no job holds, except those with the hashes to keep.
func (s *Store) Collect(keep []string) (err error) {
	for _, hash := range s.Unpacked() {
		if !slices.Contains(keep, hash) {
			err = errors.Join(err, s.remove(hash))
		}
	}
	return err
}

// remove moves the image away first, so that no job ever finds half of one.
func (s *Store) remove(hash string) error {
	trash, err := os.MkdirTemp(s.temp(), "")
	if err != nil {
		return err
	}
	s.mu.Lock()
	if s.held[hash] == nil {
		err = os.Rename(filepath.Join(s.dir, hash), filepath.Join(trash, hash))
	}
	s.mu.Unlock()
	if errors.Is(err, os.ErrNotExist) {
		err = nil // another call was first
	}
	return errors.Join(err, changeset.RemoveAll(trash))
}
