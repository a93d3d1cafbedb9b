//go:build linux

package changeset

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/airlock/airlock/worker/internal/changeset/tree"
)

// DeltaOf returns the lower directory that a session's held delta has for a
// root, or "" if it holds nothing there. The delta mirrors the host's paths.
func DeltaOf(deltaDir, root string) string {
	dir, err := realPath(deltaDir)
	if err != nil {
		return ""
	}
	// A held job may have put a link on the way to a root within its own.
	delta, err := tree.Open(filepath.Join(dir, root))
	if err != nil || !delta.Exists() {
		return ""
	}
	delta.Close()
	return filepath.Join(deltaDir, root)
}

// Stack adds a sealed set to the held delta in deltaDir, which it creates if
// need be. The delta is one overlayfs lower directory for each root (see
// [DeltaOf]), to be mounted with userxattr. The cost follows this set alone.
//
// The caller runs one Stack or Restack at a time on a delta. A delta is not
// synced: after an error or a crash, Restack it.
func (s *Store) Stack(deltaDir, name string) error {
	set, err := s.Load(name)
	if err != nil {
		return err
	}
	defer set.Close()
	err = build(deltaDir, func(delta *builder) (err error) {
		for i := 0; err == nil && i < len(set.parts); i++ {
			err = delta.stack(set, set.parts[i])
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("add %s to the held delta: %w", name, err)
	}
	return nil
}

// Restack makes deltaDir hold just the named sets, oldest first. The directory itself stays.
func (s *Store) Restack(deltaDir string, names ...string) error {
	err := build(deltaDir, func(delta *builder) error { return delta.RemoveAll(".") })
	if err != nil {
		return fmt.Errorf("empty the held delta: %w", err)
	}
	for i := 0; err == nil && i < len(names); i++ {
		err = s.Stack(deltaDir, names[i])
	}
	return err
}

// RemoveAll removes a held delta or a directory of private state, which may have read-only directories in it.
func RemoveAll(dir string) error {
	t, err := openReal(filepath.Dir(dir))
	if err != nil {
		return err
	}
	defer t.Close()
	return t.RemoveAll(filepath.Base(dir))
}

func (b *builder) stack(set *Set, part *Part) error {
	top := filepath.Join(".", part.Path)
	if err := b.mkdirAll(tree.Parent(top)); err != nil {
		return err
	}
	// alone has the directories through which nothing of the host shows.
	alone := map[string]bool{}
	groups := map[uint32]string{}
	for _, r := range part.Records {
		if r.Path != "." {
			if _, ok := alone[tree.Parent(r.Path)]; !ok {
				continue // It went with its directory.
			}
		}
		p, n, hidden := filepath.Join(top, r.Path), r.New.Node, alone[tree.Parent(r.Path)]
		if !tree.Privileged() {
			// A sandbox maps only this user's own ids.
			n.UID, n.GID = tree.Self()
		}
		var err error
		switch first, linked := groups[r.Group]; {
		case n.Kind == tree.Dir:
			fresh := r.made() && r.Path != "."
			if err = b.dir(p, n, fresh); err == nil && fresh {
				err = b.SetOpaque(p)
			}
			if alone[r.Path] = hidden || fresh; err == nil && !alone[r.Path] && r.Path != "." {
				alone[r.Path], err = b.Opaque(p)
			}
		case n.Kind == tree.None && hidden:
			// overlayfs would list a whiteout in a directory that it does not merge.
			err = b.RemoveAll(p)
		case linked:
			err = b.link(first, p)
		default:
			if n.Whiteout = n.Kind == tree.None; r.Group != 0 {
				groups[r.Group] = p
			}
			err = b.put(p, n, func(f *os.File) error { return set.Extract(f, r) })
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// builder edits a directory of Airlock's own, which a running job may have as a lower directory.
type builder struct {
	*tree.Tree
	// dirs get their attributes last, as filling them needs other ones.
	dirs []pendingDir
}

type pendingDir struct {
	path string
	node tree.Node
}

// building is the name under which a file is written before it takes its place.
const building = ".airlock-building"

func openBuilder(dir string) (*builder, error) {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	t, err := openReal(dir)
	return &builder{Tree: t}, err
}

// build edits dir, which it creates if need be, and finishes it even after an error.
func build(dir string, edit func(*builder) error) error {
	b, err := openBuilder(dir)
	if err != nil {
		return err
	}
	return errors.Join(edit(b), b.finish())
}

func (b *builder) mkdirAll(p string) error {
	if p == "." {
		return nil
	}
	if err := b.mkdirAll(tree.Parent(p)); err != nil {
		return err
	}
	n, err := b.Lstat(p)
	if err != nil || n.Kind == tree.Dir {
		return err
	}
	if err := b.Make(p, tree.Node{Kind: tree.Dir}, nil); err != nil {
		return err
	}
	return b.Chmod(p, 0o755)
}

// dir makes p a writable directory, and an empty one if fresh is set.
func (b *builder) dir(p string, n tree.Node, fresh bool) error {
	b.dirs = append(b.dirs, pendingDir{p, n})
	now, err := b.Lstat(p)
	switch {
	case err != nil:
		return err
	case now.Kind == tree.Dir && !fresh && now.Mode&0o700 == 0o700:
		return nil
	case now.Kind == tree.Dir && !fresh:
		return b.Chmod(p, now.Mode|0o700)
	}
	if err := b.RemoveAll(p); err != nil {
		return err
	}
	return b.Make(p, n, nil)
}

// put puts anything but a directory at p.
func (b *builder) put(p string, n tree.Node, fill func(*os.File) error) error {
	return b.replace(p, func(temp string) error { return b.Make(temp, n, fill) })
}

func (b *builder) link(from, p string) error {
	return b.replace(p, func(temp string) error { return b.Link(from, b.Tree, temp) })
}

// replace goes through a rename, so that a reader never sees half a file.
func (b *builder) replace(p string, create func(temp string) error) error {
	temp := tree.Join(tree.Parent(p), building)
	err := create(temp)
	// A job may have a file of that very name.
	for errors.Is(err, os.ErrExist) {
		temp += "_"
		err = create(temp)
	}
	if now, _ := b.Lstat(p); err == nil && now.Kind == tree.Dir {
		err = b.RemoveAll(p)
	}
	if err == nil {
		err = b.Replace(temp, b.Tree, p)
	}
	if err != nil {
		_ = b.RemoveAll(temp)
	}
	return err
}

func (b *builder) finish() (err error) {
	defer b.Close()
	for _, dir := range slices.Backward(b.dirs) {
		if now, _ := b.Lstat(dir.path); now.Kind == tree.Dir {
			err = errors.Join(err, b.SetAttrs(dir.path, dir.node))
		}
	}
	return err
}
