package gate

import (
	"time"

	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// Wait is how a queued job has fared, and how long it may wait.
type Wait struct {
	// Unserved is how long there has been no worker that could take it.
	Unserved time.Duration
	// Expiry bounds the whole wait, and UnservedExpiry that without a worker.
	Expiry, UnservedExpiry time.Duration
	Now                    time.Time
}

// Stalled says why a queued job must expire, or returns nil.
func Stalled(job *record.Job, w Wait) *pb.Error {
	switch {
	case !job.Queued():
		return nil
	case w.Unserved >= w.UnservedExpiry && job.Pool != "":
		return protocol.Refusal(pb.CodeQueueExpired,
			"for %s no worker in the pool %q served the %s lane; check the policy's pool against 'airlock workers'",
			w.UnservedExpiry, job.Pool, job.Result.Lane)
	case w.Unserved >= w.UnservedExpiry:
		return protocol.Refusal(pb.CodeQueueExpired, "for %s no worker served the %s lane; see 'airlock workers'",
			w.UnservedExpiry, job.Result.Lane)
	case job.QueuedAt != nil && w.Now.Sub(job.QueuedAt.AsTime()) >= w.Expiry:
		return protocol.Refusal(pb.CodeQueueExpired, "its turn did not come within %s (producer.queue_expiry)", w.Expiry)
	}
	return nil
}

// ExpireQueued ends a job that is Stalled, and reports whether it was.
func ExpireQueued(job *record.Job, w Wait) bool {
	cause := Stalled(job, w)
	if cause != nil {
		job.End(pb.StatusExpired, cause)
	}
	return cause != nil
}
