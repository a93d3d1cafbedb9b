//go:build linux

package changeset

import (
	"github.com/airlock/airlock/internal/fspath"
	"github.com/airlock/airlock/worker/internal/changeset/tree"
)

// Left is what a set leaves at a path.
type Left struct {
	tree.Node
	// Appended says that the set only adds to the end of Base.
	Appended bool
	Base     tree.Node
}

// Left returns what a sealed set leaves at each absolute path that it changes.
func (s *Store) Left(name string) (map[string]Left, error) {
	left := map[string]Left{}
	return left, s.eachChanged(name, func(set *Set, abs string, r *Record) { left[abs] = Left{r.New.Node, set.appends(r), r.Old.Node} })
}

// Paths lists the absolute paths that a sealed set changes.
func (s *Store) Paths(name string) (paths []string, err error) {
	err = s.eachChanged(name, func(_ *Set, abs string, _ *Record) { paths = append(paths, abs) })
	return paths, err
}

func (s *Store) eachChanged(name string, visit func(set *Set, abs string, r *Record)) error {
	set, err := s.Load(name)
	if err != nil {
		return err
	}
	defer set.Close()
	for _, part := range set.parts {
		for _, r := range part.Records {
			if !r.Quiet {
				visit(set, part.Abs(r.Path), r)
			}
		}
	}
	return nil
}

// appends is false where the old file was too large to be read.
func (s *Set) appends(r *Record) bool {
	if r.Old.Kind != tree.File || r.New.Kind != tree.File || r.New.Size <= r.Old.Size || r.Old.Size > maxDiffFile {
		return false
	}
	if r.Old.Size == 0 {
		return true
	}
	start := make([]byte, r.Old.Size)
	_, err := r.New.content(s.file).ReadAt(start, 0)
	return err == nil && hashOf(start) == r.Old.Hash
}

// SettleRaces decides on the paths that this job and another have both changed. theirs returns what the other has left
// at a path, if that is still there and this job has not seen it. Removing or emptying a file wins over appending to it.
// The result lists the paths to drop: those that both have removed and, if this job yields, all that the other has.
// The rest conflict.
func (d *Draft) SettleRaces(theirs func(path string, now tree.Node) (Left, bool), yields bool) (drop []string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, part := range d.parts {
		for _, r := range part.Records {
			switch left, raced := theirs(part.Abs(r.Path), r.Old.Node); {
			case r.Quiet || !raced:
			case left.Kind == tree.None && (yields || r.New.Kind == tree.None):
				if !part.refuseMovesInto(r.Path) {
					drop = append(drop, part.Abs(r.Path))
				}
			case left.Appended && d.hadInView(part.Abs(r.Path), left.Base) && (r.New.Kind == tree.None || r.New.Kind == tree.File && r.New.Size == 0):
				r.Stale = false
			case r.New.Kind != tree.Dir:
				r.Stale = true
			}
		}
	}
	return drop
}

// hadInView reports whether the job has had that file in its view. Anything newer may hold a person's edit.
func (d *Draft) hadInView(path string, file tree.Node) bool {
	return file.MTime < d.started || d.shownToJob != nil && d.shownToJob(path, file)
}

// refuseMovesInto makes a conflict of whatever was moved to or below rel from elsewhere, and reports whether anything was.
// Dropping rel would leave only the deletion of its source.
func (p *Part) refuseMovesInto(rel string) (found bool) {
	for _, r := range p.Below(rel) {
		if r.From != "" && !fspath.Within(r.From, rel) {
			r.Stale, found = true, true
		}
	}
	return found
}

// Rename gives the set another name.
func (d *Draft) Rename(name string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.name = name; d.err == nil {
		d.err = CheckName(name)
	}
}
