//go:build linux

package changeset

import (
	"errors"
	"io/fs"
	"maps"
	"slices"

	"github.com/airlock/airlock/worker/internal/changeset/tree"
)

// Root is one writable path of a job.
type Root struct {
	// Path is absolute. It need not exist.
	Path string
	// Delta is the held delta that the job saw above Path, from [DeltaOf], or
	// empty. It must not change between the job's start and the draft's end.
	Delta string
}

// view is a root as the job first saw it: the host's tree under the held delta, joined as overlayfs joins them.
type view struct {
	Root
	real string
	// census is nil if the root was not watched, or was missing.
	census      *census
	host, delta *tree.Tree
	// lent has the delta's directories that were opened up to be read, with their modes.
	lent map[string]uint32
}

// seen is a path in a view.
type seen struct {
	tree.Node
	// held says that it comes from the delta, and hosted that the host's entry or entries show through.
	held, hosted bool
	// missing says that the host has nothing there, and that the delta would not hide it.
	missing bool
}

// top opens the view if need be, and returns its root.
func (v *view) top() (seen, error) {
	if v.host == nil {
		if err := v.open(); err != nil {
			return seen{}, err
		}
	}
	return v.lookup(seen{Node: tree.Node{Kind: tree.Dir}, held: v.delta != nil, hosted: true}, ".")
}

func (v *view) open() (err error) {
	if v.real, err = realPath(v.Path); err != nil {
		return err
	}
	if v.Delta != "" && v.delta == nil {
		if v.delta, err = openReal(v.Delta); err != nil {
			return err
		}
		v.lent = map[string]uint32{}
	}
	v.host, err = tree.Open(v.real)
	return err
}

// openReal opens a directory whose own path may pass through links.
func openReal(dir string) (*tree.Tree, error) {
	dir, err := realPath(dir)
	if err != nil {
		return nil, err
	}
	return tree.Open(dir)
}

func (v *view) close() {
	for _, p := range slices.Backward(slices.SortedFunc(maps.Keys(v.lent), comparePaths)) {
		_ = v.delta.Chmod(p, v.lent[p])
	}
	v.host.Close()
	v.delta.Close()
	v.lent = nil
}

// lookup finds p, given its parent.
func (v *view) lookup(parent seen, p string) (seen, error) {
	if parent.Kind != tree.Dir {
		return seen{}, nil
	}
	if parent.held {
		n, err := v.delta.Lstat(p)
		if err != nil || n.Whiteout {
			return seen{}, err
		}
		if n.Kind == tree.Dir {
			return v.heldDir(parent, p, n)
		} else if n.Kind != tree.None {
			return seen{Node: n, held: true}, nil
		}
	}
	if !parent.hosted {
		return seen{}, nil
	}
	n, err := v.host.Lstat(p)
	return seen{Node: n, hosted: n.Kind != tree.None, missing: n.Kind == tree.None}, err
}

func (v *view) heldDir(parent seen, p string, n tree.Node) (seen, error) {
	if mode, ok := v.lent[p]; ok {
		n.Mode = mode
	} else if n.Mode&0o500 != 0o500 && !tree.Privileged() && v.delta.Chmod(p, n.Mode|0o500) == nil {
		v.lent[p] = n.Mode
	}
	s := seen{Node: n, held: true}
	if !parent.hosted {
		return s, nil
	}
	if opaque, err := v.delta.Opaque(p); err != nil || opaque && p != "." {
		return s, err
	}
	below, err := v.host.Lstat(p)
	s.hosted = below.Kind == tree.Dir
	return s, err
}

// each calls visit with the names that a directory may have, until it returns
// false. A name may come twice, and a whiteout's comes too.
func (v *view) each(dir seen, p string, visit func(name string) bool) error {
	more := true
	relay := func(name string, _ bool) bool { more = visit(name); return more }
	if dir.Kind == tree.Dir && dir.held {
		if err := v.delta.Each(p, relay); err != nil {
			return err
		}
	}
	if dir.Kind != tree.Dir || !dir.hosted || !more {
		return nil
	}
	// The host's directory goes if a held deletion of it is applied meanwhile.
	if err := v.host.Each(p, relay); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// list is each, sorted and without repeats.
func (v *view) list(dir seen, p string) ([]string, error) {
	var names []string
	err := v.each(dir, p, func(name string) bool { names = append(names, name); return true })
	slices.Sort(names)
	return slices.Compact(names), err
}

// source returns the tree that has a file's content.
func (v *view) source(held bool) *tree.Tree {
	if held {
		return v.delta
	}
	return v.host
}
