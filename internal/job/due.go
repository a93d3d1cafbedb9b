package job

import (
	"time"

	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// Step is what Airlock must do next for a job. Every step can be repeated.
type Step uint8

const (
	// Nothing is due: the job is over, or waits for a worker, for people or for an earlier job.
	Nothing Step = iota
	// Enqueue makes sure that the queue has the job.
	Enqueue
	// TimeOut ends a job that has been queued for too long, for the cause that [Stalled] gives.
	TimeOut
	// Recover takes the job from its worker, by [LoseWorker] or [Reassign].
	Recover
	// Lapse applies [Expire].
	Lapse
	// Advance applies [Follow].
	Advance
	// Promote asks the job's pool to apply or undo its changes.
	Promote
	// Gather applies what [ForMembers] says to the job's batch. After [Start] it asks the pool, as Promote does.
	Gather
)

// Facts are what [Due] needs to know beyond the job.
type Facts struct {
	Now time.Time
	// EarlierPending says that the job before this one in its chain may yet be applied.
	EarlierPending bool
	// WorkerLost says that the worker that runs the job, or that it is queued for, is gone.
	WorkerLost bool
	// Unserved is how long there has been no worker that could take a queued job.
	Unserved time.Duration
	// QueueExpiry bounds a job's whole time in the queue, and UnservedExpiry its time without a worker.
	QueueExpiry, UnservedExpiry time.Duration
}

// Due returns the next step for a job. Monitors call it after each write, and periodically in case a step was dropped.
func Due(j *record.Job, f Facts) Step {
	switch phase := PhaseOf(j); {
	case phase == Queued && Stalled(j, f) != nil:
		return TimeOut
	case (phase == Queued || phase == Running) && f.WorkerLost:
		return Recover
	case phase == Queued:
		return Enqueue
	case overdue(j, f.Now):
		return Lapse
	case j.GetAfter() != "" && Pending(j) && phase != Applying && !f.EarlierPending:
		return Advance
	case j.GetBatch() != nil && !carriedOut(j, j.Batch):
		return Gather
	case phase == Applying, phase == Undoing:
		return Promote
	}
	return Nothing
}

// Stalled says why a queued job has waited too long, or returns nil.
func Stalled(j *record.Job, f Facts) *pb.Error {
	switch {
	case f.Unserved >= f.UnservedExpiry && j.Pool != "":
		return protocol.Refusal(pb.CodeQueueExpired,
			"for %s no worker in the pool %q served the %s lane; check the policy's pool against 'airlock workers'",
			f.UnservedExpiry, j.Pool, j.Result.Lane)
	case f.Unserved >= f.UnservedExpiry:
		return protocol.Refusal(pb.CodeQueueExpired, "for %s no worker served the %s lane; see 'airlock workers'", f.UnservedExpiry, j.Result.Lane)
	case j.QueuedAt != nil && f.Now.Sub(j.QueuedAt.AsTime()) >= f.QueueExpiry:
		return protocol.Refusal(pb.CodeQueueExpired, "its turn did not come within %s (producer.queue_expiry)", f.QueueExpiry)
	}
	return nil
}
