package gvtrace

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/airlock/airlock/worker/internal/syscalls"
)

const (
	maxPacket = 256 << 10
	pipeSize  = 256 << 10
	// maxPackets is more than a socket holds, and keeps a sandbox that never stops from holding Sync up.
	maxPackets = 1 << 16
	// gather lets messages pile up between reads: waking for each would cost the job more than sending it.
	gather = 2 * time.Millisecond
)

// ErrNoTrace says that the sandbox has not connected, or has gone, so its events may be incomplete.
var ErrNoTrace = errors.New("gVisor's trace is not connected")

// Tracer reads the activity of one sandbox. It is safe for concurrent use.
type Tracer struct {
	flags, files []string
	done         chan struct{}
	closing      sync.Once
	stop, log    int // descriptors: an eventfd, and the log's pipe

	mu             sync.Mutex
	listener, conn int // -1 when absent
	greeted        bool
	closed         bool
	decoder        *decoder
	packet, chunk  []byte
}

// Open makes the sandbox's endpoints in dir, which is private and is not mounted in any sandbox. guest is
// the guest program's path inside the sandbox. Without allOpens, a regular file that was opened for reading may get no event.
//
// report gets the job's events one at a time. It must not call the Tracer, and the job waits if it is slow.
func Open(dir, guest string, allOpens bool, report func(syscalls.Event)) (*Tracer, error) {
	t := &Tracer{
		stop: -1, log: -1, listener: -1, conn: -1, done: make(chan struct{}),
		decoder: newDecoder(guest, report), packet: make([]byte, maxPacket), chunk: make([]byte, 32<<10),
	}
	t.decoder.readLog = t.readLog
	if err := t.open(dir, allOpens); err != nil {
		t.release()
		return nil, fmt.Errorf("set up gVisor's trace in %s: %w", dir, err)
	}
	go t.run()
	return t, nil
}

func (t *Tracer) open(dir string, allOpens bool) (err error) {
	if dir, err = filepath.Abs(dir); err != nil {
		return err
	}
	endpoint, logPath, configPath := filepath.Join(dir, "trace.sock"), filepath.Join(dir, "trace.log"), filepath.Join(dir, "trace.json")
	if err = unix.Mkfifo(logPath, 0o600); err != nil {
		return err
	}
	t.files = []string{endpoint, logPath, configPath}
	// Being a writer too, this end never sees the pipe closed.
	if t.log, err = unix.Open(logPath, unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0); err != nil {
		return err
	}
	_, _ = unix.FcntlInt(uintptr(t.log), unix.F_SETPIPE_SZ, pipeSize) // a smaller pipe is only slower
	if t.stop, err = unix.Eventfd(0, unix.EFD_CLOEXEC); err != nil {
		return err
	}
	if t.listener, err = unix.Socket(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0); err != nil {
		return err
	}
	if len(endpoint) >= len(unix.RawSockaddrUnix{}.Path) {
		endpoint = "@airlock-trace-" + rand.Text()
	}
	if err = errors.Join(unix.Bind(t.listener, &unix.SockaddrUnix{Name: endpoint}), unix.Listen(t.listener, 8)); err != nil {
		return err
	}
	config, err := podInitConfig(endpoint, allOpens)
	if err != nil {
		return err
	}
	var logged []string
	for _, c := range t.decoder.calls {
		logged = append(logged, c.Name)
	}
	t.flags = []string{
		"--pod-init-config=" + configPath, "--strace", "--strace-syscalls=" + strings.Join(logged, ","),
		"--debug", "--debug-command=boot", "--debug-log-format=json", "--debug-log=" + logPath,
	}
	return os.WriteFile(configPath, config, 0o600)
}

// Flags go before the runsc command that makes the sandbox.
func (t *Tracer) Flags() []string { return slices.Clone(t.flags) }

// Sync is the barrier: when it returns, every call that had returned in the sandbox has been reported. Call
// it once the job's processes are gone. It counts the events lost since the last Sync. gVisor tells of a loss
// with its next point, so have the guest open a file after the job. With [ErrNoTrace] the count still holds.
func (t *Tracer) Sync() (dropped int64, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed {
		return 0, ErrNoTrace
	}
	t.drain()
	if t.conn < 0 || !t.greeted {
		err = ErrNoTrace
	}
	return t.decoder.endJob(), err
}

// Await returns once every call that has returned in the sandbox has been reported. Unlike Sync, it leaves the job's state alone.
func (t *Tracer) Await() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.closed {
		t.drain()
	}
}

// Warnings is the end of what the sandbox's kernel has complained of, a crash included. It is untrusted
// text, for the operator's log.
func (t *Tracer) Warnings() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.closed {
		t.readLog()
	}
	// A crash is plain text after the last record.
	_, crash, _ := strings.Cut(string(t.decoder.log.unread), "\n")
	return string(t.decoder.log.warnings) + crash[:min(len(crash), maxWarnings)]
}

// Close stops reading and removes the endpoints. No event is reported after it. It may be called again.
func (t *Tracer) Close() {
	t.closing.Do(func() {
		_, _ = unix.Write(t.stop, []byte{1, 0, 0, 0, 0, 0, 0, 0})
		<-t.done
		t.mu.Lock()
		defer t.mu.Unlock()
		t.closed = true
		t.release()
	})
}

func (t *Tracer) release() {
	for _, fd := range []*int{&t.stop, &t.log, &t.listener, &t.conn} {
		closeFD(fd)
	}
	for _, name := range t.files {
		_ = os.Remove(name)
	}
}

func closeFD(fd *int) {
	if *fd >= 0 {
		_ = unix.Close(*fd)
		*fd = -1
	}
}

func (t *Tracer) run() {
	defer close(t.done)
	for {
		t.mu.Lock()
		t.accept()
		t.drain()
		var polled []unix.PollFd
		for _, fd := range []int{t.stop, t.log, t.listener, t.conn} {
			polled = append(polled, unix.PollFd{Fd: int32(fd), Events: unix.POLLIN})
		}
		greeted, more := t.greeted, len(t.decoder.log.refused) > 0
		t.mu.Unlock()
		var timeout *unix.Timespec
		if more {
			timeout = &unix.Timespec{}
		}
		_, _ = unix.Ppoll(polled, timeout, nil)
		if polled[0].Revents != 0 {
			return
		}
		if greeted {
			time.Sleep(gather)
		}
	}
}

func (t *Tracer) drain() {
	t.readLog()
	// Whatever led to these refusals is in the socket by now, so they follow it.
	refused := len(t.decoder.log.refused)
	t.readSink()
	t.decoder.flushRefusals(refused)
}

// accept takes the first connection of this user, and no other ever: anyone can reach an abstract socket.
func (t *Tracer) accept() {
	if t.listener < 0 {
		return
	}
	fd, _, err := unix.Accept4(t.listener, unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC)
	if err != nil {
		return
	}
	if peer, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED); err != nil || int(peer.Uid) != os.Geteuid() {
		_ = unix.Close(fd)
		return
	}
	t.conn = fd
	closeFD(&t.listener)
}

func (t *Tracer) readLog() {
	for range pipeSize / len(t.chunk) {
		n, _ := unix.Read(t.log, t.chunk)
		if n > 0 {
			t.decoder.log.feed(t.chunk[:n])
		}
		if n < len(t.chunk) {
			return
		}
	}
}

func (t *Tracer) readSink() {
	for i := 0; t.conn >= 0 && i < maxPackets; i++ {
		// Without room for control data, the kernel discards any descriptor that the sandbox sends.
		n, _, err := unix.Recvfrom(t.conn, t.packet, unix.MSG_TRUNC)
		switch {
		case errors.Is(err, unix.EAGAIN):
			return
		case err != nil || n == 0:
			closeFD(&t.conn)
		case !t.greeted:
			const handshakeVersion1 = "\x08\x01"
			if t.greeted = unix.Send(t.conn, []byte(handshakeVersion1), unix.MSG_NOSIGNAL) == nil; !t.greeted {
				closeFD(&t.conn)
			}
		case n > len(t.packet):
			t.decoder.dropped++
		default:
			t.decoder.packet(t.packet[:n])
		}
	}
}
