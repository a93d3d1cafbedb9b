package job

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/airlock/airlock/internal/policy"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/tier"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// The transitions of a job that waits for people.

// ByPolicy stands in the audit for the reviewer of a decision that no person made.
const ByPolicy = "policy"

// Vote is one user's decision on a job.
type Vote struct {
	User string
	// Digest, if set, is what the reviewer looked at.
	Digest  string
	Comment string
}

func (v Vote) check(j *record.Job) error {
	approval := j.Result.Approval
	switch {
	case v.User == j.Agent():
		return protocol.Refusal(pb.CodeForbidden, "%s sent job %s, so someone else must decide on it", v.User, j.ID())
	case v.Digest != "" && v.Digest != approval.Digest:
		return protocol.Refusal(pb.CodeDigestMismatch,
			"job %s waits with the digest %s, not the one that you reviewed; look at it again", j.ID(), approval.Digest)
	}
	if v.Comment != "" {
		approval.Comment = &v.Comment
	}
	return nil
}

// decide puts a decision on record with the event.
func decide(e *record.Event, decision string, v Vote) {
	r := e.Job.Result
	e.Decisions = append(e.Decisions, &record.Decision{
		Decision: decision, Reviewer: v.User, Comment: v.Comment,
		Kind: r.GetApproval().GetKind(), Digest: r.GetApproval().GetDigest(), Tier: r.Tier,
	})
}

// Approve adds an approval, and passes the job if it was the last one needed.
type Approve struct {
	Vote
	// Revoked are earlier approvers whose approval no longer counts.
	Revoked []string
	// Batch, if set, is the one that the job joins. It may do so though it is approved already.
	Batch *record.Batch
	// Confirm lets a reviewer who has approved give the second approval too, where the gate allows that.
	Confirm bool
}

func (t Approve) edit(e *record.Event, now time.Time) error {
	j := e.Job
	if err := t.check(j); err != nil {
		return err
	}
	approval := j.Result.Approval
	j.Batch, j.Result.Error = cmp.Or(t.Batch, j.Batch), nil
	switch {
	case t.Batch != nil && approval.Kind != pb.ApprovalChanges:
		return wrongState(j, t)
	case PhaseOf(j) == Approved && t.Batch != nil:
		return nil
	case PhaseOf(j) == Approved:
		return protocol.Refusal(pb.CodeAlreadyApproved, "job %s is approved already, and waits for %s", j.ID(), Blocker(j))
	case !slices.Contains(approval.Approvers, t.User):
	case approval.Gate == policy.GateConfirm && t.Confirm:
		t.Comment = strings.TrimSpace("--confirm " + t.Comment)
	case approval.Gate == policy.GateConfirm:
		return protocol.Refusal(pb.CodeAlreadyApproved,
			"%s has approved job %s already; if you are sure, confirm it with 'airlock approve --confirm %[2]s'", t.User, j.ID())
	default:
		return protocol.Refusal(pb.CodeAlreadyApproved,
			"%s has approved job %s already, and it needs a second person. %s", t.User, j.ID(), protocol.LoneReviewer)
	}
	approval.Approvers = slices.DeleteFunc(approval.Approvers, func(name string) bool { return slices.Contains(t.Revoked, name) })
	approval.Approvers = append(approval.Approvers, t.User)
	decide(e, "approve", t.Vote)
	if len(approval.Approvers) >= int(approval.Required) {
		pass(j, now)
	}
	return nil
}

// Blocker says what an approved job waits for.
func Blocker(j *record.Job) string {
	if j.After == "" {
		return "the rest of its batch"
	}
	return "the earlier job " + j.After
}

// pass lets an approved job take effect: it goes on or runs again with its requests open, or its changes line up to be applied.
func pass(j *record.Job, now time.Time) {
	j.DecidedAt = timestamppb.New(now)
	switch approval := j.Result.Approval; {
	case approval.Kind == pb.ApprovalNetwork:
		j.Grants = append(j.Grants, approval.Requests...)
		j.NetworkApprovers = append(j.NetworkApprovers, approval.Approvers...)
		// Of equal tiers, the record keeps the gate that a person passed.
		if rise := cmp.Compare(tier.Of(j.Result.Tier), tier.Of(j.NetworkTier)); j.NetworkGate == "" || rise > 0 || rise == 0 && len(approval.Approvers) > 0 {
			j.NetworkTier, j.NetworkGate = j.Result.Tier, approval.Gate
		}
		if Asking(j) {
			j.Result.Approval = nil
		} else {
			requeue(j)
		}
	case j.After != "" || j.Batch != nil:
		enter(j, Approved)
	default:
		enter(j, Applying)
	}
}

// Reject ends a job that waits. One reviewer is enough, whatever the tier.
type Reject struct{ Vote }

func (t Reject) edit(e *record.Event, now time.Time) error {
	e.Job.Result.Approval.Comment = nil // an approver's words are not the reason
	if err := t.check(e.Job); err != nil {
		return err
	}
	e.Job.DecidedAt = timestamppb.New(now)
	end(e.Job, pb.StatusRejected, nil)
	decide(e, "reject", t.Vote)
	return nil
}

// Cancel ends a job or, if it is running, asks its worker to.
type Cancel struct{ Vote }

func (t Cancel) edit(e *record.Event, now time.Time) error {
	j := e.Job
	e.Admin = &record.Admin{Actor: t.User, Action: record.JobCancel, Subject: j.ID(), Detail: t.Comment}
	switch PhaseOf(j) {
	case Running:
		dropRequest(j)
		j.CancelRequested = true
		return nil
	case Held, Approved:
		j.DecidedAt = timestamppb.New(now)
		decide(e, "cancel", t.Vote)
	}
	end(j, pb.StatusCanceled, nil)
	return nil
}

// Expire ends a held job whose time is up. If its session is still in use, the job gets more time instead.
type Expire struct{ KeepUntil time.Time }

func (t Expire) edit(e *record.Event, now time.Time) error {
	j := e.Job
	switch {
	case !overdue(j, now):
		return wrongState(j, t)
	case t.KeepUntil.After(now):
		j.Result.Approval.ExpiresAt = timestamppb.New(t.KeepUntil)
	default:
		j.DecidedAt = timestamppb.New(now)
		end(j, pb.StatusExpired, nil)
		decide(e, "expire", Vote{User: ByPolicy})
	}
	return nil
}

func overdue(j *record.Job, now time.Time) bool {
	return PhaseOf(j) == Held && !now.Before(j.Result.Approval.GetExpiresAt().AsTime())
}

// Notify records that the reviewers' webhook has been told that a run is held.
type Notify struct{ Run string }

func (t Notify) edit(e *record.Event, _ time.Time) error {
	if e.Job.Run() != t.Run || e.Job.Notified {
		return wrongState(e.Job, t)
	}
	e.Job.Notified = true
	return nil
}

// Follow moves a job on once the one before it in its session is applied, and ends it if that one is discarded.
type Follow struct {
	// After is that job's id, and Earlier the job, or nil if the event log no longer has it.
	After   string
	Earlier *record.Job
}

func (t Follow) edit(e *record.Event, _ time.Time) error {
	if !t.follow(e.Job) {
		return wrongState(e.Job, t)
	}
	return nil
}

func (t Follow) follow(j *record.Job) (changed bool) {
	if j.After == "" || j.After != t.After || !Pending(j) || Pending(t.Earlier) {
		return false
	}
	if t.Earlier.GetAppliedAt() == nil {
		fail(j, protocol.Refusal(pb.CodeEarlierDiscarded, "it built on job %s, whose changes were not applied", j.After))
		return true
	}
	j.After, j.Result.BlockedBy = "", nil
	if PhaseOf(j) == Approved && j.Batch == nil {
		enter(j, Applying)
	}
	return true
}
