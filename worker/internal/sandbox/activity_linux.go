package sandbox

import (
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/airlock/airlock/internal/work"
	airlockv1 "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/gvtrace"
	"github.com/airlock/airlock/worker/internal/syscalls"
	"github.com/airlock/airlock/worker/internal/wire"
)

// watcher turns a sandbox's events, from either lane, into its running job's activity.
type watcher struct {
	trace   *gvtrace.Tracer // in the gVisor lane
	dropped atomic.Int64    // by the trace, up to the last drain

	socket    *net.UnixConn // in the namespace lane, for the listeners
	received  chan struct{} // closed when no more can come
	listening sync.Mutex
	listener  *syscalls.Listener

	mu      sync.Mutex // guards what follows, and orders the calls of Job.Activity
	parked  int        // shells started ahead whose exec is still to come
	spec    *Spec
	job     *Job
	plan    *plan
	written *writtenFiles
	// A script's shell is announced, since it may have started before the job.
	// If it was started for the job after all, that exec is left out.
	announced, sawShell bool
}

// receiveListeners serves the seccomp listener that each job's first process sends.
func (w *watcher) receiveListeners(socket *net.UnixConn) {
	w.socket, w.received = socket, make(chan struct{})
	go func() {
		defer close(w.received)
		for rights := make([]byte, unix.CmsgSpace(4)); ; {
			n, size, _, _, err := socket.ReadMsgUnix(make([]byte, 1), rights)
			if err != nil || n == 0 {
				return
			}
			messages, _ := unix.ParseSocketControlMessage(rights[:size])
			for _, m := range messages {
				fds, _ := unix.ParseUnixRights(&m)
				for _, fd := range fds {
					w.swapListener(fd)
				}
			}
		}
	}()
}

// swapListener closes the listener, whose processes are dead by now, and serves fd unless it is -1.
func (w *watcher) swapListener(fd int) (dropped int64) {
	w.listening.Lock()
	defer w.listening.Unlock()
	if w.listener != nil {
		dropped, w.listener = w.listener.Close(), nil
	}
	if fd >= 0 {
		w.listener, _ = syscalls.Listen(fd, w.before, w.report) // without one, the job's exec fails
	}
	return dropped
}

// flush waits for the last of a job's events, and counts those that were lost.
func (w *watcher) flush(alive bool) int64 {
	if w.trace == nil {
		return w.swapListener(-1)
	}
	dropped, err := w.trace.Sync()
	if err != nil && alive {
		dropped = max(dropped, 1)
	}
	return dropped + w.dropped.Swap(0)
}

func (w *watcher) close() {
	if w.trace != nil {
		w.trace.Close()
	}
	if w.socket != nil {
		_ = w.socket.Close()
		<-w.received
		w.swapListener(-1)
	}
}

func (w *watcher) expectParkedShell() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.parked++
}

// startJob directs events to a job, or to nobody if it is nil. A direct job may have no shell to announce.
func (w *watcher) startJob(spec *Spec, job *Job, plan *plan, written *writtenFiles, direct bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	direct = direct || plan != nil && plan.bare // its shell's own start is seen
	w.spec, w.job, w.plan, w.written, w.announced, w.sawShell = spec, job, plan, written, direct, direct
}

func (w *watcher) announce() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.announceLocked()
}

func (w *watcher) shellArgs() []string {
	return syscalls.ClipArgs([]string{"bash", "-c", w.job.Script})
}

func (w *watcher) announceLocked() {
	if !w.announced && w.job.Script != "" && w.job.Activity != nil {
		w.announced = true
		w.emit(syscalls.Event{Kind: syscalls.Exec, Target: bashPath, Argv: w.shellArgs()}, syscalls.Judgement{Layer: airlockv1.LayerSubprocess})
	}
}

func (w *watcher) before(e syscalls.Event) {
	if e.Kind == syscalls.Delete || e.Kind == syscalls.Write && !e.Appends {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.written.rescue(e)
	}
}

func (w *watcher) report(e syscalls.Event) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if e.Kind == syscalls.Exec && w.parked > 0 && len(e.Argv) > 2 && strings.HasPrefix(e.Argv[2], wire.ParkedScript) {
		w.parked--
		return
	}
	w.written.observe(e)
	if e.Kind == syscalls.Content || w.job == nil || w.job.Activity == nil {
		return
	}
	if e.Kind == syscalls.Exec && !w.sawShell && w.job.Script != "" {
		if w.sawShell = true; slices.Equal(e.Argv, w.shellArgs()) {
			return
		}
	}
	if reachesService(w.job.Services, e) {
		return
	}
	var j syscalls.Judgement
	if e.Kind != syscalls.Bind {
		j = syscalls.Judge(syscalls.Explain(e, w.plan.view, os.Readlink), w.plan.view)
	}
	if w.job.Event != nil {
		w.job.Event(e, j)
	}
	if j.Blocked && slices.Contains(w.plan.shells, e.Target) {
		j = syscalls.Judgement{Blocked: true, Layer: airlockv1.LayerSubprocess, Detail: "no shell", Notable: j.Notable}
	}
	if j.Blocked && e.Kind == syscalls.Open && j.Denied == e.Target {
		// A program that walks a tree opens each directory. That is not an attempt to read the files in it.
		if info, err := os.Stat(e.Target); err == nil && info.IsDir() {
			j.Rule, j.Detail = work.RuleDenyListing, j.Detail+", listing it"
		}
	}
	if j.Notable || w.spec.TraceOpens && e.Kind != syscalls.Bind {
		w.announceLocked()
		w.emit(e, j)
	}
}

func (w *watcher) emit(e syscalls.Event, j syscalls.Judgement) {
	valid := func(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }
	a := &airlockv1.Activity{
		Agent: w.spec.Agent, Time: timestamppb.Now(), Kind: string(e.Kind), Layer: j.Layer, Blocked: j.Blocked,
		Target: valid(e.Target), Detail: valid(j.Detail), Rule: string(j.Rule),
	}
	for _, arg := range e.Argv {
		a.Args = append(a.Args, valid(arg))
	}
	if e.To != "" {
		a.Args = append(a.Args, valid(e.To))
	}
	w.job.Activity(a)
}
