//go:build linux

// Package tree works on a directory tree without ever following a symbolic
// link. It is stricter than os.Root, which follows links that stay inside and
// so could turn a write to docs/x into one to .git/hooks/x, and it can rename
// from one tree to another.
//
// Paths are clean and relative, in raw bytes; "." is the top. A Tree keeps the
// directories of the last path open, so a depth-first pass costs about one
// system call an entry. It is not safe for concurrent use.
package tree

import (
	"errors"
	"io"
	"io/fs"
	"math"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Kind is what a path is. The values are stored in change sets.
type Kind uint8

// The kinds. None means that nothing is at the path.
const (
	None Kind = iota
	File
	Dir
	Symlink
	FIFO
	// Other is a socket or a device.
	Other
)

// Node is the state of one path. Times are Unix nanoseconds.
type Node struct {
	Kind Kind
	// Whiteout marks an overlay's deletion, and Mount a mount point.
	Whiteout, Mount bool
	// Mode has the permission bits, with setuid, setgid and sticky.
	Mode, UID, GID, Links uint32
	// Size is zero for all but a File.
	Size, MTime, CTime int64
	Ino                uint64
	Target             string
}

// Nanos joins seconds and nanoseconds, within the range that both an int64 and common filesystems hold.
func Nanos(sec, nsec int64) int64 {
	return min(max(sec, math.MinInt32+1), math.MaxInt64/1_000_000_000-1)*1e9 + nsec
}

// Valid reports whether p is a clean relative path that stays inside its tree.
func Valid(p string) bool {
	return p == path.Clean(p) && p[0] != '/' && p != ".." && !strings.HasPrefix(p, "../") && !strings.Contains(p, "\x00")
}

// Tree is an open directory.
type Tree struct {
	path string
	// fds[0] is the top, and fds[i+1] is names[i] within fds[i]. A missing tree has none.
	fds   []int
	names []string
}

const dirFlags = unix.O_PATH | unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_CLOEXEC

// Open opens the directory at an absolute path. If it is missing, or the path
// passes through a link, the Tree has nothing in it, not even ".".
func Open(dir string) (*Tree, error) {
	fd, err := unix.Open("/", dirFlags, 0)
	for name := range strings.SplitSeq(path.Clean(dir), "/") {
		if err == nil && name != "" {
			parent := fd
			fd, err = unix.Openat(parent, name, dirFlags, 0)
			_ = unix.Close(parent)
		}
	}
	t := &Tree{path: dir}
	if err == nil {
		t.fds = []int{fd}
	} else if !absent(err) {
		return nil, t.fail("open", ".", err)
	}
	return t, nil
}

// Close releases the tree. A nil Tree may be closed.
func (t *Tree) Close() {
	if t == nil {
		return
	}
	for _, fd := range t.fds {
		_ = unix.Close(fd)
	}
	t.fds, t.names = nil, nil
}

// Exists reports whether the top directory was there.
func (t *Tree) Exists() bool { return len(t.fds) > 0 }

// Path returns the absolute form of p.
func (t *Tree) Path(p string) string { return path.Join(t.path, p) }

func absent(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP)
}

func (t *Tree) fail(op, p string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: t.Path(p), Err: err}
}

// at opens p's parent. It closes all below that, so that whatever the caller
// does to p, no open directory is left standing for a path it no longer has.
func (t *Tree) at(p string) (fd int, name string, err error) {
	if !t.Exists() {
		return -1, "", unix.ENOENT
	}
	for depth := 0; ; depth++ {
		name, rest, more := strings.Cut(p, "/")
		if name == "" || name == ".." {
			return -1, "", unix.EINVAL
		}
		if !more || depth == len(t.names) || t.names[depth] != name {
			for _, fd := range t.fds[depth+1:] {
				_ = unix.Close(fd)
			}
			t.fds, t.names = t.fds[:depth+1], t.names[:depth]
			if !more {
				return t.fds[depth], name, nil
			}
			fd, err := unix.Openat(t.fds[depth], name, dirFlags, 0)
			if err != nil {
				return -1, "", err
			}
			t.fds, t.names = append(t.fds, fd), append(t.names, name)
		}
		p = rest
	}
}

// do runs one system call on p within its parent.
func (t *Tree) do(op, p string, call func(dir int, name string) error) error {
	dir, name, err := t.at(p)
	if err == nil {
		// Network and FUSE filesystems let the runtime's own signals interrupt a call.
		for err = call(dir, name); errors.Is(err, unix.EINTR); {
			err = call(dir, name)
		}
	}
	return t.fail(op, p, err)
}

func (t *Tree) statx(p string, st *unix.Statx_t) error {
	return t.do("stat", p, func(dir int, name string) error {
		if name == "." {
			name = ""
		}
		return unix.Statx(dir, name, unix.AT_SYMLINK_NOFOLLOW|unix.AT_EMPTY_PATH, unix.STATX_BASIC_STATS|unix.STATX_MNT_ID, st)
	})
}

// Lstat returns the state of p. A path that is missing, or lies beyond a link or a file, is of kind None.
func (t *Tree) Lstat(p string) (Node, error) {
	var st unix.Statx_t
	if err := t.statx(p, &st); absent(err) {
		return Node{}, nil
	} else if err != nil {
		return Node{}, err
	}
	n := Node{
		Kind: Other, Mode: uint32(st.Mode) & 0o7777, UID: st.Uid, GID: st.Gid, Links: st.Nlink, Ino: st.Ino,
		MTime: Nanos(st.Mtime.Sec, int64(st.Mtime.Nsec)), CTime: Nanos(st.Ctime.Sec, int64(st.Ctime.Nsec)),
		Mount: p != "." && st.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0,
	}
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		n.Kind, n.Size = File, int64(st.Size)
	case unix.S_IFDIR:
		n.Kind = Dir
	case unix.S_IFIFO:
		n.Kind = FIFO
	case unix.S_IFCHR:
		n.Whiteout = st.Rdev_major == 0 && st.Rdev_minor == 0
	case unix.S_IFLNK:
		n.Kind = Symlink
		err := t.do("readlink", p, func(dir int, name string) error {
			var buf [unix.PathMax]byte
			size, err := unix.Readlinkat(dir, name, buf[:])
			n.Target = string(buf[:max(size, 0)])
			return err
		})
		return n, err
	}
	return n, nil
}

// SameMount reports whether a rename can go from t to other.
func (t *Tree) SameMount(other *Tree) bool {
	var a, b unix.Statx_t
	return t.statx(".", &a) == nil && other.statx(".", &b) == nil &&
		a.Mnt_id == b.Mnt_id && a.Dev_major == b.Dev_major && a.Dev_minor == b.Dev_minor
}

// KeepsFractions reports whether the filesystem is known to keep the fractions of a second in its times.
func (t *Tree) KeepsFractions() bool {
	const zfs = 0x2fc12fc1
	var system unix.Statfs_t
	if !t.Exists() || unix.Fstatfs(t.fds[0], &system) != nil {
		return false
	}
	switch system.Type {
	case unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.TMPFS_MAGIC, unix.F2FS_SUPER_MAGIC, zfs:
		return true
	case unix.EXT4_SUPER_MAGIC:
		// Small inodes have room for neither the fractions nor a time of birth.
		var st unix.Statx_t
		return unix.Statx(t.fds[0], "", unix.AT_EMPTY_PATH, unix.STATX_BTIME, &st) == nil && st.Mask&unix.STATX_BTIME != 0
	}
	return false
}

func (t *Tree) openRaw(p string, flags int) (fd int, err error) {
	err = t.do("open", p, func(dir int, name string) (err error) {
		fd, err = unix.Openat(dir, name, flags|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0o600)
		return err
	})
	return fd, err
}

func (t *Tree) open(p string, flags int) (*os.File, error) {
	fd, err := t.openRaw(p, flags)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), t.Path(p)), nil
}

const readFlags = unix.O_RDONLY | unix.O_NONBLOCK | unix.O_NOCTTY

// Descriptor is OpenFile in one system call. It does not check what p is.
func (t *Tree) Descriptor(p string) (int, error) { return t.openRaw(p, readFlags) }

// OpenFile opens for reading what Lstat showed to be a File. If it has since
// become something else, it fails without blocking.
func (t *Tree) OpenFile(p string) (*os.File, error) {
	f, err := t.open(p, readFlags)
	if err != nil {
		return nil, err
	}
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		_ = f.Close()
		return nil, t.fail("open", p, fs.ErrInvalid)
	}
	return f, nil
}

// Each calls visit with the names in a directory, in no order, until it returns false.
func (t *Tree) Each(p string, visit func(name string, isDir bool) bool) error {
	f, err := t.open(p, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()
	for {
		entries, err := f.ReadDir(256)
		for _, entry := range entries {
			if !visit(entry.Name(), entry.IsDir()) {
				return nil
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// List returns the sorted names in a directory.
func (t *Tree) List(p string) ([]string, error) {
	var names []string
	err := t.Each(p, func(name string, _ bool) bool { names = append(names, name); return true })
	slices.Sort(names)
	return names, err
}

// Walk visits p and all below it, parents first. For a directory, visit may
// return fs.SkipDir. What vanishes meanwhile or may not be listed is passed over.
func (t *Tree) Walk(p string, visit func(p string, n Node) error) error {
	n, err := t.Lstat(p)
	if err == nil && n.Kind != None {
		err = visit(p, n)
	}
	var names []string
	if err == nil && n.Kind == Dir {
		if names, err = t.List(p); absent(err) {
			return nil
		}
	}
	if errors.Is(err, fs.SkipDir) || errors.Is(err, fs.ErrPermission) {
		return nil
	}
	for i := 0; err == nil && i < len(names); i++ {
		err = t.Walk(Join(p, names[i]), visit)
	}
	return err
}

// Find returns the first path of a Walk that match accepts, or "".
func (t *Tree) Find(p string, match func(p string, n Node) bool) (found string, err error) {
	err = t.Walk(p, func(p string, n Node) error {
		if !match(p, n) {
			return nil
		}
		found = p
		return fs.SkipAll
	})
	if found != "" {
		return found, nil
	}
	return "", err
}

// Join adds a name to a relative path.
func Join(dir, name string) string {
	if dir == "." {
		return name
	}
	return dir + "/" + name
}

// Parent returns the directory of a relative path.
func Parent(p string) string {
	if i := strings.LastIndexByte(p, '/'); i >= 0 {
		return p[:i]
	}
	return "."
}
