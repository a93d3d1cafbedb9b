package guest

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/airlock/airlock/worker/internal/upper"
	"github.com/airlock/airlock/worker/internal/wire"
)

// drainTime is how long processes that outlive the command may go on writing, as a `tee` in >(…) does.
const drainTime = 100 * time.Millisecond

// failure is the reason why a command did not run.
type failure struct {
	cause byte
	err   error
}

// run carries one job out and answers the host.
func (g *guest) run(c *container, job *wire.Run, kill *killSwitch) {
	if f := g.runCommand(c, job, kill); f != nil {
		g.out.Add(wire.Failed, append([]byte{f.cause}, f.err.Error()...))
		return
	}
	g.sendResults(c, job, !kill.discards())
}

func (g *guest) sendResults(c *container, job *wire.Run, wanted bool) {
	if job.Collect && wanted {
		for _, u := range c.uppers {
			g.sendUpper(u, c.layout.Mounts[u.mount])
		}
	}
	g.out.Add(wire.Done, nil)
}

func (g *guest) runCommand(c *container, job *wire.Run, kill *killSwitch) *failure {
	if c.err != nil {
		return &failure{wire.CauseSetup, c.err}
	}
	defer g.tunnels.endJob()
	if err := g.tunnels.startJob(job); err != nil {
		return &failure{wire.CauseSetup, err}
	}
	stopStandIns := g.startStandIns(c, job.StandIns, kill)
	defer stopStandIns()
	g.locale = localeOf(job.Env)
	if c.shell != nil && !c.shell.suits(job) {
		c.shell.abandon()
		c.shell = nil
	}
	var f *failure
	if c.shell == nil || len(job.Files) > 0 {
		c.inside(func() { f = furnish(job) })
		if f != nil {
			return f
		}
	}
	// The host must know that the command may have run before it does run.
	g.out.Add(wire.Started, nil)
	_ = g.out.Flush()
	began := time.Now()
	proc, err := c.launch(job)
	if err != nil {
		c.input.end()
		return &failure{wire.CauseSetup, err}
	}
	defer proc.close()
	shell := -1
	if job.CaptureState {
		shell = proc.pidfd
	}
	kill.arm(c.init, shell)
	stopWatching := c.watch(kill, job.Linger)
	c.first, c.kill = proc.pid, kill
	c.input.ignoreSuspension(proc.pid)
	g.running.set(c)

	g.relay(proc, -1)
	exit := wire.Exit{Code: proc.wait(), Time: time.Since(began)}
	c.ran = exit.Time
	c.input.end()
	killed := kill.finish()
	if killed && exit.Code == 128+uint8(unix.SIGVTALRM) {
		exit.Code = 128 + uint8(unix.SIGKILL)
	}
	stopStandIns()
	g.relay(proc, drainTime)
	if !killed {
		exit.Stragglers = uint32(len(c.processes()))
	}
	if exit.Stragglers > 0 && job.Linger {
		if exit.Stragglers = c.outlived(); exit.Stragglers > 0 && !c.overDisk(true) {
			g.linger(c, job, proc, exit)
			exit = wire.Exit{Time: time.Since(began) - exit.Time}
			if kill.wasThrown() {
				exit.Code = 128 + uint8(unix.SIGKILL)
			}
		}
	}
	g.running.set(nil)
	stopWatching()
	kill.disarm()
	c.endAll()
	g.relay(proc, drainTime)

	if c.shell != nil && c.shell.refusedCwd() {
		c.inside(func() { f = furnish(&wire.Run{Cwd: job.Cwd}) })
		if f == nil {
			f = &failure{wire.CauseCwd, unix.ENOENT}
		}
		return f
	}
	if number, err := proc.program.failure(); err != nil && number != unix.SYS_EXECVE {
		return &failure{wire.CauseSetup, fmt.Errorf("start the command: system call %d: %w", number, err)}
	} else if err != nil {
		reason := "command not found"
		if !errors.Is(err, unix.ENOENT) {
			exit.Code, reason = 126, err.Error()
		}
		g.out.Add(wire.Stderr, fmt.Appendf(nil, "%.4096s: %s\n", proc.name, reason))
	}
	if c.overMemory() {
		kill.throw(wire.MemoryLimit)
	}
	if c.overDisk(false) {
		kill.throw(wire.DiskLimit)
	}
	if c.boot.GVisor {
		_, _ = unix.Open("", 0, 0) // gVisor tells of lost trace points with its next one
	}
	exit.Limit = kill.reason()
	g.sendExit(c, job, wire.Exited, exit)
	return nil
}

func (g *guest) sendExit(c *container, job *wire.Run, kind wire.Kind, exit wire.Exit) {
	if job.CaptureState {
		// It comes first, since the host reads no further than Exited for a canceled job.
		if state := c.readState(); len(state) > 0 {
			g.out.Add(wire.State, state)
		}
	}
	g.out.Add(kind, exit.Bytes())
}

// furnish enters the job's directory and writes its files. It must be called inside.
func furnish(job *wire.Run) *failure {
	// A file may be what makes the directory.
	for _, name := range slices.Sorted(maps.Keys(job.Files)) {
		if err := writeFile(name, job.Files[name]); err != nil {
			return &failure{wire.CauseJob, err}
		}
	}
	if err := unix.Chdir(job.Cwd); err != nil {
		return &failure{wire.CauseCwd, err}
	}
	return nil
}

func writeFile(name string, data []byte) error {
	err := os.MkdirAll(path.Dir(name), 0o755)
	if err == nil {
		var fd int
		fd, err = unix.Openat2(unix.AT_FDCWD, name, &unix.OpenHow{
			Flags: unix.O_WRONLY | unix.O_CREAT | unix.O_TRUNC | unix.O_NONBLOCK | unix.O_CLOEXEC, Mode: 0o644,
			Resolve: unix.RESOLVE_NO_MAGICLINKS,
		})
		if err == nil {
			err = errors.Join(writeAll(fd, data), unix.Close(fd))
		}
	}
	if err != nil {
		return fmt.Errorf("write %s: %w", name, err)
	}
	return nil
}

func (c *container) launch(job *wire.Run) (proc *process, err error) {
	if c.shell != nil {
		return c.shell.process, c.shell.resume(job)
	}
	stdin := pipe{-1, -1}
	if job.OpenStdin {
		c.inside(func() { c.input, stdin.r, err = openInput(job) })
		if err != nil {
			return nil, err
		}
		defer closeFD(&stdin.r)
	} else if len(job.Stdin) > 0 {
		if stdin, err = newPipe(); err != nil {
			return nil, err
		}
		defer closeFD(&stdin.r)
		go func(fd int) {
			_ = writeAll(fd, job.Stdin) // the job need not read it all
			closeFD(&fd)
		}(stdin.w)
	}
	c.inside(func() {
		file, argv, env := directCommand(job)
		switch {
		case job.Script == "":
			file, argv, env = lookPath(job.Argv[0], job.Env), job.Argv, job.Env
		case file == "" && c.boot.Sh != "":
			file = c.boot.Sh
			if argv, env, err = posixCommand(job); err != nil {
				return
			}
		case file == "":
			file = c.boot.Bash
			if argv, env, err = shellCommand(job); err != nil {
				return
			}
		}
		unix.Umask(job.Umask)
		proc, err = c.start(file, argv, append(slices.Clip(env), "PWD="+job.Cwd), job.MergeOutput, stdin.r)
	})
	return proc, err
}

// relay sends output on. With a negative patience it returns when the process
// has exited; otherwise when both pipes have ended or the time is up.
func (g *guest) relay(p *process, patience time.Duration) {
	deadline := time.Now().Add(patience)
	for patience < 0 || p.stdout >= 0 || p.stderr >= 0 {
		fds := []unix.PollFd{{Fd: int32(p.stdout), Events: unix.POLLIN}, {Fd: int32(p.stderr), Events: unix.POLLIN}, {Fd: -1, Events: unix.POLLIN}}
		timeout := -1
		if patience < 0 {
			fds[2].Fd = int32(p.pidfd)
		} else {
			timeout = max(int(time.Until(deadline).Milliseconds()), 0)
		}
		if _, err := unix.Poll(fds, timeout); err != nil {
			continue // interrupted
		}
		writers := false
		for i, fd := range []*int{&p.stdout, &p.stderr} {
			if fds[i].Revents != 0 {
				if n := readSome(*fd, g.buf); n > 0 {
					g.out.Add(wire.Stdout+wire.Kind(i), g.buf[:n])
				} else {
					closeFD(fd)
				}
			}
			writers = writers || *fd >= 0 && fds[i].Revents&unix.POLLHUP == 0
		}
		if fds[2].Revents != 0 {
			return
		}
		if writers {
			// A pipe that nobody can write to is always read to its end, however slow the host.
			if _ = g.out.Flush(); timeout == 0 {
				return
			}
		}
	}
}

func (c *container) readState() []byte {
	fd, err := unix.Openat(c.runDir, path.Base(wire.StateFile), unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	f := os.NewFile(uintptr(fd), wire.StateFile)
	defer func() { _ = f.Close() }()
	state, err := io.ReadAll(io.LimitReader(f, wire.MaxFrame+1))
	if err != nil || len(state) > wire.MaxFrame {
		return nil
	}
	return state
}

func (g *guest) sendUpper(u upperDir, m wire.Mount) {
	if untouched(u) {
		return
	}
	g.out.Add(wire.Upper, binary.BigEndian.AppendUint16(nil, uint16(u.mount)))
	_ = g.out.Flush() // the host stops the job's clock when it learns of the exit
	u.write(g.out, m)
	g.out.Add(wire.End, nil)
}

// write sends the directory, or what is new in it. The stream itself tells the host of a failure.
func (u upperDir) write(w io.Writer, m wire.Mount) {
	// A rename that failed half way may have copied a placeholder up.
	for _, e := range m.Entries {
		if e.Kind != wire.DeniedDir {
			continue
		}
		if fd, err := openPlain(path.Dir(u.dir+"/"+e.Path), unix.O_PATH); err == nil {
			_ = unix.Unlinkat(fd, path.Base(e.Path), unix.AT_REMOVEDIR)
			closeFD(&fd)
		}
	}
	switch {
	case u.baseline != nil:
		_ = u.baseline.Write(w)
	case m.Path == "/home/user" || m.Path == "/workspace": // where the HTTP front's clients keep their files
		_ = upper.WriteWithMetadata(w, u.dir)
	default:
		_ = upper.Write(w, u.dir)
	}
}

func untouched(u upperDir) bool {
	if u.baseline != nil {
		return !u.baseline.Outdated()
	}
	if u.kept != nil {
		if _, plain := u.kept.findCopies(); plain {
			return true
		}
	}
	fd, err := unix.Open(u.dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer closeFD(&fd)
	empty := true
	eachName(fd, func(string) bool {
		empty = false
		return false
	})
	var st unix.Stat_t
	return empty && unix.Fstat(fd, &st) == nil && st.Mode&0o7777 == u.mode
}
