//go:build linux

package changeset

import (
	"iter"

	"github.com/airlock/airlock/internal/text"
	airlockv1 "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/changeset/tree"
)

// change is a record as people see it. A path whose kind changed gives two: a deletion and a creation.
type change struct {
	part *Part
	*Record
	op string
}

func (m *manifest) changes() iter.Seq[change] {
	return func(yield func(change) bool) {
		for _, part := range m.parts {
			for _, r := range part.Records {
				if r.gone() && !r.moved && !yield(change{part, r, airlockv1.OpDeleted}) {
					return
				}
				op := airlockv1.OpModified
				if r.From != "" {
					op = airlockv1.OpRenamed
				} else if r.made() {
					op = airlockv1.OpCreated
				}
				if !r.Quiet && r.New.Kind != tree.None && !yield(change{part, r, op}) {
					return
				}
			}
		}
	}
}

// side says which of its record's two changes this is.
func (c change) side() int {
	if c.op == airlockv1.OpDeleted {
		return 0
	}
	return 1
}

// handedOut returns what Draft.Changes gave for this change, or nil. A drop may since have turned a rename into a creation.
func (c change) handedOut() *airlockv1.Change {
	if w := c.shown[c.side()]; w.GetOp() == c.op {
		return w
	}
	return nil
}

var kindWords = [...]string{
	tree.File: airlockv1.KindFile, tree.Dir: airlockv1.KindDirectory, tree.Symlink: airlockv1.KindSymlink,
	tree.FIFO: airlockv1.KindOther, tree.Other: airlockv1.KindOther,
}

func (c change) wire() *airlockv1.Change {
	w := &airlockv1.Change{Path: text.Path(c.part.Abs(c.Path)), Op: c.op, Marks: c.marksOf(c.side())}
	if c.op == airlockv1.OpDeleted {
		w.Kind, w.OldSize, w.OldMode = kindWords[c.Old.Kind], c.Old.Size, c.Old.Mode
		return w
	}
	w.Kind, w.Size, w.Mode, w.Hash, w.LinkTarget = kindWords[c.New.Kind], c.New.Size, c.New.Mode, c.New.Hash, text.Path(c.New.Target)
	switch c.op {
	case airlockv1.OpModified:
		w.OldSize, w.OldMode, w.MetadataOnly = c.Old.Size, c.Old.Mode, sameContent(&c.Old, &c.New)
	case airlockv1.OpRenamed:
		w.OldPath = text.Path(c.part.Abs(c.From))
		if from := c.part.Record(c.From); from != nil {
			w.OldSize, w.OldMode = from.Old.Size, from.Old.Mode
		}
	}
	return w
}

func sameContent(a, b *State) bool {
	return a.Kind == b.Kind && a.Size == b.Size && a.Target == b.Target && a.Hash == b.Hash
}

// Count adds one change to an impact, but for the bytes that it writes. A renamed directory counts through its files.
func Count(impact *airlockv1.Impact, op string, old, new *tree.Node) {
	switch {
	case op == airlockv1.OpDeleted && old.Kind == tree.Dir:
		impact.DirectoriesDeleted++
	case op == airlockv1.OpDeleted:
		impact.FilesDeleted++
		impact.BytesDeleted += old.Size
	case op == airlockv1.OpModified:
		// A directory whose mode changed counts too, or the impact would be nothing.
		impact.FilesModified++
	case op == airlockv1.OpCreated && new.Kind == tree.Dir:
		impact.DirectoriesCreated++
	case op == airlockv1.OpCreated:
		impact.FilesCreated++
	case new.Kind != tree.Dir:
		impact.FilesRenamed++
	}
}

func (m *manifest) impact() *airlockv1.Impact {
	impact := new(airlockv1.Impact)
	written := map[uint32]bool{}
	for c := range m.changes() {
		Count(impact, c.op, &c.Old.Node, &c.New.Node)
		writes := c.op == airlockv1.OpCreated || c.op == airlockv1.OpModified && !sameContent(&c.Old, &c.New)
		if writes && (c.Group == 0 || !written[c.Group]) {
			impact.BytesWritten += c.New.Size
			written[c.Group] = true
		}
	}
	return impact
}
