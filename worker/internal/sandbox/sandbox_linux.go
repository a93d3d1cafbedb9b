package sandbox

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/hashicorp/yamux"
	"golang.org/x/sys/unix"

	"github.com/airlock/airlock/internal/lane"
	"github.com/airlock/airlock/internal/routine"
	"github.com/airlock/airlock/worker/internal/cgroup"
	"github.com/airlock/airlock/worker/internal/gvtrace"
	"github.com/airlock/airlock/worker/internal/syscalls"
	"github.com/airlock/airlock/worker/internal/wire"
)

// patience bounds each wait for a guest that should answer at once.
const patience = 60 * time.Second

// sandbox is one bubblewrap or runsc process with its guest. It runs jobs one after another.
type sandbox struct {
	manager *Manager
	spec    *Spec
	key     string
	lane    lane.Lane
	id, dir string
	sources []source

	// busy is held by whoever starts, prepares, uses or destroys the sandbox. It guards what follows.
	busy      chan struct{}
	bootErr   error
	bootedAt  time.Time
	prepared  *plan
	parked    bool  // the latest container has a waiting shell
	mounted   *plan // the latest container's, used or not
	watches   int   // what the guest holds of the manager's
	jobs      int
	spin      spinMode
	group     *cgroup.Group
	exited    chan struct{}
	control   net.Conn
	frames    *wire.Reader
	tunnel    *tunnel
	complaint tail

	idleSince time.Time // guarded by Manager.mu
	used      bool      // likewise
	wanted    func()    // likewise; tells a container that waits for a slot to leave its making to the job
	watcher   watcher

	sending sync.Mutex
	encoder *gob.Encoder
}

func (b *sandbox) gvisor() bool { return b.lane == lane.GVisor }

// overhead is roughly the memory of an idle sandbox.
func overhead(in lane.Lane) int64 {
	if in == lane.GVisor {
		return 48 << 20
	}
	return 16 << 20
}

func (b *sandbox) limits() (l cgroup.Limits) {
	if b.spec.Memory > 0 {
		l.Memory = b.spec.Memory + overhead(b.lane)
	}
	// The guest counts the job's processes. This stops a flood between two counts.
	if n := b.spec.Processes; n > 0 && b.gvisor() {
		l.Processes = 8*n + 2048
	} else if n > 0 {
		l.Processes = n + wire.SpareThreads
	}
	return l
}

// socketPair returns the host's end and the guest's.
func socketPair(kind int) (*net.UnixConn, *os.File, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, kind|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, fmt.Errorf("make a socket pair: %w", err)
	}
	ours, theirs := os.NewFile(uintptr(fds[0]), "host"), os.NewFile(uintptr(fds[1]), "guest")
	defer func() { _ = ours.Close() }()
	conn, err := net.FileConn(ours)
	if err != nil {
		return nil, nil, errors.Join(fmt.Errorf("make a socket pair: %w", err), theirs.Close())
	}
	return conn.(*net.UnixConn), theirs, nil
}

// boot starts the sandbox and waits for its guest. After an error it must be destroyed.
func (b *sandbox) boot(ctx context.Context) (err error) {
	boot := &wire.Boot{GVisor: b.gvisor(), Disk: b.spec.Disk, Processes: b.spec.Processes, Memory: b.spec.Memory}
	boot.Bash, boot.Sh = b.spec.shells()
	for freeWalks, steps := range map[bool]*[]wire.Instruction{false: &boot.Filter, true: &boot.WalkFilter} {
		filter := syscalls.Filter{Strict: b.spec.StrictSyscalls, NoSubprocess: !b.spec.Subprocess, Debug: b.gvisor(), Notify: !b.gvisor(), FreeWalks: freeWalks}
		if *steps, err = syscalls.Program(filter); err != nil {
			return err
		}
	}
	if err := b.start(); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, b.kill)()
	_ = b.control.SetReadDeadline(time.Now().Add(routine.StartPatience))
	if err := b.send(wire.Request{Boot: boot}); err != nil {
		return b.explain(err)
	}
	kind, body, err := b.frames.Next()
	if err != nil {
		return b.explain(err)
	}
	if kind != wire.Ready || len(body) != 1 || body[0] != wire.Version {
		return fmt.Errorf("%s is of another version of Airlock; install the two programs together", b.manager.config.Guest)
	}
	b.bootedAt = time.Now()
	if b.gvisor() {
		return b.group.CountMemoryFile("runsc-memory")
	}
	return nil
}

func (b *sandbox) start() (err error) {
	if err := os.MkdirAll(b.dir+"/scratch", 0o700); err != nil {
		return err
	}
	var cmd *exec.Cmd
	var theirs []*os.File
	defer func() {
		for _, f := range theirs {
			_ = f.Close()
		}
	}()
	if b.gvisor() {
		if b.watcher.trace, err = gvtrace.Open(b.dir, wire.GuestPath, b.spec.TraceOpens, b.watcher.report); err != nil {
			return err
		}
		if cmd, err = b.runscCommand(b.watcher.trace.Flags()); err != nil {
			return err
		}
	} else {
		if cmd, err = b.bwrapCommand(); err != nil {
			return err
		}
		conn, file, err := socketPair(unix.SOCK_SEQPACKET)
		if err != nil {
			return err
		}
		cmd.ExtraFiles, theirs = []*os.File{file}, append(theirs, file)
		b.watcher.receiveListeners(conn)
	}

	control, file, err := socketPair(unix.SOCK_STREAM)
	if err != nil {
		return err
	}
	cmd.Stdin, theirs = file, append(theirs, file)
	b.control, b.encoder, b.frames = control, gob.NewEncoder(control), wire.NewReader(control)
	conn, file, err := socketPair(unix.SOCK_STREAM)
	if err != nil {
		return err
	}
	cmd.Stdout, theirs = file, append(theirs, file)
	session, err := yamux.Server(conn, wire.TunnelConfig())
	if err != nil {
		return errors.Join(err, conn.Close())
	}
	b.tunnel = newTunnel(session)

	cmd.Stderr, cmd.Env, cmd.Dir, cmd.WaitDelay = &b.complaint, []string{}, "/", time.Second
	// In a session of its own, a Ctrl-C reaches the worker alone, which then ends its sandboxes in order.
	cmd.SysProcAttr.Setsid, cmd.SysProcAttr.Pdeathsig = true, syscall.SIGKILL
	if b.group, err = b.manager.cgroups.New(b.id, b.limits()); err != nil {
		return err
	}
	if err := b.group.Start(cmd); err != nil {
		return fmt.Errorf("start %s: %w", cmd.Path, err)
	}
	b.exited = make(chan struct{})
	go func() {
		if err := cmd.Wait(); err != nil {
			_, _ = fmt.Fprintf(&b.complaint, " (%v)", err)
		}
		close(b.exited)
	}()
	return nil
}

func (b *sandbox) send(r wire.Request) error {
	b.sending.Lock()
	defer b.sending.Unlock()
	_ = b.control.SetWriteDeadline(time.Now().Add(patience))
	return b.encoder.Encode(r)
}

// prepare has the guest make the next job's container, with a parked shell unless it is to be bare.
func (b *sandbox) prepare(ctx context.Context, p *plan, bare bool) error {
	b.prepared = nil
	bare = bare || p.bare
	if b.parked = b.spec.Shell && !bare; b.parked {
		b.watcher.expectParkedShell()
	}
	defer context.AfterFunc(ctx, b.kill)()
	b.borrowWatches(p)
	request := wire.Request{Prepare: &p.layout, Bare: bare, Same: p.sameContainer(b.mounted), Watches: b.watches}
	var watching []byte
	err := errors.Join(b.control.SetReadDeadline(time.Now().Add(routine.StartPatience)), b.send(request))
	if err == nil {
		var kind wire.Kind
		if kind, watching, err = b.frames.Next(); err == nil && kind != wire.Prepared {
			err = wire.ErrMalformed
		}
	}
	if len(watching) == 0 {
		b.returnWatches()
	}
	if err != nil {
		b.kill() // it may be out of step with the host
		return err
	}
	b.prepared, b.mounted = p, p
	return nil
}

// explain adds what the runtime said to the error of a broken connection.
func (b *sandbox) explain(err error) error {
	select {
	case <-b.exited:
	case <-time.After(time.Second):
	}
	said := b.complaint.String()
	if b.watcher.trace != nil {
		b.manager.config.Log.Debug("a gVisor sandbox ended", "sandbox", b.id, "warnings", b.watcher.trace.Warnings())
	}
	if said != "" {
		return fmt.Errorf("%w: %q", err, said)
	}
	return err
}

// kill ends the sandbox and fails every wait for it. It needs no lock.
func (b *sandbox) kill() {
	_ = b.control.Close()
	_ = b.group.Kill() // destroy reports what will not die
}

// destroy leaves nothing of the sandbox.
func (b *sandbox) destroy() error {
	var err error
	if b.control != nil {
		_ = b.control.Close()
	}
	if b.exited != nil {
		// The guest exits when the host hangs up, and the runtime then reaps its own children.
		select {
		case <-b.exited:
		case <-time.After(2 * time.Second):
		}
	}
	if b.group != nil {
		err = b.group.Remove()
	}
	if b.exited != nil && err == nil {
		<-b.exited
	}
	if b.tunnel != nil {
		_ = b.tunnel.session.Close()
	}
	b.watcher.close()
	b.returnWatches()
	removeControlSocket(b.id)
	return errors.Join(err, removeTree(b.dir))
}

// tail keeps the end of what is written to it.
type tail struct {
	mu   sync.Mutex
	text []byte
}

func (t *tail) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.text = append(t.text, p...)
	t.text = t.text[max(len(t.text)-2048, 0):]
	return len(p), nil
}

func (t *tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return strings.TrimSpace(string(t.text))
}
