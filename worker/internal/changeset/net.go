//go:build linux

package changeset

import (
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
