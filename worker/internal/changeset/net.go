//go:build linux

package changeset

import (
	"slices"

	"github.com/airlock/airlock/internal/text"
	airlockv1 "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/changeset/tree"
)

// NetImpact sums up what sealed sets, oldest first, do together: it counts what their combined diff shows.
// BytesReplaced is the old size of every file whose content changes, even by an append.
func (s *Store) NetImpact(names ...string) (*airlockv1.Impact, error) {
	impact := new(airlockv1.Impact)
	return impact, s.combined(names, func(_ *Set, spans map[string]*span) error {
		for _, sp := range spans {
			sp.count(impact)
		}
		return nil
	})
}

func (sp *span) count(impact *airlockv1.Impact) {
	old, new := &sp.old.State, &sp.new.State
	if old.Kind == new.Kind {
		rewritten := new.Kind != tree.Dir && !sameContent(old, new)
		switch moved := sp.old.abs != sp.new.abs; {
		case new.Kind == tree.None, moved && new.Kind == tree.Dir:
			return
		case moved:
			impact.FilesRenamed++
			rewritten = rewritten && (old.Hash != "" || old.Size != new.Size || old.MTime != new.MTime) // a large file has no old hash
		case rewritten || old.Mode != new.Mode:
			impact.FilesModified++
		}
		if rewritten {
			impact.BytesWritten += new.Size
			impact.BytesReplaced += old.Size
		}
		return
	}
	if old.Kind == tree.Dir {
		impact.DirectoriesDeleted++
	} else if old.Kind != tree.None {
		impact.FilesDeleted++
		impact.BytesDeleted += old.Size
	}
	if new.Kind == tree.Dir {
		impact.DirectoriesCreated++
	} else if new.Kind != tree.None {
		impact.FilesCreated++
		impact.BytesWritten += new.Size
	}
}

// Contested returns up to limit of the paths that one of the sets changes without building on an earlier one's change to it.
// Such sets conflict if they are applied together.
func (s *Store) Contested(limit int, names ...string) (paths []string, err error) {
	left := map[string]State{}
	err = s.combined(names, func(_ *Set, spans map[string]*span) error {
		for _, abs := range readingOrder(spans) {
			sp := spans[abs]
			found := sp.old.State
			if sp.old.abs != abs { // a rename has taken the place of what was found here
				found = sp.new.part.Record(sp.new.rel).Old
			}
			earlier, known := left[abs]
			bothDirs := earlier.Kind == tree.Dir && sp.new.Kind == tree.Dir
			if path := text.Path(abs); known && !bothDirs && !buildsOn(&found, &earlier) && len(paths) < limit && !slices.Contains(paths, path) {
				paths = append(paths, path)
			}
			left[abs] = sp.new.State
		}
		return nil
	})
	return paths, err
}

// NetChanges is [Store.Changes] for what sealed sets, oldest first, do together.
func (s *Store) NetChanges(names []string, offset, limit int) (page []*airlockv1.Change, total int, err error) {
	if len(names) == 1 {
		return s.Changes(names[0], offset, limit)
	}
	err = s.combined(names, func(_ *Set, spans map[string]*span) error {
		for _, abs := range readingOrder(spans) {
			for _, c := range spans[abs].changes() {
				if total++; total > offset && len(page) < limit {
					page = append(page, c)
				}
			}
		}
		return nil
	})
	return page, total, err
}

// changes returns nothing for a path that ends as it began, and a deletion and a creation for one whose kind changed.
func (sp *span) changes() (changes []*airlockv1.Change) {
	old, new := &sp.old.State, &sp.new.State
	as := func(op string, at side) *airlockv1.Change {
		r := Record{Path: at.rel, Old: *old, New: *new, marks: at.part.Record(at.rel).marks}
		return change{at.part, &r, op}.wire()
	}
	switch {
	case old.Kind != new.Kind:
		if old.Kind != tree.None {
			changes = append(changes, as(airlockv1.OpDeleted, sp.old))
		}
		if new.Kind != tree.None {
			changes = append(changes, as(airlockv1.OpCreated, sp.new))
		}
	case new.Kind == tree.None:
	case sp.old.abs != sp.new.abs:
		c := as(airlockv1.OpModified, sp.new)
		c.Op, c.OldPath, c.MetadataOnly = airlockv1.OpRenamed, text.Path(sp.old.abs), false
		changes = append(changes, c)
	case new.Kind != tree.Dir && !sameContent(old, new) || old.Mode != new.Mode:
		changes = append(changes, as(airlockv1.OpModified, sp.new))
	}
	return changes
}
