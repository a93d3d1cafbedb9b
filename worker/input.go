//go:build linux

package worker

import (
	"cmp"
	"context"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/routine"
	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/internal/work"
	pb "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/capture"
	"github.com/airlock/airlock/worker/internal/sandbox"
)

const (
	// controlWait is how long a verb waits for the job to start, and then for it to read.
	controlWait = 3 * time.Second
	// maxInput bounds what one job's input and signals add to the event log. Each verb counts for eventSize more.
	maxInput, eventSize = 64 << 20, 256
	// unfinishedFor is how long a line that has not ended stays out of the audit. The event log has it meanwhile.
	unfinishedFor = 5 * time.Second
	// maxKeys is how many verbs back a repeat is recognised.
	maxKeys = 256
)

// controls are an agent's hold on its running command: input, the window and signals.
// Neither input nor a signal reaches the job before it is on record.
type controls struct {
	w        *worker
	run      *run
	recorder *recorder
	running  sandbox.Running
	// live is nil without a session.
	live *live

	// turn is held from a piece's recording until the sandbox has taken it. It guards stdin and closed.
	turn   chan struct{}
	stdin  io.WriteCloser
	closed bool

	mu           sync.Mutex // guards what follows
	transcript   capture.Transcript
	typist       string
	idle         *time.Timer
	keys         []string
	events, size int64
	ended        bool
}

// offerControls lets the agent reach a segment whose processes run.
func (w *worker) offerControls(s *segment, running sandbox.Running, l *live) {
	s.run.controls.Store(&controls{w: w, run: s.run, recorder: s.recorder, running: running, live: l, turn: make(chan struct{}, 1)})
}

// control serves the verbs input, resize and signal. The monitor has checked who asks, and names the run.
func (w *worker) control(ctx context.Context, f *work.Forward) (*pb.Chunk, error) {
	q := f.GetRequest()
	c, err := w.controlsOf(ctx, q.GetId())
	switch {
	case err != nil:
	case protocol.Verb(f.Verb) == protocol.VerbInput:
		err = c.input(ctx, f)
	case protocol.Verb(f.Verb) == protocol.VerbSignal:
		err = c.signal(ctx, f)
	case c.running.Resize(windowOf(q.Columns, q.Rows)) != nil:
		err = c.notRunning()
	}
	return &pb.Chunk{}, err
}

func (w *worker) controlsOf(ctx context.Context, name string) (*controls, error) {
	for began := time.Now(); ; {
		w.mu.Lock()
		r := w.runs[name]
		w.mu.Unlock()
		if r == nil {
			return nil, work.NotRunning(record.JobOf(name))
		}
		if c := r.controls.Load(); c != nil {
			return c, nil
		}
		if time.Since(began) > controlWait || !routine.Sleep(ctx, 5*time.Millisecond) {
			return nil, work.NotStarted(record.JobOf(name))
		}
	}
}

func windowOf(columns, rows int32) sandbox.Window {
	return sandbox.Window{Columns: uint16(cmp.Or(columns, 80)), Rows: uint16(cmp.Or(rows, 24))}
}

// giveInput adds a request's terminal or open pipe to its command.
func giveInput(c *sandbox.Job, q *pb.Request) {
	if c.OpenStdin = protocol.Interactive(q); q.Tty {
		c.Terminal, c.Env = new(windowOf(q.Columns, q.Rows)), append([]string{"TERM=xterm-256color"}, c.Env...)
	}
}

func (c *controls) notRunning() error { return work.NotRunning(record.JobOf(c.run.name)) }

func (c *controls) input(ctx context.Context, f *work.Forward) error {
	select {
	case c.turn <- struct{}{}:
	case <-time.After(controlWait):
		return protocol.Retryable(pb.CodeBacklogFull, 100*time.Millisecond, "job %s has not read its earlier input; try again", record.JobOf(c.run.name))
	}
	deliver, err := c.accept(ctx, f)
	if !deliver {
		<-c.turn
		return err
	}
	go func() {
		defer func() { <-c.turn }()
		// Either fails only once the job has ended.
		if _, _ = c.stdin.Write(f.Request.Data); f.Request.Close {
			_ = c.stdin.Close()
		}
	}()
	return nil
}

// accept records a piece of input, and reports whether it is to be delivered. It needs c.turn.
func (c *controls) accept(ctx context.Context, f *work.Forward) (bool, error) {
	q := f.Request
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.repeats(q), c.closed && len(q.Data) == 0:
		return false, nil
	case c.closed:
		return false, protocol.Refusal(pb.CodeWrongState, "the input of job %s has been closed", record.JobOf(c.run.name))
	case c.stdin == nil:
		stdin, err := c.running.OpenInput()
		if err != nil {
			return false, c.notRunning()
		}
		c.stdin = stdin
	}
	unechoed, err := c.running.TakesPassword()
	if err != nil {
		return false, c.notRunning() // its last prompt may have been for a password
	}
	next, kept := c.transcript.With(q.Data, unechoed, capture.AsksPassword(c.recorder.stdout.Prompt(), c.recorder.stderr.Prompt()))
	next, lines := c.linesOf(next, q.Close, f.User)
	if q.Close {
		lines = append(lines, c.activity(work.KindInput, "", "closed by "+f.User))
	}
	if err := c.recordVerb(ctx, q, kept, lines); err != nil {
		return false, err
	}
	c.transcript, c.typist, c.closed = next, f.User, q.Close
	if c.idle == nil {
		c.idle = time.AfterFunc(unfinishedFor, func() { c.flush(false) })
	}
	c.idle.Reset(unfinishedFor)
	c.live.noteInput(len(lines) > 0)
	return true, nil
}

func (c *controls) signal(ctx context.Context, f *work.Forward) error {
	name := "SIG" + strings.TrimPrefix(strings.ToUpper(f.Request.Signal), "SIG")
	number := unix.SignalNum(name)
	if number == 0 {
		return protocol.Refusal(pb.CodeInvalidRequest, "signal is %q; use a name such as INT, TERM or KILL", text.Clip(f.Request.Signal, 40))
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.repeats(f.Request) {
		return nil
	}
	if err := c.recordVerb(ctx, f.Request, nil, []*pb.Activity{c.activity(work.KindSignal, name, "sent by "+f.User)}); err != nil {
		return err
	}
	if c.running.Signal(number) != nil {
		return c.notRunning()
	}
	return nil
}

func (c *controls) repeats(q *pb.JobRequest) bool {
	return q.IdempotencyKey != "" && slices.Contains(c.keys, q.IdempotencyKey)
}

func (c *controls) linesOf(t capture.Transcript, all bool, typist string) (_ capture.Transcript, lines []*pb.Activity) {
	t, texts := t.Lines(all, c.recorder.masking.current(), c.recorder.variables)
	for _, line := range texts {
		lines = append(lines, c.activity(work.KindInput, line, "sent by "+typist))
	}
	return t, lines
}

func (c *controls) activity(kind, target, detail string) *pb.Activity {
	return &pb.Activity{
		JobId: record.JobOf(c.run.name), Agent: c.run.agent, Time: timestamppb.Now(), Kind: kind, Layer: pb.LayerSubprocess, Target: target, Detail: detail,
	}
}

// recordVerb records what is kept of its input. It needs c.mu.
func (c *controls) recordVerb(ctx context.Context, q *pb.JobRequest, kept []byte, activity []*pb.Activity) error {
	size := c.size + int64(len(kept)) + eventSize
	switch {
	case c.ended:
		return c.notRunning()
	// There is room left to close the input, and to signal the job.
	case size > maxInput && len(kept) > 0, size > maxInput+maxKeys*eventSize:
		return protocol.Refusal(pb.CodeTooLarge, "job %s has had the %s of input that one job can have; put large input in a file",
			record.JobOf(c.run.name), text.Bytes(maxInput))
	}
	if len(kept) > 0 || len(activity) > 0 { // an event for each hidden key would tell how many there were
		if err := c.record(ctx, kept, activity); err != nil {
			return err
		}
	}
	c.size, c.keys = size, append(c.keys[max(len(c.keys)+1-maxKeys, 0):], q.IdempotencyKey)
	return nil
}

// record returns once the event is on disk. It needs c.mu.
func (c *controls) record(ctx context.Context, input []byte, activity []*pb.Activity) error {
	ctx, cancel := context.WithTimeout(ctx, callWait)
	defer cancel()
	c.events++ // after a failure too: the event may have been stored, and would then hide the next
	if err := c.w.callRetrying(ctx, work.OnInput, &work.Progress{Run: c.run.name, Index: c.events, Input: input, Activity: activity}, &work.Progress{}); err != nil {
		return err
	}
	c.recorder.activity.Keep(activity...)
	for _, a := range activity {
		c.recorder.publish(a)
	}
	return nil
}

// flush puts a line that has not ended into the audit. With end set, later verbs are refused. It does nothing on nil.
func (c *controls) flush(end bool) {
	if c == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	ended := c.ended
	if c.ended = ended || end; ended || c.idle == nil {
		return
	}
	next, lines := c.linesOf(c.transcript, true, c.typist)
	if c.transcript = next; len(lines) > 0 && c.record(c.run.ctx, nil, lines) != nil {
		for _, a := range lines {
			c.recorder.observe(a) // which keeps it for a later try, or for the report
		}
	}
}
