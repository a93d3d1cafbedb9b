package job

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/airlock/airlock/internal/grant"
	"github.com/airlock/airlock/internal/policy"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/tier"
	"github.com/airlock/airlock/internal/work"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// maxAutoRuns bounds how often a policy, with no person involved, reruns a job
// that keeps asking for more of the network.
const maxAutoRuns = 5

// Report takes a worker's report with what the harm checks made of it, and puts
// the job through the gate: it passes, waits for people, or ends.
type Report struct {
	*work.Report
	// Policy is the one that admitted the job.
	Policy *policy.Policy
	// Measured is the tier of the changes alone, and Tier the final one.
	Measured, Tier tier.Tier
	Findings       []*pb.Finding
	// Expiry is how long an approval may take.
	Expiry time.Duration
	// Earlier is the job that this one built on, as in Follow.
	Earlier *record.Job
	// Remembered is what the agent's grants say of the run.
	Remembered Remembered
}

func (t Report) edit(e *record.Event, now time.Time) error {
	j, outcome := e.Job, t.GetOutcome()
	if j.Run() != t.Run {
		return wrongState(j, t)
	}
	dropRequest(j)
	takeOutcome(j, outcome)
	r, rejected := j.Result, rejectedInPlace(j)
	if rejected {
		t.Tier = max(t.Tier, tier.Of(r.Tier)) // the tier that the reviewer saw
	}
	j.CheckedAt, j.MeasuredTier, r.Tier, r.Findings = timestamppb.New(now), t.Measured.String(), t.Tier.String(), t.Findings
	r.Timings.MonitorMs = protocol.Milliseconds(now.Sub(j.RanAt.AsTime()))
	e.Findings, e.Changes, e.Activity = t.Findings, t.Changes, t.Unrecorded()
	if j.ChangeDigest != "" {
		r.ChangeStatus = pb.ChangeHeld
	}
	switch {
	case rejected: // before an error, which ending the run may have caused
		end(j, pb.StatusRejected, nil)
	case outcome.GetError() != nil:
		fail(j, outcome.Error)
	case j.CancelRequested:
		end(j, pb.StatusCanceled, nil)
	case r.Limit != nil:
		end(j, pb.StatusLimitExceeded, nil)
	case j.Request.GetDryRun():
		if Pending(j) {
			r.Gate = new(t.gateOf(j, pb.ApprovalChanges))
		}
		end(j, pb.StatusCompleted, nil)
	case len(t.Asks) > 0 && r.Parent == nil && !protocol.Interactive(j.Request): // neither a branch nor a job with live input can run again
		r.Tier = max(t.Tier, tier.High, tier.Of(r.GetVerdict().GetTier())).String()
		if Pending(j) {
			r.ChangeStatus = pb.ChangeDiscarded // the next run makes its own
		}
		t.ask(e, now, &pb.Approval{
			Kind: pb.ApprovalNetwork, Requests: t.Asks, Opened: j.Opened(), RepeatsWrites: j.WroteNetwork, Digest: networkDigest(j, t.Asks),
		})
	case Pending(j):
		t.ask(e, now, &pb.Approval{Kind: pb.ApprovalChanges, Digest: j.ChangeDigest})
		Follow{After: j.After, Earlier: t.Earlier}.follow(j)
	default:
		end(j, pb.StatusCompleted, nil)
	}
	return nil
}

func takeOutcome(j *record.Job, o *work.Outcome) {
	r, stdout, stderr := j.Result, o.GetStdout(), o.GetStderr()
	r.Workspace = cmp.Or(o.GetWorkspace(), r.Workspace)
	if o.GetGvisorReason() != "" {
		r.Lane, r.LaneReason = pb.LaneGVisor, o.GvisorReason
	}
	if o != nil {
		r.ExitCode = o.ExitCode
	}
	r.Stdout, r.StdoutBase64 = protocol.Text(stdout.GetData())
	r.Stderr, r.StderrBase64 = protocol.Text(stderr.GetData())
	j.StdoutSha256, j.StderrSha256 = hex.EncodeToString(stdout.GetSha256()), hex.EncodeToString(stderr.GetSha256())
	r.StdoutBytes, r.StdoutOmitted = stdout.GetSize(), stdout.GetOmitted()
	r.StderrBytes, r.StderrOmitted = stderr.GetSize(), stderr.GetOmitted()
	r.Impact, r.Usage, r.Unenforced, r.Files = o.GetImpact(), o.GetUsage(), o.GetUnenforced(), o.GetFiles()
	r.Limit, r.Masked, r.NoUndo = protocol.Optional(o.GetLimit()), protocol.Optional(o.GetMasked()), protocol.Optional(o.GetNoUndo())
	r.Cwd = protocol.Optional(o.GetCwd())
	r.Timings.SandboxMs, r.Timings.CommandMs, r.Timings.Cold = o.GetSandboxMs(), o.GetCommandMs(), o.GetCold()
	if o.GetHasChanges() {
		j.ChangeSet, j.ChangeDigest = j.Run(), o.ChangeDigest
	}
	j.After, j.Saw, j.RanAt = o.GetAfter(), cmp.Or(o.GetFingerprint(), j.Saw), o.GetRanAt()
	Withhold(j, func(name string) bool { return slices.Contains(o.GetWithheld(), name) })
	j.Notes, r.Differences = append(j.Notes, o.GetNotes()...), o.GetDifferences()
}

// gateOf returns the approval that a job needs. If a mistake could not be undone, a person must approve, whatever the
// policy or a grant says.
func (t Report) gateOf(j *record.Job, kind string) string {
	gate := t.Policy.Gate(tier.Of(j.Result.Tier))
	if t.granted(j) {
		gate = policy.GateAuto
	}
	switch {
	case kind == pb.ApprovalNetwork && gate == policy.GateAuto && (j.WroteNetwork || Background(j) || j.Attempt >= maxAutoRuns):
		return policy.GateOne // running again would repeat a remote write, or a checkpoint
	case kind == pb.ApprovalChanges && j.Result.GetNoUndo() && (gate == policy.GateAuto || gate == policy.GateBatch):
		return policy.GateOne
	}
	return gate
}

func (t Report) ask(e *record.Event, now time.Time, approval *pb.Approval) {
	j := e.Job
	j.Result.Approval, approval.Gate = approval, t.gateOf(j, approval.Kind)
	switch approval.Gate {
	case policy.GateDeny:
		fail(j, protocol.Refusal(pb.CodePolicyDenied, "the policy denies every job of the tier %s", j.Result.Tier))
		decide(e, "reject", Vote{User: ByPolicy})
		return
	case policy.GateAuto:
		vote := Vote{User: ByPolicy}
		if t.granted(j) {
			vote = t.Remembered.vote(j)
		}
		decide(e, "auto", vote)
		pass(j, now)
		return
	case policy.GateTwo, policy.GateConfirm:
		approval.Required = 2
	default:
		approval.Required = 1
		if Grantable(t.Policy, tier.Of(j.Result.Tier)) && !j.Result.GetNoUndo() {
			approval.Effects = t.Remembered.Effects
		}
	}
	approval.ExpiresAt = timestamppb.New(now.Add(t.Expiry))
	enter(j, Held)
}

// networkDigest binds an approval to the request, with its command and
// environment, to what it tried, and to the state that it saw.
func networkDigest(j *record.Job, asks []*pb.NetworkRequest) string {
	bound := &record.Job{Request: j.Request, Grants: slices.Concat(j.Grants, asks), Saw: j.Saw, PolicyVersion: j.PolicyVersion}
	data, _ := proto.MarshalOptions{Deterministic: true}.Marshal(bound) // its parts were all decoded from the wire
	return fmt.Sprintf("sha256:%x", sha256.Sum256(data))
}

// Remembered is what grants have to say about a run. It counts only where the job is [Grantable].
type Remembered struct {
	// Grants, if there are any, cover all that the run would wait for.
	Grants grant.Set
	// Effects are what a reviewer can grant along with an approval.
	Effects []*pb.Effect
}

// Grantable reports whether a grant can stand in for the approval of a tier. A grant counts as one reviewer's
// approval, and never covers a critical job.
func Grantable(p *policy.Policy, t tier.Tier) bool {
	gate := p.Gate(t)
	return t < tier.Critical && (gate == policy.GateBatch || gate == policy.GateOne)
}

// granted reports whether grants stand in for the reviewer of a job that has its final tier.
func (t Report) granted(j *record.Job) bool {
	return len(t.Remembered.Grants) > 0 && Grantable(t.Policy, tier.Of(j.Result.Tier))
}

// vote is the grants' decision for the audit. It also tells the agent of them.
func (r Remembered) vote(j *record.Job) Vote {
	words := r.Grants.Words()
	if note := "nobody was asked, because of " + words; !slices.Contains(j.Notes, note) {
		j.Notes = append(j.Notes, note)
	}
	return Vote{User: ByPolicy, Comment: words}
}
