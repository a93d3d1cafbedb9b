package syscalls

import (
	"fmt"
	"slices"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// request is a struct seccomp_notif.
type request struct {
	id         uint64
	pid, flags uint32
	number     int32
	arch       uint32
	ip         uint64
	args       [6]uint64
}

// response is a struct seccomp_notif_resp.
type response struct {
	id    uint64
	value int64
	errno int32
	flags uint32
}

// watched says, by number, which calls the listener continues. It refuses all others.
var watched = sync.OnceValue(func() []bool {
	names := watchedNames()
	out := make([]bool, len(native().names))
	for number, name := range native().names {
		out[number] = slices.Contains(names, name)
	}
	return out
})

// Listener answers and reports the calls of one job.
type Listener struct {
	filter, stop int // descriptors; stop is an eventfd
	done         chan struct{}
	closing      sync.Once
	dropped      int64
	// reporting is held from the answer to a call until it has been reported.
	reporting sync.Mutex
}

// Listen takes over the descriptor that installing a Notify filter with SECCOMP_FILTER_FLAG_NEW_LISTENER
// returned. The caller must be allowed to trace the job, as the user who made its sandbox is.
//
// report gets the events one at a time and in order. The job's next watched call waits while it runs.
// before gets each event ahead of that, while its own call waits.
func Listen(fd int, before, report func(Event)) (*Listener, error) {
	stop, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err != nil {
		_ = unix.Close(fd)
		return nil, fmt.Errorf("make the listener's eventfd: %w", err)
	}
	// From Linux 6.6 the job and the listener can hand one CPU back and forth.
	_ = unix.IoctlSetInt(fd, unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP)
	l := &Listener{filter: fd, stop: stop, done: make(chan struct{})}
	go l.serve(before, report)
	return l, nil
}

// Close returns once the last event has been reported, with the number of calls that could not be read.
// Call it when the job is over: from then on its watched calls fail with ENOSYS. It may be called again.
func (l *Listener) Close() (dropped int64) {
	l.closing.Do(func() {
		_, _ = unix.Write(l.stop, []byte{1, 0, 0, 0, 0, 0, 0, 0})
		<-l.done
		_ = unix.Close(l.stop)
	})
	return l.dropped
}

func (l *Listener) serve(before, report func(Event)) {
	defer close(l.done)
	defer func() { _ = unix.Close(l.filter) }() // so that the job's calls fail rather than hang
	d := &decoder{rootFD: -1}
	defer d.close()
	for req := new(request); l.receive(req); {
		var e Event
		var err error
		resp := response{id: req.id, errno: -int32(unix.EPERM)}
		switch n := int(req.number); {
		case req.arch != native().audit:
			e = Refusal(-1)
			e.Call = fmt.Sprintf("syscall %d of another ABI", n)
			e.Target = e.Call
		case n >= 0 && n < len(watched()) && watched()[n]:
			resp.errno, resp.flags = 0, unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE
			e, err = d.decode(req)
			before(e)
			if e.To != "" {
				l.allowRename(req, e.Target, e.To)
			}
		case n == unix.SYS_GETGROUPS:
			resp = l.answerGroups(req)
		default:
			e = Refusal(n)
			e.Fork = e.Fork && (e.Call != "clone" || req.args[0]&cloneNamespaces == 0)
		}
		// If the answer arrives, the caller was still waiting, so what was read was its own.
		l.reporting.Lock()
		switch answered := l.answer(&resp); {
		case answered && err != nil:
			l.dropped++
		case answered && e.Kind != "":
			report(e)
		}
		l.reporting.Unlock()
	}
}

// Await returns once every call that has returned in the job has been reported.
func (l *Listener) Await() {
	l.reporting.Lock()
	defer l.reporting.Unlock()
}

// receive waits for a request. It is false once the listener is closed or the filter has no users.
func (l *Listener) receive(req *request) bool {
	for {
		polled := []unix.PollFd{{Fd: int32(l.filter), Events: unix.POLLIN}, {Fd: int32(l.stop), Events: unix.POLLIN}}
		_, err := unix.Ppoll(polled, nil, nil)
		if err != nil && err != unix.EINTR || polled[1].Revents != 0 || polled[0].Revents&(unix.POLLHUP|unix.POLLNVAL) != 0 {
			return false
		}
		if polled[0].Revents&unix.POLLIN == 0 {
			continue
		}
		*req = request{}
		// ENOENT means that the caller was interrupted.
		if errno := l.ioctl(unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(req)); errno != unix.ENOENT {
			return errno == 0
		}
	}
}

func (l *Listener) answer(resp *response) bool {
	return l.ioctl(unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(resp)) == 0
}

func (l *Listener) ioctl(op uintptr, arg unsafe.Pointer) syscall.Errno {
	for {
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(l.filter), op, uintptr(arg)); errno != unix.EINTR {
			return errno
		}
	}
}
