//go:build linux

package changeset

import (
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
			if c.Old.kept = nil; c.New.Kind == tree.File {
				if err := d.pack.keep(&c.New, content(r)); err != nil {
					return err
				}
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
