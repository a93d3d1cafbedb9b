//go:build linux

package worker

import (
	"context"
	"errors"
	"syscall"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/airlock/airlock/internal/bus"
	"github.com/airlock/airlock/internal/jobs"
	"github.com/airlock/airlock/internal/policy"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/queue"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/registry"
	pb "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/capture"
	"github.com/airlock/airlock/worker/internal/changeset"
	"github.com/airlock/airlock/worker/internal/sandbox"
	"github.com/airlock/airlock/worker/internal/session"
)

// errStopping aborts a run. A canceled one is only killed: it still reports.
var errStopping = errors.New("the worker is stopping")

// run is one attempt at a job, from the claim to the monitor's receipt.
type run struct {
	*worker
	name, agent string
	// ctx ends when the run is aborted, and command when its command must end.
	ctx, command context.Context
	abort        context.CancelCauseFunc
	kill         context.CancelFunc

	job    *record.Job
	report *record.Report
	rules  *registry.Policy

	// What setUp finds.
	mounts   policy.Mounts
	denied   []string
	roots    []string
	cache    session.Cache
	homeView *session.CacheView
	session  *session.Session
	state    session.State
	layer    string // the session's held changes, or ""
	cwd      string
	env      []string

	// What execute and measure leave.
	activity capture.Activity
	masking  masking
	meter    *meter
	draft    *changeset.Draft
	read     map[string]bool   // the roots that the draft has
	spools   map[string]string // by mount point
	overflow bool              // it wrote more than can be kept
	outcome  sandbox.Outcome
	stored   storage

	// For the agent's other runs, under worker.mu.
	server   *server       // set once a background job runs
	settling chan struct{} // set while what it left is being merged; closed after
}

// handle takes a task from the queue. Whoever wins the claim runs the job.
func (w *worker) handle(agent, name string) {
	r := &run{worker: w, name: name, agent: agent, read: map[string]bool{}, spools: map[string]string{}}
	r.ctx, r.abort = context.WithCancelCause(w.group.Context)
	r.command, r.kill = context.WithCancel(r.ctx)
	defer r.abort(nil)
	if !w.register(r) {
		return
	}
	defer w.unregister(r)
	job, err := r.claim()
	switch {
	case err == nil:
		r.job, r.report = job, &record.Report{Job: job, Home: w.home}
		r.perform()
	case errors.Is(err, jobs.ErrUnchanged) && job.Run() == name && job.Result.Active():
		return // a duplicate task: the turn is another worker's
	case !errors.Is(err, jobs.ErrUnchanged) && !jobs.IsNotFound(err):
		w.Log.Warn("could not claim a job; a monitor will queue it again", "job", queue.JobOf(name), "error", err)
		return
	}
	if err := w.Queue.Leave(w.group.Context, agent, name); err != nil {
		w.Log.Warn("could not end a turn; a monitor will", "job", queue.JobOf(name), "error", err)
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

func (r *run) claim() (*record.Job, error) {
	return r.Jobs.Update(r.ctx, queue.JobOf(r.name), func(job *record.Job, _ *record.Event) error {
		if !job.Queued() || job.Run() != r.name {
			return jobs.ErrUnchanged
		}
		job.Result.Status, job.Worker, job.StartedAt = pb.StatusRunning, r.id, timestamppb.Now()
		return nil
	})
}

// onChange ends the runs whose job was canceled, or given to another worker.
func (w *worker) onChange(job *record.Job) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if r := w.runs[job.Run()]; r != nil && (job.CancelRequested || job.Result.Final()) {
		r.kill()
	}
	if r := w.runs[record.RunName(job.ID(), job.Attempt-1)]; r != nil {
		r.kill()
	}
}

// perform runs the claimed job and hands it to a monitor.
func (r *run) perform() {
	began := time.Now()
	result := r.job.Result
	r.job.Pool = r.Config.Worker.Pool
	result.Timings.QueueMs = record.Milliseconds(began.Sub(r.job.QueuedAt.AsTime()))
	defer r.cleanUp()
	if err := r.attempt(); err != nil {
		r.fail(err)
		r.giveRoomBack()
	}
	r.maskReport()
	r.job.RanAt = timestamppb.Now()
	result.Timings.SandboxMs = record.Milliseconds(time.Since(began))
	if errors.Is(context.Cause(r.ctx), errStopping) {
		r.handBack()
		return
	}
	if receipt := r.send(); receipt.GetAccepted() {
		r.conclude(receipt)
	}
}

// account reads the agent's standing. An election in NATS must not fail an accepted job.
func (r *run) account() (registry.Account, error) {
	return bus.Persist(r.ctx, "read the agent's account", func(ctx context.Context) (registry.Account, error) {
		return r.Registry.Account(ctx, r.agent)
	})
}

// checkStanding refuses a job whose agent has lost the right to it while it waited.
func (r *run) checkStanding() error {
	const justAdmitted = 100 * time.Millisecond // the producer's own look is as good
	if r.job.Attempt == 1 && time.Since(r.job.QueuedAt.AsTime()) < justAdmitted {
		return nil
	}
	account, err := r.account()
	if err != nil {
		return err
	}
	current, err := r.Policies.Of(account)
	switch {
	case err != nil:
		return err
	case account.Revoked:
		return protocol.Refusal(pb.CodeForbidden, "the credential of %s was revoked", r.agent)
	case account.Paused != "":
		return account.PausedRefusal()
	case current.Version != r.job.PolicyVersion:
		return protocol.Refusal(pb.CodePolicyDenied, "its agent's policy was replaced while it waited to run; send it again")
	}
	return nil
}

func (r *run) attempt() error {
	if err := r.checkStanding(); err != nil {
		return err
	}
	if err := r.checkRoom(); err != nil {
		return err
	}
	if err := r.setUp(); err != nil {
		return err
	}
	if err := r.checkSaw(); err != nil {
		return err
	}
	r.withholdDenied()
	r.startMasking()
	if err := r.execute(); err != nil {
		return err
	}
	if err := r.checkWriteBack(); err != nil {
		return err
	}
	return r.measure()
}

// fail ends the job with the status that goes with an error.
func (r *run) fail(err error) {
	var refusal *pb.Error
	var cwd *sandbox.CwdError
	switch {
	case errors.As(err, &refusal):
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		refusal = diskFull(r.tightest())
	case errors.As(err, &cwd), errors.Is(err, sandbox.ErrBadJob):
		refusal = protocol.Refusal(pb.CodeInvalidRequest, "%v", err)
	default:
		r.Log.Error("a job failed", "job", r.job.ID(), "error", err)
		refusal = protocol.Refusal(pb.CodeSandboxFailed, "%v", err)
	}
	status := pb.StatusFailed
	switch refusal.Code {
	case pb.CodeInvalidRequest, pb.CodeBadWorkspace:
		status = pb.StatusInvalid
	case pb.CodePolicyDenied, pb.CodeForbidden, pb.CodeAgentPaused, pb.CodeLaneUnavailable, pb.CodeBudgetExhausted, pb.CodeQuotaExceeded:
		status = pb.StatusDenied
	case pb.CodeConflict:
		status, r.job.Result.ChangeStatus = pb.StatusCompleted, pb.ChangeConflict
	}
	r.job.End(status, refusal)
}
