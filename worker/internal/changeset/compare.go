//go:build linux

package changeset

import (
	"bytes"
	"fmt"
	"io"
	"path"
	"slices"
	"time"

	"github.com/airlock/airlock/worker/internal/changeset/tree"
	"github.com/airlock/airlock/worker/internal/upper"
)

// How much old content a set keeps, so that its diff outlives the host's files.
const (
	maxDiffFile  = 1 << 20
	maxKeptBytes = 64 << 20
	// Deleting a tree must not cost reading it.
	maxKeptDeleted = 200
)

// comparison turns one root's stream into records, by merging it in order with the job's view.
type comparison struct {
	*Draft
	view   *view
	stream *upper.Reader
	part   *Part
	// dirs lead to the stream's last entry.
	dirs []*openDir
	// linked has the files that hard links may name.
	linked map[string]*Record
}

type openDir struct {
	record *Record
	before seen
	// rest has the names of an Emptied directory that the stream has not yet reached.
	rest []string
	// moved says that the host renamed this directory, or one above it, into place during the job.
	moved bool
}

func (c *comparison) run() error {
	if err := c.stream.Each(c.add); err != nil {
		return err
	}
	if err := c.leaveUntil(""); err != nil {
		return err
	}
	c.settleLinks()
	if !c.part.prune() {
		return nil
	}
	c.findRenames()
	if err := c.keepOldContent(); err != nil {
		return err
	}
	c.part.Real, c.parts = c.view.real, append(c.parts, c.part)
	return c.checkWiped()
}

// leaveUntil finishes the open directories below dir.
func (c *comparison) leaveUntil(dir string) error {
	for last := len(c.dirs) - 1; last >= 0 && c.dirs[last].record.Path != dir; last-- {
		if err := c.deleteChildren(c.dirs[last].before, c.dirs[last].record.Path, c.dirs[last].rest); err != nil {
			return err
		}
		c.dirs = c.dirs[:last]
	}
	return nil
}

// reach moves on to an entry's path, and returns its parent and what the job saw there.
func (c *comparison) reach(p string) (*openDir, seen, error) {
	if p == "." {
		before, err := c.view.top()
		owner := State{Node: before.Node}
		if before.Kind == tree.None {
			owner.UID, owner.GID = tree.Self()
		}
		return &openDir{record: &Record{New: owner}}, before, err
	}
	if err := c.leaveUntil(tree.Parent(p)); err != nil {
		return nil, seen{}, err
	}
	parent := c.dirs[len(c.dirs)-1]
	passed := 0
	for passed < len(parent.rest) && tree.Join(parent.record.Path, parent.rest[passed]) < p {
		passed++
	}
	if err := c.deleteChildren(parent.before, parent.record.Path, parent.rest[:passed]); err != nil {
		return nil, seen{}, err
	}
	if parent.rest = parent.rest[passed:]; len(parent.rest) > 0 && tree.Join(parent.record.Path, parent.rest[0]) == p {
		parent.rest = parent.rest[1:]
	}
	before, err := c.view.lookup(parent.before, p)
	return parent, before, err
}

// record starts the record of a path.
func (c *comparison) record(p string, before seen) (*Record, error) {
	if before.Mount {
		return nil, fmt.Errorf("%s is a mount point, which cannot be changed through its parent; list it as a writable path of its own", c.part.Abs(p))
	}
	r := &Record{Path: p, Old: State{Node: before.Node}}
	parent := &openDir{}
	if len(c.dirs) > 0 {
		parent = c.dirs[len(c.dirs)-1]
	}
	switch {
	case before.held:
		r.Old.Ino, r.Old.CTime = 0, 0
	case before.missing:
		r.Stale = c.lost(p, parent.before, parent.moved)
	case before.Kind != tree.None:
		// An entry that came or went has a record of its own, if it matters.
		r.Stale = parent.moved || changedSince(c.view.host, before.Node, c.started) && !c.view.census.onlyEntriesChanged(p, before.Node)
	}
	if r.Stale && c.shownToJob != nil && c.shownToJob(c.part.Abs(p), before.Node) {
		r.Stale = false
	}
	c.part.Records = append(c.part.Records, r)
	return r, c.spend(1, 0)
}

// lost reports whether the host, which has nothing at p, had or may have had something there when the job started.
func (c *comparison) lost(p string, parent seen, moved bool) bool {
	if p == "." {
		return c.view.census != nil
	}
	census, dir := c.view.census, tree.Parent(p)
	return (moved || c.mayHaveLost(parent)) && (census.had(dir)[path.Base(p)] || census.unknown(c.view.host, dir, c.started))
}

func (c *comparison) mayHaveLost(dir seen) bool {
	return dir.hosted && (dir.held || changedSince(c.view.host, dir.Node, c.started))
}

// listAll lists a directory that the job removed, with the names that the host has taken from it since.
func (c *comparison) listAll(dir seen, p string) ([]string, error) {
	names, err := c.view.list(dir, p)
	if c.mayHaveLost(dir) {
		names = c.view.census.withLost(p, names)
	}
	return names, err
}

func (c *comparison) deleteChildren(dir seen, p string, names []string) error {
	for _, name := range names {
		child := tree.Join(p, name)
		before, err := c.view.lookup(dir, child)
		if err == nil && before.Kind != tree.None {
			if _, err = c.record(child, before); err == nil {
				err = c.deleteBelow(before, child)
			}
		} else if err == nil && before.missing && c.lost(child, dir, false) && (c.shownToJob == nil || !c.shownToJob(c.part.Abs(child), before.Node)) {
			c.part.Records = append(c.part.Records, &Record{Path: child, Stale: true})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *comparison) deleteBelow(dir seen, p string) error {
	if dir.Kind != tree.Dir {
		return nil
	}
	names, err := c.listAll(dir, p)
	if err != nil {
		return err
	}
	return c.deleteChildren(dir, p, names)
}

var entryKinds = [...]tree.Kind{
	upper.Dir: tree.Dir, upper.File: tree.File, upper.Hardlink: tree.File,
	upper.Symlink: tree.Symlink, upper.FIFO: tree.FIFO, upper.Whiteout: tree.None,
}

func (c *comparison) add(e upper.Entry) error {
	parent, before, err := c.reach(e.Path)
	if err != nil {
		return err
	}
	r, err := c.record(e.Path, before)
	if err != nil {
		return err
	}
	if kind := entryKinds[e.Kind]; kind != tree.None {
		owner := parent.record.New.Node
		if before.Kind == kind {
			owner = before.Node
		} else if !tree.Privileged() && owner.Mode&0o2000 == 0 {
			owner.UID, owner.GID = tree.Self()
		}
		r.New.Node = tree.Node{
			Kind: kind, Mode: e.Mode, Size: e.Size, UID: owner.UID, GID: owner.GID,
			MTime: tree.Nanos(e.ModTime.Unix(), int64(e.ModTime.Nanosecond())),
		}
	}
	mark := c.pack.size()
	switch e.Kind {
	case upper.Dir:
		return c.addDir(r, before, e.Opaque || parent.record.Emptied)
	case upper.File:
		err = c.receive(r, e.Linked)
	case upper.Hardlink:
		r.New, r.Group = c.linked[e.Target].New, c.linked[e.Target].Group
	case upper.Symlink:
		r.New.Target, r.New.Mode = e.Target, 0o777
	}
	if err != nil {
		return err
	}
	if r.Old.Kind == tree.File && r.New.Kind == tree.File && r.Old.Size == r.New.Size {
		c.hashOld(r)
	}
	r.Quiet = sameContent(&r.Old, &r.New) && r.Old.Mode == r.New.Mode && r.Old.MTime == r.New.MTime && !r.Lost()
	if r.Quiet && r.Group == 0 && (!parent.record.Emptied || r.New.Kind == tree.None) {
		c.pack.rewind(mark)
		c.part.Records = c.part.Records[:len(c.part.Records)-1]
	}
	return c.deleteBelow(before, e.Path)
}

func (c *comparison) addDir(r *Record, before seen, opaque bool) (err error) {
	dir := &openDir{record: r, before: before}
	if len(c.dirs) > 0 {
		// A rename leaves the files below untouched. It shows as a change to the
		// directory but not to its entries, together with one to its parent's entries.
		parent := c.dirs[len(c.dirs)-1]
		dir.moved = parent.moved || r.Stale && before.MTime < c.started && !parent.before.held && parent.before.MTime >= c.started
	}
	c.dirs = append(c.dirs, dir)
	if before.Kind != tree.Dir {
		// A root that was missing is made only if something is put in it.
		return nil
	}
	// The upper directory's own root is older than the job, and a copy-up has the
	// time that the directory had then. A directory's time moves with its
	// entries too, so only one that was set on purpose is a change.
	const slack = 1e9
	recent := r.New.MTime >= c.started-slack && r.New.MTime <= time.Now().UnixNano()+slack
	if r.New.MTime < c.started && (r.Path == "." || r.Stale || !before.held && changedSince(c.view.host, before.Node, c.started)) {
		r.New.MTime = r.Old.MTime
	}
	r.Quiet = r.New.Mode == r.Old.Mode && (recent || r.New.MTime == r.Old.MTime)
	if r.Emptied = opaque; opaque {
		dir.rest, err = c.listAll(before, r.Path)
	}
	// An entry that the host adds to a directory that stays is no conflict.
	r.Stale = r.Stale && !r.Quiet
	return err
}

// receive stores and hashes the content of a new file.
func (c *comparison) receive(r *Record, linked bool) error {
	if linked {
		if c.groups++; c.linked == nil {
			c.linked = map[string]*Record{}
		}
		r.Group, c.linked[r.Path] = c.groups, r
	}
	h := newHasher(r.New.Size)
	if h.block == nil {
		// Its holes cost the time to hash them.
		if err := c.spend(0, r.New.Size); err != nil {
			return err
		}
	}
	var extents []extent
	err := c.stream.Extents(func(offset int64, data []byte) (err error) {
		if h.block != nil {
			if err := c.spend(0, max(int64(len(data)), blockSize)); err != nil {
				return err
			}
		}
		_, _ = h.WriteAt(data, offset)
		// A guest leaves out whole blocks only, so more pieces than blocks would just eat memory.
		if extents, err = c.pack.add(extents, offset, data); err == nil && int64(len(extents)) > offset/blockSize+1 {
			return fmt.Errorf("%w: %q comes in too many pieces", upper.ErrMalformed, r.Path)
		}
		return err
	})
	if err == nil {
		r.New.Hash, r.New.kept = h.finish(), &extents
	}
	return err
}

// hashOld hashes an old file. One that cannot be read stays without a hash, and so counts as different.
func (c *comparison) hashOld(r *Record) {
	if r.Old.Hash != "" {
		return
	}
	if hash, err := HashFile(c.view.source(r.Old.Ino == 0), r.Path, r.Old.Size); err == nil {
		r.Old.Hash = hash
	}
}

// settleLinks counts an unchanged file of a hard link group as changed, unless it already shares the group's inode.
func (c *comparison) settleLinks() {
	stays := map[uint32]*Record{}
	for _, r := range c.part.Records {
		if r.Group == 0 || !r.Quiet {
			continue
		}
		if first := stays[r.Group]; first == nil {
			stays[r.Group] = r
		} else if r.Old.Ino == 0 || first.Old.Ino != r.Old.Ino {
			r.Quiet = false
		}
	}
}

// prune drops the quiet records that no change needs, and reports whether any record is left.
func (p *Part) prune() bool {
	groups := map[uint32]bool{}
	for _, r := range p.Records {
		groups[r.Group] = groups[r.Group] || r.Group != 0 && !r.Quiet
	}
	needed := map[string]bool{}
	for _, r := range slices.Backward(p.Records) {
		if r.Path != "." && (!r.Quiet || groups[r.Group] || needed[r.Path]) {
			needed[tree.Parent(r.Path)] = true
		}
	}
	emptied := map[string]bool{}
	p.Records = slices.DeleteFunc(p.Records, func(r *Record) bool {
		changed := !r.Quiet && (r.Path != "." || !r.made())
		keep := changed || groups[r.Group] || needed[r.Path] || emptied[tree.Parent(r.Path)]
		if keep && r.Emptied {
			emptied[r.Path] = true
		}
		return !keep
	})
	return len(p.Records) > 0
}

// keepOldContent stores the old text that a diff needs. It also hashes held
// files, which have no inode on the host yet to be known by.
func (c *comparison) keepOldContent() error {
	deleted := 0
	for _, r := range c.part.Records {
		if err := c.keepOldIndex(r); err != nil {
			return err
		}
		if r.Old.Kind != tree.File || r.Old.kept != nil {
			continue
		}
		if sameContent(&r.Old, &r.New) {
			r.Old.kept = r.New.kept
			continue
		}
		if r.gone() {
			deleted++
		}
		if r.Old.Size <= maxDiffFile && c.keptBytes < maxKeptBytes && (!r.gone() || deleted <= maxKeptDeleted) {
			if err := c.keepOld(r); err != nil {
				return err
			}
		}
		if r.Old.Ino == 0 {
			c.hashOld(r)
		}
	}
	return nil
}

func (c *comparison) keepOld(r *Record) error {
	data, ok := readSmall(c.view.source(r.Old.Ino == 0), r.Path, r.Old.Size)
	if !ok {
		return nil
	}
	r.Old.Hash = hashOf(data)
	c.keptBytes += r.Old.Size
	// A diff only says of a binary file that it is one, and as a hole it still is.
	if isBinary(data) {
		data = nil
	}
	return c.pack.keep(&r.Old, data)
}

func readSmall(t *tree.Tree, p string, size int64) ([]byte, bool) {
	f, err := t.OpenFile(p)
	if err != nil {
		return nil, false
	}
	defer func() { _ = f.Close() }()
	data := make([]byte, size)
	_, err = io.ReadFull(f, data)
	return data, err == nil
}

func isBinary(data []byte) bool { return bytes.IndexByte(data, 0) >= 0 }

func (c *comparison) checkWiped() error {
	if len(c.part.Records) == 1 || slices.ContainsFunc(c.part.Records[1:], func(r *Record) bool { return r.New.Kind != tree.None }) {
		return nil
	}
	top, err := c.view.top()
	if err != nil {
		return err
	}
	left := false
	err = c.view.each(top, ".", func(name string) bool {
		if c.part.Record(name) == nil {
			before, err := c.view.lookup(top, name)
			left = err != nil || before.Kind != tree.None
		}
		return !left
	})
	if err == nil && !left {
		c.wiped = append(c.wiped, c.part.Path)
	}
	return err
}
