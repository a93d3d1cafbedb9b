//go:build linux

package tree

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/airlock/airlock/worker/internal/upper"
)

// Make creates n at p, which must be free; fill writes a File's content. A Dir
// starts with mode 0700, and [Tree.SetAttrs] finishes it once it is filled.
func (t *Tree) Make(p string, n Node, fill func(*os.File) error) error {
	var err error
	switch {
	case n.Whiteout:
		return t.do("whiteout", p, func(dir int, name string) error { return unix.Mknodat(dir, name, unix.S_IFCHR, 0) })
	case n.Kind == Dir:
		return t.do("mkdir", p, func(dir int, name string) error { return unix.Mkdirat(dir, name, 0o700) })
	case n.Kind == File:
		return t.makeFile(p, n, fill)
	case n.Kind == Symlink:
		err = t.do("symlink", p, func(dir int, name string) error { return unix.Symlinkat(n.Target, dir, name) })
	case n.Kind == FIFO:
		err = t.do("mkfifo", p, func(dir int, name string) error { return unix.Mknodat(dir, name, unix.S_IFIFO|0o600, 0) })
	default:
		err = t.fail("create", p, errors.ErrUnsupported)
	}
	if err != nil {
		return err
	}
	return t.SetAttrs(p, n)
}

func (t *Tree) makeFile(p string, n Node, fill func(*os.File) error) (err error) {
	f, err := t.open(p, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	if err := fill(f); err != nil {
		return err
	}
	// Only a file that ends in a hole is short, and asking costs less than truncating.
	if end, err := f.Seek(0, io.SeekEnd); err != nil || end != n.Size {
		if err := f.Truncate(n.Size); err != nil {
			return err
		}
	}
	// A change of owner clears setuid, so the mode comes after it.
	if err := t.chown(p, n); err != nil {
		return err
	}
	if err := unix.Fchmod(int(f.Fd()), n.Mode); err != nil {
		return t.fail("chmod", p, err)
	}
	return t.SetMTime(p, n.MTime)
}

// SetAttrs gives p the owner, mode and modification time of n.
func (t *Tree) SetAttrs(p string, n Node) error {
	err := t.chown(p, n)
	if err == nil {
		err = t.SetMTime(p, n.MTime)
	}
	if err == nil && n.Kind != Symlink {
		err = t.Chmod(p, n.Mode)
	}
	return err
}

var uid, gid = uint32(os.Geteuid()), uint32(os.Getegid())

// Privileged reports whether this process is root: permissions do not bind it, and it can give files away.
func Privileged() bool { return uid == 0 }

// Self returns the owner of what this process creates.
func Self() (user, group uint32) { return uid, gid }

// chown does what this process may: an ordinary user can only choose among its groups.
func (t *Tree) chown(p string, n Node) error {
	if n.UID == uid && n.GID == gid {
		return nil
	}
	owner := -1
	if Privileged() {
		owner = int(n.UID)
	}
	err := t.do("chown", p, func(dir int, name string) error {
		return unix.Fchownat(dir, name, owner, int(n.GID), unix.AT_SYMLINK_NOFOLLOW)
	})
	if errors.Is(err, unix.EPERM) || errors.Is(err, unix.EINVAL) {
		return nil
	}
	return err
}

// SetMTime sets the modification time of p itself.
func (t *Tree) SetMTime(p string, mtime int64) error {
	return t.do("set the time of", p, func(dir int, name string) error {
		times := []unix.Timespec{{Nsec: unix.UTIME_OMIT}, unix.NsecToTimespec(mtime)}
		return unix.UtimesNanoAt(dir, name, times, unix.AT_SYMLINK_NOFOLLOW)
	})
}

// pinned runs a call that has no form that refuses links on a name for p's
// inode that cannot be redirected.
func (t *Tree) pinned(op, p string, call func(name string) error) error {
	return t.do(op, p, func(fd int, name string) (err error) {
		if name != "." {
			if fd, err = unix.Openat(fd, name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0); err != nil {
				return err
			}
			defer func() { _ = unix.Close(fd) }()
		}
		return call("/proc/self/fd/" + strconv.Itoa(fd))
	})
}

// Chmod sets the mode of p itself.
func (t *Tree) Chmod(p string, mode uint32) error {
	return t.pinned("chmod", p, func(name string) error { return unix.Chmod(name, mode) })
}

// SetOpaque makes the directory p hide what lies below it.
func (t *Tree) SetOpaque(p string) error { return t.SetXattr(p, upper.OpaqueXattr, "y") }

// Opaque reports whether the directory p hides what lies below it.
func (t *Tree) Opaque(p string) (bool, error) {
	var value [8]byte
	err := t.pinned("read the attributes of", p, func(name string) error {
		_, err := unix.Getxattr(name, upper.OpaqueXattr, value[:])
		return err
	})
	if errors.Is(err, unix.ENODATA) || errors.Is(err, unix.EOPNOTSUPP) {
		return false, nil
	}
	return value[0] == 'y', err
}

// CopyXattrs gives dst the user attributes and ACLs of p, as far as both
// filesystems allow. File capabilities are left behind, as a write drops them.
func (t *Tree) CopyXattrs(p string, dst *Tree, to string) {
	for key, value := range t.Xattrs(p, "") {
		if strings.HasPrefix(key, "user.") || strings.HasPrefix(key, "system.posix_acl_") {
			_ = dst.SetXattr(to, key, value)
		}
	}
}

// between runs a call on two paths, which may be of one tree.
func (t *Tree) between(op, p string, dst *Tree, to string, call func(int, string, int, string) error) error {
	dir, name, err := t.at(p)
	if err == nil && t == dst {
		if dir, err = unix.FcntlInt(uintptr(dir), unix.F_DUPFD_CLOEXEC, 0); err == nil {
			defer func() { _ = unix.Close(dir) }()
		}
	}
	if err != nil {
		return t.fail(op, p, err)
	}
	return dst.do(op+" "+t.Path(p)+" to", to, func(toDir int, toName string) error { return call(dir, name, toDir, toName) })
}

// Link gives the file p a second name in dst.
func (t *Tree) Link(p string, dst *Tree, to string) error {
	return t.between("link", p, dst, to, func(a int, an string, b int, bn string) error { return unix.Linkat(a, an, b, bn, 0) })
}

// Replace renames p over whatever file is at to.
func (t *Tree) Replace(p string, dst *Tree, to string) error {
	return t.between("move", p, dst, to, unix.Renameat)
}

// Move renames p to a free path of dst, or fails with fs.ErrExist.
func (t *Tree) Move(p string, dst *Tree, to string) error {
	return t.between("move", p, dst, to, func(a int, an string, b int, bn string) error {
		err := unix.Renameat2(a, an, b, bn, unix.RENAME_NOREPLACE)
		if !errors.Is(err, unix.EINVAL) {
			return err
		}
		// NFS has no flags for rename.
		if unix.Fstatat(b, bn, new(unix.Stat_t), unix.AT_SYMLINK_NOFOLLOW) == nil {
			return unix.EEXIST
		}
		return unix.Renameat(a, an, b, bn)
	})
}

// Exchange swaps two paths at once, or fails with errors.ErrUnsupported.
func (t *Tree) Exchange(p string, dst *Tree, to string) error {
	return t.between("exchange", p, dst, to, func(a int, an string, b int, bn string) error {
		err := unix.Renameat2(a, an, b, bn, unix.RENAME_EXCHANGE)
		if errors.Is(err, unix.EINVAL) {
			return errors.ErrUnsupported
		}
		return err
	})
}

// Rmdir removes p if it is an empty directory.
func (t *Tree) Rmdir(p string) error {
	return t.do("remove", p, func(dir int, name string) error { return unix.Unlinkat(dir, name, unix.AT_REMOVEDIR) })
}

// RemoveAll removes p and all below it, read-only directories too, and for "."
// all below it. It never enters a mount point.
func (t *Tree) RemoveAll(p string) error {
	n, err := t.Lstat(p)
	if err != nil || n.Kind == None {
		return err
	}
	if n.Mount {
		return t.fail("remove", p, unix.EBUSY)
	}
	flags := 0
	if n.Kind == Dir {
		flags = unix.AT_REMOVEDIR
		if n.Mode&0o700 != 0o700 {
			_ = t.Chmod(p, n.Mode|0o700)
		}
		names, err := t.List(p)
		for i := 0; err == nil && i < len(names); i++ {
			err = t.RemoveAll(Join(p, names[i]))
		}
		if err != nil || p == "." {
			return err
		}
	}
	return t.do("remove", p, func(dir int, name string) error { return unix.Unlinkat(dir, name, flags) })
}

// Sync makes the files and directories at paths durable. For many, or for one
// that cannot be opened, it syncs the whole filesystem through top, an open
// directory on it: that costs one flush rather than one each.
func (t *Tree) Sync(paths []string, top *Tree) error {
	whole := len(paths) > 32
	for i := 0; !whole && i < len(paths); i++ {
		f, err := t.open(paths[i], unix.O_RDONLY|unix.O_NONBLOCK)
		if whole = errors.Is(err, fs.ErrPermission); whole || absent(err) {
			continue
		}
		if err == nil {
			err = errors.Join(f.Sync(), f.Close())
		}
		if err != nil {
			return err
		}
	}
	if !whole {
		return nil
	}
	f, err := top.open(".", unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	return errors.Join(top.fail("sync", ".", unix.Syncfs(int(f.Fd()))), f.Close())
}

// FlushWhile syncs the whole filesystem again and again while write runs, so that the disk works
// meanwhile and the [Tree.Sync] that must follow has little left to do.
func (t *Tree) FlushWhile(write func() error) error {
	f, err := t.open(".", unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	written, flushed := make(chan struct{}), make(chan error)
	go func() {
		for {
			// The kernel reports a failed write once, so the later sync would not.
			err := unix.Syncfs(int(f.Fd()))
			if err == nil {
				select {
				case <-time.After(time.Millisecond):
					continue
				case <-written:
				}
			}
			flushed <- t.fail("sync", ".", err)
			return
		}
	}()
	err = write()
	close(written)
	return errors.Join(err, <-flushed, f.Close())
}

// Usage returns about how many bytes of disk p and all below it take.
func (t *Tree) Usage(p string) (total int64, err error) {
	var st unix.Statx_t
	var names []string
	if err = t.statx(p, &st); err == nil {
		if total = max(int64(st.Blocks), 1) * 512; st.Mode&unix.S_IFMT == unix.S_IFDIR {
			names, err = t.List(p)
		}
	}
	if absent(err) || errors.Is(err, fs.ErrPermission) {
		return total, nil
	}
	for i := 0; err == nil && i < len(names); i++ {
		var below int64
		below, err = t.Usage(Join(p, names[i]))
		total += below
	}
	return total, err
}

// Copier copies trees between filesystems with their holes, hard links,
// owners, modes, times and attributes.
type Copier struct {
	From, To *Tree
	// Written lists the files and directories made, for [Tree.Sync].
	Written []string
	links   map[uint64]string
	buf     []byte
}

// Copy copies p to the free path to. Sockets and devices are left out.
func (c *Copier) Copy(p, to string) error {
	n, err := c.From.Lstat(p)
	if err != nil || n.Kind == Other {
		return err
	}
	if c.links == nil {
		c.links, c.buf = map[uint64]string{}, make([]byte, 256<<10)
	}
	if first, ok := c.links[n.Ino]; ok {
		return c.To.Link(first, c.To, to)
	} else if n.Kind == File && n.Links > 1 {
		c.links[n.Ino] = to
	}
	if n.Kind == File && n.Mode&0o400 == 0 && !Privileged() && c.From.Chmod(p, n.Mode|0o400) == nil {
		defer func() { _ = c.From.Chmod(p, n.Mode) }()
	}
	err = c.To.Make(to, n, func(dst *os.File) error {
		src, err := c.From.OpenFile(p)
		if err != nil {
			return err
		}
		c.From.CopyXattrs(p, c.To, to)
		return errors.Join(upper.CopyData(dst, src, n.Size, c.buf), src.Close())
	})
	if n.Kind == File || n.Kind == Dir {
		c.Written = append(c.Written, to)
	}
	if err != nil || n.Kind != Dir {
		return err
	}
	names, err := c.From.List(p)
	for i := 0; err == nil && i < len(names); i++ {
		err = c.Copy(Join(p, names[i]), Join(to, names[i]))
	}
	if err != nil {
		return err
	}
	c.From.CopyXattrs(p, c.To, to)
	return c.To.SetAttrs(to, n)
}
