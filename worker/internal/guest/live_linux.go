package guest

import (
	"encoding/gob"
	"encoding/json"
	"io"
	"net"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/airlock/airlock/worker/internal/upper"
	"github.com/airlock/airlock/worker/internal/wire"
)

// running is the container whose processes run, for the host's requests that come through the tunnel.
type running struct {
	mu    sync.Mutex // held while one is served
	c     *container
	since time.Time

	files readable
}

// set waits for the request in progress. With nil, later ones are refused.
func (r *running) set(c *container) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.c, r.since = c, time.Now()
}

func (r *running) serve(op wire.Op, argument uint16, stream net.Conn) {
	switch op {
	case wire.ReadFiles:
		r.files.serve(stream)
		return
	case wire.Follow:
		r.follow(int(argument), stream)
		return
	case wire.Input, wire.Resize, wire.Signal, wire.Unechoed:
		r.control(op, stream)
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.c == nil {
		return
	}
	switch op {
	case wire.ListProcesses:
		_ = json.NewEncoder(stream).Encode(r.c.listProcesses())
	case wire.Checkpoint, wire.Share:
		r.c.checkpoint(int(argument), op == wire.Checkpoint, stream)
	case wire.Mirror:
		var updates wire.Updates
		if gob.NewDecoder(stream).Decode(&updates) == nil {
			_, _ = stream.Write(r.c.mirror(updates))
		}
	}
}

// tracked returns a mount's upper directory with a baseline, or nil if it has no such directory.
func (c *container) tracked(mount int) *upperDir {
	i := slices.IndexFunc(c.uppers, func(u upperDir) bool { return u.mount == mount })
	if i < 0 {
		return nil
	}
	u := &c.uppers[i]
	if u.baseline == nil {
		u.baseline = upper.NewBaseline(u.dir, u.mode)
	}
	return u
}

func (c *container) checkpoint(mount int, paused bool, w io.Writer) {
	u := c.tracked(mount)
	if u == nil || !u.baseline.Outdated() {
		_, _ = w.Write([]byte{0})
		return
	}
	if paused {
		defer pause()()
	}
	_, _ = w.Write([]byte{1})
	u.write(w, c.layout.Mounts[mount])
}

// readProc returns the start of a file in the job's /proc, or nothing.
func (c *container) readProc(name string) []byte { return readStart(c.proc, name) }

func readStart(dir int, name string) []byte {
	fd, err := unix.Openat(dir, name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	defer closeFD(&fd)
	buf := make([]byte, wire.MaxCommand)
	return buf[:readSome(fd, buf)]
}

// outlived counts the processes that are left once those on their way out have had a moment to go.
func (c *container) outlived() uint32 {
	left := len(c.processes())
	for try := 0; left > 0 && try < 4; try++ {
		time.Sleep(10 * time.Millisecond)
		left = len(c.processes())
	}
	return uint32(left)
}

// linger reports the command's end and its changes, and then waits for the processes that it has left.
func (g *guest) linger(c *container, job *wire.Run, proc *process, exit wire.Exit) {
	g.running.set(nil)
	resume := pause()
	for _, u := range c.uppers {
		c.tracked(u.mount)
	}
	g.sendExit(c, job, wire.Lingers, exit)
	g.sendResults(c, job, true)
	_ = g.out.Flush()
	resume()
	g.running.set(c)
	for started := time.Now(); len(c.processes()) > 0; {
		began, lookEvery := time.Now(), lookAgain(started, true)
		g.relay(proc, lookEvery)
		_ = g.out.Flush()
		time.Sleep(lookEvery - time.Since(began))
	}
}
