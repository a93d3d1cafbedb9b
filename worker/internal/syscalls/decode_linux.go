package syscalls

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/airlock/airlock/internal/fspath"
)

// decoder reads a waiting call's arguments out of the job. It keeps the first error of each call.
type decoder struct {
	pid    int
	err    error
	root   string // the job's, as /proc shows it; the job cannot change it
	rootFD int    // the same, open; -1 until it is needed
	buf    [4096]byte
}

const atCwd = 1<<32 + unix.AT_FDCWD

// decode gives an event without a kind for a call that names nothing.
func (d *decoder) decode(r *request) (Event, error) {
	d.pid, d.err = int(r.pid), nil
	a, e := r.args, Event{Call: native().name(int(r.number))}
	switch e.Call {
	case "open":
		d.open(&e, atCwd, a[0], a[1])
	case "openat":
		d.open(&e, a[0], a[1], a[2])
	case "openat2":
		d.open(&e, a[0], a[1], d.word(a[2]))
	case "creat":
		d.open(&e, atCwd, a[0], unix.O_CREAT)
	case "execve":
		e.Kind, e.Target, e.Argv = Exec, d.path(atCwd, a[0]), d.argv(a[1])
		if d.missing(e.Target) { // execvp tries each directory of PATH
			e.Done, e.Errno = true, unix.ENOENT
		} else {
			e.Dir = d.directory(atCwd)
		}
	case "execveat":
		e.Kind, e.Target, e.Argv = Exec, d.path(a[0], a[1]), d.argv(a[2])
	case "connect":
		e.Kind, e.Target = Connect, d.address(a[1], a[2])
	case "bind":
		e.Kind, e.Target = Bind, d.address(a[1], a[2])
	case "sendto":
		e.Kind, e.Target = Connect, d.address(a[4], a[5])
	default:
		known := slices.IndexFunc(fileCalls, func(c FileCall) bool { return c.Name == e.Call })
		if known < 0 {
			break
		}
		c := fileCalls[known]
		name := func(i int) string {
			if c.At {
				return d.path(a[i-1], a[i])
			}
			return d.path(atCwd, a[i])
		}
		e.Kind, e.Target = c.Kind, name(c.Path)
		if c.To != 0 {
			e.To = name(c.To)
		}
		if strings.HasPrefix(e.Call, "mkdir") && d.lookUp(e.Target) == nil { // as mkdir -p does to each parent
			e.Done, e.Errno = true, unix.EEXIST
		}
	}
	if d.err != nil || e.Target == "" {
		return Event{}, d.err
	}
	return e, nil
}

// open also finds where the name leads in the job's own view, since this lane never learns how the call ended.
func (d *decoder) open(e *Event, dirfd, name, flags uint64) {
	e.Kind, e.Target, e.Appends = OpenKind(flags), d.path(dirfd, name), flags&(unix.O_APPEND|unix.O_TRUNC) == unix.O_APPEND
	e.Exists = mayBeCredential(e.Target) && d.lookUp(e.Target) == nil
	if d.err != nil || flags&(unix.O_NOFOLLOW|unix.O_EXCL|unix.O_PATH) != 0 || fspath.WithinAny(e.Target, systemDirs) {
		return
	}
	fd, err := d.find(e.Target, 0, unix.RESOLVE_NO_SYMLINKS)
	if err == nil {
		_ = unix.Close(fd)
	}
	if !errors.Is(err, unix.ELOOP) {
		return
	}
	e.Real = follow(e.Target, func(name string) (string, bool) {
		fd, err := d.find(name, unix.O_NOFOLLOW, unix.RESOLVE_NO_SYMLINKS)
		if err != nil {
			return "", false
		}
		defer func() { _ = unix.Close(fd) }()
		n, err := unix.Readlinkat(fd, "", d.buf[:])
		return string(d.buf[:max(n, 0)]), err == nil
	})
}

// read returns n bytes, or fewer with an error kept. They are valid until the next read.
func (d *decoder) read(addr uint64, n int) []byte {
	local := []unix.Iovec{{Base: &d.buf[0]}}
	local[0].SetLen(n)
	got, err := unix.ProcessVMReadv(d.pid, local, []unix.RemoteIovec{{Base: uintptr(addr), Len: n}}, 0)
	if err != nil || got < n {
		d.err = cmp.Or(d.err, errors.Join(err, unix.EFAULT))
		return nil
	}
	return d.buf[:n]
}

func (d *decoder) word(addr uint64) uint64 {
	if b := d.read(addr, 8); b != nil {
		return binary.LittleEndian.Uint64(b)
	}
	return 0
}

// text reads a C string, or a little more than limit bytes of it. No read crosses into another page, which
// may not be mapped.
func (d *decoder) text(addr uint64, limit int) string {
	var s string
	for len(s) <= limit && d.err == nil {
		b := d.read(addr, len(d.buf)-int(addr%uint64(len(d.buf))))
		if end := bytes.IndexByte(b, 0); end >= 0 {
			return s + string(b[:end])
		}
		s += string(b)
		addr += uint64(len(b))
	}
	return s
}

func (d *decoder) argv(addr uint64) (argv []string) {
	for room := MaxArgBytes; addr != 0 && room >= 0 && len(argv) <= MaxArgs; addr += 8 {
		arg := d.word(addr)
		if arg == 0 {
			break
		}
		argv = append(argv, d.text(arg, room))
		room -= len(argv[len(argv)-1])
	}
	return ClipArgs(argv)
}

func (d *decoder) address(addr, length uint64) string {
	n := min(int(uint32(length)), unix.SizeofSockaddrUnix)
	if n == 0 {
		return ""
	}
	return Address(d.read(addr, n), func() string { return d.directory(atCwd) })
}

func (d *decoder) path(dirfd, addr uint64) string {
	dir, name := "", d.text(addr, unix.PathMax)
	if !path.IsAbs(name) {
		dir = d.directory(dirfd)
	}
	return Locate(dir, name, d.procLink)
}

// procLink reads an entry of the job's own /proc, where processes have other numbers than here.
func (d *decoder) procLink(process, entry string) string {
	if process != "self" {
		entry = "root/proc/" + process + "/" + entry
	}
	n, err := unix.Readlink(d.proc(entry), d.buf[:])
	if err != nil {
		return ""
	}
	return d.inRoot(string(d.buf[:n]))
}

func (d *decoder) directory(dirfd uint64) string {
	entry := "cwd"
	if int32(dirfd) != unix.AT_FDCWD {
		entry = "fd/" + strconv.Itoa(int(int32(dirfd)))
	}
	return d.inRoot(d.link(entry))
}

// inRoot gives a path that /proc shows here as the job sees it.
func (d *decoder) inRoot(dir string) string {
	if d.root == "" {
		d.root = d.link("root")
	}
	if d.root != "/" && fspath.Within(dir, d.root) {
		return path.Join("/", dir[len(d.root):])
	}
	return dir
}

func (d *decoder) proc(entry string) string { return "/proc/" + strconv.Itoa(d.pid) + "/" + entry }

func (d *decoder) link(entry string) string {
	n, err := unix.Readlink(d.proc(entry), d.buf[:])
	if err != nil {
		d.err = cmp.Or(d.err, err)
		return ""
	}
	return string(d.buf[:n])
}

// missing is true only if the job will not find the file either. /proc looks different from here.
func (d *decoder) missing(name string) bool {
	return !fspath.Within(name, "/proc") && !fspath.Within(name, "/dev") && errors.Is(d.lookUp(name), unix.ENOENT)
}

// lookUp finds a name in the job's own view of the files, without following a last link.
func (d *decoder) lookUp(name string) error {
	fd, err := d.find(name, unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	return unix.Close(fd)
}

// find opens a name in the job's own view of the files, as a path only.
func (d *decoder) find(name string, flags, resolve uint64) (int, error) {
	if d.rootFD < 0 {
		root, err := unix.Open(d.proc("root"), unix.O_PATH|unix.O_CLOEXEC, 0)
		if err != nil {
			return -1, unix.ESRCH
		}
		d.rootFD = root
	}
	return unix.Openat2(d.rootFD, name, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC | flags, Resolve: unix.RESOLVE_IN_ROOT | resolve})
}

func (d *decoder) close() {
	if d.rootFD >= 0 {
		_ = unix.Close(d.rootFD)
	}
}
