package record

import (
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/airlock/airlock/internal/protocol"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// ID returns the job's id.
func (x *Job) ID() string { return x.GetResult().GetId() }

// Agent returns the name of the agent that sent the job.
func (x *Job) Agent() string { return x.GetResult().GetAgent() }

// Run names the job's current attempt. Its place in the queue, its output and
// its change set go by this name, so a stale attempt can never touch them.
func (x *Job) Run() string { return RunName(x.ID(), x.GetAttempt()) }

// RunName is the name of a job's attempt.
func RunName(id string, attempt uint32) string { return fmt.Sprintf("%s-%d", id, attempt) }

// Open reports whether something is still to be done for the job.
func (x *Job) Open() bool { return !x.GetResult().Final() || x.GetUndoRequestedBy() != "" }

// Queued reports whether the job waits for a worker.
func (x *Job) Queued() bool { return x.GetResult().GetStatus() == pb.StatusQueued }

// Executing reports whether a worker has claimed the job and not yet reported.
func (x *Job) Executing() bool {
	return x.GetResult().GetStatus() == pb.StatusRunning && x.GetCheckedAt() == nil
}

// Held reports whether the job waits for a reviewer of its own.
func (x *Job) Held() bool {
	r := x.GetResult()
	return r.GetStatus() == pb.StatusAwaitingApproval && r.GetChangeStatus() != pb.ChangeApproved
}

// Unapplied reports whether the job has changes that may yet be applied.
func (x *Job) Unapplied() bool {
	status := x.GetResult().GetChangeStatus()
	return status == pb.ChangeHeld || status == pb.ChangeApproved
}

// Applicable reports whether the job's changes are cleared to be applied now.
func (x *Job) Applicable() bool {
	r := x.GetResult()
	return r.GetStatus() == pb.StatusRunning && r.GetChangeStatus() == pb.ChangeApproved
}

// End gives the job a final status, and discards what it had not applied.
func (x *Job) End(status string, cause *pb.Error) {
	if x.Unapplied() {
		x.Result.ChangeStatus = pb.ChangeDiscarded
	}
	x.Result.Status, x.Result.Error, x.Result.BlockedBy = status, cause, nil
}

// Requeue starts a new attempt, and forgets the outcome of the one before.
func (x *Job) Requeue() {
	old := x.Result
	x.Result = &pb.Result{
		Id: old.Id, Agent: old.Agent, Status: pb.StatusQueued, ChangeStatus: pb.ChangeNone,
		Verdict: old.Verdict, Lane: old.Lane, LaneReason: old.LaneReason, Command: old.Command,
		Reason: old.Reason, Workspace: old.Workspace, Session: old.Session,
		IdempotencyKey: old.IdempotencyKey, SubmittedAt: old.SubmittedAt,
		Timings: &pb.Timings{IntakeMs: old.GetTimings().GetIntakeMs(), ClassifyMs: old.GetTimings().GetClassifyMs()},
	}
	x.Attempt++
	x.Worker, x.After, x.ChangeSet, x.ChangeDigest, x.MeasuredTier = "", "", "", "", ""
	x.StartedAt, x.RanAt, x.CheckedAt, x.FinishedAt, x.QueuedAt = nil, nil, nil, nil, nil
	x.CancelRequested, x.WroteNetwork, x.Notified, x.Notes = false, false, false, nil
}

// Abandon settles a job whose run ended without a report. Nothing of that run
// has left its sandbox unless it wrote to the network, so it can run again.
func (x *Job) Abandon() {
	switch {
	case x.CancelRequested:
		x.End(pb.StatusCanceled, nil)
	case x.WroteNetwork:
		x.End(pb.StatusInterrupted, protocol.Refusal(pb.CodeWorkerLost,
			"its worker stopped after it had written to the network, so it is not run again; check the remote side before you resend it"))
	default:
		x.Requeue()
	}
}

// Clone returns a deep copy.
func (x *Job) Clone() *Job { return proto.CloneOf(x) }

// Milliseconds is the unit of a job's timings.
func Milliseconds(d time.Duration) float64 { return float64(max(d, 0).Microseconds()) / 1000 }
