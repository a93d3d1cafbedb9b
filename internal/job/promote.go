package job

import (
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// The transitions around a change to the real files. The approval, or the
// request to undo, is on record before any file changes. Changing the files is
// atomic and leaves a receipt, so if a worker dies before it has told a monitor,
// the next one only tells it.

// FinishApply records how applying a job's changes went.
type FinishApply struct {
	// Batch is the id of the one that was tried, if any.
	Batch   string
	Failure *pb.Error
}

func (t FinishApply) edit(e *record.Event, now time.Time) error {
	j := e.Job
	awaited := PhaseOf(j) == Applying && t.Batch == j.GetBatch().GetId()
	if !awaited && (t.Failure != nil || !j.Released && !failedToApply(j)) {
		return wrongState(j, t)
	}
	switch {
	case t.Failure == nil:
		enter(j, Applied)
		j.AppliedAt, j.After = timestamppb.New(now), ""
	case t.Failure.Code == pb.CodeConflict:
		fail(j, t.Failure)
	default:
		fail(j, protocol.Refusal(pb.CodeApplyFailed, "%s", t.Failure.Message))
	}
	return nil
}

// failedToApply reports whether an ended job was cleared to be applied, and a worker tried.
func failedToApply(j *record.Job) bool {
	r := j.Result
	return r.GetApproval().GetKind() == pb.ApprovalChanges && (r.ChangeStatus == pb.ChangeConflict || r.ChangeStatus == pb.ChangeFailed)
}

// Undo asks the job's pool to restore what it applied, or what an earlier undo displaced.
type Undo struct {
	Vote
	Request *record.Undo
	// Batch, if set, is the one that the job joins.
	Batch *record.Batch
}

func (t Undo) edit(e *record.Event, _ time.Time) error {
	const maxPath = 16 << 10
	j, asked := e.Job, proto.CloneOf(t.Request)
	if PhaseOf(j) == Undone && !asked.Displaced {
		return wrongState(j, t)
	}
	if len(asked.Path) > maxPath {
		return protocol.Refusal(pb.CodeTooLarge, "path has %d bytes and the limit is %d", len(asked.Path), maxPath)
	}
	asked.Round = j.GetUndo().GetRound() + 1
	j.Undo, j.UndoRequestedBy, j.Batch, j.Result.Error = asked, t.User, t.Batch, nil
	decide(e, "undo", Vote{User: t.User, Comment: undoComment(asked, t.Comment)})
	return nil
}

// undoComment puts the options of an undo before the reviewer's words, for the audit.
func undoComment(asked *record.Undo, words string) string {
	if asked.Path != "" {
		words = "--path " + strconv.Quote(asked.Path) + " " + words
	}
	if asked.Displaced {
		words = "--displaced " + words
	}
	if asked.Force {
		words = "--force " + words
	}
	return strings.TrimSpace(words)
}

// FinishUndo records how an undo went. A failed undo leaves the job in the phase that it had before.
type FinishUndo struct {
	// Round is the number of the undo request, and Outcome says in sentences what the undo did.
	Round   uint32
	Outcome []string
	Failure *pb.Error
}

func (t FinishUndo) edit(e *record.Event, _ time.Time) error {
	j, asked := e.Job, e.Job.GetUndo()
	// Two workers may have tried. If the first failed and the second did not, the files have changed.
	correction := t.Failure == nil && j.Result.Error != nil
	if asked.GetRound() != t.Round || PhaseOf(j) != Undoing && !correction {
		return wrongState(j, t)
	}
	j.UndoRequestedBy, j.Result.Error = "", t.Failure
	if t.Failure != nil {
		return nil
	}
	if asked.GetPath() == "" && !asked.GetDisplaced() {
		enter(j, Undone)
	}
	if asked != nil {
		asked.Outcome = t.Outcome
	}
	return nil
}
