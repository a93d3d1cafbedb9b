//go:build linux

package changeset

import (
	"io"
	"path/filepath"
	"slices"
	"time"

	"github.com/airlock/airlock/worker/internal/changeset/tree"
)

// Outline seals a set that has the records of parts, in any order, and none of their content. It
// describes a change, and cannot be extracted. The exception is each new file that content returns bytes for.
func (s *Store) Outline(name string, parts []*Part, content func(*Record) []byte) error {
	if err := CheckName(name); err != nil {
		return err
	}
	d := s.Begin(name, time.Time{}, Limits{})
	defer d.Discard()
	for _, part := range parts {
		bare := &Part{Path: part.Path, Real: part.Real}
		for _, r := range part.Records {
			c := *r
			c.Old.kept, c.Old.extents, c.New.kept = false, nil, c.New.Kind == tree.File
			var err error
			if c.New.extents, err = d.pack.add(nil, 0, content(r)); err != nil {
				return err
			}
			bare.Records = append(bare.Records, &c)
		}
		slices.SortFunc(bare.Records, func(a, b *Record) int { return comparePaths(a.Path, b.Path) })
		if bare.prune() {
			d.parts = append(d.parts, bare)
		}
	}
	d.base = parts[0].Path
	data, _ := d.encode()
	return d.write(data)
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
	if !state.kept || state.Size > plainHashLimit {
		return nil
	}
	data, err := io.ReadAll(state.content(s.file))
	h := newHasher(state.Size)
	_, _ = h.WriteAt(data, 0)
	if err != nil || h.finish() != state.Hash {
		return nil
	}
	return data
}

// Name returns the name that the set was sealed under.
func (s *Set) Name() string { return s.name }

// File returns the path of a sealed set's file, to measure it by.
func (s *Store) File(name string) string { return filepath.Join(s.dir, setsDir, name) }
