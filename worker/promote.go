//go:build linux

package worker

import (
	"errors"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/airlock/airlock/internal/jobs"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	pb "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/promote"
)

// The approval, or the request to undo, is in the event log before any file
// changes. Changing the files is atomic and leaves a receipt, so if a worker
// dies before it has recorded the outcome, the next one only records it.

// promote takes a task from the pool's queue.
func (w *worker) promote(id string) {
	job, err := w.Jobs.Get(w.group.Context, id)
	if err != nil {
		w.Log.Warn("could not read a job to promote; a monitor will ask again", "job", id, "error", err)
		return
	}
	w.promoteJob(job)
}

// promoteJob does what the job's state asks for, and returns its new state if that was recorded.
func (w *worker) promoteJob(job *record.Job) *record.Job {
	var settle func(*record.Job) bool
	switch {
	case job.Applicable():
		_, err := w.promoter.Apply(promote.Approved{Name: job.ChangeSet, Digest: job.Result.GetApproval().GetDigest(), Waived: job.Result.GetNoUndo()})
		settle = func(job *record.Job) bool { return applied(job, err) }
	case job.UndoRequestedBy != "":
		settle = w.undo(job)
	default:
		return nil
	}
	stored, err := w.Jobs.Update(w.group.Context, job.ID(), func(job *record.Job, _ *record.Event) error {
		if !settle(job) {
			return jobs.ErrUnchanged
		}
		return nil
	})
	if err != nil && !errors.Is(err, jobs.ErrUnchanged) {
		w.Log.Warn("could not record a promotion; a monitor will ask again", "job", job.ID(), "error", err)
		return nil
	}
	w.trimUndo(job)
	return stored
}

// applied puts the outcome of applying into the job, and reports whether that changed it.
func applied(job *record.Job, err error) bool {
	// Two workers may have tried. If one failed and the other did not, the files have changed.
	if !job.Applicable() && (err != nil || job.AppliedAt != nil) {
		return false
	}
	r := job.Result
	var conflict *promote.ConflictError
	switch {
	case err == nil:
		r.ChangeStatus, job.AppliedAt = pb.ChangeApplied, timestamppb.Now()
		job.End(pb.StatusCompleted, nil)
	case errors.As(err, new(*promote.RollbackError)):
		r.ChangeStatus = pb.ChangeFailed
		job.End(pb.StatusFailed, protocol.Refusal(pb.CodeApplyFailed, "applying its changes failed midway: %v", err))
	case errors.As(err, &conflict):
		r.ChangeStatus = pb.ChangeConflict
		job.End(pb.StatusCompleted, protocol.Refusal(pb.CodeConflict, "%s %s", conflict.Path, conflict.Reason))
	default:
		r.ChangeStatus = pb.ChangeFailed
		job.End(pb.StatusFailed, protocol.Refusal(pb.CodeApplyFailed, "its changes could not be applied, and none was: %v", err))
	}
	return true
}
