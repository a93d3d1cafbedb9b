//go:build linux

package worker

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/internal/work"
	pb "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/changeset"
	"github.com/airlock/airlock/worker/internal/sandbox"
)

// errStopping aborts a run. A canceled one is only killed: it still reports.
var errStopping = errors.New("the worker is stopping")

// run is one attempt at a job, as the worker's other runs and its shutdown see it.
type run struct {
	name, agent string
	// ctx ends when the run is aborted, and command when its command must end.
	ctx, command context.Context
	abort        context.CancelCauseFunc
	kill         context.CancelFunc
	stored       storage
	// detached closes when it gives up its slot though it runs, and done when it is over.
	detached, done chan struct{}
	// hasTurn says that it must leave the queue when it is over.
	hasTurn bool
	// deltas are removed when it is over. sharedDelta is the session's, if it has that mounted.
	deltas      []string
	sharedDelta string
	// controls is set once its processes run.
	controls atomic.Pointer[controls]

	// worker.mu guards these.
	session    string
	live       *live         // set once a session's job runs
	background bool          // it counts among its agent's background jobs
	settling   chan struct{} // set while what it left is being kept; closed after
	atGate     chan struct{} // see enterGate
}

func (w *worker) newRun(agent, name string) *run {
	r := &run{name: name, agent: agent, detached: make(chan struct{}), done: make(chan struct{})}
	r.ctx, r.abort = context.WithCancelCause(w.group.Context)
	r.command, r.kill = context.WithCancel(r.ctx)
	return r
}

// handle takes a task from the queue, and returns when its slot is free again.
func (w *worker) handle(agent, name string) {
	r := w.newRun(agent, name)
	if !w.register(r) {
		r.abort(nil)
		return
	}
	w.attending.Go(func() { w.retire(w.attend(r)) })
	select {
	case <-r.done:
	case <-r.detached:
	}
}

// attend runs the job if this worker wins the claim. It returns the run that is left to retire.
func (w *worker) attend(r *run) *run {
	day := w.dayOf(r.agent)
	reported := day.reported() // before the monitor reads the agent's spend, so that none is missed
	assignment, err := w.claim(r)
	if err != nil {
		w.Log.Warn("could not claim a job; a monitor will queue it again", "job", record.JobOf(r.name), "error", err)
		return r
	}
	if r.hasTurn = !assignment.Taken; r.hasTurn && assignment.Job.Run() == r.name {
		return w.perform(r, assignment.Job, allowance{day, reported - assignment.SpentToday})
	}
	return r
}

// retire ends a run's turn, and forgets it.
func (w *worker) retire(r *run) {
	for _, delta := range r.deltas {
		w.warn(changeset.RemoveAll(delta), "could not clean up after a job", "job", record.JobOf(r.name))
	}
	w.leaveGate(r)
	w.unregister(r)
	if r.hasTurn {
		w.warn(w.Queue.Leave(w.group.Context, r.agent, r.name), "could not end a turn; a monitor will", "job", record.JobOf(r.name))
	}
	r.abort(nil)
	close(r.done)
}

func (w *worker) register(r *run) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.runs[r.name] != nil {
		return false
	}
	w.runs[r.name] = r
	return true
}

func (w *worker) unregister(r *run) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.runs, r.name)
	if r.settling != nil {
		close(r.settling)
	}
}

// onStop ends the command of a run whose job was canceled, or given to another worker.
func (w *worker) onStop(m *nats.Msg) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if r := w.runs[string(m.Data)]; r != nil {
		r.kill()
	}
}

// perform takes a claimed job through its steps. A step that fails still returns what it has, to be reported
// and released. It returns the run that ended last: the job's, or that of the processes which it left.
func (w *worker) perform(r *run, j *record.Job, spend allowance) *run {
	s := &segment{run: r, plan: plan{job: j}, spend: spend, began: time.Now()}
	w.mu.Lock()
	r.session = j.Request.Session
	w.mu.Unlock()
	rules, err := w.Policies.Parse(j.Policy)
	if err == nil && j.Request.Background {
		err = w.reserveBackground(r, rules.Limits)
	}
	if err == nil {
		s.told = w.catchUp(r)
		s.plan, err = w.prepare(r, j)
		s.told = append(s.told, s.plan.told...)
		defer s.plan.image.close()
	}
	if err == nil {
		s, err = w.execute(s)
	}
	w.finish(s, err)
	return s.run
}

// finish measures what a job has changed, unless err has ended it, and hands it to a
// monitor. It returns the job's new state, or nil if the run counts for nothing.
func (w *worker) finish(s *segment, err error) (ended *record.Job) {
	r, p, e, j := s.run, s.plan, s.execution, s.plan.job
	defer w.leaveGate(r)
	defer s.census.Close()
	if p.made != nil {
		secretFiles.Keep(p.place(), p.made)
	}
	var m measurement
	if e.differences = slices.Concat(e.differences, s.told); err == nil {
		if p.session != nil {
			e.differences = append(e.differences, w.spareDatabases(s)...)
		}
		if r.live != nil {
			r.live.follower.settleRaces(s)
			if p.background {
				e.differences = append(e.differences, r.live.follower.takeNotes()...)
			}
		}
		e.notes = append(e.notes, w.keepBuildOutput(s)...)
		m, err = w.measure(r, p, e)
	}
	if err == nil {
		err = w.leaveFiles(r, p, e)
	}
	failure := w.refusalOf(j, err)
	if code := failure.GetCode(); e.written != nil && (code == pb.CodeDiskFull || code == pb.CodeQuotaExceeded) {
		w.release(p, e)
		w.giveRoomBack(r)
	}
	report := compose(p, e, m, failure)
	m.changes = nil // so that deliver can free them
	report.Outcome.RanAt, report.Outcome.SandboxMs = timestamppb.Now(), protocol.Milliseconds(time.Since(s.began))

	if errors.Is(context.Cause(r.ctx), errStopping) {
		w.handBack(report)
	} else {
		w.beginSettling(r, p, e)
		if receipt := w.deliver(r, report); receipt.GetJob() != nil {
			ended = w.conclude(r, p, e, receipt)
		}
	}
	e.meter.settle()
	w.release(p, e)
	w.enterInLedger(r, p.session != nil, m.sealed && ended.GetAppliedAt() == nil)
	if m.sealed && p.session != nil {
		w.tellSession(s, ended != nil && keepsCache(ended))
	}
	return ended
}

// refusalOf returns what the agent is told of an error, or nil for none.
func (w *worker) refusalOf(j *record.Job, err error) *pb.Error {
	var refusal *pb.Error
	var cwd *sandbox.CwdError
	switch {
	case err == nil, errors.As(err, &refusal):
		return refusal
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		return diskFull(w.tightest())
	case errors.As(err, &cwd), errors.Is(err, sandbox.ErrBadJob):
		return protocol.Refusal(pb.CodeInvalidRequest, "%v", err)
	}
	w.Log.Error("a job failed", "job", j.ID(), "error", err)
	return protocol.Refusal(pb.CodeSandboxFailed, "%v", err)
}

// compose puts the steps' values together as the report.
func compose(p plan, e execution, m measurement, failure *pb.Error) *work.Report {
	o := &work.Outcome{
		Error: failure, GvisorReason: cmp.Or(e.LaneReason, p.gvisorReason), Withheld: p.withheld,
		ExitCode: e.exitCode, Stdout: e.stdout.wire(), Stderr: e.stderr.wire(), Masked: e.stdout.Masked || e.stderr.Masked,
		Limit: e.Limit, Unenforced: e.Unenforced, Usage: e.usage, CommandMs: protocol.Milliseconds(e.CommandTime), Cold: e.Cold,
		Impact: m.impact, Files: m.files, NoUndo: m.noUndo, HasChanges: m.sealed, ChangeDigest: m.digest,
		After: cmp.Or(m.after, p.after), Fingerprint: m.fingerprint, Differences: e.differences,
	}
	if len(e.Cwd) <= 4096 && text.Line(e.Cwd) == e.Cwd { // the guest is not trusted
		o.Cwd = e.Cwd
	}
	report := &work.Report{
		Run: p.job.Run(), Outcome: o, Home: p.home, Scratch: p.scratch(), Asks: e.asks,
		OutputSecrets: slices.Compact(slices.Sorted(slices.Values(slices.Concat(e.stdout.Secrets, e.stderr.Secrets)))),
		Changes:       m.changes, Losses: m.losses, WipedRoots: m.wiped,
	}
	if p.resolved {
		o.Workspace = text.Path(cmp.Or(p.mounts.Workspace, scratchDir)) // as its changes are named
	}
	for _, root := range p.roots {
		report.Roots = append(report.Roots, text.Path(root))
	}
	if e.Stragglers > 0 && e.Limit == "" && !e.Canceled {
		report.Stragglers = int32(e.Stragglers)
		note := "ended " + text.Count(int64(e.Stragglers), "background process") + " that outlived the command"
		if p.session == nil {
			note += "; in a session, such a process goes on"
		}
		o.Notes = append(o.Notes, note)
	}
	o.Notes = append(o.Notes, e.notes...)
	if o.Masked {
		o.Notes = append(o.Notes, maskedNote)
	}
	o.Notes = append(o.Notes, m.notes...)
	if len(p.job.GitDirs) > 0 {
		o.Notes = append(o.Notes, p.git.Unread...)
	}
	if e.recorder != nil {
		var dropped int64
		report.Activity, report.Recorded, dropped = e.recorder.activity.Close()
		report.Activity, report.Recorded = slices.Concat(e.before, report.Activity), report.Recorded+int64(len(e.before))
		if o.Usage != nil {
			o.Usage.ActivityDropped = dropped + e.Dropped
		}
		maskReport(e.recorder.masking.current(), report)
	}
	return report
}
