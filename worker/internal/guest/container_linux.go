package guest

import (
	"errors"
	"fmt"
	"iter"
	"runtime"
	"strconv"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/airlock/airlock/worker/internal/wire"
)

// container is everything of one job that can be made before the job is known.
type container struct {
	boot   *wire.Boot
	layout wire.Layout
	dir    string // on the scratch disk
	uppers []upperDir
	err    error // why it could not be made
	used   bool
	kept   map[int]*keptMount // by their index in the layout
	began  time.Time
	ran    time.Duration // the command's time

	tasks        chan func() // for the thread that is inside
	init         int         // 0 once reaped
	initProgram  program
	proc, runDir int // the job's /proc and RunDir
	shm          int // its /dev/shm
	shell        *parkedShell
	standIns     []string // their ids
	// These are set once the command has started: its first process, what ends it, and its live input if it has any.
	first int
	kill  *killSwitch
	input *input
}

func (g *guest) newContainer(layout wire.Layout, kept map[int]*keptMount, bare bool) *container {
	g.containers++
	c := &container{
		boot: &g.boot, layout: layout, kept: kept, dir: wire.ScratchDir + "/" + strconv.Itoa(g.containers),
		tasks: make(chan func()), proc: -1, runDir: -1, shm: -1,
	}
	go func() {
		runtime.LockOSThread() // for good: the thread takes the namespaces with it when it ends
		for task := range c.tasks {
			task()
		}
	}()
	var shell *parkedShell
	c.inside(func() {
		if c.err = c.enter(); c.err == nil && c.boot.Bash != "" && !bare {
			shell, c.err = c.startParked(g.locale)
		}
	})
	if shell != nil && shell.await() {
		c.shell = shell
	}
	return c
}

// inside runs task on the container's thread, which has the job's view and rights.
func (c *container) inside(task func()) {
	done := make(chan struct{})
	c.tasks <- func() {
		task()
		close(done)
	}
	<-done
}

func (c *container) enter() error {
	if err := unix.Unshare(unix.CLONE_NEWNS | unix.CLONE_FS | unix.CLONE_NEWIPC); err != nil {
		return fmt.Errorf("make the job's namespaces: %w", err)
	}
	if err := c.mountAll(); err != nil {
		return err
	}
	if err := c.startInit(); err != nil {
		return err
	}
	var errProc, errRun, errShm error
	c.proc, errProc = unix.Open(rootDir+"/proc", unix.O_PATH|unix.O_CLOEXEC, 0)
	c.runDir, errRun = unix.Open(rootDir+wire.RunDir, unix.O_PATH|unix.O_CLOEXEC, 0)
	c.shm, errShm = unix.Open(rootDir+"/dev/shm", unix.O_PATH|unix.O_CLOEXEC, 0)
	ns, err := unix.Openat(c.proc, "1/ns/pid", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	defer closeFD(&ns)
	if err = errors.Join(errProc, errRun, errShm, err); err == nil {
		err = errors.Join(unix.Setns(ns, unix.CLONE_NEWPID), unix.Chroot(rootDir), unix.Chdir("/"))
	}
	if err != nil {
		return fmt.Errorf("enter the job's root: %w", err)
	}
	unix.Umask(0o022)
	if !c.boot.GVisor {
		_ = unix.Prctl(unix.PR_SET_TIMERSLACK, 50_000, 0, 0, 0) // Linux's default, in case calmMonitor has reached this thread
	}
	if c.layout.OtherGroups {
		if err := joinGroup(nobody); err != nil {
			return fmt.Errorf("join the user's other groups: %w", err)
		}
	}
	if err := dropRights(c.layout.FileRights, c.layout.Superuser && c.boot.GVisor); err != nil {
		return fmt.Errorf("give up capabilities: %w", err)
	}
	return nil
}

// startInit starts the PID namespace's first process, which mounts /proc and
// then sleeps while the kernel reaps its children. It keeps its capabilities,
// so that the job may not trace it.
func (c *container) startInit() error {
	ready, err := newPipe()
	if err != nil {
		return err
	}
	defer closeFD(&ready.r, &ready.w)
	p := &c.initProgram
	// Read-only, because the host's root may write to /proc/sys without any capability.
	p.add(unix.SYS_MOUNT, p.text("proc"), p.text(rootDir+"/proc"), p.text("proc"), noSpecials|unix.MS_NOEXEC|unix.MS_RDONLY)
	const ignore = 1
	p.add(unix.SYS_RT_SIGACTION, uintptr(unix.SIGCHLD), pin(p, &[4]uintptr{ignore}), 0, 8)
	p.add(unix.SYS_CHROOT, p.text(rootDir))
	p.add(unix.SYS_CHDIR, p.text("/"))
	p.add(unix.SYS_CLOSE_RANGE, 0, 1<<31-1)
	p.add(unix.SYS_PPOLL)
	if c.init, err = p.start(unix.CLONE_NEWPID); err != nil {
		return err
	}
	closeFD(&ready.w)
	readSome(ready.r, make([]byte, 1))
	if number, err := p.failure(); err != nil {
		return fmt.Errorf("start the job's init: system call %d: %w", number, err)
	}
	return nil
}

// joinGroup affects the calling thread alone, unlike unix.Setgroups.
func joinGroup(gid uint32) error {
	had, err := unix.Getgroups()
	if err != nil {
		return err
	}
	groups := []uint32{gid}
	for _, g := range had {
		groups = append(groups, uint32(g))
	}
	if _, _, errno := unix.RawSyscall(unix.SYS_SETGROUPS, uintptr(len(groups)), uintptr(unsafe.Pointer(&groups[0])), 0); errno != 0 {
		return errno
	}
	return nil
}

// boundingSet is the guest's, read by the first container before it drops any. Such a set can only shrink.
var boundingSet = sync.OnceValue(func() (set []uintptr) {
	for c := uintptr(0); c < 64; c++ {
		has, err := unix.PrctlRetInt(unix.PR_CAPBSET_READ, c, 0, 0, 0)
		if errors.Is(err, unix.EINVAL) {
			break // past the kernel's last capability
		}
		if has != 0 || err != nil {
			set = append(set, c)
		}
	}
	return set
})

// dropRights leaves the calling thread, and all that it starts, without capabilities.
func dropRights(keepFileRights, superuser bool) error {
	var keep uint32
	if keepFileRights {
		keep = 1<<unix.CAP_CHOWN | 1<<unix.CAP_DAC_OVERRIDE | 1<<unix.CAP_FOWNER | 1<<unix.CAP_FSETID
	}
	if superuser {
		keep |= 1<<unix.CAP_SETUID | 1<<unix.CAP_SETGID | 1<<unix.CAP_KILL | 1<<unix.CAP_NET_BIND_SERVICE
	}
	for _, c := range boundingSet() {
		if keep>>c&1 != 0 {
			continue
		}
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, c, 0, 0, 0); err != nil {
			return err
		}
	}
	sets := [2]unix.CapUserData{{Effective: keep, Permitted: keep}}
	if ownUID != 0 {
		sets[0].Inheritable = keep // which keeps them ambient: only root has them anew in each program
	}
	return errors.Join(
		unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0]),
		unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0),
	)
}

// endAll kills the PID namespace and waits until it is empty. The job's first
// process, which is the guest's child, must have been reaped.
func (c *container) endAll() {
	if c.init != 0 {
		_ = unix.Kill(c.init, unix.SIGKILL)
		reap(c.init)
		c.init = 0
	}
	c.initProgram.release()
}

// discard ends the container, and leaves its files.
func (c *container) discard() {
	if c.shell != nil {
		c.shell.abandon()
	}
	c.endAll()
	closeFD(&c.proc, &c.runDir, &c.shm)
	if len(c.kept) > 0 {
		c.inside(func() { _ = unix.Chdir("/") }) // or the job's directory would stay in its overlay's cache
	}
	close(c.tasks)
}

// processes lists the ids of the job's processes, without the init.
func (c *container) processes() (ids []string) {
	for _, name := range entries(c.proc, ".") {
		if name[0] >= '0' && name[0] <= '9' && name != "1" {
			ids = append(ids, name)
		}
	}
	return ids
}

// openDir does not follow a last link.
func openDir(parent int, name string) (int, error) {
	return unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
}

// entries yields a directory's descriptor with each name in it, or nothing if it cannot be opened.
func entries(parent int, name string) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		if dir, err := openDir(parent, name); err == nil {
			defer closeFD(&dir)
			eachName(dir, func(name string) bool { return yield(dir, name) })
		}
	}
}

// eachName calls f with the names in a directory until it returns false.
func eachName(dir int, f func(name string) bool) {
	buf := make([]byte, 4096)
	for {
		n, err := unix.ReadDirent(dir, buf)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if n <= 0 {
			return
		}
		_, _, names := unix.ParseDirent(buf[:n], -1, nil)
		for _, name := range names {
			if !f(name) {
				return
			}
		}
	}
}
