package dirindex

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/airlock/airlock/internal/memo"
)

// MaxDirectories bounds the index of one root.
var MaxDirectories = 500_000

// installed are directories that tools fill, with many files and with other people's test keys.
var installed = strings.Fields(".git .hg .svn node_modules site-packages __pycache__ .cache .gradle .tox .next .terraform .rustup .npm")

// Installed reports whether a path within a root is or lies in a directory that tools fill.
func Installed(root, path string) bool {
	for name := range strings.SplitSeq(path[len(root):], "/") {
		if slices.Contains(installed, name) {
			return true
		}
	}
	return strings.Contains(path[len(root):]+"/", "/go/pkg/mod/")
}

var indexes = memo.Recent[string, index]{Release: (*index).retire}

// Query says what a snapshot is for.
type Query struct {
	// Enter picks the directories below the root. If it refuses one, it must refuse all below it.
	Enter func(dir string) bool
	// Wants picks the names to find. Queries with the same Key must pick the same.
	Wants func(name string) bool
	Key   string
}

// Snapshot is a root at one moment. Close must end it.
type Snapshot struct {
	// Found has the paths with a wanted name, sorted.
	Found []string
	// Complete is false if the query has more than MaxDirectories. The shallowest come first.
	Complete bool

	index *index
	// was has the directories that have changed in the index since. The index's lock guards it.
	was map[string]Listing
}

// Take brings the index of a clean absolute path up to date. The first call for a root reads all that the query enters.
func Take(root string, q Query) *Snapshot {
	x := indexes.Get(root)
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.root == "" {
		x.start(root)
	}
	found := x.finding(q)
	x.refresh()
	s := &Snapshot{Complete: x.grow(q.Enter) || x.shrink(q.Enter) && x.grow(q.Enter), index: x, was: map[string]Listing{}}
	for dir, names := range found.in {
		if dir == root || q.Enter(dir) {
			for _, name := range names {
				s.Found = append(s.Found, filepath.Join(dir, name))
			}
		}
	}
	slices.Sort(s.Found)
	x.snapshots[s] = true
	return s
}

// Find is Take for a caller that needs no listing.
func Find(root string, q Query) (found []string, complete bool) {
	s := Take(root, q)
	s.Close()
	return s.Found, s.Complete
}

// Listing returns what a directory held.
func (s *Snapshot) Listing(dir string) Listing {
	s.index.mu.Lock()
	defer s.index.mu.Unlock()
	if was, changed := s.was[dir]; changed {
		return was
	}
	return s.index.listing(dir)
}

// Gone lists the paths that have been removed since. It names a directory without what was in it.
func (s *Snapshot) Gone() (paths []string) {
	s.index.mu.Lock()
	defer s.index.mu.Unlock()
	s.index.refresh()
	for dir, was := range s.was {
		if now := s.index.dirs[dir]; now != nil {
			left := now.Names()
			for name := range was.Names() {
				if !left[name] {
					paths = append(paths, filepath.Join(dir, name))
				}
			}
		}
	}
	return paths
}

// Close ends the use of Listing.
func (s *Snapshot) Close() {
	s.index.mu.Lock()
	defer s.index.mu.Unlock()
	delete(s.index.snapshots, s)
}

// finding has the names that one kind of query wants, by directory.
type finding struct {
	wants func(name string) bool
	in    map[string][]string
}

func (f finding) note(dir string, names []string) {
	delete(f.in, dir)
	for _, name := range names {
		if f.wants(name) {
			f.in[dir] = append(f.in[dir], name)
		}
	}
}

func (x *index) finding(q Query) finding {
	f, known := x.findings[q.Key]
	if !known {
		f = finding{q.Wants, map[string][]string{}}
		x.findings[q.Key] = f
		for path, dir := range x.dirs {
			f.note(path, slices.Collect(maps.Keys(dir.Names())))
		}
	}
	return f
}
