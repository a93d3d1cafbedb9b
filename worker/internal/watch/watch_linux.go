package watch

import (
	"encoding/binary"
	"errors"
	"maps"
	"os"
	"path"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

const (
	events = unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVE | unix.IN_ATTRIB | unix.IN_MODIFY | unix.IN_ONLYDIR | unix.IN_DONT_FOLLOW
	// clockLag is more than a file's time can lag behind the clock.
	clockLag = 20 * time.Millisecond
)

// Tree follows a directory with inotify. Where the kernel refuses a watch, or loses
// events, it compares times and lists of names instead. It follows no link.
type Tree struct {
	root    string
	skip    func(dir string) bool
	inotify int
	watches map[int]string
	// dirs has each directory by its relative path.
	dirs map[string]*directory
	// since is when the last look began.
	since   time.Time
	changed map[string]bool
}

type directory struct {
	watch int // 0 without one
	names map[string]bool
}

// New starts with the changes since a time, of which deletions cannot be known. It does not enter the directories that skip picks.
func New(root string, since time.Time, skip func(dir string) bool) *Tree {
	fd, _ := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC) // with -1, no directory gets a watch
	return &Tree{root: root, skip: skip, inotify: fd, watches: map[int]string{}, dirs: map[string]*directory{}, since: since}
}

// Close ends the watches.
func (t *Tree) Close() {
	if t.inotify >= 0 {
		_ = unix.Close(t.inotify)
	}
	t.inotify = -1
}

// Changed returns the relative paths that came, went or changed since the last call,
// those within a directory that came or went included. It may name more.
func (t *Tree) Changed() []string {
	began := time.Now()
	t.changed = map[string]bool{}
	lost := EachEvent(t.inotify, fewReads, func(watch int, name string, mask uint32) {
		if dir, known := t.watches[watch]; known && name != "" {
			t.note(dir, name, mask)
		}
	})
	if t.dirs["."] == nil {
		t.list(".", false)
	} else {
		var unsure []string
		for rel, dir := range t.dirs {
			if lost || dir.watch == 0 {
				unsure = append(unsure, rel)
			}
		}
		for _, rel := range unsure {
			if t.dirs[rel] != nil {
				t.list(rel, false)
			}
		}
	}
	t.since = began.Add(-clockLag)
	return slices.Sorted(maps.Keys(t.changed))
}

// fewReads keep a busy writer from holding the caller of EachEvent up.
const fewReads = 64

// EachEvent calls f with the events that wait, in so many reads at most, and reports whether it may have missed any.
func EachEvent(inotify, reads int, f func(watch int, name string, mask uint32)) (lost bool) {
	var buffer [32 << 10]byte
	for range reads {
		n, err := unix.Read(inotify, buffer[:])
		if err != nil {
			return lost || !errors.Is(err, unix.EAGAIN)
		}
		for rest := buffer[:n]; len(rest) > 0; {
			watch, mask := int(int32(binary.NativeEndian.Uint32(rest))), binary.NativeEndian.Uint32(rest[4:])
			end := unix.SizeofInotifyEvent + binary.NativeEndian.Uint32(rest[12:])
			name := unix.ByteSliceToString(rest[unix.SizeofInotifyEvent:end])
			rest, lost = rest[end:], lost || mask&unix.IN_Q_OVERFLOW != 0
			f(watch, name, mask)
		}
	}
	return lost
}

func (t *Tree) note(dir, name string, mask uint32) {
	rel := path.Join(dir, name)
	t.changed[rel] = true
	if mask&(unix.IN_CREATE|unix.IN_DELETE|unix.IN_MOVE) == 0 {
		return
	}
	t.drop(rel)
	info, err := os.Lstat(path.Join(t.root, rel)) // the last event of an exchange says that the name went
	if err != nil {
		delete(t.dirs[dir].names, name)
		return
	}
	t.dirs[dir].names[name] = true
	if info.IsDir() {
		t.list(rel, true)
	}
}

// list reads a directory, and those in it that are not known yet. All in a fresh one counts as changed.
func (t *Tree) list(rel string, fresh bool) {
	if t.skip(rel) {
		return
	}
	dir, known := t.dirs[rel]
	if !known {
		dir = &directory{}
		t.dirs[rel] = dir
	}
	full := path.Join(t.root, rel)
	if dir.watch == 0 { // first, so that no change falls between the two
		if watch, err := unix.InotifyAddWatch(t.inotify, full, events); err == nil && t.watches[watch] == "" {
			dir.watch, t.watches[watch] = watch, rel
		}
	}
	var entries []os.DirEntry
	if file, err := os.OpenFile(full, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0); err == nil {
		entries, _ = file.ReadDir(-1) // what cannot be listed counts as empty
		_ = file.Close()
	}
	before := dir.names
	dir.names = make(map[string]bool, len(entries))
	for _, entry := range entries {
		child := path.Join(rel, entry.Name())
		dir.names[entry.Name()] = true
		came := fresh || known && !before[entry.Name()]
		var st unix.Stat_t
		if came || unix.Lstat(path.Join(t.root, child), &st) == nil && st.Ctim.Nano() >= t.since.UnixNano() {
			t.changed[child] = true
		}
		if entry.IsDir() && t.dirs[child] == nil {
			t.list(child, came)
		}
	}
	for name := range before {
		if !dir.names[name] {
			t.changed[path.Join(rel, name)] = true
			t.drop(path.Join(rel, name))
		}
	}
}

// drop forgets a directory that has gone, and all below it.
func (t *Tree) drop(rel string) {
	dir := t.dirs[rel]
	if dir == nil {
		return
	}
	for name := range dir.names {
		t.changed[path.Join(rel, name)] = true
		t.drop(path.Join(rel, name))
	}
	if dir.watch != 0 {
		_, _ = unix.InotifyRmWatch(t.inotify, uint32(dir.watch)) // it has gone already if the directory was deleted
		delete(t.watches, dir.watch)
	}
	delete(t.dirs, rel)
}
