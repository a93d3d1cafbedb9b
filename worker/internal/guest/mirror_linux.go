package guest

import (
	"errors"
	"io"
	"os"
	"path"
	"slices"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/airlock/airlock/worker/internal/wire"
)

// Neither overlay follows its lower directories: both keep what they have looked up,
// and tell no file watcher. So the guest repeats others' changes through the overlay,
// with the job's rights, and takes them into the baseline so that they are not sent back.

// mirror returns a wire.Verdict for each update.
func (c *container) mirror(updates wire.Updates) []byte {
	verdicts := make([]byte, len(updates.List))
	if c.boot.GVisor {
		forgetHost()
	}
	// Forgetting cuts off the watches on files that were replaced, so those are told first.
	forgotten := map[int]bool{}
	for _, silent := range []bool{false, true} {
		for i, u := range updates.List {
			if u.Silent != silent {
				continue
			}
			if silent && !forgotten[u.Mount] {
				forgotten[u.Mount] = true
				c.forgetLookups(u.Mount)
			}
			verdicts[i] = byte(c.mirrorOne(u, updates.Overwrite))
		}
	}
	return verdicts
}

// forgetLookups is for Linux. gVisor has forgotten already.
func (c *container) forgetLookups(mount int) {
	if c.boot.GVisor {
		return
	}
	root := -1
	c.inside(func() { root, _ = openPlain(c.layout.Mounts[mount].Path, unix.O_PATH) })
	defer closeFD(&root)
	_ = dropLookups(root, "") // what still looks outdated is copied instead
}

// openPlain opens a path that has no link in it.
func openPlain(name string, flags uint64) (int, error) {
	fd, err := unix.Openat2(unix.AT_FDCWD, name, &unix.OpenHow{Flags: flags | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return -1, err
	}
	return fd, nil
}

func (c *container) mirrorOne(u wire.Update, overwrite bool) wire.Verdict {
	dir, verdict := c.tracked(u.Mount), wire.Mirrored
	if dir == nil {
		return wire.Missed
	}
	if dir.baseline.Has(u.Path, u.Mode, u.Size, u.MTime) {
		return wire.Mirrored
	}
	if dir.baseline.Changed(u.Path) {
		if verdict = wire.Clashed; !overwrite {
			return verdict
		}
	}
	var content *os.File
	if u.Mode&unix.S_IFMT == unix.S_IFREG {
		fd, err := openPlain(u.From, unix.O_RDONLY|unix.O_NONBLOCK)
		if errors.Is(err, unix.ENOENT) {
			return wire.Mirrored // it has gone again, which the next update says
		} else if err != nil {
			return wire.Missed
		}
		content = os.NewFile(uintptr(fd), u.From)
		defer func() { _ = content.Close() }()
	}
	var wrote bool
	var err error
	c.inside(func() { wrote, err = repeat(c.layout.Mounts[u.Mount].Path, u, content) })
	switch {
	case wrote && err == nil && content != nil:
		dir.baseline.AcceptFile(u.Path, u.Mode, u.Size, u.MTime)
	case wrote:
		dir.baseline.Accept(u.Path) // half a copy too, which must never pass for the job's work
	}
	if err != nil {
		return wire.Missed
	}
	return verdict
}

// repeat makes one path of the job's view what an update says. It must be called inside.
func repeat(root string, u wire.Update, content *os.File) (wrote bool, err error) {
	at := path.Join(root, u.Path)
	parent, err := openPlain(path.Dir(at), unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		if u.Mode == 0 {
			return false, nil // it went with its directory
		}
		return false, err
	}
	defer closeFD(&parent)
	name, kind := path.Base(at), u.Mode&unix.S_IFMT
	var st unix.Stat_t
	if unix.Fstatat(parent, name, &st, unix.AT_SYMLINK_NOFOLLOW) != nil {
		st = unix.Stat_t{}
	}
	same := st.Mode == u.Mode && (kind != unix.S_IFREG && kind != unix.S_IFLNK || st.Size == u.Size && st.Mtim.Nano() == u.MTime)
	switch {
	case same && u.Silent:
		return false, nil
	case kind == unix.S_IFDIR && st.Mode&unix.S_IFMT == kind:
		nudge(parent)
		return true, unix.Fchmodat(parent, name, u.Mode&0o7777, 0)
	case kind == unix.S_IFREG && st.Mode&unix.S_IFMT == kind && !isProgram(name, st.Mode):
		// In place, the job's open descriptors and its watches on the file follow.
		if fill(parent, name, 0, u, content) == nil {
			return true, nil
		}
	case kind == 0 && st.Mode == 0:
		_ = unix.Mknodat(parent, name, unix.S_IFREG|0o600, 0) // gVisor has seen it go, and its watchers have not
	}
	if err := os.RemoveAll(at); err != nil {
		return true, err
	}
	switch kind {
	case unix.S_IFDIR:
		return true, errors.Join(unix.Mkdirat(parent, name, 0o700), unix.Fchmodat(parent, name, u.Mode&0o7777, 0))
	case unix.S_IFLNK:
		return true, errors.Join(unix.Symlinkat(u.Target, parent, name), setTime(parent, name, u.MTime))
	case unix.S_IFREG:
		return true, fill(parent, name, unix.O_CREAT, u, content)
	case unix.S_IFIFO:
		return true, unix.Mknodat(parent, name, u.Mode, 0)
	}
	return true, nil
}

// isProgram reports whether a process may be running from a file, and so crash if it changed in place.
func isProgram(name string, mode uint32) bool {
	return mode&0o111 != 0 || slices.Contains([]string{".so", ".node", ".jar"}, path.Ext(name)) || strings.Contains(name, ".so.")
}

// nudge makes gVisor list a directory afresh, and its watchers look at it.
func nudge(dir int) {
	const name = ".airlock-mirror"
	if unix.Mknodat(dir, name, unix.S_IFREG|0o600, 0) == nil {
		_ = unix.Unlinkat(dir, name, 0)
	}
}

// fill truncates last, so that `tail -f` and a reader in a hurry never find the file empty.
func fill(parent int, name string, flags int, u wire.Update, content *os.File) error {
	fd, err := unix.Openat(parent, name, flags|unix.O_WRONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), name)
	size, err := io.Copy(file, io.NewSectionReader(content, 0, u.Size))
	return errors.Join(err, file.Truncate(size), unix.Fchmod(fd, u.Mode&0o7777), setFileTime(fd, u.MTime), file.Close())
}

// setFileTime goes by the descriptor, since the job may have read the file and removed it already.
func setFileTime(fd int, nanos int64) error {
	t := unix.NsecToTimespec(nanos)
	if _, _, errno := unix.Syscall6(unix.SYS_UTIMENSAT, uintptr(fd), 0, uintptr(unsafe.Pointer(&[2]unix.Timespec{t, t})), 0, 0, 0); errno != 0 {
		return errno
	}
	return nil
}

func setTime(parent int, name string, nanos int64) error {
	t := unix.NsecToTimespec(nanos)
	return unix.UtimesNanoAt(parent, name, []unix.Timespec{t, t}, unix.AT_SYMLINK_NOFOLLOW)
}
