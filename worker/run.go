//go:build linux

package worker

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"syscall"
	"time"

	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/internal/work"
	pb "github.com/airlock/airlock/proto/airlock/v1"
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

	// worker.mu guards these.
	server   *server       // set once a background job runs
	settling chan struct{} // set while what it left is being kept; closed after
}

// handle takes a task from the queue. Whoever wins the claim runs the job.
func (w *worker) handle(agent, name string) {
	r := &run{name: name, agent: agent}
	r.ctx, r.abort = context.WithCancelCause(w.group.Context)
	r.command, r.kill = context.WithCancel(r.ctx)
	defer r.abort(nil)
	if !w.register(r) {
		return
	}
	defer w.unregister(r)
	day := w.dayOf(agent)
	reported := day.reported() // before the monitor reads the agent's spend, so that none is missed
	assignment, err := w.claim(r)
	switch {
	case err != nil:
		w.Log.Warn("could not claim a job; a monitor will queue it again", "job", record.JobOf(name), "error", err)
		return
	case assignment.Taken:
		return
	case assignment.Job.Run() == name:
		w.perform(r, assignment.Job, allowance{day, reported - assignment.SpentToday})
	}
	if err := w.Queue.Leave(w.group.Context, agent, name); err != nil {
		w.Log.Warn("could not end a turn; a monitor will", "job", record.JobOf(name), "error", err)
	}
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

// perform takes a claimed job through its steps, and hands it to a monitor. A
// step that fails still returns what it has, to be reported and released.
func (w *worker) perform(r *run, j *record.Job, spend allowance) {
	began := time.Now()
	var e execution
	var m measurement
	p, err := w.prepare(r, j)
	if err == nil {
		e, err = w.execute(r, p, spend)
	}
	if err == nil {
		m, err = w.measure(r, p, e)
	}
	failure := w.refusalOf(j, err)
	if code := failure.GetCode(); e.written != nil && (code == pb.CodeDiskFull || code == pb.CodeQuotaExceeded) {
		w.release(p, e)
		w.giveRoomBack(r)
	}
	report := compose(p, e, m, failure)
	report.Outcome.RanAt, report.Outcome.SandboxMs = timestamppb.Now(), protocol.Milliseconds(time.Since(began))

	var ended *record.Job
	if errors.Is(context.Cause(r.ctx), errStopping) {
		w.handBack(report)
	} else {
		w.beginSettling(r, e)
		if receipt := w.deliver(r, report); receipt.GetJob() != nil {
			ended = w.conclude(r, p, e, receipt)
		}
	}
	e.meter.settle()
	w.release(p, e)
	w.enterInLedger(r, p.session != nil, m.sealed && ended.GetAppliedAt() == nil)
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
		Error: failure, GvisorReason: cmp.Or(e.gvisorReason, p.gvisorReason), Withheld: p.withheld,
		ExitCode: e.exitCode, Stdout: e.stdout.wire(), Stderr: e.stderr.wire(), Masked: e.stdout.Masked || e.stderr.Masked,
		Limit: e.Limit, Unenforced: e.Unenforced, Usage: e.usage, CommandMs: protocol.Milliseconds(e.CommandTime), Cold: e.Cold,
		Impact: m.impact, Files: m.files, NoUndo: m.noUndo, HasChanges: m.sealed, ChangeDigest: m.digest,
		After: cmp.Or(m.after, p.after), Fingerprint: m.fingerprint,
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
		o.Workspace = text.Path(p.workspace())
	}
	for _, root := range p.roots {
		report.Roots = append(report.Roots, text.Path(root))
	}
	if e.Stragglers > 0 && e.Limit == "" && !e.Canceled {
		report.Stragglers = int32(e.Stragglers)
		o.Notes = append(o.Notes, "ended "+text.Count(int64(e.Stragglers), "background process")+
			" that outlived the command; to keep one, send it as a background job in a session")
	}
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
		if o.Usage != nil {
			o.Usage.ActivityDropped = dropped + e.Dropped
		}
		maskReport(e.recorder.masking.current(), report)
	}
	return report
}
