package dirindex

import (
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/airlock/airlock/worker/internal/watch"
)

const (
	// watchFrom is the number of directories up to which looking at each costs less than watching them.
	watchFrom = 64
	// maxWatchers leaves most of the user's inotify instances to other programs.
	maxWatchers = 16

	cameOrWent    = unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVE
	watchedEvents = cameOrWent | unix.IN_ATTRIB | unix.IN_ONLYDIR | unix.IN_DONT_FOLLOW
)

// remote are file systems whose changes may not pass through this kernel.
var remote = []uint32{unix.NFS_SUPER_MAGIC, unix.FUSE_SUPER_MAGIC, unix.V9FS_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC, unix.CEPH_SUPER_MAGIC}

var watchers, watches atomic.Int64

// watcher is the part of an index that learns of changes. The kernel queues an inotify event before the write that
// causes it returns, so reading the queue shows every change so far. A directory without a watch is looked at each time.
type watcher struct {
	// inotify is 0 if there is none. mounts is the open mount table, which signals a new mount: inotify does not.
	inotify, mounts int
	retired         bool
	watched         map[int]string
	unwatched       map[string]*directory
	// local says of each device whether watches work on it.
	local map[uint64]bool
}

func (x *index) startWatching() {
	if x.inotify > 0 || x.retired || len(x.dirs) <= watchFrom || watchers.Load() >= maxWatchers {
		return
	}
	if fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC); err == nil {
		x.inotify = fd
		x.mounts, _ = unix.Open("/proc/self/mountinfo", unix.O_RDONLY|unix.O_CLOEXEC, 0) // poll passes over -1
		watchers.Add(1)
		for _, dir := range x.dirs {
			dir.settled = false // so that it is listed again, with a watch
		}
	}
}

func (x *index) stopWatching() {
	x.retired = true
	if x.inotify > 0 {
		_, _ = unix.Close(x.inotify), unix.Close(x.mounts)
		watchers.Add(-1)
		watches.Add(-int64(len(x.watched)))
		clear(x.watched)
		x.inotify, x.unwatched = 0, maps.Clone(x.dirs)
	}
}

func (x *index) watch(path string, dir *directory, device uint64) {
	// Editors and development servers need the other half of the user's watches.
	if x.inotify == 0 || dir.watch == 0 && watches.Load() >= int64(watch.Limit()/2) {
		return
	}
	if _, known := x.local[device]; !known {
		var fs unix.Statfs_t
		x.local[device] = unix.Statfs(path, &fs) == nil && !slices.Contains(remote, uint32(fs.Type))
	}
	if !x.local[device] {
		return
	}
	// It is asked for each time: the event that a watch has ended may have been lost.
	number, err := unix.InotifyAddWatch(x.inotify, path, watchedEvents)
	if err == nil && number == dir.watch {
		return
	}
	x.unwatch(dir)
	x.unwatched[path] = dir
	if err == nil && x.watched[number] == "" {
		dir.watch, x.watched[number] = number, path
		watches.Add(1)
		delete(x.unwatched, path)
	}
}

func (x *index) unwatch(dir *directory) {
	if x.watched[dir.watch] != "" {
		_, _ = unix.InotifyRmWatch(x.inotify, uint32(dir.watch)) // it has gone already if the directory has
		delete(x.watched, dir.watch)
		watches.Add(-1)
	}
	dir.watch = 0
}

// changed returns the directories that must be read again.
func (x *index) changed() map[string]bool {
	stale, unsure := map[string]bool{}, x.unwatched
	if x.inotify > 0 {
		lost := watch.EachEvent(x.inotify, math.MaxInt, func(number int, name string, mask uint32) { x.take(x.watched[number], name, mask, stale) })
		if mounted, err := unix.Poll([]unix.PollFd{{Fd: int32(x.mounts), Events: unix.POLLPRI}}, 0); lost || mounted > 0 || err != nil {
			unsure = x.dirs
			clear(x.local)
		}
	}
	for path, dir := range unsure {
		if !dir.Holds(StampOf(path)) {
			stale[path] = true
		}
	}
	return stale
}

// take notes one event in a directory.
func (x *index) take(path, name string, mask uint32, stale map[string]bool) {
	switch dir := x.dirs[path]; {
	case dir == nil:
	case mask&unix.IN_IGNORED != 0: // a new directory may have its name and its inode by now
		x.leave(path)
		stale[filepath.Dir(path)] = true
	case stale[path], mask&(cameOrWent|unix.IN_ISDIR) == 0:
	case mask&unix.IN_ISDIR != 0 || len(dir.later) >= len(dir.names)/256 || x.wants(name):
		stale[path] = true
	default:
		x.save(path)
		_, err := os.Lstat(filepath.Join(path, name)) // the last event of an exchange says that the name went
		dir.later = append(dir.later, entry{name, err == nil})
	}
}

func (x *index) wants(name string) bool {
	for _, f := range x.findings {
		if f.wants(name) {
			return true
		}
	}
	return false
}
