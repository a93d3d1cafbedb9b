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
	jobs, err := job.Promotable(id, w.lookUpExactly)
	if err != nil {
		w.Log.Warn("could not read a job to promote; a monitor will ask again", "job", id, "error", err)
	} else if len(jobs) > 0 {
		w.promoteJobs(jobs...)
	}
}

// promoteJobs applies or undoes jobs' changes as one transaction, as their phase asks. It returns the
// last one's new state, if that was recorded. A failure is reported for the job that caused it alone.
func (w *worker) promoteJobs(jobs ...*record.Job) *record.Job {
	carryOut := w.apply
	if job.PhaseOf(jobs[0]) == job.Undoing {
		carryOut = w.undo
	}
	stored := &record.Job{}
	for _, outcome := range carryOut(jobs) {
		outcome.Batch = jobs[0].GetBatch().GetId()
		if err := w.call(w.group.Context, work.OnPromotion, outcome, stored); err != nil {
			w.Log.Warn("could not record a promotion; a monitor will ask again", "job", outcome.JobId, "error", err)
			return nil
		}
	}
	w.trimUndo(jobs[0])
	return stored
}

func (w *worker) apply(jobs []*record.Job) (outcomes []*work.Promotion) {
	var approved []promote.Approved
	for _, j := range jobs {
		approved = append(approved, promote.Approved{Name: j.ChangeSet, Digest: j.Result.GetApproval().GetDigest(), Waived: j.Result.GetNoUndo()})
		outcomes = append(outcomes, &work.Promotion{JobId: j.ID()})
	}
	if _, err := w.promoter.Apply(approved...); err != nil {
		return []*work.Promotion{{JobId: jobs[culprit(err)].ID(), Error: applyRefusal(err)}}
	}
	return outcomes
}

// culprit returns the index of the job that a transaction failed at, or else of the first.
func culprit(err error) int {
	if member, ok := errors.AsType[*promote.MemberError](err); ok {
		return member.Index
	}
	return 0
}

func applyRefusal(err error) *pb.Error {
	var conflict *promote.ConflictError
	switch {
	case errors.As(err, new(*promote.RollbackError)):
		return protocol.Refusal(pb.CodeApplyFailed, "applying its changes failed midway: %v", err)
	case errors.As(err, &conflict):
		return protocol.Refusal(pb.CodeConflict, "%s %s", conflict.Path, conflict.Reason)
	}
	return protocol.Refusal(pb.CodeApplyFailed, "its changes could not be applied, and none was: %v", err)
}
