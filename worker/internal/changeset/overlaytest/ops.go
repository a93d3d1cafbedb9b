//go:build linux

package overlaytest

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/airlock/airlock/worker/internal/changeset/tree"
)

// Op is one file operation.
type Op struct {
	// Verb is write, append, grow, open, mkdir, remove, rename, link, symlink, fifo, chmod or touch.
	Verb, Path string
	// Arg is the content, the new path or a link's target, and N the size or the mode.
	Arg string
	N   int64
	// MTime, unless zero, is then given to what was written, in Unix nanoseconds.
	MTime int64
}

// Write writes a file, and makes its directory.
func Write(p, content string) Op { return Op{Verb: "write", Path: p, Arg: content} }

// Mkdir makes a directory and its parents.
func Mkdir(p string) Op { return Op{Verb: "mkdir", Path: p} }

// Remove removes a tree.
func Remove(p string) Op { return Op{Verb: "remove", Path: p} }

// Rename renames as mv does, by copying where it must.
func Rename(p, to string) Op { return Op{Verb: "rename", Path: p, Arg: to} }

// Link makes a hard link.
func Link(p, to string) Op { return Op{Verb: "link", Path: p, Arg: to} }

// Symlink makes a symbolic link at p.
func Symlink(p, target string) Op { return Op{Verb: "symlink", Path: p, Arg: target} }

// Chmod sets Unix mode bits.
func Chmod(p string, mode int64) Op { return Op{Verb: "chmod", Path: p, N: mode} }

// Grow makes a file of that size by a hole, and then writes tail.
func Grow(p string, size int64, tail string) Op { return Op{Verb: "grow", Path: p, N: size, Arg: tail} }

func (op Op) do(dir string) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	t, err := tree.Open(dir)
	if err != nil {
		return err
	}
	defer t.Close()
	switch op.Verb {
	case "write", "append", "grow", "open":
		err = op.write(root)
	case "mkdir":
		err = root.MkdirAll(op.Path, 0o755)
	case "remove":
		err = root.RemoveAll(op.Path)
	case "rename":
		if err = t.Replace(op.Path, t, op.Arg); errors.Is(err, unix.EXDEV) {
			err = errors.Join(root.RemoveAll(op.Arg), move(dir, op.Path, op.Arg), root.RemoveAll(op.Path))
		}
	case "link":
		err = root.Link(op.Path, op.Arg)
	case "symlink":
		err = root.Symlink(op.Arg, op.Path)
	case "fifo":
		user, group := tree.Self()
		err = t.Make(op.Path, tree.Node{Kind: tree.FIFO, Mode: 0o640, UID: user, GID: group}, nil)
	case "chmod":
		err = t.Chmod(op.Path, uint32(op.N))
	}
	if err == nil && op.MTime != 0 {
		err = t.SetMTime(op.Path, op.MTime)
	}
	return err
}

func move(dir, p, to string) error {
	from, err := tree.Open(dir)
	if err != nil {
		return err
	}
	defer from.Close()
	return (&tree.Copier{From: from, To: from}).Copy(p, to)
}

func (op Op) write(root *os.Root) error {
	flags := map[string]int{"write": os.O_CREATE | os.O_TRUNC, "append": os.O_APPEND, "grow": os.O_CREATE | os.O_APPEND}[op.Verb]
	if flags&os.O_CREATE != 0 {
		if err := root.MkdirAll(path.Dir(op.Path), 0o755); err != nil {
			return err
		}
	}
	f, err := root.OpenFile(op.Path, os.O_WRONLY|unix.O_NONBLOCK|flags, 0o644)
	if err != nil {
		return err
	}
	if op.Verb == "grow" {
		err = f.Truncate(op.N)
	}
	if err == nil && op.Arg != "" {
		_, err = f.WriteString(op.Arg)
	}
	return errors.Join(err, f.Close())
}

// faithful reports whether an overlay does op as the plain directory does. It
// does not to a lower file with several names: a copy-up parts it from the
// others. linked has the inodes that got their second name in this job.
func (op Op) faithful(plain string, linked map[uint64]bool) bool {
	for _, p := range []string{op.Path, op.Arg} {
		for dir := path.Dir(p); dir != "." && dir != "/"; dir = path.Dir(dir) {
			if info, err := os.Lstat(path.Join(plain, dir)); err == nil && !info.IsDir() {
				return false
			}
		}
	}
	info, err := os.Lstat(path.Join(plain, op.Path))
	switch {
	case err != nil || op.Verb == "remove":
		return true
	case info.IsDir() && op.Verb == "rename":
		return op.Path != op.Arg && fs.WalkDir(rawDir(plain), op.Path, func(_ string, d fs.DirEntry, err error) error {
			if info, _ := d.Info(); err == nil && !d.IsDir() && info.Sys().(*syscall.Stat_t).Nlink > 1 {
				return fs.ErrInvalid
			}
			return err
		}) == nil
	case info.IsDir():
		return true
	case !info.Mode().IsRegular():
		return op.Verb == "rename" || op.Verb == "touch"
	}
	st := info.Sys().(*syscall.Stat_t)
	if op.Verb == "link" && st.Nlink == 1 {
		_, taken := os.Lstat(path.Join(plain, op.Arg))
		parent, _ := os.Lstat(path.Join(plain, path.Dir(op.Arg)))
		linked[st.Ino] = taken != nil && parent != nil
	}
	return st.Nlink == 1 || linked[st.Ino]
}
