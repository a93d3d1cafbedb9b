//go:build linux

package worker

import (
	"errors"

	"github.com/airlock/airlock/internal/job"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/work"
	pb "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/promote"
)

// promote takes a task from the pool's queue.
func (w *worker) promote(id string) {
	j, err := w.exactly(id)
	if err != nil {
		w.Log.Warn("could not read a job to promote; a monitor will ask again", "job", id, "error", err)
		return
	}
	w.promoteJob(j)
}

// promoteJob applies or undoes a job's changes as its phase asks, and returns its new state if that was recorded.
func (w *worker) promoteJob(j *record.Job) *record.Job {
	var outcome *work.Promotion
	switch job.PhaseOf(j) {
	case job.Applying:
		_, err := w.promoter.Apply(promote.Approved{Name: j.ChangeSet, Digest: j.Result.GetApproval().GetDigest(), Waived: j.Result.GetNoUndo()})
		outcome = &work.Promotion{JobId: j.ID(), Error: applyRefusal(err)}
	case job.Undoing:
		outcome = w.undo(j)
	default:
		return nil
	}
	stored := &record.Job{}
	if err := w.call(w.group.Context, work.OnPromotion, outcome, stored); err != nil {
		w.Log.Warn("could not record a promotion; a monitor will ask again", "job", j.ID(), "error", err)
		return nil
	}
	w.trimUndo(j)
	return stored
}

func applyRefusal(err error) *pb.Error {
	var conflict *promote.ConflictError
	switch {
	case err == nil:
		return nil
	case errors.As(err, new(*promote.RollbackError)):
		return protocol.Refusal(pb.CodeApplyFailed, "applying its changes failed midway: %v", err)
	case errors.As(err, &conflict):
		return protocol.Refusal(pb.CodeConflict, "%s %s", conflict.Path, conflict.Reason)
	}
	return protocol.Refusal(pb.CodeApplyFailed, "its changes could not be applied, and none was: %v", err)
}
