package guest

import (
	"errors"
	"fmt"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A program is a list of system calls for a new process that shares the guest's
// memory and runs no Go code. That spares each job a second Go runtime for its
// init, the dearest thing to start under gVisor, and lets the job's process
// install a filter that forbids the very fork that made it.
type program struct {
	calls []call
	pins  runtime.Pinner
	// copied gives the process a copy of the memory, so the calls' results stay unknown.
	copied bool
}

// call is laid out as the assembly expects. The child stores the result.
type call struct {
	number uintptr
	args   [6]uintptr
	result int
}

// cloneAndCall clones a process that makes the calls in turn, and exits with
// 127 at the first that fails. It returns the process id, or minus the errno.
func cloneAndCall(flags uintptr, calls *call) int

func (p *program) add(number uintptr, args ...uintptr) {
	c := call{number: number}
	copy(c.args[:], args)
	p.calls = append(p.calls, c)
}

// pin returns an address that is good until p.release.
func pin[T any](p *program, v *T) uintptr {
	p.pins.Pin(v)
	return uintptr(unsafe.Pointer(v))
}

func (p *program) text(s string) uintptr {
	b := append([]byte(s), 0)
	return pin(p, &b[0])
}

func (p *program) texts(list []string) uintptr {
	addresses := make([]uintptr, len(list)+1)
	for i, s := range list {
		addresses[i] = p.text(s)
	}
	return pin(p, &addresses[0])
}

// release may be called once the child has exited, called execve, or begun its last call.
func (p *program) release() { p.pins.Unpin() }

// failure returns the call that failed, once the child has exited.
func (p *program) failure() (number uintptr, err error) {
	for _, c := range p.calls {
		if c.result < 0 {
			return c.number, unix.Errno(-c.result)
		}
	}
	return 0, nil
}

// start runs the program from the calling thread, which must be locked. The
// child starts with all signals blocked, since it could not run Go's handlers.
func (p *program) start(flags uintptr) (pid int, err error) {
	p.add(unix.SYS_EXIT_GROUP, 127)
	pin(p, &p.calls[0])
	var all, old unix.Sigset_t
	for i := range all.Val {
		all.Val[i] = ^all.Val[i]
	}
	if err := unix.PthreadSigmask(unix.SIG_SETMASK, &all, &old); err != nil {
		return 0, fmt.Errorf("block signals: %w", err)
	}
	if !p.copied {
		flags |= unix.CLONE_VM
	}
	pid = cloneAndCall(flags|uintptr(unix.SIGCHLD), &p.calls[0])
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &old, nil)
	if pid < 0 {
		return 0, fmt.Errorf("start a process: %w", unix.Errno(-pid))
	}
	return pid, nil
}

// reap waits for a child and returns its exit code as a shell would.
func reap(pid int) uint8 {
	var status unix.WaitStatus
	for {
		if _, err := unix.Wait4(pid, &status, 0, nil); !errors.Is(err, unix.EINTR) {
			break
		}
	}
	if status.Signaled() {
		return 128 + uint8(status.Signal())
	}
	return uint8(status.ExitStatus())
}

// pipe has its ends, each -1 once closed.
type pipe struct{ r, w int }

func newPipe() (pipe, error) {
	var fds [2]int
	if err := unix.Pipe2(fds[:], unix.O_CLOEXEC); err != nil {
		return pipe{-1, -1}, fmt.Errorf("make a pipe: %w", err)
	}
	return pipe{fds[0], fds[1]}, nil
}

func closeFD(fds ...*int) {
	for _, fd := range fds {
		if *fd >= 0 {
			_ = unix.Close(*fd)
			*fd = -1
		}
	}
}

// readSome returns 0 at the end of the file and after an error.
func readSome(fd int, buf []byte) int {
	for {
		if n, err := unix.Read(fd, buf); !errors.Is(err, unix.EINTR) {
			return max(n, 0)
		}
	}
}

func writeAll(fd int, data []byte) error {
	for len(data) > 0 {
		n, err := unix.Write(fd, data)
		if err != nil && !errors.Is(err, unix.EINTR) {
			return err
		}
		data = data[max(n, 0):]
	}
	return nil
}
