//go:build linux

package changeset

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"

	"github.com/airlock/airlock/internal/fspath"
	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/worker/internal/changeset/tree"
)

// A set's file is the content, the manifest, and a trailer: the manifest's
// SHA-256 and length, the magic and the version.
const (
	setMagic    = "airlock-set"
	setVersion  = 2
	trailerSize = int64(sha256.Size + 8 + len(setMagic) + 1)
)

func (m *manifest) encode() (data []byte, digest string) {
	c := codec{version: setVersion}
	c.manifest(m)
	sum := sha256.Sum256(c.buf)
	data = binary.BigEndian.AppendUint64(append(c.buf, sum[:]...), uint64(len(c.buf)))
	return append(append(data, setMagic...), setVersion), fmt.Sprintf("sha256:%x", sum)
}

// Set is a sealed change set, open for reading.
type Set struct {
	manifest
	digest string
	file   *os.File
	buf    []byte
}

// Load opens a sealed set and checks its manifest. It fails with [ErrNotFound], [ErrCorrupt] or [ErrVersion].
func (s *Store) Load(name string) (*Set, error) {
	file, err := s.path(setsDir, name)
	if err != nil {
		return nil, err
	}
	set := new(Set)
	if set.file, err = os.Open(file); errors.Is(err, fs.ErrNotExist) {
		err = ErrNotFound
	} else if err == nil {
		if err = set.decode(name); err != nil {
			set.Close()
		}
	}
	if err != nil {
		return nil, fmt.Errorf("open change set %s: %w", name, err)
	}
	return set, nil
}

func (s *Set) decode(name string) error {
	end, err := s.file.Seek(-trailerSize, io.SeekEnd)
	if err != nil {
		return fmt.Errorf("it is cut short: %w", ErrCorrupt)
	}
	trailer := make([]byte, trailerSize)
	if _, err := io.ReadFull(s.file, trailer); err != nil {
		return err
	}
	length, version := binary.BigEndian.Uint64(trailer[sha256.Size:]), trailer[trailerSize-1]
	known := string(trailer[sha256.Size+8:trailerSize-1]) == setMagic
	if known && version > setVersion {
		return fmt.Errorf("version %d: %w", version, ErrVersion)
	} else if !known || length > uint64(end) {
		return fmt.Errorf("it does not end as a set does: %w", ErrCorrupt)
	}
	c := codec{buf: make([]byte, length), reading: true, version: version}
	stored := end - int64(length)
	if _, err := s.file.ReadAt(c.buf, stored); err != nil {
		return err
	}
	sum := sha256.Sum256(c.buf)
	if s.digest = fmt.Sprintf("sha256:%x", sum); sum != [sha256.Size]byte(trailer) {
		return fmt.Errorf("its manifest has been altered: %w", ErrCorrupt)
	}
	c.manifest(&s.manifest)
	if c.failed || len(c.buf) > 0 || s.name != name {
		return fmt.Errorf("its manifest is unreadable or another set's: %w", ErrCorrupt)
	}
	for _, part := range s.parts {
		if err := part.check(stored); err != nil {
			return fmt.Errorf("%w: %w", err, ErrCorrupt)
		}
	}
	return nil
}

// Close releases the set. A nil Set may be closed.
func (s *Set) Close() {
	if s != nil {
		_ = s.file.Close()
	}
}

// Digest returns what an approval of this set names.
func (s *Set) Digest() string { return s.digest }

// Parts returns what the set does to each root that it changes.
func (s *Set) Parts() []*Part { return s.parts }

// Extract writes the data of a record's new file to w, holes left out. It fails
// with [ErrCorrupt] unless those were the bytes that the manifest names.
func (s *Set) Extract(w io.WriterAt, r *Record) error {
	if s.buf == nil {
		s.buf = make([]byte, 128<<10)
	}
	h := newHasher(r.New.Size)
	for _, e := range r.New.extents() {
		for done := int64(0); done < e.length; {
			piece := s.buf[:min(int64(len(s.buf)), e.length-done)]
			if _, err := s.file.ReadAt(piece, e.stored+done); err != nil {
				return err
			}
			_, _ = h.WriteAt(piece, e.offset+done)
			if _, err := w.WriteAt(piece, e.offset+done); err != nil {
				return err
			}
			done += int64(len(piece))
		}
	}
	if h.finish() != r.New.Hash {
		return fmt.Errorf("the content of %q does not match its hash: %w", r.Path, ErrCorrupt)
	}
	return nil
}

// find returns the index of the record at a relative path.
func (p *Part) find(rel string) (int, bool) {
	return slices.BinarySearchFunc(p.Records, rel, func(r *Record, rel string) int { return comparePaths(r.Path, rel) })
}

// Record returns the record at a relative path, or nil.
func (p *Part) Record(rel string) *Record {
	if i, ok := p.find(rel); ok {
		return p.Records[i]
	}
	return nil
}

// Below returns the records at and below a relative path.
func (p *Part) Below(rel string) []*Record {
	first, _ := p.find(rel)
	end := first
	for end < len(p.Records) && fspath.Within(p.Records[end].Path, rel) {
		end++
	}
	return p.Records[first:end]
}

// rawPath reads a path as a Change has it, or as a diff does: relative to the first root.
func (m *manifest) rawPath(p string) string { return fspath.Resolve(m.base, text.RawPath(p)) }

// File is a file's content as a job left it.
type File struct {
	*io.SectionReader
	io.Closer
}

// OpenFile opens a file that a sealed set writes. The path is as a Change has
// it, or relative to the first root. For any other path it fails with fs.ErrNotExist.
func (s *Store) OpenFile(name, file string) (*File, error) {
	set, err := s.Load(name)
	if err != nil {
		return nil, err
	}
	if _, r := set.Lookup(file); r != nil && r.New.Kind == tree.File {
		return &File{r.New.content(set.file), set.file}, nil
	}
	set.Close()
	return nil, fmt.Errorf("the job wrote no file %s: %w", file, fs.ErrNotExist)
}

// Lookup returns the record of a path, which is as a Change has it or relative to the first root. It is nil if there is none.
func (s *Set) Lookup(file string) (*Part, *Record) {
	for _, part := range s.parts {
		if rel, ok := relative(part.Path, s.rawPath(file)); ok && part.Record(rel) != nil {
			return part, part.Record(rel)
		}
	}
	return nil, nil
}

// Bytes returns the content of one of the set's states, read into memory. It is nil unless the set has exactly that content.
func (s *Set) Bytes(state *State) []byte {
	if state.kept == nil || state.Size > plainHashLimit {
		return nil
	}
	data, err := io.ReadAll(state.content(s.file))
	if err != nil || hashOf(data) != state.Hash {
		return nil
	}
	return data
}

// Name returns the name that the set was sealed under.
func (s *Set) Name() string { return s.name }
