package dirsync

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/airlock/airlock/internal/text"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// setAside is the directory that keeps, by path, the files that a pull has replaced or deleted.
const setAside = pullDir + "/old"

// steps changes local files, and can take each change back.
type steps struct {
	root *os.Root
	undo []func() error
	// modes are the directories' final modes. They are set last, since changing a directory's content may need more permissions.
	modes map[string]fs.FileMode
	times map[string]time.Time
	after func()
}

// apply makes the changes, or after a failure takes them back. left says what could not be.
func (t *transfer) apply(changes, local tree) (failure, left error) {
	s := &steps{root: t.root, modes: map[string]fs.FileMode{}, times: times(changes, local, t.remoteTimes, time.Now()), after: t.afterStep}
	if failure = s.run(changes, local); failure != nil {
		for _, undo := range slices.Backward(s.undo) {
			left = errors.Join(left, undo())
		}
	}
	return failure, left
}

func (s *steps) run(changes, local tree) error {
	for _, p := range slices.Sorted(maps.Keys(withParents(changes))) {
		if old := local[p]; old.isDir() && old.Mode&0o700 != 0o700 {
			s.modes[text.RawPath(p)] = fs.FileMode(old.Mode)
			if err := s.chmod(text.RawPath(p), fs.FileMode(openedMode(old))); err != nil {
				return err
			}
		}
	}
	paths := changes.paths()
	for _, p := range slices.Backward(paths) {
		if old, now := local[p], changes[p]; old.exists() && (!now.exists() || old.isDir() != now.isDir()) {
			if err := s.remove(text.RawPath(p), old); err != nil {
				return err
			}
		}
	}
	for _, p := range paths {
		if now := changes[p]; now.exists() {
			if err := s.put(p, now, local[p]); err != nil {
				return err
			}
		}
	}
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(s.modes))) {
		if err := s.chmod(name, s.modes[name]); err != nil {
			return err
		}
	}
	return nil
}

// did records how to undo a step, if the step succeeded.
func (s *steps) did(err error, undo func() error) error {
	if err == nil {
		s.undo = append(s.undo, undo)
	}
	if s.after != nil {
		s.after()
	}
	return err
}

// chmod sets the permission bits, and keeps a directory's setgid and sticky ones.
func (s *steps) chmod(name string, mode fs.FileMode) error {
	info, err := s.root.Lstat(name)
	if err != nil {
		return err
	}
	if info.IsDir() {
		mode |= info.Mode() & (fs.ModeSetgid | fs.ModeSticky)
	}
	return s.did(s.root.Chmod(name, mode), func() error { return s.root.Chmod(name, info.Mode()) })
}

func (s *steps) remove(name string, old entry) error {
	if !old.isDir() {
		return s.setAside(name, false)
	}
	delete(s.modes, name)
	return s.did(s.root.Remove(name), func() error {
		return errors.Join(s.root.Mkdir(name, 0o700), s.root.Chmod(name, fs.FileMode(old.Mode)|0o700))
	})
}

// setAside keeps a file. One that is about to be replaced stays in its place too, where the file system has hard links.
func (s *steps) setAside(name string, replacing bool) error {
	kept := setAside + "/" + name
	if err := errors.Join(s.root.MkdirAll(path.Dir(kept), 0o700), s.root.RemoveAll(kept)); err != nil {
		return err
	}
	var err error
	if !replacing || s.root.Link(name, kept) != nil {
		err = s.root.Rename(name, kept)
	}
	return s.did(err, func() error { return s.root.Rename(kept, name) })
}

func (s *steps) put(p string, now, old entry) error {
	name, incoming := text.RawPath(p), incomingAt(p, now)
	switch {
	case now.isDir():
		s.modes[name] = fs.FileMode(now.Mode)
		if old.isDir() {
			return nil
		}
		return s.did(s.root.Mkdir(name, fs.FileMode(openedMode(old))), func() error { return s.root.Remove(name) })
	case sameContent(now, old):
		return s.chmod(name, fs.FileMode(now.Mode))
	}
	var err error
	if now.Kind == pb.KindSymlink {
		err = errors.Join(s.root.RemoveAll(incoming), s.root.Symlink(text.RawPath(now.Target), incoming))
	} else {
		err = errors.Join(s.root.Chtimes(incoming, time.Time{}, s.times[p]), s.chmod(incoming, fs.FileMode(now.Mode)))
	}
	if err != nil {
		return err
	}
	if old.exists() && !old.isDir() {
		err = s.setAside(name, true)
	} else if _, taken := s.root.Lstat(name); taken == nil { // as where the file system ignores case
		err = fmt.Errorf("%s: %w", text.Line(p), fs.ErrExist)
	}
	if err != nil {
		return err
	}
	return s.did(s.root.Rename(incoming, name), func() error { return s.root.Rename(name, incoming) })
}

// clearPullDir removes pullDir, after moving the files that were set aside into the state directory.
func (t *transfer) clearPullDir() error {
	if info, err := t.root.Lstat(pullDir); err != nil || !info.IsDir() {
		return nil
	}
	if info, err := t.root.Lstat(setAside); err == nil && info.IsDir() {
		from, to := filepath.Join(t.root.Name(), setAside), strings.TrimSuffix(t.baseFile, ".json")+".replaced"
		err := os.RemoveAll(to)
		if err == nil && os.Rename(from, to) != nil {
			err = os.CopyFS(to, os.DirFS(from))
		}
		t.Replaced = to
		if err != nil {
			t.Replaced = from // no other place can hold them
			return t.root.RemoveAll(incomingDir)
		}
	}
	return t.root.RemoveAll(pullDir)
}
