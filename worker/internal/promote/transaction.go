//go:build linux

package promote

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/airlock/airlock/internal/atomicfile"
	"github.com/airlock/airlock/worker/internal/changeset"
	"github.com/airlock/airlock/worker/internal/changeset/tree"
)

// transaction is one apply or undo, going forward. Its batch ends it either way.
type transaction struct {
	*Promoter
	*journal
	set *changeset.Set
	// applied is the receipt that an undo reverses.
	applied *journal
	// source has the new content of a reversal.
	source *reversalPlan
	// kept is the set's undo data.
	kept *tree.Tree
	// checked is when the checks began, and rolledBack when an earlier try ended, if one did.
	checked, rolledBack int64
}

func (t *transaction) save() error { return t.write(journalDir, t.journal) }

func (t *transaction) run() (err error) {
	var roots []*root
	defer func() {
		for _, r := range roots {
			r.host.Close()
			r.work.Close()
		}
		t.kept.Close()
	}()
	for i, part := range t.set.Parts() {
		roots = append(roots, &root{rootLog: &rootLog{Path: rawPath(part.Real)}, t: t, index: i, part: part})
		t.Roots = append(t.Roots, roots[i].rootLog)
	}
	each := func(phases ...func(*root) error) error {
		for _, phase := range phases {
			for _, r := range roots {
				if err := phase(r); err != nil {
					return err
				}
			}
		}
		return nil
	}
	t.rolledBack, t.checked = t.rolledBackAt(t.Name), changeset.Now().UnixNano()
	if err := each((*root).open, (*root).guard, (*root).plan); err != nil {
		return err
	}
	if err := os.MkdirAll(t.path(undoDir, t.Name), 0o700); err != nil {
		return err
	}
	if t.kept, err = tree.Open(t.path(undoDir, t.Name)); err != nil {
		return err
	}
	if err := each((*root).openWork, (*root).prepare); err != nil {
		return err
	}
	t.PreparedAt = changeset.Now().UnixNano()
	if err := errors.Join(atomicfile.SyncDir(t.path(undoDir)), t.save()); err != nil {
		return err
	}
	return each((*root).swapAll, (*root).keepOld, (*root).settle)
}

// openWork opens the directory of slots, which must be on the root's mount.
func (r *root) openWork() (err error) {
	dir := r.t.kept.Path(".")
	if !r.host.SameMount(r.t.kept) {
		name := r.t.besideName()
		if n, err := r.host.Lstat(name); err != nil {
			return err
		} else if n.Kind != tree.None || r.part.Record(name) != nil {
			return r.conflict(name, wasCreated)
		}
		r.Beside, dir = true, r.host.Path(name)
		if err := r.t.save(); err != nil {
			return err
		}
		if err := errors.Join(unlockDirs(r.host, r.Dirs[:1]), r.host.Make(name, tree.Node{Kind: tree.Dir}, nil)); err != nil {
			return err
		}
		// An inherited setgid bit would give everything prepared the root's group.
		if err := errors.Join(r.host.Chmod(name, 0o700), r.host.Sync([]string{"."}, r.host)); err != nil {
			return err
		}
	}
	r.work, err = tree.Open(dir)
	return err
}

// prepare fills the incoming slots, durably, and only then logs the steps.
func (r *root) prepare() error {
	s := preparer{root: r, copier: tree.Copier{From: r.t.kept, To: r.work}, links: map[uint32]link{}}
	if r.t.source != nil {
		s.copier.From = r.t.source.kept
	}
	for _, rec := range r.part.Records {
		if rec.Quiet && rec.Group != 0 {
			s.links[rec.Group] = link{r.host, rec.Path}
		}
	}
	fill, incoming := s.fill, 0
	for _, sw := range r.swaps {
		incoming += len(sw.incoming)
	}
	if incoming > manyFiles && !r.t.Undoing {
		fill = func() error { return r.work.FlushWhile(s.fill) }
	}
	if err := fill(); err != nil {
		return err
	}
	if written := slices.Concat(s.written, s.copier.Written); len(r.swaps) > 0 {
		if err := r.work.Sync(append(written, "."), r.work); err != nil {
			return err
		}
	}
	for _, sw := range r.swaps {
		r.Steps = append(r.Steps, sw.step)
	}
	return nil
}

type preparer struct {
	*root
	copier tree.Copier
	// links has a file of each hard link group.
	links   map[uint32]link
	written []string
}

type link struct {
	in   *tree.Tree
	path string
}

// manyFiles take longer to make than a sync does.
const manyFiles = 256

func (s *preparer) fill() error {
	for _, sw := range s.swaps {
		if len(sw.incoming) == 0 {
			continue
		}
		in, _ := s.t.slots(sw.step)
		var err error
		if !s.t.Undoing {
			err = s.build(sw, in)
		} else if s.Beside {
			err = s.copier.Copy(in, in)
		}
		if err != nil {
			return err
		}
		n, err := s.work.Lstat(in)
		if err = errors.Join(err, s.t.checkpoint("prepared")); err != nil {
			return err
		}
		// A socket cannot be copied between filesystems, and is dead in any case.
		if sw.In = n.Ino; n.Kind == tree.None && sw.incoming[0].Old.Kind != tree.Other {
			return ErrCollected
		}
	}
	return nil
}

// build makes a step's new tree in its slot.
func (s *preparer) build(sw *swap, slot string) error {
	incoming := func(rec *changeset.Record) string { return slot + rec.Path[len(sw.Path):] }
	for _, rec := range sw.incoming {
		p := incoming(rec)
		if s.t.source != nil && rec.New.Kind != tree.Dir {
			if err := s.t.source.prepare(s.part.Abs(rec.Path), &s.copier, p); err != nil {
				return err
			}
			continue
		}
		if to, ok := s.links[rec.Group]; ok {
			// The kernel may refuse a link to another user's file; then a copy must do.
			if err := to.in.Link(to.path, s.work, p); err == nil {
				continue
			} else if !errors.Is(err, fs.ErrPermission) {
				return err
			}
		}
		if rec.Group != 0 {
			s.links[rec.Group] = link{s.work, p}
		}
		err := s.work.Make(p, rec.New.Node, func(f *os.File) error {
			s.inherit(rec, p)
			return s.t.set.Extract(f, rec)
		})
		if err != nil {
			return err
		}
		if rec.New.Kind == tree.File || rec.New.Kind == tree.Dir {
			s.written = append(s.written, p)
		}
	}
	for _, rec := range slices.Backward(sw.incoming) {
		if n := rec.New.Node; n.Kind == tree.Dir {
			// It must stay open to be moved; settle gives it its own mode.
			n.Mode |= 0o700
			s.inherit(rec, incoming(rec))
			if err := s.work.SetAttrs(incoming(rec), n); err != nil {
				return err
			}
		}
	}
	return nil
}

// inherit carries over the attributes that an edit in place or a rename would have kept.
func (s *preparer) inherit(rec *changeset.Record, p string) {
	if from := s.t.source; from != nil {
		from.kept.CopyXattrs(from.sources[s.part.Abs(rec.Path)], s.work, p)
	} else if rec.From != "" {
		s.host.CopyXattrs(rec.From, s.work, p)
	} else if rec.Old.Kind == rec.New.Kind {
		s.host.CopyXattrs(rec.Path, s.work, p)
	}
}

func (r *root) swapAll() error {
	if err := unlockDirs(r.host, r.Dirs); err != nil {
		return err
	}
	for _, sw := range r.swaps {
		switch err := r.yield(sw, r.swap(sw)); {
		case errors.Is(err, fs.ErrExist):
			return r.conflict(string(sw.Path), wasCreated)
		case errors.Is(err, fs.ErrNotExist), errors.Is(err, unix.ENOTDIR):
			return r.conflict(string(sw.Path), wasDeleted)
		case errors.Is(err, unix.EXDEV):
			return fmt.Errorf("%w; keep the workspace on one filesystem, and in a container on a volume", err)
		case err != nil:
			return err
		}
	}
	return nil
}

func (r *root) swap(sw *swap) (err error) {
	p := string(sw.Path)
	in, out := r.t.slots(sw.step)
	exchanged := false
	// An exchange lets no reader find the path missing. But XFS stamps an exchanged directory as modified,
	// which would lose its time and look like another program's write.
	if sw.Out && sw.In != 0 && sw.incoming[0].Old.Kind != tree.Dir && sw.incoming[0].New.Kind != tree.Dir {
		err = r.work.Exchange(in, r.host, p)
		if exchanged = err == nil; !exchanged && !errors.Is(err, errors.ErrUnsupported) {
			return err
		}
	}
	move := func(from *tree.Tree, p string, to *tree.Tree, dst string) error {
		if err := r.t.checkpoint("move"); err != nil {
			return err
		}
		return from.Move(p, to, dst)
	}
	if exchanged {
		err = move(r.work, in, r.work, out)
	} else if sw.Out {
		err = move(r.host, p, r.work, out)
	}
	if err == nil && !exchanged && sw.In != 0 {
		err = move(r.work, in, r.host, p)
	}
	if err != nil || !sw.Out {
		return err
	}
	// The lock does not bind the host's own programs, so look again at what went out.
	if err := r.checkClosed(sw, out); err != nil || r.loose[p] {
		return err
	}
	got, err := r.work.Lstat(out)
	if was := sw.checked; err == nil && (got.Ino != was.Ino || got.MTime != was.MTime || got.Size != was.Size) {
		return r.conflict(p, wasChanged)
	}
	if got.Kind == tree.Dir {
		var found string
		if found, err = writtenSince(r.work, out, r.t.checked); found != "" {
			return r.conflict(p+found[len(out):], wasChanged)
		}
	}
	return err
}

// keepOld copies what went out to the store, where a rename could not take it there.
func (r *root) keepOld() error {
	if !r.Beside || r.t.Undoing {
		return nil
	}
	copier := tree.Copier{From: r.work, To: r.t.kept}
	promised, optional := r.outSlots()
	for i, out := range slices.Concat(promised, optional) {
		err := copier.Copy(out, out)
		if i >= len(promised) && isFull(err) {
			if err := r.t.kept.RemoveAll(out); err != nil {
				return err
			}
			break
		}
		if err = errors.Join(err, r.t.checkpoint("kept")); err != nil {
			return fmt.Errorf("copy the undo data to the store, which is on another filesystem: %w", err)
		}
	}
	return r.t.kept.Sync(append(copier.Written, "."), r.t.kept)
}

// outSlots returns the slots of what went out: those that must be kept, and those that need be only if there is room.
func (r *root) outSlots() (promised, optional []string) {
	spare, part := replaceable(r.t.set, r.t.journal), r.t.set.Parts()[r.index]
	for _, s := range r.Steps {
		if _, out := r.t.slots(s); s.Out && !r.t.Waived && onlyCopies(part.Below(string(s.Path)), spare) {
			promised = append(promised, out)
		} else if s.Out {
			optional = append(optional, out)
		}
	}
	return promised, optional
}

func (r *root) settle() error {
	if err := r.t.checkpoint("settle"); err != nil {
		return err
	}
	if err := setDirs(r.host, r.Dirs, true); err != nil {
		return err
	}
	return syncDirs(r.host, r.work, r.Dirs)
}
