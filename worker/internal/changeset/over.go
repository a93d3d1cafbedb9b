//go:build linux

package changeset

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/airlock/airlock/internal/atomicfile"
	"github.com/airlock/airlock/internal/lockfile"
	"github.com/airlock/airlock/worker/internal/changeset/tree"
	"github.com/airlock/airlock/worker/internal/upper"
)

// A merge's undo directory has two parts. One is a stream of package upper, in which a directory is one that stayed,
// as it was, and a whiteout is any other path that the merge wrote. The other has what the delta had at those paths.
// The stream is written last and removed first.
const undoPaths, undoFiles = "paths", "files"

// MergeOver is [Merge] for a delta over a directory that never changes. The delta is someone's work and
// no cache, so it keeps what it has if the merge fails. Its own time says when it was last merged into.
// Unless undoDir is "", it gets what [Unmerge] needs.
func MergeOver(ctx context.Context, spoolFile, deltaDir, below, undoDir string) error {
	if _, err := os.Stat(spoolFile); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return errors.Join(changeDelta(ctx, deltaDir, func() error {
		if undoDir != "" {
			if err := withUndo(spoolFile, deltaDir, undoDir, saveUndo); err != nil {
				return err
			}
		}
		return Lay(spoolFile, deltaDir, below)
	}), os.Remove(spoolFile))
}

// Unmerge takes a merge back, and removes its undo directory. One that was cut off can be called again.
func Unmerge(ctx context.Context, deltaDir, undoDir string) error {
	return changeDelta(ctx, deltaDir, func() error {
		paths := filepath.Join(undoDir, undoPaths)
		if _, err := os.Stat(paths); err == nil {
			if err := withUndo(paths, deltaDir, undoDir, restore); err != nil {
				return err
			}
			if err := os.Remove(paths); err != nil {
				return err
			}
		}
		return RemoveAll(undoDir)
	})
}

func changeDelta(ctx context.Context, deltaDir string, change func() error) error {
	lock, err := lockfile.Wait(ctx, deltaDir+".lock")
	if err == nil {
		err = errors.Join(change(), os.Chtimes(deltaDir, time.Time{}, time.Now()), lock.Close())
	}
	if err != nil {
		return fmt.Errorf("update %s: %w", deltaDir, err)
	}
	return nil
}

func withUndo(stream, deltaDir, undoDir string, do func(in *upper.Reader, delta, kept *builder) error) error {
	file, err := os.Open(stream)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	return build(filepath.Join(undoDir, undoFiles), func(kept *builder) error {
		return build(deltaDir, func(delta *builder) error { return do(upper.NewReader(file), delta, kept) })
	})
}

// eachEntry visits a stream. What a directory holds is passed over unless visit enters it.
func eachEntry(in *upper.Reader, visit func(upper.Entry) (enter bool, err error)) error {
	skip := "/"
	return in.Each(func(e upper.Entry) error {
		if strings.HasPrefix(e.Path, skip) {
			return nil
		}
		enter, err := visit(e)
		if !enter {
			skip = e.Path + "/"
		}
		return err
	})
}

func saveUndo(spool *upper.Reader, delta, kept *builder) error {
	return atomicfile.Write(kept.Path("../"+undoPaths), func(file *os.File) error {
		out := upper.NewEncoder(file)
		return errors.Join(eachEntry(spool, func(e upper.Entry) (bool, error) {
			old, err := delta.Lstat(e.Path)
			if err != nil {
				return false, err
			}
			if old.Kind == tree.Dir && e.Kind == upper.Dir && !e.Opaque {
				return true, errors.Join(kept.mkdirAll(e.Path), out.Add(upper.Entry{Kind: upper.Dir, Path: e.Path, Mode: old.Mode, ModTime: time.Unix(0, old.MTime)}))
			}
			return false, errors.Join(kept.linkAll(delta.Tree, e.Path), out.Add(upper.Entry{Kind: upper.Whiteout, Path: e.Path}))
		}), out.Close())
	})
}

func restore(paths *upper.Reader, delta, kept *builder) error {
	return eachEntry(paths, func(e upper.Entry) (bool, error) {
		now, err := delta.Lstat(e.Path)
		switch {
		case err != nil:
			return false, err
		case e.Kind == upper.Whiteout:
			return false, errors.Join(delta.RemoveAll(e.Path), delta.linkAll(kept.Tree, e.Path))
		case now.Kind != tree.Dir: // a job that was running has removed it since
			return false, nil
		}
		now.Mode, now.MTime = e.Mode, e.ModTime.UnixNano()
		return true, delta.dir(e.Path, now, false)
	})
}

// linkAll takes over what another delta has at a path. They can share files, as a delta's are only ever replaced.
func (b *builder) linkAll(from *tree.Tree, top string) error {
	n, err := from.Lstat(top)
	if err != nil || n.Kind == tree.None {
		return err
	}
	if n.Kind != tree.Dir {
		return from.Link(top, b.Tree, top)
	}
	opaque, errOpaque := from.Opaque(top)
	names, errList := from.List(top)
	if err = errors.Join(errOpaque, errList, b.dir(top, n, true)); err == nil && opaque {
		err = b.SetOpaque(top)
	}
	for i := 0; err == nil && i < len(names); i++ {
		err = b.linkAll(from, tree.Join(top, names[i]))
	}
	return err
}
