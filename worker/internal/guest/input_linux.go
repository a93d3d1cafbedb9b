package guest

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/airlock/airlock/worker/internal/wire"
)

// input is the guest's end of a command's standard input, while that stays open: a pipe, or a terminal's master.
// The methods that a job without one meets do nothing on nil.
type input struct {
	file *os.File
	// replica is the command's end of a terminal, or nil.
	replica *os.File
	// primed closes once Run.Stdin has been written.
	primed chan struct{}
	// first is the command's first process, once that runs in a terminal. looksLeft is keepAwake's.
	first, looksLeft atomic.Int32
}

// openInput also returns the command's end, which the caller must close. It must be called inside.
func openInput(job *wire.Run) (in *input, stdin int, err error) {
	ends := pipe{-1, -1}
	if job.Terminal != nil {
		ends, err = newTerminal()
	} else {
		ends, err = newPipe()
	}
	if err != nil {
		return nil, -1, err
	}
	in = &input{file: os.NewFile(uintptr(ends.w), "input"), primed: make(chan struct{})}
	if job.Terminal != nil {
		in.replica = os.NewFile(uintptr(ends.r), "terminal")
		in.resize(*job.Terminal)
		if ends.r, err = duplicate(in.replica); err != nil {
			in.end()
			return nil, -1, err
		}
	}
	go func() {
		defer close(in.primed)
		_, _ = in.Write(job.Stdin) // the job need not read it all
	}()
	return in, ends.r, nil
}

// newTerminal returns the replica as r, and the master as w.
func newTerminal() (ends pipe, err error) {
	const flags = unix.O_RDWR | unix.O_NOCTTY | unix.O_CLOEXEC
	ends.r = -1
	if ends.w, err = unix.Open("/dev/ptmx", flags, 0); err != nil {
		return ends, fmt.Errorf("make a terminal: %w", err)
	}
	number, errNumber := unix.IoctlGetUint32(ends.w, unix.TIOCGPTN)
	modes, errModes := unix.IoctlGetTermios(ends.w, unix.TCGETS)
	if err = errors.Join(errNumber, errModes, unix.IoctlSetPointerInt(ends.w, unix.TIOCSPTLCK, 0)); err == nil {
		modes.Iflag |= unix.IUTF8
		ends.r, err = unix.Open("/dev/pts/"+strconv.Itoa(int(number)), flags, 0)
		err = errors.Join(err, unix.IoctlSetTermios(ends.w, unix.TCSETS, modes))
	}
	if err != nil {
		closeFD(&ends.r, &ends.w)
		return ends, fmt.Errorf("make a terminal: %w", err)
	}
	return ends, nil
}

// use calls f with a file's descriptor, unless the file has been closed.
func use(file *os.File, f func(fd int) error) error {
	raw, err := file.SyscallConn()
	if err != nil {
		return err
	}
	errClosed := raw.Control(func(fd uintptr) { err = f(int(fd)) })
	return errors.Join(errClosed, err)
}

func duplicate(file *os.File) (fd int, err error) {
	fd = -1
	err = use(file, func(own int) (err error) {
		fd, err = unix.FcntlInt(uintptr(own), unix.F_DUPFD_CLOEXEC, 0)
		return err
	})
	return fd, err
}

func (in *input) terminal() bool { return in != nil && in.replica != nil }

// connect has a new session's leader take the terminal, which is its descriptor 0, for its output too.
func (in *input) connect(proc *process) (err error) {
	if !in.terminal() {
		return nil
	}
	proc.program.add(unix.SYS_IOCTL, 0, unix.TIOCSCTTY, 0)
	proc.program.add(unix.SYS_DUP3, 0, 1)
	proc.program.add(unix.SYS_DUP3, 0, 2)
	closeFD(&proc.stdout, &proc.stderr)
	proc.stdout, err = duplicate(in.file)
	return err
}

// ignoreSuspension undoes Ctrl-Z for the first process's group, which no shell is there to wake. Linux does not stop
// such a one; gVisor does.
func (in *input) ignoreSuspension(first int) {
	if !in.terminal() {
		return
	}
	in.first.Store(int32(first))
	go func() {
		for {
			var info unix.Siginfo
			if err := unix.Waitid(unix.P_PID, first, &info, unix.WSTOPPED, nil); err != nil && !errors.Is(err, unix.EINTR) {
				return
			}
			const statusAt = 24 // si_status, on both 64-bit systems
			if unix.Signal(*(*int32)(unsafe.Add(unsafe.Pointer(&info), statusAt))) == unix.SIGTSTP {
				in.keepAwake()
			}
		}
	}()
}

// keepAwake wakes that group whenever one of it stops in the next seconds. An editor stops itself
// only once it has restored the screen, which may be after the others have been woken.
func (in *input) keepAwake() {
	const every, looks = 50 * time.Millisecond, 100
	if in.looksLeft.Swap(looks) > 0 {
		return
	}
	go func() {
		for more := true; more; more = in.looksLeft.Add(-1) > 0 {
			time.Sleep(every)
			pausing.Lock()
			first := int(in.first.Load())
			if first > 1 && slices.ContainsFunc(tasks(), func(t task) bool { return t.group == first && t.state == 'T' }) {
				_ = unix.Kill(-first, unix.SIGCONT)
			}
			pausing.Unlock()
		}
	}()
}

func (in *input) resize(to wire.Window) {
	if in.terminal() {
		_ = use(in.file, func(fd int) error {
			return unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Col: to.Columns, Row: to.Rows})
		})
	}
}

// modes returns the terminal's settings, or none for a pipe.
func (in *input) modes() (modes unix.Termios) {
	if in.terminal() {
		_ = use(in.replica, func(fd int) error {
			now, err := unix.IoctlGetTermios(fd, unix.TCGETS)
			if err == nil {
				modes = *now
			}
			return err
		})
	}
	return modes
}

// dropUnread empties the terminal's input queue.
func (in *input) dropUnread() {
	_ = use(in.replica, func(fd int) error { return unix.IoctlSetInt(fd, unix.TCFLSH, unix.TCIFLUSH) })
}

// Write passes on the keys that send a signal one by one.
func (in *input) Write(p []byte) (int, error) {
	modes := in.modes()
	signals := func(key byte) bool {
		return modes.Lflag&(unix.ISIG|unix.NOFLSH) == unix.ISIG && key != 0 &&
			(key == modes.Cc[unix.VINTR] || key == modes.Cc[unix.VQUIT] || key == modes.Cc[unix.VSUSP])
	}
	for rest := p; len(rest) > 0; {
		var err error
		n := slices.IndexFunc(rest, signals)
		if n < 0 {
			n = len(rest)
		}
		if n > 0 {
			_, err = in.file.Write(rest[:n])
		} else {
			n, err = 1, in.signal(rest[0], rest[0] == modes.Cc[unix.VSUSP])
		}
		if err != nil {
			return 0, err
		}
		rest = rest[n:]
	}
	if key := modes.Cc[unix.VSUSP]; key != 0 && slices.Contains(p, key) {
		in.keepAwake()
	}
	return len(p), nil
}

// signal drops what is unread first, as Linux does. In gVisor the key would wait behind it.
func (in *input) signal(key byte, suspends bool) error {
	if suspends {
		pausing.Lock()
		defer pausing.Unlock()
		defer awaitRest(int(in.first.Load()), restPatience)
	}
	in.dropUnread()
	_, err := in.file.Write([]byte{key})
	return err
}

// pour passes the host's stream on, and then its end.
func (in *input) pour(stream io.Reader) {
	if in == nil {
		return
	}
	<-in.primed
	if _, err := io.Copy(in, stream); err != nil {
		_, _ = io.Copy(io.Discard, stream) // the job has closed its input
	}
	if in.terminal() {
		in.keepEnding()
	} else {
		_ = in.file.Close()
	}
}

// keepEnding types Ctrl-D whenever all else has been read, until the command has ended. A terminal
// has no lasting end: the key ends one read, and is lost if the program changes the mode first.
func (in *input) keepEnding() {
	for typed, wait := false, 20*time.Millisecond; ; wait = min(2*wait, time.Second) {
		var unread int
		if use(in.replica, func(fd int) (err error) { unread, err = unix.IoctlGetInt(fd, unix.TIOCINQ); return err }) != nil {
			return
		}
		if unread == 0 {
			if typed {
				in.dropUnread() // gVisor ends no read while another Ctrl-D waits
			}
			_, _ = in.file.Write([]byte{in.modes().Cc[unix.VEOF]})
			typed = true
		}
		time.Sleep(wait)
	}
}

// end comes when the command has exited. The processes that it leaves may still write to its terminal.
func (in *input) end() {
	if in == nil {
		return
	}
	_ = in.file.Close()
	if in.terminal() {
		in.dropUnread() // which ends a write that waits
		_ = in.replica.Close()
	}
}
