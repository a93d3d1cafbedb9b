// Package guest is the first process of a sandbox, the same in both lanes.
//
// For each job it makes a container: a thread in new mount and IPC namespaces, the
// job's root, an init in a new PID namespace and a waiting shell. A container is
// made before its job is known and is used once. Only a mount that the job left untouched may serve the next.
//
// Invariants:
//   - The guest is outside every job's PID namespace and root, so a job cannot name it or its files.
//   - Nothing of a job runs until its thread has entered the root and given up its capabilities.
//   - No link is followed in what a job has written, which a session's job may change while it is read.
//   - What is mirrored into a job's view is written with the job's rights.
package guest

import (
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/airlock/airlock/worker/internal/wire"
)

var defaultLocale = []string{"LC_CTYPE=C.UTF-8"}

type guest struct {
	boot       wire.Boot
	out        *wire.Writer
	tunnels    *tunnels
	running    running
	containers int      // names the next container's directory
	locale     []string // the last job's, which the next is likely to share
	buf        []byte
	removed    chan error // holds the result of the last removal, once that is over
}

// request is a wire.Request, with the switch that a later Kill throws.
type request struct {
	wire.Request
	kill *killSwitch
}

// Serve answers the host until it hangs up.
func Serve() error {
	if os.Getpid() != 1 {
		return errors.New("this program only runs inside a sandbox; use airlock run")
	}
	runtime.GOMAXPROCS(4) // with one always idle, Go leaves a thread in a system call alone
	control := os.Stdin
	decoder := gob.NewDecoder(control)
	var first wire.Request
	if err := decoder.Decode(&first); err != nil {
		return fmt.Errorf("read the host's first request: %w", err)
	}
	if first.Boot == nil {
		return errors.New("the host's first request is not Boot")
	}
	g := &guest{boot: *first.Boot, out: wire.NewWriter(control), locale: defaultLocale, buf: make([]byte, 64<<10)}
	g.removed = make(chan error, 1)
	g.removed <- nil
	if err := g.setUp(); err != nil {
		return err
	}
	g.out.Add(wire.Ready, []byte{wire.Version})
	if err := g.out.Flush(); err != nil {
		return err
	}
	requests, ended := make(chan request, 4), make(chan error, 2)
	go func() { ended <- g.work(requests) }()
	go func() {
		kill := new(killSwitch)
		for {
			var r wire.Request
			if decoder.Decode(&r) != nil {
				ended <- nil
				return
			}
			if r.Kill {
				kill.throw(wire.NoLimit)
				continue
			}
			if r.Run != nil {
				kill = new(killSwitch)
			}
			requests <- request{r, kill}
		}
	}()
	return <-ended
}

func (g *guest) work(requests <-chan request) error {
	var c *container
	for {
		var look <-chan time.Time
		if c != nil && !c.used && c.watching() {
			look = time.After(100 * time.Millisecond) // so that the next job need not wait while a large cache is emptied
		}
		var r request
		select {
		case <-look:
			c.refresh(false)
			continue
		case r = <-requests:
		}
		switch {
		case r.Prepare != nil:
			g.running.files.set(nil)
			var err error
			if c, err = g.replace(c, &r.Request); err != nil {
				return err
			}
		case r.Run != nil && c != nil && !c.used:
			c.used, c.began = true, time.Now()
			c.refresh(true)
			g.running.files.set(c)
			g.run(c, r.Run, r.kill)
		default:
			return errors.New("the host sent a request out of turn")
		}
		if err := g.out.Flush(); err != nil {
			return fmt.Errorf("answer the host: %w", err)
		}
	}
}

// replace answers a Prepare.
func (g *guest) replace(last *container, r *wire.Request) (*container, error) {
	var kept map[int]*keptMount
	if last != nil {
		last.discard()
	}
	if g.boot.GVisor {
		forgetHost()
	}
	if last != nil {
		var done []string
		kept, done = g.keep(last, r)
		if err := g.remove(last.dir, done); err != nil {
			return nil, err
		}
	}
	c := g.newContainer(*r.Prepare, kept, r.Bare)
	if c.watching() {
		g.out.Add(wire.Prepared, []byte{1})
	} else {
		g.out.Add(wire.Prepared, nil)
	}
	return c, nil
}

const (
	rootDir = wire.RootDir
	// emptyDir is the second lower directory that an overlay without an upper one needs.
	emptyDir = wire.WorkDir + "/empty"
	// The covers are bound over denied paths.
	coverDir    = wire.WorkDir + "/dir"
	coverFile   = wire.WorkDir + "/file"
	coverSocket = wire.WorkDir + "/socket"

	nobody = 65534
)

// setUp makes what all containers share, and makes it read-only so that no job leaves a mark on it.
func (g *guest) setUp() error {
	unix.Umask(0)
	setCommandLine(wire.GuestPath)
	if !g.boot.GVisor {
		calmMonitor()
	}
	err := errors.Join(
		unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0),
		mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""),
		mount("tmpfs", wire.WorkDir, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=755"),
		unix.Mkdir(rootDir, 0o755),
		unix.Mkdir(emptyDir, 0o755),
		unix.Mkdir(coverDir, 0),
		unix.Mknod(coverFile, unix.S_IFREG, 0),
		unix.Mknod(coverSocket, unix.S_IFSOCK, 0),
	)
	if g.boot.GVisor {
		// There, read-only does not keep an owner from changing a mode.
		for _, cover := range []string{coverDir, coverFile, coverSocket} {
			err = errors.Join(err, unix.Chown(cover, nobody, nobody))
		}
	} else {
		err = errors.Join(err, furnishDevices("/dev"))
		// These are the host's own nodes, and a job of a root worker owns them.
		for _, name := range []string{"", "pts", "null", "zero", "full", "random", "urandom", "tty"} {
			err = errors.Join(err, makeReadOnly("/dev/"+name))
		}
		err = errors.Join(err, g.checkScratch())
	}
	if err = errors.Join(err, makeReadOnly(wire.WorkDir)); err != nil {
		return fmt.Errorf("set the sandbox up: %w", err)
	}
	g.tunnels, err = newTunnels(1, g.running.serve)
	return err
}

// calmMonitor lets the kernel put off the wakes of Go's monitor, which is the second thread. At one
// every 20 µs they would be a fifth of the guest's work, which has little use for them.
func calmMonitor() { _ = os.WriteFile("/proc/2/timerslack_ns", []byte("1000000"), 0) }

// checkScratch moves the upper directories into memory where the scratch directory
// cannot hold one, as when it is itself on an overlay.
func (g *guest) checkScratch() error {
	var fs unix.Statfs_t
	if err := unix.Statfs(wire.ScratchDir, &fs); err != nil {
		return err
	}
	if fs.Type != unix.OVERLAYFS_SUPER_MAGIC {
		spread(wire.ScratchDir)
		return nil
	}
	return mount("tmpfs", wire.ScratchDir, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=700")
}

// spread asks ext4 to put each new subdirectory in a block group of its own.
// Without a journal it checks every inode freed there in the last seconds before
// it hands out one, and containers free many. Other file systems refuse, at no loss.
func spread(dir string) {
	const topDir = 0x20000 // FS_TOPDIR_FL
	fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	defer closeFD(&fd)
	if flags, err := unix.IoctlGetUint32(fd, unix.FS_IOC_GETFLAGS); err == nil {
		_ = unix.IoctlSetPointerInt(fd, unix.FS_IOC_SETFLAGS, int(flags|topDir))
	}
}
