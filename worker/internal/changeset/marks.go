//go:build linux

package changeset

import (
	"slices"

	"github.com/airlock/airlock/internal/work"
	"github.com/airlock/airlock/worker/internal/changeset/tree"
)

// WithMark returns the records whose every change has the mark. A rename's mark counts for both of its ends.
func (p *Part) WithMark(mark string) map[*Record]bool {
	marked := map[*Record]bool{}
	eachEnd := func(having bool, do func(*Record)) {
		for c := range (&manifest{parts: []*Part{p}}).changes() {
			if slices.Contains(c.marksOf(c.side()), mark) != having {
				continue
			}
			do(c.Record)
			if c.From != "" && c.side() == 1 {
				do(p.Record(c.From))
			}
		}
	}
	eachEnd(true, func(r *Record) { marked[r] = true })
	if len(marked) > 0 {
		eachEnd(false, func(r *Record) { delete(marked, r) })
	}
	return marked
}

// Parted returns the files whose hard links an apply would break: the set changes one name and not the others.
func (s *Set) Parted() (paths []string) {
	for _, part := range s.parts {
		disposable, changed := part.WithMark(work.MarkDisposable), map[uint64]uint32{}
		for _, r := range part.Records {
			if r.Old.Links > 1 && r.Old.Ino != 0 && !r.Quiet {
				changed[r.Old.Ino]++
			}
		}
		for _, r := range part.Records {
			edited := r.Old.Kind == tree.File && r.New.Kind == tree.File && !r.Quiet
			// A local clone shares its objects, and git touches the ones that it would write again.
			unimportant := disposable[r] || slices.Contains(r.marksOf(1), work.MarkGitInternal)
			if edited && !unimportant && r.Old.Links > 1 && (r.Group == 0 || changed[r.Old.Ino] < r.Old.Links) {
				paths = append(paths, part.Abs(r.Path))
			}
		}
	}
	return paths
}
