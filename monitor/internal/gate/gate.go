// Package gate decides what becomes of a job after its run: it passes, waits
// for people, or ends. Every function is pure: it changes the job it is given
// and returns the decisions to record, and the caller stores both in one write.
package gate

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/airlock/airlock/internal/policy"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/registry"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// maxAutoRuns bounds how often a policy, with no person involved, reruns a job
// that keeps asking for more of the network.
const maxAutoRuns = 5

// Run is what the gate needs to know beyond the job.
type Run struct {
	Policy *policy.Policy
	// Asks are the blocked requests that an approval could open.
	Asks []*pb.NetworkRequest
	// Expiry is how long an approval may take.
	Expiry time.Duration
	Now    time.Time
}

// Judge takes a job that has run and been given its tier. The job has changes
// to decide on if it has a digest of them.
func Judge(job *record.Job, run Run) []*record.Decision {
	r := job.Result
	job.CheckedAt = timestamppb.New(run.Now)
	if job.ChangeDigest != "" {
		r.ChangeStatus = pb.ChangeHeld
	}
	switch {
	case r.Final(): // the worker could not run it
		job.End(r.Status, r.Error)
	case job.CancelRequested:
		job.End(pb.StatusCanceled, nil)
	case r.Limit != nil:
		job.End(pb.StatusLimitExceeded, nil)
	case job.Request.GetDryRun():
		job.End(pb.StatusCompleted, nil)
	case len(run.Asks) > 0:
		r.Tier = record.MaxTier(r.Tier, pb.TierHigh, r.GetVerdict().GetTier())
		if job.Unapplied() {
			r.ChangeStatus = pb.ChangeDiscarded // the next run makes its own
		}
		return ask(job, run, &pb.Approval{Kind: pb.ApprovalNetwork, Requests: run.Asks, Opened: job.Grants, RepeatsWrites: job.WroteNetwork, Digest: networkDigest(job, run.Asks)})
	case job.Unapplied():
		return ask(job, run, &pb.Approval{Kind: pb.ApprovalChanges, Digest: job.ChangeDigest})
	default:
		job.End(pb.StatusCompleted, nil)
	}
	return nil
}

func ask(job *record.Job, run Run, approval *pb.Approval) []*record.Decision {
	r := job.Result
	r.Approval, approval.Gate = approval, run.Policy.Gate(r.Tier)
	if approval.Kind == pb.ApprovalNetwork && approval.Gate == policy.GateAuto && (job.WroteNetwork || job.Attempt >= maxAutoRuns) {
		approval.Gate = policy.GateOne // running again would repeat a remote write
	}
	if r.GetNoUndo() && approval.Kind == pb.ApprovalChanges && (approval.Gate == policy.GateAuto || approval.Gate == policy.GateBatch) {
		approval.Gate = policy.GateOne // what cannot be undone needs a decision of its own
	}
	switch approval.Gate {
	case policy.GateDeny:
		job.End(pb.StatusDenied, protocol.Refusal(pb.CodePolicyDenied, "the policy denies every job of the tier %s", r.Tier))
		return decided(job, "reject", registry.PolicyReviewer, "")
	case policy.GateAuto:
		decisions := decided(job, "auto", registry.PolicyReviewer, "")
		pass(job, run.Now)
		return decisions
	case policy.GateTwo:
		approval.Required = 2
	default:
		approval.Required = 1
	}
	r.Status, approval.ExpiresAt = pb.StatusAwaitingApproval, timestamppb.New(run.Now.Add(run.Expiry))
	return nil
}

// pass lets an approved job take effect: it runs again with its requests open,
// or its changes line up to be applied. Follow then looks at its chain.
func pass(job *record.Job, now time.Time) {
	r := job.Result
	job.DecidedAt = timestamppb.New(now)
	if r.Approval.Kind == pb.ApprovalNetwork {
		job.Grants = append(job.Grants, r.Approval.Requests...)
		job.Requeue()
		return
	}
	r.Status, r.ChangeStatus = pb.StatusRunning, pb.ChangeApproved
	if job.After != "" {
		r.Status, r.BlockedBy = pb.StatusAwaitingApproval, proto.String(job.After)
	}
}

// Follow applies the fate of the job before this one in its session's chain,
// which is nil if the log no longer has it. It reports whether the job changed.
func Follow(job, earlier *record.Job) bool {
	r := job.Result
	if job.After == "" || !job.Unapplied() || earlier.Unapplied() {
		return false
	}
	if earlier.GetAppliedAt() == nil {
		job.End(pb.StatusRejected, protocol.Refusal(pb.CodeEarlierDiscarded, "it built on job %s, whose changes were not applied", job.After))
		return true
	}
	job.After, r.BlockedBy = "", nil
	if r.ChangeStatus == pb.ChangeApproved {
		r.Status = pb.StatusRunning
	}
	return true
}

func decided(job *record.Job, decision, reviewer, comment string) []*record.Decision {
	approval := job.Result.GetApproval()
	return []*record.Decision{{
		Decision: decision, Reviewer: reviewer, Comment: comment,
		Kind: approval.GetKind(), Digest: approval.GetDigest(), Tier: job.Result.Tier,
	}}
}

// networkDigest binds an approval to the request, with its command and
// environment, to what it tried, and to the state that it saw.
func networkDigest(job *record.Job, asks []*pb.NetworkRequest) string {
	bound := &record.Job{Request: job.Request, Grants: slices.Concat(job.Grants, asks), Saw: job.Saw, PolicyVersion: job.PolicyVersion}
	data, _ := proto.MarshalOptions{Deterministic: true}.Marshal(bound) // its parts were all decoded from the wire
	return fmt.Sprintf("sha256:%x", sha256.Sum256(data))
}
