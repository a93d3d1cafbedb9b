//go:build linux

package changeset

import (
	"slices"

	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/worker/internal/changeset/tree"
)

// Disposable returns the records whose changes are all marked as disposable.
func (p *Part) Disposable() map[*Record]bool {
	marked := func(marks []string) bool { return slices.Contains(marks, record.MarkDisposable) }
	// A rename has its marks on the new name.
	renamed := map[string]bool{}
	for _, r := range p.Records {
		if r.From != "" {
			renamed[r.From] = marked(r.marks[1])
		}
	}
	found := map[*Record]bool{}
	for _, r := range p.Records[1:] {
		changes := !r.Quiet && (r.Old.Kind != tree.None || r.New.Kind != tree.None)
		if changes && (!r.gone() || marked(r.marks[0]) || renamed[r.Path]) && (r.New.Kind == tree.None || marked(r.marks[1])) {
			found[r] = true
		}
	}
	return found
}

// Parted returns the files that the set changes, though they have hard links that it leaves as they are.
func (s *Set) Parted() (paths []string) {
	for _, part := range s.parts {
		disposable, changed := part.Disposable(), map[uint64]uint32{}
		for _, r := range part.Records {
			if r.Old.Links > 1 && r.Old.Ino != 0 && !r.Quiet {
				changed[r.Old.Ino]++
			}
		}
		for _, r := range part.Records {
			edited := r.Old.Kind == tree.File && r.New.Kind == tree.File && !r.Quiet
			// A local clone shares its objects, and git touches the ones that it would write again.
			unimportant := disposable[r] || slices.Contains(r.marks[1], record.MarkGitInternal)
			if edited && !unimportant && r.Old.Links > 1 && (r.Group == 0 || changed[r.Old.Ino] < r.Old.Links) {
				paths = append(paths, part.Abs(r.Path))
			}
		}
	}
	return paths
}

// Raced reports whether the host changed a path, as a Change has it, while the job ran.
func (d *Draft) Raced(file string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.ContainsFunc(d.parts, func(part *Part) bool {
		rel, within := relative(part.Path, d.rawPath(file))
		r := part.Record(rel)
		return within && r != nil && r.Stale
	})
}
