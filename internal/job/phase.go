// Package job is a job's life cycle: its phases, the table of transitions
// between them, and what is due next. It is pure.
//
// Invariants:
//   - A stored job changes only through [Apply], which checks the table.
//   - A job's public status and change status follow from its phase. They are
//     also how the phase is stored, so [PhaseOf] reads the events of every release.
package job

import (
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// Phase is where a job is in its life.
type Phase uint8

const (
	// Absent is the phase of a job that the event log does not have.
	Absent Phase = iota
	// Queued waits for a worker.
	Queued
	// Running has been claimed by a worker, which has not reported yet.
	Running
	// Held waits for reviewers, to apply its changes or to open the network.
	Held
	// Approved has its approvals, and waits for an earlier job of its session, or for the rest of its batch.
	Approved
	// Applying has approved changes that a worker is to apply. It can no longer be canceled or rejected.
	Applying
	// Applied has changed the files.
	Applied
	// Undoing waits for its pool to carry out a reviewer's undo.
	Undoing
	// Undone was applied, and then undone.
	Undone
	// Ended changed no files, and never will. Its status says why.
	Ended
	// Dead was set aside because its workers kept dying. An operator can queue it again.
	Dead
)

func (p Phase) String() string {
	return [...]string{"Absent", "Queued", "Running", "Held", "Approved", "Applying", "Applied", "Undoing", "Undone", "Ended", "Dead"}[p]
}

// PhaseOf returns a job's phase. A nil job is Absent.
func PhaseOf(j *record.Job) Phase {
	r := j.GetResult()
	approved := r.GetChangeStatus() == pb.ChangeApproved
	switch {
	case r == nil:
		return Absent
	case r.Status == pb.StatusQueued:
		return Queued
	case r.Status == pb.StatusRunning && approved:
		return Applying
	case r.Status == pb.StatusRunning:
		return Running
	case r.Status == pb.StatusAwaitingApproval && approved:
		return Approved
	case r.Status == pb.StatusAwaitingApproval:
		return Held
	case j.UndoRequestedBy != "":
		return Undoing
	case r.ChangeStatus == pb.ChangeApplied:
		return Applied
	case r.ChangeStatus == pb.ChangeUndone:
		return Undone
	case r.GetError().GetCode() == pb.CodeDeadLetter:
		return Dead
	}
	return Ended
}

// Open reports whether something is still to be done for a job in this phase.
func (p Phase) Open() bool { return p >= Queued && p <= Applying || p == Undoing }

// Pending reports whether a job has changes that may yet be applied.
func Pending(j *record.Job) bool {
	status := j.GetResult().GetChangeStatus()
	return status == pb.ChangeHeld || status == pb.ChangeApproved
}

// Settled reports whether a job is final or waits for approval.
func Settled(j *record.Job) bool { return !j.Result.Active() }

// Chained reports whether the later jobs of its session build on a job's held changes.
func Chained(j *record.Job) bool {
	return j.Request.GetSession() != "" && !j.Request.GetShellStateOnly()
}

// enter sets a job's status and change status to match a phase. For Ended, use end instead.
func enter(j *record.Job, p Phase) {
	r := j.Result
	r.BlockedBy = nil
	switch p {
	case Queued:
		r.Status, r.ChangeStatus = pb.StatusQueued, pb.ChangeNone
	case Running:
		r.Status = pb.StatusRunning
	case Held:
		r.Status = pb.StatusAwaitingApproval
	case Approved:
		r.Status, r.ChangeStatus, r.BlockedBy = pb.StatusAwaitingApproval, pb.ChangeApproved, protocol.Optional(j.After)
	case Applying:
		r.Status, r.ChangeStatus = pb.StatusRunning, pb.ChangeApproved
	case Applied:
		r.Status, r.ChangeStatus, r.Error = pb.StatusCompleted, pb.ChangeApplied, nil
	case Undone:
		r.Status, r.ChangeStatus, r.Error = pb.StatusCompleted, pb.ChangeUndone, nil
	}
}

// Status is a status that a job can end with. The others follow from its phase.
type Status string

// end gives a job a final status, and discards what it had not applied.
func end(j *record.Job, status Status, cause *pb.Error) {
	if Pending(j) {
		j.Result.ChangeStatus = pb.ChangeDiscarded
	}
	j.Result.Status, j.Result.Error, j.Result.BlockedBy = string(status), cause, nil
}

// fail ends a job with the status that goes with an error's code.
func fail(j *record.Job, cause *pb.Error) {
	end(j, StatusOf(cause), cause)
	switch cause.Code {
	case pb.CodeConflict:
		j.Result.ChangeStatus = pb.ChangeConflict
	case pb.CodeApplyFailed:
		j.Result.ChangeStatus = pb.ChangeFailed
	}
}

// StatusOf returns the status of a job or a request that an error ends.
func StatusOf(cause *pb.Error) Status {
	switch cause.Code {
	case pb.CodeInvalidRequest, pb.CodeTooLarge, pb.CodeBadWorkspace:
		return pb.StatusInvalid
	case pb.CodePolicyDenied, pb.CodeForbidden, pb.CodeAgentPaused, pb.CodeLaneUnavailable,
		pb.CodeRateLimited, pb.CodeBacklogFull, pb.CodeBudgetExhausted, pb.CodeQuotaExceeded:
		return pb.StatusDenied
	case pb.CodeConflict:
		return pb.StatusCompleted
	case pb.CodeWorkerLost:
		return pb.StatusInterrupted
	case pb.CodeEarlierDiscarded:
		return pb.StatusRejected
	case pb.CodeQueueExpired:
		return pb.StatusExpired
	}
	return pb.StatusFailed
}

// requeue starts a new attempt, and forgets the outcome of the one before.
func requeue(j *record.Job) {
	old := j.Result
	if j.CheckedAt != nil {
		j.Notes = nil // before a report they are about the request, and still hold
	}
	j.Result = &pb.Result{
		Id: old.Id, Agent: old.Agent, Verdict: old.Verdict, Lane: old.Lane, LaneReason: old.LaneReason,
		Command: old.Command, Reason: old.Reason, Workspace: old.Workspace, Session: old.Session,
		IdempotencyKey: old.IdempotencyKey, SubmittedAt: old.SubmittedAt, Turn: old.Turn, Background: old.Background,
		Image: old.Image, ImageDigest: old.ImageDigest,
		Timings: &pb.Timings{IntakeMs: old.GetTimings().GetIntakeMs(), ClassifyMs: old.GetTimings().GetClassifyMs()},
	}
	enter(j, Queued)
	j.Attempt++
	j.Worker, j.After, j.ChangeSet, j.ChangeDigest, j.MeasuredTier = "", "", "", "", ""
	j.StdoutSha256, j.StderrSha256 = "", ""
	j.StartedAt, j.RanAt, j.CheckedAt, j.FinishedAt, j.QueuedAt = nil, nil, nil, nil, nil
	j.CancelRequested, j.WroteNetwork, j.Notified = false, false, false
}

// Concluded reports whether this is the state in which a job became final. The later ones are steps of an undo: asked
// for, done or refused.
func Concluded(j *record.Job) bool {
	r := j.GetResult()
	if r == nil || !r.Final() {
		return false
	}
	return j.Undo == nil && j.UndoRequestedBy == "" && r.ChangeStatus != pb.ChangeUndone && (r.ChangeStatus != pb.ChangeApplied || r.Error == nil)
}
