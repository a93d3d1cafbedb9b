package secretfiles

import (
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/airlock/airlock/internal/secrets"
	"github.com/airlock/airlock/worker/internal/watch"
)

const (
	// MaxDirectories bounds the search of one root. The shallowest come first.
	MaxDirectories = 100_000
	// watchFrom is the number of directories up to which looking at each costs less than watching them.
	watchFrom = 64
	// maxWatchers leaves most of the user's inotify instances to other programs.
	maxWatchers = 16
	// settle is longer than any file system's tick. A stamp that is younger may stay the same through another change.
	settle = 2 * time.Second

	watchedEvents = unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVE | unix.IN_ATTRIB | unix.IN_ONLYDIR | unix.IN_DONT_FOLLOW
)

// installed are directories that tools fill, with other people's test keys.
var installed = strings.Fields(".git .hg .svn node_modules site-packages __pycache__ .cache .gradle .tox .next .terraform .rustup .npm")

// remote are file systems whose changes may not pass through this kernel.
var remote = []uint32{unix.NFS_SUPER_MAGIC, unix.FUSE_SUPER_MAGIC, unix.V9FS_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC, unix.CEPH_SUPER_MAGIC}

var watchers, watches atomic.Int64

// maxWatches is half of what the user may have, since editors and development servers need watches too.
func maxWatches() int64 { return int64(watch.Limit() / 2) }

// stamp changes whenever a file or a directory's list does. It is zero for one that is missing.
type stamp struct {
	dev, ino uint64
	size     int64
	changed  unix.Timespec
}

func stampOf(path string) stamp {
	var st unix.Stat_t
	if unix.Stat(path, &st) != nil {
		return stamp{}
	}
	return stamp{st.Dev, st.Ino, st.Size, st.Ctim}
}

// reading is the stamp at which something was last read.
type reading struct {
	stamp
	settled bool
}

func readingAt(s stamp) reading { return reading{s, time.Since(time.Unix(s.changed.Unix())) > settle} }

func (r reading) current(now stamp) bool { return r.settled && r.stamp == now }

type directory struct {
	reading
	watch    int // 0 if there is none
	children []string
}

// tree knows where the wanted names are below a root. The kernel queues an
// inotify event before the write that causes it returns, so reading the queue
// shows every change so far. A directory without a watch is looked at each time.
type tree struct {
	root string
	// names are wanted besides those of secret files.
	names []string

	dirs      map[string]*directory
	unwatched map[string]*directory
	// found has the wanted names of each directory that has any.
	found     map[string][]string
	truncated bool

	inotify int // 0 if there is none
	watched map[int]string
}

func (t *tree) close() {
	if t.inotify > 0 {
		_ = unix.Close(t.inotify)
		watchers.Add(-1)
		watches.Add(-int64(len(t.watched)))
	}
	*t = tree{root: t.root, names: t.names}
}

// refresh brings found up to date.
func (t *tree) refresh() {
	stale, lost := t.events()
	if top, now := t.dirs[t.root], stampOf(t.root); lost || top == nil || top.dev != now.dev || top.ino != now.ino {
		t.close()
		t.dirs, t.unwatched, t.found, t.watched = map[string]*directory{}, map[string]*directory{}, map[string][]string{}, map[int]string{}
		t.search(t.root)
		return
	}
	for path, dir := range t.unwatched {
		if !dir.current(stampOf(path)) {
			stale[path] = true
		}
	}
	// All that went is dropped first: a directory that moved keeps its watch's number.
	var added []string
	for _, path := range slices.Sorted(maps.Keys(stale)) {
		if t.dirs[path] != nil {
			added = append(added, t.list(path)...)
		}
	}
	t.search(added...)
	if t.truncated && len(t.dirs) < limits.directories*9/10 { // there is room for what was left out
		t.close()
		t.refresh()
	}
}

// events returns the directories in which a directory or a wanted name came or went.
func (t *tree) events() (stale map[string]bool, lost bool) {
	stale = map[string]bool{}
	if t.inotify <= 0 {
		return stale, false
	}
	missed := watch.EachEvent(t.inotify, math.MaxInt, func(number int, name string, mask uint32) {
		lost = lost || mask&unix.IN_UNMOUNT != 0
		path, known := t.watched[number]
		switch {
		case !known:
		case mask&unix.IN_IGNORED != 0: // a new directory may have its name and its inode by now
			lost, stale[filepath.Dir(path)] = lost || path == t.root, true
			t.drop(path)
		case mask&unix.IN_ISDIR != 0 || t.wants(name):
			stale[path] = true
		}
	})
	return stale, lost || missed
}

func (t *tree) wants(name string) bool {
	return secrets.FileFor(name) != "" || slices.Contains(t.names, name)
}

// search adds directories and all below them.
func (t *tree) search(queue ...string) {
	for ; len(queue) > 0; queue = queue[1:] {
		if len(t.dirs) >= limits.directories {
			t.truncated = true
			return
		}
		if len(t.dirs) == watchFrom && t.inotify == 0 {
			t.startWatching()
		}
		t.dirs[queue[0]] = &directory{}
		t.unwatched[queue[0]] = t.dirs[queue[0]]
		queue = append(queue, t.list(queue[0])...)
	}
}

func (t *tree) startWatching() {
	var fs unix.Statfs_t
	if unix.Statfs(t.root, &fs) != nil || slices.Contains(remote, uint32(fs.Type)) || watchers.Load() >= maxWatchers {
		return
	}
	if fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC); err == nil {
		t.inotify = fd
		watchers.Add(1)
		for _, dir := range t.dirs {
			dir.settled = false // so that it is listed again, with a watch
		}
	}
}

func (t *tree) watch(path string, dir *directory) {
	if t.inotify == 0 || dir.watch != 0 || watches.Load() >= maxWatches() {
		return
	}
	if watch, err := unix.InotifyAddWatch(t.inotify, path, watchedEvents); err == nil && t.watched[watch] == "" {
		dir.watch, t.watched[watch] = watch, path
		watches.Add(1)
		delete(t.unwatched, path)
	}
}

// list reads one directory, drops the children that have gone, and returns the new ones.
func (t *tree) list(path string) (added []string) {
	dir := t.dirs[path]
	t.watch(path, dir) // first, so that no change falls between the two
	dir.reading = readingAt(stampOf(path))
	entries, _ := os.ReadDir(path) // what the worker cannot list, neither can a job
	var children, found []string
	for _, entry := range entries {
		name := entry.Name()
		if entry.IsDir() && !slices.Contains(installed, name) {
			children = append(children, filepath.Join(path, name))
		}
		if t.wants(name) {
			found = append(found, name)
		}
	}
	for _, child := range dir.children {
		_, listed := slices.BinarySearch(children, child)
		if old := t.dirs[child]; !listed || old != nil && old.ino != stampOf(child).ino {
			t.drop(child)
		}
	}
	dir.children = children
	if t.found[path] = found; found == nil {
		delete(t.found, path)
	}
	return slices.DeleteFunc(slices.Clone(children), func(child string) bool { return t.dirs[child] != nil })
}

func (t *tree) drop(path string) {
	dir := t.dirs[path]
	if dir == nil {
		return
	}
	for _, child := range dir.children {
		t.drop(child)
	}
	if dir.watch != 0 {
		_, _ = unix.InotifyRmWatch(t.inotify, uint32(dir.watch)) // it has gone already if the directory has
		delete(t.watched, dir.watch)
		watches.Add(-1)
	}
	delete(t.dirs, path)
	delete(t.unwatched, path)
	delete(t.found, path)
}
