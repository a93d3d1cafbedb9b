package guest

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/airlock/airlock/worker/internal/wire"
)

// A signal waits restPatience for a busy job. One that has just started is most likely forking, and gets startPatience from its start.
const restPatience, startPatience = 100 * time.Millisecond, time.Second

// control serves wire.Input, wire.Resize, wire.Signal and wire.Unechoed.
func (r *running) control(op wire.Op, stream net.Conn) {
	r.mu.Lock()
	c, began := r.c, r.since
	r.mu.Unlock()
	if c == nil {
		return
	}
	awaitExec(c.first)
	var argument wire.Argument
	if _, err := stream.Write([]byte{1}); err != nil || binary.Read(stream, binary.BigEndian, &argument) != nil {
		return
	}
	if op == wire.Signal && unix.Signal(argument[0]) != unix.SIGKILL {
		// A child misses a signal that comes between its shell's fork and its own exec, and the shell may then wait for it.
		awaitRest(c.first, max(time.Until(began.Add(startPatience)), restPatience))
	}
	r.mu.Lock() // so that no signal falls into a pause
	same, answer := r.c == c, byte(0)
	switch {
	case same && op == wire.Unechoed && c.input.modes().Lflag&(unix.ICANON|unix.ECHO) == unix.ICANON:
		answer = 1
	case same && op == wire.Signal:
		c.signal(unix.Signal(argument[0]))
	case same && op == wire.Resize:
		c.input.resize(wire.Window{Columns: argument[0], Rows: argument[1]})
	}
	r.mu.Unlock()
	if !same {
		return
	}
	if _, err := stream.Write([]byte{answer}); err == nil && op == wire.Input {
		c.input.pour(stream)
	}
}

// awaitExec waits until a new process runs its own program. Before that it has the guest's signal handlers, and no terminal.
func awaitExec(pid int) {
	for deadline := time.Now().Add(signalPatience); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		if command, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/cmdline"); !bytes.HasPrefix(command, []byte(wire.GuestPath)) {
			return
		}
	}
}

// task is a process of the sandbox, by the ids that the guest knows.
type task struct {
	id, parent, group int
	state             rune
}

func (t task) stopped() bool { return t.state == 'T' || t.state == 't' }
func (t task) busy() bool    { return t.state == 'R' || t.state == 'D' }
func (t task) active() bool  { return !t.stopped() && t.state != 'Z' && t.state != 'X' }

// tasks lists all processes but the guest. A sandbox has one job.
func tasks() (list []task) {
	for dir, name := range entries(unix.AT_FDCWD, "/proc") {
		if id, _ := strconv.Atoi(name); id > 1 {
			t, stat := task{id: id}, readStart(dir, name+"/stat")
			if _, err := fmt.Sscanf(string(stat[bytes.LastIndexByte(stat, ')')+1:]), " %c %d %d", &t.state, &t.parent, &t.group); err == nil {
				list = append(list, t)
			}
		}
	}
	return list
}

// jobTasks lists the process first and all that the job has started. The guest's other children are the init and the stand-ins.
func jobTasks(first int) []task {
	return slices.DeleteFunc(tasks(), func(t task) bool { return t.id != first && t.parent <= 1 })
}

// awaitRest waits until the job's processes all sleep, for so long at most.
func awaitRest(first int, patience time.Duration) {
	var last []task
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(2 * time.Millisecond) {
		now := jobTasks(first)
		if last != nil && slices.Equal(now, last) && !slices.ContainsFunc(now, task.busy) {
			return
		}
		last = append([]task{}, now...)
	}
}

// signal goes to whole process groups. The first process has it first, or a script could go on to its next command.
func (c *container) signal(number unix.Signal) {
	if number == unix.SIGKILL {
		c.kill.throw(wire.NoLimit)
		return
	}
	var groups []int
	for _, t := range jobTasks(c.first) {
		if t.id == c.first {
			groups = slices.Insert(groups, 0, t.group)
		} else {
			groups = append(groups, t.group)
		}
	}
	for i, group := range groups {
		if group > 1 && !slices.Contains(groups[:i], group) {
			_ = unix.Kill(-group, number)
		}
	}
}

// pausing is held during a pause, whose end would cancel a suspension that fell into it.
var pausing sync.Mutex

// pause stops the job's processes, so that its files are read as they were at one moment.
// A job can resist that, and then gets a torn change set, which meets the gate like any other.
//
// A process is stopped after its parent and goes on before it, or a shell would take it for suspended. One that is suspended stays so.
func pause() (resume func()) {
	const inOrder, inAll = 300 * time.Millisecond, 500 * time.Millisecond
	pausing.Lock()
	var paused []int
	for began := time.Now(); ; time.Sleep(time.Millisecond) {
		all, active, taken := tasks(), map[int]bool{}, time.Since(began)
		for _, t := range all {
			if t.active() {
				active[t.id] = true
			}
		}
		for _, t := range all {
			if !t.stopped() && (!active[t.parent] || taken > inOrder) && !slices.Contains(paused, t.id) {
				_ = unix.Kill(t.id, unix.SIGSTOP)
				paused = append(paused, t.id)
			}
		}
		if len(active) == 0 || taken > inAll {
			break
		}
	}
	return func() {
		defer pausing.Unlock()
		for _, id := range slices.Backward(paused) {
			_ = unix.Kill(id, unix.SIGCONT)
		}
	}
}
