package guest

import (
	"errors"
	"fmt"
	"path"
	"strings"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/airlock/airlock/worker/internal/wire"
)

// process is a job's first process.
type process struct {
	name           string
	pid, pidfd     int
	stdout, stderr int
	program        program
}

// start runs a program as the job. It must be called inside. Descriptor 0 is
// stdin, or /dev/null for -1, and the extra ones follow from 3.
func (c *container) start(file string, argv, env []string, merge bool, stdin int, extra ...int) (_ *process, err error) {
	stdout, errOut := newPipe()
	stderr, errErr := newPipe()
	defer closeFD(&stdout.w, &stderr.w)
	proc := &process{name: argv[0], pidfd: -1, stdout: stdout.r, stderr: stderr.r}
	defer func() {
		if err != nil {
			proc.close()
		}
	}()
	if stdin < 0 {
		stdin, err = unix.Open("/dev/null", unix.O_RDONLY|unix.O_CLOEXEC, 0)
		defer closeFD(&stdin)
	}
	if err := errors.Join(errOut, errErr, err); err != nil {
		return nil, err
	}

	p := &proc.program
	p.add(unix.SYS_SETSID)
	p.add(unix.SYS_PRLIMIT64, 0, unix.RLIMIT_CORE, pin(p, &unix.Rlimit{}))
	if n := uint64(c.boot.Processes); n > 0 {
		// A backstop for hosts without cgroups. It counts threads, the guest's too, and
		// lies above the polled limit so that the job is seen to pass that one.
		most := n + 2*wire.SpareThreads
		var now unix.Rlimit
		if unix.Getrlimit(unix.RLIMIT_NPROC, &now) == nil && most < now.Cur {
			p.add(unix.SYS_PRLIMIT64, 0, unix.RLIMIT_NPROC, pin(p, &unix.Rlimit{Cur: most, Max: most}))
		}
	}
	fds := append([]int{stdin, stdout.w, stderr.w}, extra...)
	if merge {
		fds[2] = stdout.w
	}
	count := uintptr(len(fds))
	if !c.boot.GVisor {
		fds = append(fds, wire.ListenerFD)
	}
	arrange(p, fds)
	if err := c.input.connect(proc); err != nil {
		return nil, err
	}
	if c.watching() {
		p.add(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, pin(p, &unix.SockFprog{Len: uint16(len(noKernelCopy)), Filter: &noKernelCopy[0]}))
	}
	steps := c.boot.Filter
	if c.layout.FreeWalks {
		steps = c.boot.WalkFilter
	}
	filter := pin(p, &unix.SockFprog{Len: uint16(len(steps)), Filter: (*unix.SockFilter)(unsafe.Pointer(&steps[0]))})
	if !c.boot.GVisor {
		// The listener gets the lowest free descriptor, and closes on exec.
		p.add(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, listenerFlags(), filter)
		p.add(unix.SYS_SENDMSG, count, pin(p, rightsMessage(len(fds))))
		p.add(unix.SYS_CLOSE, count)
	} else {
		p.add(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, filter)
	}
	p.add(unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, pin(p, new(uint64)), 0, 8)
	p.add(unix.SYS_EXECVE, p.text(file), p.texts(argv), p.texts(env))
	if proc.pid, err = p.start(0); err != nil {
		return nil, err
	}
	if proc.pidfd, err = unix.PidfdOpen(proc.pid, 0); err != nil {
		return nil, fmt.Errorf("watch the job's process: %w", err)
	}
	return proc, nil
}

// listenerFlags adds, where the kernel has it, that a signal does not interrupt a call which the host is reading.
var listenerFlags = sync.OnceValue(func() uintptr {
	const flags = unix.SECCOMP_FILTER_FLAG_NEW_LISTENER | unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
	if _, _, errno := unix.RawSyscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, 0); errno == unix.EINVAL {
		return unix.SECCOMP_FILTER_FLAG_NEW_LISTENER
	}
	return flags
})

// arrange makes fds the child's descriptors from 0 up, and closes all others.
func arrange(p *program, fds []int) {
	above := len(fds)
	for _, fd := range fds {
		above = max(above, fd+1)
	}
	for i, fd := range fds {
		p.add(unix.SYS_DUP3, uintptr(fd), uintptr(above+i))
	}
	for i := range fds {
		p.add(unix.SYS_DUP3, uintptr(above+i), uintptr(i))
	}
	p.add(unix.SYS_CLOSE_RANGE, uintptr(len(fds)), 1<<31-1)
}

func rightsMessage(fd int) *unix.Msghdr {
	rights := unix.UnixRights(fd)
	m := &unix.Msghdr{Iov: &unix.Iovec{Base: new(byte), Len: 1}, Iovlen: 1, Control: &rights[0]}
	m.SetControllen(len(rights))
	return m
}

// wait reaps the process, and returns its exit code.
func (p *process) wait() uint8 {
	code := reap(p.pid)
	p.pid = 0
	return code
}

func (p *process) close() {
	if p.pid != 0 {
		_ = unix.Kill(p.pid, unix.SIGKILL)
		p.wait()
	}
	closeFD(&p.pidfd, &p.stdout, &p.stderr)
	p.program.release()
}

// lookPath finds a program as execvp does. It must be called inside. What it
// does not find it returns as a path that execve will not find either.
func lookPath(name string, env []string) string {
	if strings.Contains(name, "/") {
		return name
	}
	unusable := ""
	for dir := range strings.SplitSeq(getenv(env, "PATH"), ":") {
		file := path.Join(dir, name)
		var st unix.Stat_t
		if unix.Stat(file, &st) != nil || st.Mode&unix.S_IFMT == unix.S_IFDIR {
			continue
		}
		if st.Mode&0o111 != 0 {
			return file
		}
		if unusable == "" {
			unusable = file
		}
	}
	return unusable
}

func getenv(env []string, name string) string {
	for _, pair := range env {
		if value, ok := strings.CutPrefix(pair, name+"="); ok {
			return value
		}
	}
	return ""
}
