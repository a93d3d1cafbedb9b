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

// ops is empty for a path that ends as it began, and has a deletion and a creation for one whose kind changed.
func (sp *span) ops() (ops []string) {
	old, new := &sp.old.State, &sp.new.State
	switch {
	case old.Kind != new.Kind:
		if old.Kind != tree.None {
			ops = append(ops, airlockv1.OpDeleted)
		}
		if new.Kind != tree.None {
			ops = append(ops, airlockv1.OpCreated)
		}
	case new.Kind == tree.None:
	case sp.old.abs != sp.new.abs:
		ops = append(ops, airlockv1.OpRenamed)
	case new.Kind != tree.Dir && !sameContent(old, new) || old.Mode != new.Mode:
		ops = append(ops, airlockv1.OpModified)
	}
	return ops
}

func (sp *span) count(impact *airlockv1.Impact) {
	old, new := &sp.old.State, &sp.new.State
	for _, op := range sp.ops() {
		Count(impact, op, &old.Node, &new.Node)
		onlyMoved := op == airlockv1.OpRenamed && old.Hash == "" && old.Size == new.Size && old.MTime == new.MTime // a large file has no old hash
		if op == airlockv1.OpCreated {
			impact.BytesWritten += new.Size
		} else if op != airlockv1.OpDeleted && !onlyMoved && !sameContent(old, new) {
			impact.BytesWritten += new.Size
			impact.BytesReplaced += old.Size
		}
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
			for _, op := range spans[abs].ops() {
				if total++; total > offset && len(page) < limit {
					page = append(page, spans[abs].wire(op))
				}
			}
		}
		return nil
	})
	return page, total, err
}

// wire describes one of a span's ops.
func (sp *span) wire(op string) *airlockv1.Change {
	at := sp.new
	if op == airlockv1.OpDeleted {
		at = sp.old
	}
	r := &Record{Path: at.rel, Old: sp.old.State, New: sp.new.State, marks: at.part.Record(at.rel).marks}
	if op != airlockv1.OpRenamed {
		return change{at.part, r, op}.wire()
	}
	c := change{at.part, r, airlockv1.OpModified}.wire()
	c.Op, c.OldPath, c.MetadataOnly = op, text.Path(sp.old.abs), false
	return c
}
