package watch

import (
	"context"
	"errors"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// maxDoubts bounds the names that one call of Hold compares.
const maxDoubts = 256

// local are the file systems whose every change passes through this kernel.
var local = []uint32{unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC, unix.TMPFS_MAGIC}

// Limit is the number of watches that the user may have, or 0 if that is not known.
var Limit = sync.OnceValue(func() int {
	data, _ := os.ReadFile("/proc/sys/fs/inotify/max_user_watches")
	limit, _ := strconv.Atoi(strings.TrimSpace(string(data)))
	return limit
})

// Names tells whether a view of a directory, which caches what each name leads to, who may use it and its size, is still right.
// An overlay's stat hides an outdated size, but copy_file_range stops at it.
type Names struct {
	root    string
	started chan struct{}
	cancel  func()
	// These are set until started closes.
	whole, hopeless bool
	inotify         int
	paths           map[int]string
	// queued is the size of the events that waited at the last call of Settled.
	queued int
}

// NewNames starts to watch for a view that had nothing cached at a time. It gives up on
// a tree with more directories and hard links than watches, or one that takes longer than patience to read.
func NewNames(root string, since time.Time, watches int, patience time.Duration) *Names {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	n := &Names{root: root, started: make(chan struct{}), cancel: cancel, inotify: -1, paths: map[int]string{}}
	go func() {
		defer close(n.started)
		defer cancel()
		n.whole = n.start(ctx, since.UnixNano(), watches)
	}()
	return n
}

func (n *Names) start(ctx context.Context, since int64, watches int) bool {
	var fs unix.Statfs_t
	var st unix.Stat_t
	if unix.Statfs(n.root, &fs) != nil || !slices.Contains(local, uint32(fs.Type)) {
		n.hopeless = true
		return false
	}
	n.inotify, _ = unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC) // with -1, the first watch fails
	// Each watch comes before its look, so that no change falls between the two.
	add := func(rel string, mask uint32) bool {
		watch, err := unix.InotifyAddWatch(n.inotify, path.Join(n.root, rel), mask)
		n.paths[watch] = rel
		added := err == nil && len(n.paths) <= watches
		n.hopeless = !added && !errors.Is(err, unix.ENOENT)
		return added
	}
	for queue := []string{"."}; len(queue) > 0; queue = queue[1:] {
		if !add(queue[0], events) {
			return false
		}
		dir, err := os.OpenFile(path.Join(n.root, queue[0]), os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
		if err != nil {
			return false
		}
		list, err := dir.Readdirnames(-1)
		changed := slices.ContainsFunc(append(list, "."), func(name string) bool {
			look := func() bool { return unix.Fstatat(int(dir.Fd()), name, &st, unix.AT_SYMLINK_NOFOLLOW) == nil }
			if ctx.Err() != nil || !look() || isLinked(&st) && (!add(path.Join(queue[0], name), events&^unix.IN_ONLYDIR) || !look()) {
				return true
			}
			if name != "." && st.Mode&unix.S_IFMT == unix.S_IFDIR {
				queue = append(queue, path.Join(queue[0], name))
			}
			return st.Ctim.Nano() >= since
		})
		if errors.Join(err, dir.Close()) != nil || changed {
			return false
		}
	}
	return true
}

// isLinked reports whether a file can change through another name, of which its directory would not hear.
func isLinked(st *unix.Stat_t) bool { return st.Mode&unix.S_IFMT == unix.S_IFREG && st.Nlink > 1 }

// Hopeless reports whether another try would fail too.
func (n *Names) Hopeless() bool { return !n.starting() && n.hopeless }

// Settled reports whether the tree has been read, and nothing has happened in it since the last call.
func (n *Names) Settled() bool {
	if n.starting() {
		return false
	}
	before := n.queued
	n.queued, _ = unix.IoctlGetInt(n.inotify, unix.TIOCINQ)
	return n.queued == before
}

func (n *Names) starting() bool {
	select {
	case <-n.started:
		return false
	default:
		return true
	}
}

// Hold reports whether the view is sure to be right. Once it is false, only Close may be called.
// A file that came or went is compared, since a lock that has been and gone is no reason to start again.
func (n *Names) Hold(view string) bool {
	if n.starting() || !n.whole {
		return false
	}
	sure, doubts := true, 0
	n.queued = 0
	lost := EachEvent(n.inotify, fewReads, func(watch int, name string, mask uint32) {
		if doubts++; !sure || doubts > maxDoubts || mask&^(unix.IN_CREATE|unix.IN_DELETE|unix.IN_MOVE|unix.IN_MODIFY) != 0 {
			sure = false
			return
		}
		var is, seems unix.Stat_t // zero for a missing file
		_ = unix.Lstat(path.Join(n.root, n.paths[watch], name), &is)
		_ = unix.Lstat(path.Join(view, n.paths[watch], name), &seems)
		sure = is.Ino == seems.Ino && is.Mode == seems.Mode && !isLinked(&is) && (mask&unix.IN_MODIFY == 0 || is.Mode == 0)
	})
	return sure && !lost
}

// Close ends the watches, in the background: the kernel takes milliseconds over that.
func (n *Names) Close() {
	n.cancel()
	go func() {
		<-n.started
		if n.inotify >= 0 {
			_ = unix.Close(n.inotify)
		}
	}()
}
