package job

import (
	"slices"

	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// Span is what a rewind has to take back: a job, and the later ones of its session.
type Span struct {
	// Applied has the last one applied first.
	Applied []*record.Job
	// Active jobs are queued, running or being applied, so they may still change files. Waiting jobs need an approval first.
	Active, Waiting []*record.Job
}

// SpanOf picks from jobs those that a rewind to before first is about.
func SpanOf(first *record.Job, jobs []*record.Job) (Span, error) {
	var span Span
	for _, j := range jobs {
		if j.ID() != first.ID() && !follows(j, first) {
			continue
		}
		switch PhaseOf(j) {
		case Applied:
			span.Applied = append(span.Applied, j)
		case Queued, Running, Applying:
			span.Active = append(span.Active, j)
		case Held, Approved:
			span.Waiting = append(span.Waiting, j)
		case Undoing:
			return span, protocol.Refusal(pb.CodeWrongState, "job %s is being undone; rewind once that is over", j.ID())
		}
	}
	slices.SortFunc(span.Applied, func(a, b *record.Job) int { return b.AppliedAt.AsTime().Compare(a.AppliedAt.AsTime()) })
	if len(span.Applied) > protocol.MaxBatch {
		return span, protocol.Refusal(pb.CodeTooLarge, "a rewind undoes at most %d jobs, and this one has %d; rewind to job %s first",
			protocol.MaxBatch, len(span.Applied), span.Applied[protocol.MaxBatch-1].ID())
	}
	return span, nil
}

// follows reports whether j is a later job of first's session: it was sent later or, as a background job may, made
// its changes later.
func follows(j, first *record.Job) bool {
	session := first.Request.GetSession()
	if session == "" || j.Agent() != first.Agent() || j.Request.GetSession() != session {
		return false
	}
	sent := j.ID()
	if j.Result.GetCheckpoint() {
		sent = j.Result.GetParent() // its own id is given when the next command is already on its way
	}
	return sent >= first.ID() || j.RanAt != nil && first.RanAt != nil && j.RanAt.AsTime().After(first.RanAt.AsTime())
}
