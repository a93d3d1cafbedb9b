//go:build linux

package promote

import (
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/airlock/airlock/internal/work"
	"github.com/airlock/airlock/worker/internal/changeset"
	"github.com/airlock/airlock/worker/internal/changeset/tree"
)

// block is what the smallest file or directory takes on disk.
const block = 4096

// load opens a set, or its outline if that is all there is. It returns nil if the store has neither.
func (p *Promoter) load(name string) (*changeset.Set, error) {
	set, err := p.store.Load(name)
	if errors.Is(err, changeset.ErrNotFound) {
		set, err = p.outlines.Load(name)
	}
	if errors.Is(err, changeset.ErrNotFound) {
		return nil, nil
	}
	return set, err
}

// replaceable returns the records whose old state nobody would miss. The journal is the set's own, or nil.
func replaceable(set *changeset.Set, j *journal) map[*changeset.Record]bool {
	found := map[*changeset.Record]bool{}
	marks := []string{work.MarkDisposable}
	if !addsGitObjects(set) {
		// Otherwise git may have the content only through this job, whose undo takes it out of git again.
		marks = append(marks, work.MarkInGit)
	}
	for _, part := range set.Parts() {
		if j != nil && j.Reverses != nil {
			displaced := pathSet(j.Reverses.Displaced)
			for _, rec := range part.Records {
				found[rec] = !displaced.covers(part.Abs(rec.Path))
			}
			continue
		}
		for _, mark := range marks {
			for rec, marked := range part.WithMark(mark) {
				found[rec] = found[rec] || marked
			}
		}
	}
	return found
}

func addsGitObjects(set *changeset.Set) bool {
	for _, part := range set.Parts() {
		for _, rec := range part.Records {
			if rec.Old.Kind != tree.None || rec.New.Kind != tree.File {
				continue
			}
			if _, inGit, ok := strings.Cut(part.Abs(rec.Path), ".git/"); ok && strings.Contains("/"+inGit, "/objects/") {
				return true
			}
		}
	}
	return false
}

// onlyCopies reports whether any of the records had content that is not replaceable.
func onlyCopies(records []*changeset.Record, spare map[*changeset.Record]bool) bool {
	return slices.ContainsFunc(records, func(r *changeset.Record) bool {
		return !r.Quiet && r.Old.Kind != tree.None && r.Old.Kind != tree.Dir && !spare[r]
	})
}

// cost is what a set's undo takes on disk.
type cost struct {
	// records is the outline, the receipt and the directory of slots.
	records int64
	// only is the size of the old data that has no other copy, and spare that of the replaceable old data.
	only, spare int64
	// written is the new content.
	written int64
	// promise says that the set changes something that is not replaceable, so that its undo must stay possible.
	promise bool
}

func (c cost) promised() int64 {
	if !c.promise {
		return 0
	}
	return c.records + c.only
}

func blocks(size int64) int64 { return (size + block - 1) / block * block }

// costOf works out a set's cost. It calls usage for a file that is large enough for holes to matter, which returns zero if it cannot tell.
func costOf(set *changeset.Set, j *journal, usage func(part int, rel string) int64) (c cost) {
	const outlineEntry, receiptEntry, large = 250, 100, 16 * block
	var outline, receipt int64
	spare, linked := replaceable(set, j), map[uint64]bool{}
	for i, part := range set.Parts() {
		for _, rec := range part.Records {
			outline += int64(len(rec.Path)+len(rec.From)) + outlineEntry
			receipt += int64(len(rec.Path)) + receiptEntry
			if rec.Quiet || rec.Old.Kind == tree.Dir && rec.New.Kind == tree.Dir {
				continue
			}
			if isGitIndex(rec) {
				outline += rec.New.Size
			}
			c.written += blocks(rec.New.Size)
			c.promise = c.promise || !spare[rec] && (isLeaf(rec.Old.Kind) || isLeaf(rec.New.Kind))
			size := blocks(rec.Old.Size)
			switch {
			case rec.Old.Kind == tree.Dir:
				size = block
			case linked[rec.Old.Ino]:
				size = 0
			case size > large:
				if used := usage(i, rec.Path); used > 0 {
					size = used
				}
			}
			if spare[rec] {
				c.spare += size
				continue
			}
			if c.only += size; rec.Old.Links > 1 && rec.Old.Ino != 0 {
				linked[rec.Old.Ino] = true
			}
		}
	}
	c.records = blocks(outline) + blocks(receipt) + block
	return c
}

func isLeaf(k tree.Kind) bool { return k != tree.None && k != tree.Dir }

// isGitIndex reports whether the job left what may be a git index at the record's path.
func isGitIndex(rec *changeset.Record) bool {
	return rec.New.Kind == tree.File && path.Base(rec.Path) == "index"
}

// slotMap finds old states in the undo data of one root.
type slotMap map[string]string

func slotsOf(log *rootLog) slotMap {
	slots := slotMap{}
	for _, s := range log.Steps {
		slots[string(s.Path)] = s.Slot + ".old"
	}
	return slots
}

// find returns where a path's old state was put, or "" if no step had the path.
func (m slotMap) find(rel string) string {
	for top := rel; top != "."; top = tree.Parent(top) {
		if slot, ok := m[top]; ok {
			return slot + rel[len(top):]
		}
	}
	return ""
}

// paths is a set of absolute paths, each of which stands for all below it too.
type paths map[string]bool

func pathSet(list []rawPath) paths {
	set := paths{}
	for _, p := range list {
		set[string(p)] = true
	}
	return set
}

func (s paths) covers(abs string) bool {
	for len(s) > 0 && !s[abs] && abs != "/" {
		abs = path.Dir(abs)
	}
	return s[abs]
}

// thin removes a set's replaceable undo data, and leaves an outline in place of the set. The caller has its lock.
func (p *Promoter) thin(set *changeset.Set, receipt *journal) error {
	kept, err := tree.Open(p.path(undoDir, receipt.Name))
	if err != nil {
		return err
	}
	defer kept.Close()
	spare := replaceable(set, receipt)
	for i, part := range set.Parts() {
		slots := slotsOf(receipt.Roots[i])
		for _, rec := range part.Records {
			var err error
			if slot, top := slots[rec.Path]; top {
				records := part.Below(rec.Path)
				if !onlyCopies(records, spare) && slices.ContainsFunc(records, func(r *changeset.Record) bool { return spare[r] }) {
					err = kept.RemoveAll(slot)
				}
			} else if slot := slots.find(rec.Path); slot != "" && spare[rec] && rec.Old.Kind == tree.File {
				err = removeQuietly(kept, slot)
			}
			if err != nil {
				return err
			}
		}
	}
	if receipt.Reverses != nil {
		return nil // It was an outline from the start.
	}
	err = p.outlines.Outline(receipt.Name, set.Parts(), func(rec *changeset.Record) []byte {
		if isGitIndex(rec) {
			return set.Bytes(&rec.New)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return p.store.Remove(receipt.Name)
}

// removeQuietly removes a file, and leaves its directory's mode and time as they are.
func removeQuietly(t *tree.Tree, file string) error {
	dir := tree.Parent(file)
	n, err := t.Lstat(dir)
	if err != nil || n.Kind != tree.Dir {
		return err
	}
	if err := t.Chmod(dir, n.Mode|0o700); err != nil {
		return err
	}
	return errors.Join(t.RemoveAll(file), t.SetMTime(dir, n.MTime), t.Chmod(dir, n.Mode))
}
