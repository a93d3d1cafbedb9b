package upper

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// OpaqueXattr marks an opaque directory in an overlay mounted with userxattr.
const OpaqueXattr = "user.overlay.opaque"

const openFlags = unix.O_RDONLY | unix.O_NOFOLLOW | unix.O_NONBLOCK | unix.O_CLOEXEC

// Write streams the upper directory at upperDir to w. Nothing may be writing to the
// directory. The caller must own its entries or have CAP_DAC_OVERRIDE: one that its
// owner cannot read is opened up, and then put back as it was.
//
// A socket is left out, but still hides what was at its path. If the directory
// cannot be read, the stream ends with the cause, and the Reader reports it.
func Write(w io.Writer, upperDir string) error { return write(w, upperDir, "") }

// WriteWithMetadata is Write with the files' metadata, which costs a system call for each.
func WriteWithMetadata(w io.Writer, upperDir string) error { return write(w, upperDir, upperDir) }

func write(w io.Writer, upperDir, metadataIn string) error {
	l := sender{enc: NewEncoder(w), links: map[uint64]string{}, metadataIn: metadataIn}
	if err := l.visit(unix.AT_FDCWD, upperDir, "."); err != nil {
		l.enc.fail(err)
		return fmt.Errorf("send the upper directory: %w", err)
	}
	return l.enc.Close()
}

type sender struct {
	enc *Encoder
	// links has the first path of each inode with several names.
	links map[uint64]string
	buf   []byte
	// bulk is for readFiles, and singly says that it has failed.
	bulk   []byte
	singly bool
	// contested says that the job may yet swap an entry for a link or a FIFO.
	contested bool
	// metadataIn is the upper directory, or "" to leave metadata out.
	metadataIn string
}

func (l *sender) visit(parent int, name, rel string) error {
	if len(rel) > MaxPath {
		return fmt.Errorf("the path %.60s… is longer than %d bytes", rel, MaxPath)
	}
	var st unix.Stat_t
	if err := unix.Fstatat(parent, name, &st, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return &fs.PathError{Op: "stat", Path: rel, Err: err}
	}
	return l.entry(parent, name, rel, &st, nil)
}

// entry sends a path with the size and time that st gives it. It reads a file unless content has all of it.
func (l *sender) entry(parent int, name, rel string, st *unix.Stat_t, content []byte) error {
	e := Entry{Path: rel, Mode: st.Mode & 0o7777, ModTime: time.Unix(st.Mtim.Unix())}
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFDIR:
		e.Kind = Dir
		return l.opened(parent, name, e, 0o500, l.dir)
	case unix.S_IFREG:
		if first, ok := l.links[st.Ino]; ok && st.Nlink > 1 {
			e.Kind, e.Target = Hardlink, first
			break
		}
		if st.Size > maxSize {
			return fmt.Errorf("%s is larger than %d bytes", rel, int64(maxSize))
		}
		if e.Kind, e.Size, e.Linked = File, st.Size, st.Nlink > 1; e.Linked {
			l.links[st.Ino] = rel
		}
		e.Metadata = l.metadataOf(parent, name, rel)
		switch {
		case int64(len(content)) == e.Size:
			return l.whole(e, content)
		case e.Size <= maxExtent && e.Mode&0o400 != 0:
			return l.smallFile(parent, name, e)
		}
		return l.opened(parent, name, e, 0o400, l.file)
	case unix.S_IFLNK:
		buf := l.buffer()
		n, err := unix.Readlinkat(parent, name, buf)
		if err != nil {
			return &fs.PathError{Op: "readlink", Path: rel, Err: err}
		}
		e.Kind, e.Target = Symlink, string(buf[:n])
	case unix.S_IFIFO:
		e.Kind = FIFO
	default:
		e.Kind = Whiteout
	}
	return l.enc.Add(e)
}

// opened calls send with the entry open, lending the owner the bits in need if it lacks them.
func (l *sender) opened(parent int, name string, e Entry, need uint32, send func(*os.File, Entry) error) error {
	if e.Mode&need != need && !l.contested && unix.Fchmodat(parent, name, e.Mode|need, 0) == nil {
		defer func() { _ = unix.Fchmodat(parent, name, e.Mode, 0) }()
	}
	fd, err := unix.Openat(parent, name, openFlags, 0)
	if err != nil {
		return &fs.PathError{Op: "open", Path: e.Path, Err: err}
	}
	f := os.NewFile(uintptr(fd), e.Path)
	defer func() { _ = f.Close() }()
	return send(f, e)
}

func (l *sender) dir(f *os.File, e Entry) error {
	fd := int(f.Fd())
	if e.Path != "." {
		var value [8]byte
		n, err := unix.Fgetxattr(fd, OpaqueXattr, value[:])
		if err != nil && !errors.Is(err, unix.ENODATA) && !errors.Is(err, unix.EOPNOTSUPP) {
			return &fs.PathError{Op: "getxattr", Path: e.Path, Err: err}
		}
		e.Opaque = err == nil && string(value[:n]) == "y"
	}
	names, err := f.Readdirnames(-1)
	if err != nil {
		return err
	}
	if err := l.enc.Add(e); err != nil {
		return err
	}
	slices.Sort(names)
	for len(names) > 0 && err == nil {
		var sent int
		sent, err = l.visitSome(fd, e.Path, names)
		names = names[sent:]
	}
	return err
}

// smallFile is file in the fewest system calls, which under gVisor are most of what sending it costs.
func (l *sender) smallFile(parent int, name string, e Entry) error {
	fd, err := unix.Openat(parent, name, openFlags, 0)
	if err != nil {
		return &fs.PathError{Op: "open", Path: e.Path, Err: err}
	}
	data := l.buffer()[:e.Size]
	n, err := unix.Pread(fd, data, 0)
	if _ = unix.Close(fd); err != nil || n < len(data) {
		return &fs.PathError{Op: "read", Path: e.Path, Err: cmp.Or(err, io.EOF)}
	}
	return l.whole(e, data)
}

func (l *sender) whole(e Entry, content []byte) error {
	if err := l.enc.Add(e); err != nil {
		return err
	}
	_, err := l.enc.WriteAt(content, 0)
	return err
}

func (l *sender) file(f *os.File, e Entry) error {
	if err := l.enc.Add(e); err != nil {
		return err
	}
	return CopyData(l.enc, f, e.Size, l.buffer())
}

func (l *sender) buffer() []byte {
	if l.buf == nil {
		l.buf = make([]byte, maxExtent)
	}
	return l.buf
}

// CopyData copies the first size bytes of src to the same offsets of dst,
// through buf, and passes over the holes that the filesystem can point out.
func CopyData(dst io.WriterAt, src *os.File, size int64, buf []byte) error {
	for at := int64(0); at < size; {
		end := size
		if size > int64(len(buf)) {
			data, err := src.Seek(at, unix.SEEK_DATA)
			if errors.Is(err, unix.ENXIO) {
				return nil
			}
			if err == nil {
				at = data
				if hole, err := src.Seek(at, unix.SEEK_HOLE); err == nil && hole > at {
					end = min(hole, size)
				}
			}
		}
		for at < end {
			n, err := src.ReadAt(buf[:min(int64(len(buf)), end-at)], at)
			if err != nil {
				return fmt.Errorf("read %s: %w", src.Name(), err)
			}
			if _, err := dst.WriteAt(buf[:n], at); err != nil {
				return err
			}
			at += int64(n)
		}
	}
	return nil
}
