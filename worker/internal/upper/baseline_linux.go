package upper

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Baseline is an upper directory as the host last heard of it. With one, the
// directory of a job that goes on can be sent again and again, each time with
// only what is new. The caller must have CAP_DAC_OVERRIDE.
type Baseline struct {
	dir  string
	root *node
}

// node is a path of an upper directory. A nil node is a path that the lower directories decide.
type node struct {
	stamp
	children map[string]*node
}

// stamp changes with a path's content. The zero stamp is a deletion.
type stamp struct {
	mode               uint32
	opaque             bool
	ino                uint64
	size, mtime, ctime int64
}

func (n *node) isDir() bool { return n != nil && n.mode&unix.S_IFMT == unix.S_IFDIR }

func (n *node) child(name string) *node {
	if n == nil {
		return nil
	}
	return n.children[name]
}

// NewBaseline returns the baseline of a directory that started empty, with these permissions.
func NewBaseline(dir string, mode uint32) *Baseline {
	return &Baseline{dir, &node{stamp{mode: unix.S_IFDIR | mode}, map[string]*node{}}}
}

func enterDir(parent int, name string) (*os.File, error) {
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: name, Err: err}
	}
	return os.NewFile(uintptr(fd), name), nil
}

// scan reads a path and as many levels below it. It returns nil for one that is missing.
func scan(parent int, name string, levels int) (*node, error) {
	var st unix.Stat_t
	if err := unix.Fstatat(parent, name, &st, unix.AT_SYMLINK_NOFOLLOW); errors.Is(err, unix.ENOENT) {
		return nil, nil
	} else if err != nil {
		return nil, &fs.PathError{Op: "stat", Path: name, Err: err}
	}
	if st.Mode&unix.S_IFMT == unix.S_IFDIR {
		return scanDir(parent, name, st.Mode, levels)
	}
	return &node{stamp: stampOf(&st)}, nil
}

// stampOf is for anything but a directory.
func stampOf(st *unix.Stat_t) stamp {
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFREG, unix.S_IFLNK:
		return stamp{mode: st.Mode, ino: st.Ino, size: st.Size, mtime: st.Mtim.Nano(), ctime: st.Ctim.Nano()}
	case unix.S_IFIFO:
		return stamp{mode: st.Mode}
	}
	return stamp{}
}

func scanDir(parent int, name string, mode uint32, levels int) (*node, error) {
	dir, err := enterDir(parent, name)
	if err != nil {
		return nil, err
	}
	defer func() { _ = dir.Close() }()
	var value [8]byte
	size, err := unix.Fgetxattr(int(dir.Fd()), OpaqueXattr, value[:])
	n := &node{stamp{mode: mode, opaque: err == nil && string(value[:size]) == "y"}, map[string]*node{}}
	if levels == 0 {
		return n, nil
	}
	names, err := dir.Readdirnames(-1)
	for i := 0; err == nil && i < len(names); i++ {
		var child *node
		if child, err = scan(int(dir.Fd()), names[i], levels-1); child != nil {
			n.children[names[i]] = child
		}
	}
	return n, err
}

// scanAll goes deeper than a path can name, so that Write sees and refuses a tree that is too deep.
func (b *Baseline) scanAll() (*node, error) {
	root, err := scan(unix.AT_FDCWD, b.dir, MaxPath/2+2)
	if err == nil && !root.isDir() {
		err = fs.ErrNotExist
	}
	if err == nil {
		root.opaque = false
	}
	return root, err
}

func differs(old, now *node) bool {
	switch {
	case now == nil:
		return old != nil && old.mode != 0
	case old == nil || old.stamp != now.stamp:
		return true
	}
	for name, child := range now.children {
		if differs(old.children[name], child) {
			return true
		}
	}
	for name, child := range old.children {
		if now.children[name] == nil && child.mode != 0 {
			return true
		}
	}
	return false
}

// Outdated reports whether Write has anything to send. The job may be running.
func (b *Baseline) Outdated() bool {
	now, err := b.scanAll()
	return err != nil || differs(b.root, now)
}

// Write streams what has changed since the baseline, and moves that up. The
// stream describes an upper directory over the result of all earlier ones.
func (b *Baseline) Write(w io.Writer) error {
	l := increment{sender: sender{enc: NewEncoder(w), links: map[uint64]string{}, contested: true, metadataIn: b.dir}}
	if len(b.root.children) > 0 {
		l.dirTime = time.Now()
	}
	now, err := b.scanAll()
	if err == nil {
		err = l.send(unix.AT_FDCWD, b.dir, ".", b.root, now)
	}
	if err != nil {
		l.enc.fail(err)
		return fmt.Errorf("send the upper directory: %w", err)
	}
	b.root = now
	return l.enc.Close()
}

type increment struct {
	sender
	// dirTime, if set, is sent as each directory's. The real one may be from
	// long ago by now, which the host would take for a time set on purpose.
	dirTime time.Time
}

func (l *increment) send(parent int, name, rel string, old, now *node) error {
	switch {
	case len(rel) > MaxPath:
		return fmt.Errorf("the path %.60s… is longer than %d bytes", rel, MaxPath)
	case now.mode == 0:
		return l.enc.Add(Entry{Kind: Whiteout, Path: rel, ModTime: time.Now()})
	case !now.isDir():
		return l.sendFile(parent, name, rel, now)
	}
	dir, err := enterDir(parent, name)
	if err != nil {
		return err
	}
	defer func() { _ = dir.Close() }()
	e := Entry{Kind: Dir, Path: rel, Mode: now.mode & 0o7777, ModTime: l.dirTime, Opaque: now.opaque && (old == nil || !old.opaque)}
	if info, err := dir.Stat(); err == nil && e.ModTime.IsZero() {
		e.ModTime = info.ModTime()
	}
	if e.Opaque || !old.isDir() {
		old = &node{}
	}
	for name := range old.children {
		if now.children[name] == nil {
			now.children[name] = &node{}
		}
	}
	err = l.enc.Add(e)
	for _, name := range slices.Sorted(maps.Keys(now.children)) {
		if err == nil && differs(old.children[name], now.children[name]) {
			err = l.send(int(dir.Fd()), name, path.Join(rel, name), old.children[name], now.children[name])
		}
	}
	return err
}

// sendFile stamps a file as it is sent, since a log may have grown since the scan. With the older stamp, the
// host's copy would pass for another job's change, and be written back over the newer lines.
func (l *increment) sendFile(parent int, name, rel string, now *node) error {
	var st unix.Stat_t
	if err := unix.Fstatat(parent, name, &st, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return &fs.PathError{Op: "stat", Path: rel, Err: err}
	}
	if st.Mode&unix.S_IFMT == unix.S_IFDIR {
		return &fs.PathError{Op: "read", Path: rel, Err: unix.EISDIR}
	}
	now.stamp = stampOf(&st)
	return l.entry(parent, name, rel, &st, nil)
}

// find returns the baseline's node at a path, which is a deletion where a directory above hides the lower ones.
func (b *Baseline) find(rel string) *node {
	n, hidden := b.root, false
	for name := range strings.SplitSeq(rel, "/") {
		hidden = hidden || n != nil && (n.opaque || !n.isDir())
		n = n.child(name)
	}
	if n == nil && hidden {
		return &node{}
	}
	return n
}

// Has reports whether the baseline has just this at a path, as it does when the host reports the
// job's own change back. mode includes the type, and is 0 for nothing.
func (b *Baseline) Has(rel string, mode uint32, size, mtime int64) bool {
	n := b.find(rel)
	if n == nil || n.mode != mode {
		return false
	}
	return n.ino == 0 || n.size == size && n.hasTime(mtime)
}

// hasTime allows for a file system that keeps whole seconds only.
func (n *node) hasTime(mtime int64) bool { return n.mtime == mtime || n.mtime-n.mtime%1e9 == mtime }

// look returns what the directory has at a path now, without its children.
func (b *Baseline) look(rel string) *node {
	parent, err := unix.Openat2(unix.AT_FDCWD, path.Dir(b.dir+"/"+rel), &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return nil
	}
	defer func() { _ = unix.Close(parent) }()
	n, _ := scan(parent, path.Base(rel), 0) // what cannot be read counts as missing, and the next Write says why
	return n
}

// Changed reports whether the job has changed a path since the baseline. A directory's entries do not count.
func (b *Baseline) Changed(rel string) bool {
	old, now := b.find(rel), b.look(rel)
	if now == nil {
		return old != nil && old.mode != 0
	}
	return !now.isDir() && (old == nil || old.stamp != now.stamp)
}

// Accept takes a path as it is now into the baseline, so that Write does not send it.
func (b *Baseline) Accept(rel string) {
	at, names := b.root, strings.Split(rel, "/")
	for i, name := range names[:len(names)-1] {
		if !at.children[name].isDir() {
			above := b.look(path.Join(names[:i+1]...))
			if !above.isDir() {
				return
			}
			above.opaque = false // if it is, that is the job's doing, and still to be sent
			at.children[name] = above
		}
		at = at.children[name]
	}
	name, now := path.Base(rel), b.look(rel)
	switch old := at.children[name]; {
	case now == nil:
		at.children[name] = &node{}
	case now.isDir() && old.isDir():
		old.mode = now.mode
	default:
		at.children[name] = now
	}
}

// AcceptFile is Accept for a file that was just written with this time. If the job has removed
// or written it since, as one does that was waiting for it, that change is still to be sent.
func (b *Baseline) AcceptFile(rel string, mode uint32, size, mtime int64) {
	b.Accept(rel)
	if n := b.find(rel); n != nil && !n.isDir() && !n.hasTime(mtime) {
		n.stamp = stamp{mode: mode, ino: math.MaxUint64, size: size, mtime: mtime}
	}
}
