package gate_test

import (
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/airlock/airlock/internal/policy"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/monitor/internal/gate"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

var (
	now  = time.Unix(1_800_000_000, 0)
	push = []*pb.NetworkRequest{{Method: "POST", Host: "example.invalid", Port: 443, Path: "/"}}
)

func ran(tier, digest string) *record.Job {
	return &record.Job{
		Request: &pb.Request{Command: "x"}, Attempt: 1, ChangeDigest: digest,
		Result: &pb.Result{Id: "J", Agent: "bot", Status: pb.StatusRunning, ChangeStatus: pb.ChangeNone, Tier: tier},
	}
}

func judge(job *record.Job, approvals policy.Approvals, asks []*pb.NetworkRequest) *record.Job {
	p := *policy.None("bot")
	if approvals != (policy.Approvals{}) {
		p.Approvals = approvals
	}
	gate.Judge(job, gate.Run{Policy: &p, Asks: asks, Expiry: time.Hour, Now: now})
	return job
}

func TestJudge(t *testing.T) {
	auto := policy.Approvals{Medium: "auto", High: "auto", Critical: "deny"}
	for name, c := range map[string]struct {
		tier, digest    string
		change          func(*record.Job)
		approvals       policy.Approvals
		asks            []*pb.NetworkRequest
		status, changes string
		required        int32
	}{
		"nothing to approve":   {tier: "high", status: "completed", changes: "none"},
		"medium":               {tier: "medium", digest: "d", status: "awaiting_approval", changes: "held", required: 1},
		"critical":             {tier: "critical", digest: "d", status: "awaiting_approval", changes: "held", required: 2},
		"automatic":            {tier: "high", digest: "d", approvals: auto, status: "running", changes: "approved"},
		"automatic, in line":   {tier: "medium", digest: "d", approvals: auto, change: func(j *record.Job) { j.After = "I" }, status: "awaiting_approval", changes: "approved"},
		"denied tier":          {tier: "critical", digest: "d", approvals: auto, status: "denied", changes: "discarded"},
		"dry run":              {tier: "medium", digest: "d", approvals: auto, change: func(j *record.Job) { j.Request.DryRun = true }, status: "completed", changes: "discarded"},
		"limit":                {tier: "medium", digest: "d", approvals: auto, change: func(j *record.Job) { j.Result.Limit = proto.String("cpu") }, status: "limit_exceeded", changes: "discarded"},
		"canceled":             {tier: "medium", digest: "d", approvals: auto, change: func(j *record.Job) { j.CancelRequested = true }, status: "canceled", changes: "discarded"},
		"network":              {tier: "low", digest: "d", asks: push, status: "awaiting_approval", changes: "discarded", required: 1},
		"network, predicted":   {tier: "low", asks: push, change: func(j *record.Job) { j.Result.Verdict = &pb.Verdict{Tier: "critical"} }, status: "awaiting_approval", changes: "none", required: 2},
		"network, automatic":   {tier: "low", asks: push, approvals: auto, status: "queued", changes: "none"},
		"never rerun a writer": {tier: "low", asks: push, approvals: auto, change: func(j *record.Job) { j.WroteNetwork = true }, status: "awaiting_approval", changes: "none", required: 1},
	} {
		job := ran(c.tier, c.digest)
		if c.change != nil {
			c.change(job)
		}
		if r := judge(job, c.approvals, c.asks).Result; r.Status != c.status || r.ChangeStatus != c.changes || r.Approval.GetRequired() != c.required {
			t.Errorf("%s: %v", name, r)
		}
	}
}

// Every sequence of up to four votes: the job passes exactly when two different
// people, neither of them its sender, approved before anyone rejected.
func TestEverySequenceOfVotes(t *testing.T) {
	votes := []string{"ann", "bob", "bot", "reject"}
	for code := range 256 {
		job, approvers, rejected := judge(ran("critical", "d"), policy.Approvals{}, nil), []string{}, false
		for step := range 4 {
			vote, open := votes[code>>(2*step)&3], len(approvers) < 2 && !rejected
			if vote == "reject" {
				_, _ = gate.Reject(job, gate.Vote{Reviewer: "ann", Now: now})
				rejected = rejected || open
				continue
			}
			_, _ = gate.Approve(job, gate.Vote{Reviewer: vote, Now: now})
			if open && vote != "bot" && !slices.Contains(approvers, vote) {
				approvers = append(approvers, vote)
			}
		}
		if job.Applicable() != (len(approvers) == 2) || (job.Result.Status == pb.StatusRejected) != rejected {
			t.Fatalf("sequence %d: approvers %v, rejected %v, but %v", code, approvers, rejected, job.Result)
		}
	}
}

func TestNetworkDigestBindsWhatMatters(t *testing.T) {
	seen := map[string]bool{}
	for _, change := range []func(*record.Job){
		func(*record.Job) {},
		func(j *record.Job) { j.Request.Command = "y" },
		func(j *record.Job) { j.Request.Env = map[string]string{"A": "1"} },
		func(j *record.Job) { j.Saw = "other files" },
		func(j *record.Job) { j.Grants = push },
	} {
		job := ran("low", "")
		change(job)
		seen[judge(job, policy.Approvals{}, push).Result.Approval.Digest] = true
	}
	if len(seen) != 5 {
		t.Errorf("only %d different digests", len(seen))
	}
}

func TestFollow(t *testing.T) {
	applied := &record.Job{Result: &pb.Result{ChangeStatus: pb.ChangeApplied}, AppliedAt: timestamppb.New(now)}
	for want, earlier := range map[string]*record.Job{
		pb.StatusAwaitingApproval: {Result: &pb.Result{ChangeStatus: pb.ChangeHeld}},
		pb.StatusRunning:          applied,
		pb.StatusRejected:         {Result: &pb.Result{ChangeStatus: pb.ChangeConflict}},
	} {
		job := ran("medium", "d")
		job.After = "I"
		if gate.Follow(judge(job, policy.Approvals{Medium: "auto"}, nil), earlier); job.Result.Status != want {
			t.Errorf("after %v: %v", earlier, job.Result)
		}
	}
}

func TestOrphan(t *testing.T) {
	job := ran("", "")
	for _, want := range []string{pb.StatusQueued, pb.StatusQueued, pb.StatusFailed} {
		if gate.Orphan(job); job.Result.Status != want {
			t.Fatalf("after %d crashes: %v", job.Crashes, job.Result)
		}
	}
	job = ran("", "")
	job.WroteNetwork = true
	if gate.Orphan(job); job.Result.Status != pb.StatusInterrupted {
		t.Errorf("%v", job.Result)
	}
}
