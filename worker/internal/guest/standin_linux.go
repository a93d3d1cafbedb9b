package guest

import (
	"bytes"
	"io"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/airlock/airlock/worker/internal/wire"
)

// A session's background processes live in other sandboxes. So that ps, pkill and `kill $(cat pid)` work all
// the same, a command gets a stand-in for each: an idle process with the same name, command line and, where it
// is free, id. The signal that ends a stand-in is passed on, and it ends with its process. It runs no
// program, holds no descriptor but a pipe and cannot be traced, so a job gains nothing by it.

const (
	// maxMatchedID bounds the work of using up the ids before a stand-in's.
	maxMatchedID = 2000
	// signalPatience is how long a command's end waits for a process to act on a signal.
	signalPatience = 2 * time.Second
)

// commandLine is the memory in which the kernel finds the guest's arguments, and a copy's.
var commandLine = sync.OnceValue(func() []byte {
	size := 0
	for _, arg := range os.Args {
		size += len(arg) + 1
	}
	return unsafe.Slice(unsafe.StringData(os.Args[0]), size)
})

// setCommandLine ends the memory with something other than NUL, so that the kernel stops at the first one.
func setCommandLine(text string) {
	memory := commandLine()
	memory[copy(memory[:len(memory)-2], text)], memory[len(memory)-1] = 0, ' '
}

// startStandIns must come before anything but a parked shell has taken an id. stop returns once their signals have arrived.
func (g *guest) startStandIns(c *container, processes []wire.Process, kill *killSwitch) (stop func()) {
	next := 2
	if c.shell != nil {
		next++
	}
	var matched, others []int
	for i, p := range processes { // which come by id
		if last := len(matched) - 1; p.ID > 2 && p.ID <= maxMatchedID && (last < 0 || p.ID > processes[matched[last]].ID) {
			matched = append(matched, i)
		} else {
			others = append(others, i)
		}
	}
	over := make(chan struct{})
	var all sync.WaitGroup
	for _, i := range slices.Concat(matched, others) {
		want := 3 // the same with and without a parked shell
		if slices.Contains(matched, i) {
			want = int(processes[i].ID)
		}
		var pid, hold int
		var err error
		c.inside(func() {
			for ; next < want && err == nil; next++ {
				err = runCalls(new(program))
			}
			if err == nil {
				pid, hold, err = startStandIn(processes[i])
			}
		})
		if err != nil {
			break // the command runs without the rest
		}
		c.standIns = append(c.standIns, strconv.Itoa(next))
		next++
		all.Go(func() { g.standIn(i, pid, hold, over, kill) })
	}
	return sync.OnceFunc(func() {
		close(over)
		all.Wait()
	})
}

// runCalls runs a program to its end. It must be called inside.
func runCalls(p *program) error {
	defer p.release()
	pid, err := p.start(0)
	if err == nil {
		reap(pid)
	}
	return err
}

// startStandIn must be called inside. The process exits when hold is closed.
func startStandIn(of wire.Process) (pid, hold int, err error) {
	held, err := newPipe()
	if err != nil {
		return 0, 0, err
	}
	ready, err := newPipe()
	defer closeFD(&held.r, &ready.r, &ready.w)
	p := &program{copied: true}
	defer p.release()
	p.add(unix.SYS_PRCTL, unix.PR_SET_DUMPABLE, 0)
	p.add(unix.SYS_PRCTL, unix.PR_SET_NAME, p.text(of.Name))
	p.add(unix.SYS_SETSID)
	const standard = 31
	for signal := uintptr(1); signal <= standard; signal++ {
		if signal != uintptr(unix.SIGKILL) && signal != uintptr(unix.SIGSTOP) {
			p.add(unix.SYS_RT_SIGACTION, signal, pin(p, &[4]uintptr{}), 0, 8)
		}
	}
	p.add(unix.SYS_RT_SIGPROCMASK, unix.SIG_UNBLOCK, pin(p, new(uint64(1<<standard-1))), 0, 8)
	arrange(p, []int{held.r})
	p.add(unix.SYS_READ, 0, pin(p, new(byte)), 1)
	if err == nil {
		setCommandLine(of.Command)
		pid, err = p.start(0)
		setCommandLine(wire.GuestPath)
	}
	if err != nil {
		closeFD(&held.w)
		return 0, 0, err
	}
	closeFD(&ready.w)
	readSome(ready.r, make([]byte, 1))
	return pid, held.w, nil
}

// standIn ties one stand-in to its process, until either has ended or the command is over.
func (g *guest) standIn(index, pid, hold int, over <-chan struct{}, kill *killSwitch) {
	code, gone := make(chan uint8, 1), make(chan struct{})
	pidfd, _ := unix.PidfdOpen(pid, 0) // without one, the signals below have no effect
	defer closeFD(&pidfd, &hold)
	go func() { code <- reap(pid) }()
	stream, err := wire.Open(g.tunnels.session, wire.Follow, uint16(index))
	if err == nil {
		defer func() { _ = stream.Close() }()
	}
	go func() {
		defer close(gone)
		if err == nil {
			_, _ = io.Copy(io.Discard, stream)
		}
	}()
	var exit uint8
	select {
	case exit = <-code:
	case <-gone:
	case <-over:
	}
	if exit == 0 {
		// A signal that is on its way still ends it first. The job may have stopped it, and may go on doing so.
		closeFD(&hold)
		_ = unix.PidfdSendSignal(pidfd, unix.SIGCONT, nil, 0)
		select {
		case exit = <-code:
		case <-time.After(signalPatience):
			_ = unix.PidfdSendSignal(pidfd, unix.SIGKILL, nil, 0)
			<-code
			return
		}
	}
	// Ending the job kills its stand-ins too, which is not meant for their processes.
	if exit > 128 && !kill.wasThrown() && err == nil {
		_, _ = stream.Write([]byte{exit - 128})
		select {
		case <-gone:
		case <-time.After(2 * signalPatience):
		}
	}
}

func (k *killSwitch) wasThrown() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.thrown
}

func (c *container) listProcesses() (list []wire.Process) {
	for _, id := range c.processes() {
		number, err := strconv.ParseUint(id, 10, 16)
		command := strings.TrimSpace(string(bytes.ReplaceAll(c.readProc(id+"/cmdline"), []byte{0}, []byte{' '})))
		if err == nil && command != "" && !slices.Contains(c.standIns, id) && len(list) < wire.MaxProcesses {
			list = append(list, wire.Process{ID: uint16(number), Name: strings.TrimSpace(string(c.readProc(id + "/comm"))), Command: command})
		}
	}
	return list
}

// follow is the process's side of wire.Follow.
func (r *running) follow(id int, stream net.Conn) {
	// with calls f if the process still runs, in the same job.
	var first *container
	with := func(f func(*container)) bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		if first == nil {
			first = r.c
		}
		if r.c == nil || r.c != first || id < 2 || len(r.c.readProc(strconv.Itoa(id)+"/cmdline")) == 0 {
			return false
		}
		f(r.c)
		return true
	}
	runs := func() bool { return with(func(*container) {}) }
	var signal [1]byte
	for n := 0; n == 0; {
		_ = stream.SetReadDeadline(time.Now().Add(200 * time.Millisecond))
		var err error
		if n, err = stream.Read(signal[:]); err != nil && !os.IsTimeout(err) || n == 0 && !runs() {
			return
		}
	}
	with(func(c *container) {
		p := new(program)
		p.add(unix.SYS_KILL, uintptr(id), uintptr(signal[0]))
		c.inside(func() { _ = runCalls(p) }) // only there does the id name the process
	})
	for deadline := time.Now().Add(signalPatience); runs() && time.Now().Before(deadline); {
		time.Sleep(10 * time.Millisecond)
	}
}
