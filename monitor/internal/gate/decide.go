package gate

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/registry"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// Vote is one reviewer's word on a job.
type Vote struct {
	Reviewer string
	// Digest, if set, is what the reviewer looked at.
	Digest  string
	Comment string
	Now     time.Time
}

func wrongState(job *record.Job, verb string) error {
	r := job.Result
	return protocol.Refusal(pb.CodeWrongState, "cannot %s job %s: its status is %s and its changes are %s", verb, r.Id, r.Status, r.ChangeStatus)
}

func (v Vote) check(job *record.Job, verb string) error {
	approval := job.Result.GetApproval()
	switch {
	case v.Reviewer == job.Agent():
		return protocol.Refusal(pb.CodeForbidden, "%s sent job %s, so someone else must decide on it", v.Reviewer, job.ID())
	case job.Result.Status != pb.StatusAwaitingApproval:
		return wrongState(job, verb)
	case v.Digest != "" && v.Digest != approval.Digest:
		return protocol.Refusal(pb.CodeDigestMismatch, "job %s waits with the digest %s, not the one that you reviewed; look at it again", job.ID(), approval.Digest)
	}
	if v.Comment != "" {
		approval.Comment = &v.Comment
	}
	return nil
}

// Approve adds an approval, and passes the job if it was the last one needed.
func Approve(job *record.Job, v Vote) ([]*record.Decision, error) {
	if err := v.check(job, "approve"); err != nil {
		return nil, err
	}
	approval := job.Result.Approval
	if !job.Held() {
		return nil, protocol.Refusal(pb.CodeAlreadyApproved, "job %s is approved already, and waits for job %s", job.ID(), job.After)
	}
	if slices.Contains(approval.Approvers, v.Reviewer) {
		return nil, protocol.Refusal(pb.CodeAlreadyApproved, "%s has approved job %s already, and it needs a second person. %s", v.Reviewer, job.ID(), protocol.LoneReviewer)
	}
	approval.Approvers = append(approval.Approvers, v.Reviewer)
	decisions := decided(job, "approve", v.Reviewer, v.Comment)
	if len(approval.Approvers) >= int(approval.Required) {
		pass(job, v.Now)
	}
	return decisions, nil
}

// Reject ends a job that waits. One reviewer is enough, whatever the tier.
func Reject(job *record.Job, v Vote) ([]*record.Decision, error) {
	if approval := job.Result.GetApproval(); approval != nil {
		approval.Comment = nil // an approver's words are not the reason
	}
	if err := v.check(job, "reject"); err != nil {
		return nil, err
	}
	job.DecidedAt = timestamppb.New(v.Now)
	job.End(pb.StatusRejected, nil)
	return decided(job, "reject", v.Reviewer, v.Comment), nil
}

// Due reports whether a held job's time is up.
func Due(job *record.Job, now time.Time) bool {
	return job.Held() && !now.Before(job.Result.Approval.GetExpiresAt().AsTime())
}

// Expire ends a job that is Due, unless its session's use keeps it until later.
func Expire(job *record.Job, keepUntil, now time.Time) []*record.Decision {
	if keepUntil.After(now) {
		job.Result.Approval.ExpiresAt = timestamppb.New(keepUntil)
		return nil
	}
	job.DecidedAt = timestamppb.New(now)
	job.End(pb.StatusExpired, nil)
	return decided(job, "expire", registry.PolicyReviewer, "")
}

// Cancel ends a job, or asks its worker to. Changes on their way to the files cannot be recalled.
func Cancel(job *record.Job, v Vote) (decisions []*record.Decision, err error) {
	if job.Result.Status == pb.StatusAwaitingApproval {
		job.DecidedAt, decisions = timestamppb.New(v.Now), decided(job, "cancel", v.Reviewer, v.Comment)
	}
	switch {
	case job.Executing():
		job.CancelRequested = true
	case job.Result.Final(), job.Applicable():
		return nil, wrongState(job, "cancel")
	default:
		job.End(pb.StatusCanceled, nil)
	}
	return decisions, nil
}

// Undo asks the job's pool to restore what it applied, or what an earlier undo displaced.
func Undo(job *record.Job, v Vote, asked *record.Undo) ([]*record.Decision, error) {
	const maxPath = 16 << 10
	status := job.Result.ChangeStatus
	possible := status == pb.ChangeApplied || status == pb.ChangeUndone && asked.Displaced
	if !possible || job.UndoRequestedBy != "" {
		return nil, wrongState(job, "undo")
	}
	if len(asked.Path) > maxPath {
		return nil, protocol.Refusal(pb.CodeTooLarge, "path has %d bytes and the limit is %d", len(asked.Path), maxPath)
	}
	asked.Round = job.GetUndo().GetRound() + 1
	job.Undo, job.UndoRequestedBy, job.Result.Error = asked, v.Reviewer, nil
	return decided(job, "undo", v.Reviewer, undoComment(asked, v.Comment)), nil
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

// maxCrashes is how many workers may die under a job before it is set aside.
const maxCrashes = 3

// Orphan settles a job whose worker is gone: it runs again if that is safe.
func Orphan(job *record.Job) {
	job.Crashes++
	if job.Abandon(); job.Queued() && job.Crashes >= maxCrashes {
		job.End(pb.StatusFailed, protocol.Refusal(pb.CodeDeadLetter,
			"%d workers died while running it, so it was set aside; an operator can run 'airlock dead retry %s'", job.Crashes, job.ID()))
	}
}
