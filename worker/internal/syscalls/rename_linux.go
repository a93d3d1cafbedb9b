package syscalls

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path"
	"strconv"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

var errCannotLift = errors.New("the directory must stay in the overlay's lower layers")

// allowRename readies a directory that the job is about to rename. An overlay in a user namespace refuses that with EXDEV
// unless all of the directory is in the upper layer, so it is moved there first, as gVisor does by itself.
//
// All of this happens in the job's own view, while its watched calls wait. After a failure the job gets its EXDEV.
func (l *Listener) allowRename(req *request, from, to string) {
	view, err := unix.Open("/proc/"+strconv.Itoa(int(req.pid))+"/root", unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	defer func() { _ = unix.Close(view) }()
	var dirs [2]int
	for i, name := range []string{from, to} {
		how := &unix.OpenHow{Flags: unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_MAGICLINKS}
		if dirs[i], err = unix.Openat2(view, path.Dir(name), how); err != nil {
			return
		}
		defer func() { _ = unix.Close(dirs[i]) }()
	}
	t := lifter{parent: dirs[0], waits: func() bool { return l.ioctl(unix.SECCOMP_IOCTL_NOTIF_ID_VALID, unsafe.Pointer(&req.id)) == 0 }}
	source, mode := mountOf(t.parent, path.Base(from))
	t.mount, _ = mountOf(dirs[1], ".")
	var system unix.Statfs_t
	// If the caller still waits, the view was its own.
	if mode == unix.S_IFDIR && source == t.mount && unix.Fstatfs(t.parent, &system) == nil && system.Type == unix.OVERLAYFS_SUPER_MAGIC && t.waits() {
		_ = t.lift(path.Base(from))
	}
}

// mountOf returns the mount that a file is on and its type, or zeros.
func mountOf(dir int, name string) (mount uint64, mode uint16) {
	var st unix.Statx_t
	if unix.Statx(dir, name, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_MNT_ID|unix.STATX_TYPE, &st) != nil {
		return 0, 0
	}
	return st.Mnt_id, st.Mode & unix.S_IFMT
}

// lifter replaces a directory with an equal one in the upper layer.
type lifter struct {
	parent int
	mount  uint64
	waits  func() bool
}

func (t lifter) lift(name string) error {
	spare := ".airlock-" + rand.Text()
	// Only trying tells which layer a directory is in.
	if err := unix.Renameat(t.parent, name, t.parent, spare); err == nil {
		return unix.Renameat(t.parent, spare, t.parent, name)
	} else if !errors.Is(err, unix.EXDEV) {
		return err
	}
	root, err := os.OpenRoot("/proc/self/fd/" + strconv.Itoa(t.parent))
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	if err := t.link(root, name, spare); err != nil {
		return errors.Join(err, removeAll(root, spare))
	}
	if err := removeAll(root, name); err != nil {
		return err // the spare has all that is missing
	}
	return root.Rename(spare, name)
}

// link makes a tree of new directories and hard links. Linking a file copies it up with all its attributes.
func (t lifter) link(root *os.Root, from, to string) error {
	info, err := root.Lstat(from)
	// Denied paths are mounts. This process is outside the job's namespace, so nothing else would keep it from removing one.
	if mount, _ := mountOf(t.parent, from); err != nil || mount != t.mount || !t.waits() {
		return errors.Join(errCannotLift, err)
	}
	if !info.IsDir() {
		return root.Link(from, to)
	}
	names, err := namesIn(root, from)
	if err = errors.Join(err, root.Mkdir(to, 0o700)); err != nil {
		return err
	}
	for _, name := range names {
		if err := t.link(root, from+"/"+name, to+"/"+name); err != nil {
			return err
		}
	}
	if owner := info.Sys().(*syscall.Stat_t); os.Geteuid() == 0 {
		err = root.Lchown(to, int(owner.Uid), int(owner.Gid))
	}
	return errors.Join(err, root.Chtimes(to, time.Time{}, info.ModTime()), root.Chmod(to, info.Mode()))
}

func namesIn(root *os.Root, name string) ([]string, error) {
	dir, err := root.OpenFile(name, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = dir.Close() }()
	names, err := dir.Readdirnames(-1)
	return names, err
}

// removeAll also empties directories that their owner may not write.
func removeAll(root *os.Root, name string) error {
	if err := root.RemoveAll(name); !errors.Is(err, fs.ErrPermission) {
		return err
	}
	_ = fs.WalkDir(root.FS(), name, func(dir string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = root.Chmod(dir, 0o700) // RemoveAll reports what this leaves shut
		}
		return nil
	})
	return root.RemoveAll(name)
}
