//go:build linux

package worker

import (
	"context"
	"io"
	"sync/atomic"
	"time"

	"github.com/airlock/airlock/internal/job"
	"github.com/airlock/airlock/internal/policy"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/internal/work"
	pb "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/changeset"
	"github.com/airlock/airlock/worker/internal/sandbox"
	"github.com/airlock/airlock/worker/internal/session"
)

// segment is the part of a sandbox's work that counts for one job. Most sandboxes have one for each command.
// Processes that outlive a session's command get a second, and each checkpoint has its own.
type segment struct {
	run   *run
	plan  plan
	spend allowance
	began time.Time
	// parent is the run that made this one, if it is a checkpoint or leftover processes.
	parent *run
	// told has notes about the session's other jobs, which go into this job's result.
	told []string
	execution
	// census is what the host had when the job last saw all of its changes. A checkpoint has none of its own.
	census *changeset.Census
	// sinks has the callbacks that take the job's output and changes.
	sinks sandbox.Job
	// cpu is the sandbox's processor time so far, and busy when that last rose by much, in Unix nanoseconds.
	cpu  time.Duration
	busy atomic.Int64
	// crowded says that it was due to move to the background, and found no room there.
	crowded atomic.Bool
}

func (s *segment) busyWithin(d time.Duration) bool {
	return time.Since(time.Unix(0, max(s.busy.Load(), s.began.UnixNano()))) < d
}

// tick is the sandbox's Tick.
func (s *segment) tick(used sandbox.Usage) (limit string) {
	const idling = 15 * time.Millisecond // what watching a job costs between two ticks, and more
	if used.CPU-s.cpu > idling {
		s.busy.Store(time.Now().UnixNano())
	}
	s.cpu = used.CPU
	// A job that found no room in the background is held to the policy's time limit after all.
	if s.crowded.Load() && !s.run.isDetached() && time.Since(s.began) > s.plan.rules.Limits.Timeout {
		return sandbox.LimitTimeout
	}
	return s.meter.tick(used)
}

func (r *run) isDetached() bool {
	select {
	case <-r.detached:
		return true
	default:
		return false
	}
}

// endless reports whether there is no point in waiting for a run to end. It needs worker.mu.
func (r *run) endless() bool { return r.live != nil && r.live.background.Load() }

// reserveBackground counts a run among the background jobs, or says which of their limits it would pass.
func (w *worker) reserveBackground(r *run, limits policy.Limits) error {
	if err := w.countBackground(r, limits); err != nil {
		return err
	}
	err := w.Queue.NotePlace(r.ctx, r.agent, r.session, w.id)
	w.warn(err, "could not note where a session runs", "job", record.JobOf(r.name))
	return nil
}

func (w *worker) countBackground(r *run, limits policy.Limits) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	var all, ofAgent, ofSession int
	for _, other := range w.runs {
		if other == r || !other.background {
			continue
		}
		if all++; other.agent == r.agent {
			if ofAgent++; other.session == r.session {
				ofSession++
			}
		}
	}
	full := func(who string, n int, limit string) error {
		return protocol.Refusal(pb.CodeBacklogFull, "%s has %d background jobs, which is %s; 'airlock jobs' lists them, and 'airlock cancel' ends one", who, n, limit)
	}
	switch {
	case w.draining:
		return protocol.Refusal(pb.CodeBacklogFull, "its worker is stopping, and takes no more background jobs")
	case ofSession >= policy.SessionBackground:
		return full("the session", ofSession, "the limit")
	case ofAgent >= limits.BackgroundJobs():
		return full(r.agent, ofAgent, "its limits.background")
	case all >= w.Config.Worker.Background:
		return full("the worker", all, "its worker.background")
	}
	r.background = true
	return nil
}

// detach gives up a job's turn and its slot, so that others start while it runs.
func (w *worker) detach(s *segment) {
	if err := w.keepDelta(s); err != nil {
		w.Log.Warn("a session must wait for its job", "job", s.plan.job.ID(), "error", err)
		return
	}
	close(s.run.detached)
	err := w.Queue.Leave(s.run.ctx, s.run.agent, s.run.name)
	w.warn(err, "a session must wait for its background job", "job", s.plan.job.ID())
}

// keepDelta makes the session's shared delta the job's own, since that has it mounted and the next job would change it.
func (w *worker) keepDelta(s *segment) error {
	r := s.run
	if r.sharedDelta == "" {
		return nil
	}
	_, err := s.plan.session.Update(s.run.ctx, func(st *session.State) error { st.GiveUpDelta(); return nil })
	if err == nil {
		r.deltas, r.sharedDelta = append(r.deltas, r.sharedDelta), ""
	}
	return err
}

// unlocked returns a view of the cache that another job keeps open.
func unlocked(v *session.CacheView) *session.CacheView {
	return &session.CacheView{Dir: v.Dir, Delta: v.Delta}
}

// sandboxRun is one sandbox, with the segment that it works for at present.
type sandboxRun struct {
	w       *worker
	segment atomic.Pointer[segment]
	// ctx ends the sandbox's processes. It ends with the present segment's command, until unbind is called.
	ctx     context.Context
	kill    context.CancelFunc
	unbind  func() bool
	running sandbox.Running
	// since is when the sandbox's view of the files was made.
	since time.Time
	asks  func() []*pb.NetworkRequest
}

func (w *worker) newSandboxRun(s *segment) *sandboxRun {
	box := &sandboxRun{w: w, since: s.written.started}
	box.ctx, box.kill = context.WithCancel(context.WithoutCancel(s.run.ctx))
	box.serve(s)
	return box
}

func (box *sandboxRun) serve(s *segment) {
	box.segment.Store(s)
	if box.unbind = context.AfterFunc(s.run.command, box.kill); s.run.command.Err() != nil {
		box.kill() // at once, so that a canceled job does not start
	}
}

func (box *sandboxRun) started(running sandbox.Running) {
	s := box.segment.Load()
	var l *live
	if box.running = running; s.plan.session != nil {
		l = box.w.goLive(s, running, box.since) // before the session's next job can start
	}
	box.w.offerControls(s, running, l)
	if s.plan.job.Request.Background {
		box.w.detach(s)
	}
	if l != nil {
		go l.keepInStep()
	}
}

// linger makes a background job of the processes that a command has left, and takes the
// command through the gate meanwhile. It reports false if they must end with the command.
func (box *sandboxRun) linger(outcome sandbox.Outcome) bool {
	w, command := box.w, box.segment.Load()
	command.run.live.end()
	// A command that waits for the network will run again, and start them again.
	if len(box.asks()) > 0 || job.HasOwnSession(command.plan.job) || command.written.overflow || w.keepDelta(command) != nil {
		return false
	}
	next := w.branch(command.run, command.plan)
	if err := w.reserveBackground(next.run, next.plan.rules.Limits); err != nil {
		command.told = append(command.told, protocol.AsRefusal(err).Message)
		w.retire(next.run)
		return false
	}
	if err := w.admit(next, &work.Branch{}); err != nil || !box.unbind() {
		w.retire(next.run)
		return false
	}
	// What the sandbox has mounted must stay until it ends.
	next.run.deltas, command.run.deltas, command.plan.cache = command.run.deltas, nil, unlocked(command.plan.cache)
	next.spend, next.plan.stacked, next.cpu = command.spend, command.run.live.follower.stacked, outcome.Usage.CPU
	next.census, command.census = command.census, nil // it is of the sandbox's start
	w.begin(next)
	next.meter.cpu = outcome.Usage.CPU
	close(next.run.detached)
	box.serve(next)
	l := w.goLive(next, box.running, box.since)
	w.offerControls(next, box.running, l)
	l.mu.Lock() // no step, and no checkpoint, until the command's own changes have met the gate
	defer l.mu.Unlock()
	go l.keepInStep()

	command.notes = append(command.notes, "it left "+text.Count(int64(outcome.Stragglers), "process")+" running, as the session's background job "+next.plan.job.ID())
	outcome.Stragglers = 0
	ended := w.finish(command, w.account(command, outcome, nil, nil))
	paths, _ := w.store.Paths(command.run.name) // none, if it changed nothing
	l.follower.sent(command.run.name, paths)
	if ended == nil || !keepsCache(ended) {
		l.stop("the changes of the command that started it were not applied")
	}
	w.retire(command.run)
	return true
}

// connect passes the sandbox's callbacks on to the present segment.
func (box *sandboxRun) connect(command *sandbox.Job, p plan) {
	now := box.segment.Load
	command.Stdout = writerFunc(func(p []byte) (int, error) { return now().sinks.Stdout.Write(p) })
	command.Stderr = writerFunc(func(p []byte) (int, error) { return now().sinks.Stderr.Write(p) })
	command.Collect = func(mount string, upper io.Reader) error { return now().sinks.Collect(mount, upper) }
	command.Activity = func(a *pb.Activity) { now().recorder.observe(a) }
	command.Tick = func(used sandbox.Usage) string { return now().tick(used) }
	command.OnStart = box.started
	// What a dry run did to the session's servers, or through them, could not be discarded.
	if p.session == nil || p.job.Request.DryRun {
		return
	}
	command.Peers = func() []sandbox.Peer { return box.w.peers(now()) }
	command.StandIns = !p.job.Request.Background || protocol.Interactive(p.job.Request)
	command.Linger = box.linger
}
