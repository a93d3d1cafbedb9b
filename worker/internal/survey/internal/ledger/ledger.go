// Package ledger keeps lists of entries by path, in a directory. The paths are
// spread over at most 256 files of bounded size, so a job reads and writes only
// those of the paths that it changes.
//
// A file is a header and then lines: a quoted path, a tab, and its entries in JSON. A path's
// last whole line counts, so an edit adds a line and decodes no other path's entries.
package ledger

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/airlock/airlock/internal/atomicfile"
	"github.com/airlock/airlock/internal/lockfile"
)

const (
	header       = "airlock-ledger 1\n"
	maxPageBytes = 1 << 20
	// slack is how much of a small file may be outdated lines. In a large one, half may be.
	slack = 16 << 10
)

// Ledger is for one goroutine, and sees each file as it was when first read.
type Ledger[T any] struct {
	dir   string
	pages map[byte]page
	edits map[byte][]edit[T]
}

// page has the line that counts for each quoted path.
type page map[string]string

type edit[T any] struct {
	path   string
	change func([]T) []T
}

// Open does no I/O. The directory is made when the first entry is saved.
func Open[T any](dir string) *Ledger[T] {
	return &Ledger[T]{dir: dir, pages: map[byte]page{}, edits: map[byte][]edit[T]{}}
}

func pageOf(path string) byte { return sha256.Sum256([]byte(path))[0] }

func (l *Ledger[T]) file(n byte) string { return filepath.Join(l.dir, fmt.Sprintf("%02x", n)) }

// read also returns where the file's last whole line ends.
func (l *Ledger[T]) read(n byte) (p page, end int, err error) {
	data, err := os.ReadFile(l.file(n))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, 0, err
	}
	whole := string(data)
	whole = whole[:strings.LastIndexByte(whole, '\n')+1]
	lines, known := strings.CutPrefix(whole, header)
	if !known && whole != "" {
		return nil, 0, fmt.Errorf("%s does not start with %q: it is damaged, or a newer Airlock wrote it", l.file(n), header)
	}
	p = make(page, strings.Count(lines, "\n"))
	for line := range strings.Lines(lines) {
		key, _, _ := strings.Cut(line, "\t")
		p[key] = line
	}
	return p, len(whole), nil
}

func decode[T any](p page, key string) (entries []T, err error) {
	if line, found := p[key]; found {
		err = json.Unmarshal([]byte(line[len(key):]), &entries)
	}
	return entries, err
}

// Get returns a path's entries.
func (l *Ledger[T]) Get(path string) (entries []T, err error) {
	n := pageOf(path)
	if l.pages[n] == nil {
		if l.pages[n], _, err = l.read(n); err != nil {
			return nil, err
		}
	}
	return decode[T](l.pages[n], strconv.QuoteToASCII(path))
}

// All returns the entries of every path.
func (l *Ledger[T]) All() (map[string][]T, error) {
	all := map[string][]T{}
	for n := range 256 {
		p, _, err := l.read(byte(n))
		if err != nil {
			return nil, err
		}
		for key := range p {
			path, errPath := strconv.Unquote(key)
			if all[path], err = decode[T](p, key); err != nil || errPath != nil {
				return nil, fmt.Errorf("read %s: %w", l.file(byte(n)), errors.Join(err, errPath))
			}
		}
	}
	return all, nil
}

// Edit has Save replace a path's entries with what change makes of them.
func (l *Ledger[T]) Edit(path string, change func([]T) []T) {
	n := pageOf(path)
	l.edits[n] = append(l.edits[n], edit[T]{path, change})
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
	var first error
	for n := range l.edits {
		if err := l.save(n); err != nil && first == nil {
			first = fmt.Errorf("update %s: %w", l.file(n), err)
		}
	}
	return first
}

func (l *Ledger[T]) save(n byte) error {
	p, end, err := l.read(n)
	if err != nil {
		return err
	}
	var added []byte
	if end == 0 {
		added = []byte(header)
	}
	for _, e := range l.edits[n] {
		key := strconv.QuoteToASCII(e.path)
		old, err := decode[T](p, key)
		if err != nil {
			return err
		}
		entries, err := json.Marshal(e.change(old))
		if err != nil {
			return err
		}
		p[key] = key + "\t" + string(entries) + "\n"
		added = append(added, p[key]...)
	}
	needed := len(header)
	for _, line := range p {
		needed += len(line)
	}
	switch {
	case needed > maxPageBytes:
		return errors.New("it is full")
	case end+len(added) > 2*needed+slack:
		compact := []byte(header)
		for _, line := range p {
			compact = append(compact, line...)
		}
		return atomicfile.WriteUnsynced(l.file(n), compact)
	}
	f, err := os.OpenFile(l.file(n), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = f.WriteAt(added, int64(end)) // over the half line that a crash may have left
	return errors.Join(err, f.Close())
}
