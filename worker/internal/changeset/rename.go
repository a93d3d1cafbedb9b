//go:build linux

package changeset

import (
	"path"

	"github.com/airlock/airlock/worker/internal/changeset/tree"
)

// findRenames pairs what is gone with what is new and has the same content. An
// overlay keeps no trace of a rename, and a pair only changes how the set is
// described and who owns the new name: the bytes applied are the same.
func (c *comparison) findRenames() {
	var gone, made []*Record
	// Reading old files is bounded by what the job wrote.
	allowance := int64(16 << 20)
	for _, r := range c.part.Records {
		if r.gone() && r.Old.Kind != tree.Dir {
			gone = append(gone, r)
		}
		if r.made() && r.New.Kind != tree.Dir {
			made = append(made, r)
			allowance += 2 * max(r.New.Size, blockSize)
		}
	}
	if len(gone) == 0 || len(made) == 0 {
		return
	}
	// Likelier pairs come first: a rename keeps the time, and a moved tree the names too.
	for _, likeness := range []struct{ time, name bool }{{true, true}, {true, false}, {false, false}} {
		keyOf := func(r *Record, s *State, hash string) renameKey {
			key := renameKey{kind: s.Kind, size: s.Size, target: s.Target, hash: hash}
			// Having no content in common is no sign of a rename.
			if likeness.time || s.Size == 0 && s.Target == "" {
				key.mtime = s.MTime
			}
			if likeness.name {
				key.name = path.Base(r.Path)
			}
			return key
		}
		wanted := map[renameKey]bool{}
		for _, r := range made {
			if r.From == "" {
				wanted[keyOf(r, &r.New, "")] = true
			}
		}
		sources := map[renameKey][]*Record{}
		for _, r := range gone {
			if r.moved || !wanted[keyOf(r, &r.Old, "")] {
				continue
			}
			if r.Old.Kind == tree.File && r.Old.Hash == "" && allowance >= r.Old.Size {
				allowance -= max(r.Old.Size, blockSize)
				c.hashOld(r)
			}
			key := keyOf(r, &r.Old, r.Old.Hash)
			sources[key] = append(sources[key], r)
		}
		for _, r := range made {
			if key := keyOf(r, &r.New, r.New.Hash); r.From == "" && len(sources[key]) > 0 {
				pair(sources[key][0], r)
				sources[key] = sources[key][1:]
			}
		}
	}
	c.part.pairDirs(made)
}

type renameKey struct {
	kind               tree.Kind
	size, mtime        int64
	name, target, hash string
}

func pair(from, to *Record) {
	from.moved, to.From = true, from.Path
	from.Old.kept = to.New.kept
	to.New.UID, to.New.GID = from.Old.UID, from.Old.GID
}

// pairDirs pairs the directories that renamed files went with.
func (p *Part) pairDirs(made []*Record) {
	pairs := func(from, to *Record) bool {
		ok := from != nil && from.gone() && from.Old.Kind == tree.Dir && !from.moved && to.made() && to.New.Kind == tree.Dir && to.From == ""
		if ok {
			pair(from, to)
		}
		return ok
	}
	for _, r := range made {
		for from, to := r.From, r.Path; from != "" && path.Base(from) == path.Base(to); {
			if from, to = tree.Parent(from), tree.Parent(to); !pairs(p.Record(from), p.Record(to)) {
				break
			}
		}
	}
	// Directories without a file go with their parents.
	for _, r := range p.Records[1:] {
		if r.New.Kind != tree.Dir {
			continue
		}
		if parent := p.Record(tree.Parent(r.Path)); parent.From != "" {
			pairs(p.Record(tree.Join(parent.From, path.Base(r.Path))), r)
		}
	}
}
