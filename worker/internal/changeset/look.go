//go:build linux

package changeset

import (
	"slices"

	"github.com/airlock/airlock/worker/internal/changeset/tree"
)

// Sight is what a job that started now would find at a path.
type Sight struct {
	// Path is relative to the root.
	Path string
	tree.Node
	// Held says that it comes from the delta.
	Held bool
}

// Look returns what a root has at some relative paths, each directory before what it holds.
// It leaves out those that cannot be read.
func Look(root Root, paths []string) ([]Sight, error) {
	v := &view{Root: root}
	defer v.close()
	top, err := v.top()
	if err != nil {
		return nil, err
	}
	found := map[string]seen{".": top}
	var find func(p string) (seen, error)
	find = func(p string) (seen, error) {
		s, known := found[p]
		if known {
			return s, nil
		}
		parent, err := find(tree.Parent(p))
		if err == nil {
			s, err = v.lookup(parent, p)
		}
		if err == nil {
			found[p] = s
		}
		return s, err
	}
	var sights []Sight
	for _, p := range slices.Compact(slices.SortedFunc(slices.Values(paths), comparePaths)) {
		if s, err := find(p); err == nil && p != "." {
			sights = append(sights, Sight{p, s.Node, s.held})
		}
	}
	return sights, nil
}
