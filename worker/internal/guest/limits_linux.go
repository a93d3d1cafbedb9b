package guest

import (
	"fmt"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/airlock/airlock/internal/routine"
	"github.com/airlock/airlock/worker/internal/wire"
)

// killSwitch ends one job, whenever it is thrown: before, while or after it runs.
type killSwitch struct {
	mu     sync.Mutex
	init   int // set only while it is sure to be the job's
	shell  int // likewise; the pidfd of a shell that has state to save, or -1
	thrown bool
	limit  wire.Limit
}

func (k *killSwitch) throw(limit wire.Limit) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.thrown, k.limit = true, max(k.limit, limit)
	switch {
	case k.init == 0:
	case k.shell >= 0 && limit == wire.NoLimit:
		// Bash runs its EXIT trap at any fatal signal. No script expects this one.
		_ = unix.PidfdSendSignal(k.shell, unix.SIGVTALRM, nil, 0)
		time.AfterFunc(saveGrace/2, k.freeShell)
	default:
		_ = unix.Kill(k.init, unix.SIGKILL)
	}
}

// saveGrace is how long a shell that is to be killed has to save its state, once its children are gone. They get half as long first.
const saveGrace = time.Second

// freeShell kills what the shell has started. If the signal comes just as bash forks, it waits for that child first.
func (k *killSwitch) freeShell() {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.init == 0 {
		return
	}
	for _, t := range jobTasks(0) {
		_ = unix.Kill(t.id, unix.SIGKILL)
	}
	time.AfterFunc(saveGrace, func() { k.finish() })
}

// finish kills what is left of the job if the switch was thrown, and reports whether it was.
func (k *killSwitch) finish() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.thrown && k.init != 0 {
		_ = unix.Kill(k.init, unix.SIGKILL)
	}
	return k.thrown
}

func (k *killSwitch) arm(init, shell int) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.init, k.shell = init, shell; k.thrown && init != 0 {
		_ = unix.Kill(init, unix.SIGKILL)
	}
}

func (k *killSwitch) disarm() { k.arm(0, -1) }

func (k *killSwitch) reason() wire.Limit {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.limit
}

// discards reports whether the job's files are too many to send.
func (k *killSwitch) discards() bool { return k.reason() == wire.DiskLimit }

const watchInterval = 50 * time.Millisecond

// lookAgain is the pause between two looks at a job. Under gVisor they are costly for one that lasts all day.
func lookAgain(started time.Time, mayLast bool) time.Duration {
	if mayLast && time.Since(started) > 10*time.Second {
		return 10 * watchInterval
	}
	return watchInterval
}

// watch polls the limits that the host cannot see, until stop is called. A short job is never polled.
func (c *container) watch(kill *killSwitch, mayLast bool) (stop func()) {
	var nextDisk time.Time
	started := time.Now()
	return routine.Poll(watchInterval, func() time.Duration {
		if c.overProcesses() {
			kill.throw(wire.ProcessLimit)
		}
		if c.overMemory() {
			kill.throw(wire.MemoryLimit)
		}
		if began := time.Now(); began.After(nextDisk) {
			if c.overDisk(true) {
				kill.throw(wire.DiskLimit)
			}
			// Walking a large tree must not take more than a tenth of a core.
			nextDisk = began.Add(10 * time.Since(began))
		}
		return lookAgain(started, mayLast)
	})
}

// overProcesses counts threads too, which no cgroup sees under gVisor. They get
// the room that the kernel's limit gives them in the namespace lane.
func (c *container) overProcesses() bool {
	if c.boot.Processes <= 0 {
		return false
	}
	ids := c.processes()
	if int64(len(ids)) > c.boot.Processes {
		return true
	}
	room := c.boot.Processes + wire.SpareThreads
	for _, id := range ids {
		for range entries(c.proc, id+"/task") {
			if room--; room < 0 {
				return true
			}
		}
	}
	return false
}

// inodeMemory is about what Linux holds for each file of a tmpfs.
const inodeMemory = 1 << 10

// tmpfsOptions makes the kernel hold a Memory mount to the limit between two polls.
func (c *container) tmpfsOptions(m wire.Mount) string {
	options := fmt.Sprintf("mode=%o", m.Mode)
	if m.Kind != wire.Memory || c.boot.Memory <= 0 {
		return options
	}
	options += fmt.Sprintf(",size=%d", c.boot.Memory)
	if !c.boot.GVisor {
		options += fmt.Sprintf(",nr_inodes=%d", c.boot.Memory/inodeMemory+1)
	}
	return options
}

// overMemory reports whether the job's files in memory have used up its limit.
func (c *container) overMemory() bool {
	if c.boot.Memory <= 0 {
		return false
	}
	var used int64
	for _, fd := range []int{c.shm, c.runDir} {
		var fs unix.Statfs_t
		if unix.Fstatfs(fd, &fs) == nil {
			used += int64(fs.Blocks-fs.Bfree)*fs.Bsize + int64(fs.Files-fs.Ffree)*inodeMemory
		}
	}
	return used >= c.boot.Memory
}

func (c *container) overDisk(running bool) bool {
	if c.boot.Disk <= 0 {
		return false
	}
	if c.boot.GVisor {
		var fs unix.Statfs_t
		return unix.Statfs(wire.ScratchDir, &fs) == nil && int64(fs.Blocks-fs.Bfree)*fs.Bsize > c.boot.Disk
	}
	u := diskUse{counted: map[uint64]bool{}}
	u.addTree(unix.AT_FDCWD, c.dir, 0)
	for _, o := range c.kept {
		u.addTree(unix.AT_FDCWD, o.upper(), 1)
	}
	if running {
		for _, id := range c.processes() {
			u.addUnlinked(c.proc, id+"/fd")
		}
	}
	return u.bytes > c.boot.Disk
}

// diskUse adds up what a job holds on disk.
type diskUse struct {
	bytes   int64
	counted map[uint64]bool // the inodes that can be met twice
}

const (
	// inodeCost makes a flood of empty files count.
	inodeCost = 256
	// maxDepth is deeper than a path can name. A tree that goes beyond it counts as too large.
	maxDepth = 2100
)

func (u *diskUse) add(st *unix.Stat_t) {
	u.bytes += inodeCost
	if st.Nlink != 1 && st.Mode&unix.S_IFMT == unix.S_IFREG {
		if u.counted[st.Ino] {
			return
		}
		u.counted[st.Ino] = true
	}
	u.bytes += st.Blocks * 512
}

func (u *diskUse) addTree(parent int, name string, depth int) {
	if depth > maxDepth {
		u.bytes = max(u.bytes, 1<<60)
		return
	}
	for dir, name := range entries(parent, name) {
		if last := name[len(name)-1]; depth == 0 && last > '9' {
			continue // the guest's own, beside the numbered directories that the job writes
		}
		var st unix.Stat_t
		if unix.Fstatat(dir, name, &st, unix.AT_SYMLINK_NOFOLLOW) != nil {
			continue
		}
		if depth > 0 {
			u.add(&st)
		}
		if st.Mode&unix.S_IFMT == unix.S_IFDIR {
			u.addTree(dir, name, depth+1)
		}
	}
}

// addUnlinked counts the deleted files that a process holds open.
func (u *diskUse) addUnlinked(proc int, fdDir string) {
	for dir, name := range entries(proc, fdDir) {
		var st unix.Stat_t
		if unix.Fstatat(dir, name, &st, 0) == nil && st.Nlink == 0 && st.Mode&unix.S_IFMT == unix.S_IFREG {
			u.add(&st)
		}
	}
}
