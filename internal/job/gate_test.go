package job_test

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/airlock/airlock/internal/job"
	"github.com/airlock/airlock/internal/policy"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/tier"
	"github.com/airlock/airlock/internal/work"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

var (
	now  = time.Unix(1_800_000_000, 0)
	push = []*pb.NetworkRequest{{Method: "POST", Host: "example.invalid", Port: 443, Path: "/"}}
	auto = policy.Approvals{Medium: "auto", High: "auto", Critical: "deny"}
)

func running() *record.Job {
	return &record.Job{
		Request: &pb.Request{Command: "x"}, Attempt: 1,
		Result: &pb.Result{Id: "J", Agent: "bot", Status: pb.StatusRunning, ChangeStatus: pb.ChangeNone, Timings: &pb.Timings{}},
	}
}

func report(run, word, digest string, approvals policy.Approvals) job.Report {
	p := *policy.None("bot")
	p.Approvals = cmp.Or(approvals, p.Approvals)
	outcome := &work.Outcome{HasChanges: digest != "", ChangeDigest: digest}
	return job.Report{Report: &work.Report{Run: run, Outcome: outcome}, Policy: &p, Tier: tier.Of(word), Expiry: time.Hour}
}

func must(t testing.TB, j *record.Job, by job.Actor, transition job.Transition) *record.Job {
	t.Helper()
	event, err := job.Apply(j, transition, by, now)
	if err != nil {
		t.Fatal(err)
	}
	return event.Job
}

func TestTheGate(t *testing.T) {
	type edit = func(*record.Job, *job.Report)
	asks := func(_ *record.Job, r *job.Report) { r.Asks = push }
	after := func(changes string, applied *timestamppb.Timestamp) edit {
		return func(_ *record.Job, r *job.Report) {
			r.Outcome.After, r.Earlier = "I", &record.Job{Result: &pb.Result{ChangeStatus: changes}, AppliedAt: applied}
		}
	}
	for name, c := range map[string]struct {
		tier, digest string
		approvals    policy.Approvals
		edit         edit
		want         string // status, change status, approvals required
	}{
		"nothing to approve":     {tier: "high", want: "completed none 0"},
		"medium":                 {tier: "medium", digest: "d", want: "awaiting_approval held 1"},
		"critical":               {tier: "critical", digest: "d", want: "awaiting_approval held 2"},
		"automatic":              {"high", "d", auto, nil, "running approved 0"},
		"after a held job":       {"medium", "d", auto, after("held", nil), "awaiting_approval approved 0"},
		"after an applied":       {"medium", "d", auto, after("applied", timestamppb.New(now)), "running approved 0"},
		"after a conflict":       {"medium", "d", auto, after("conflict", nil), "rejected discarded 0"},
		"denied tier":            {"critical", "d", auto, nil, "denied discarded 0"},
		"cannot be undone":       {"medium", "d", auto, func(_ *record.Job, r *job.Report) { r.Outcome.NoUndo = true }, "awaiting_approval held 1"},
		"dry run":                {"medium", "d", auto, func(j *record.Job, _ *job.Report) { j.Request.DryRun = true }, "completed discarded 0"},
		"limit":                  {"medium", "d", auto, func(_ *record.Job, r *job.Report) { r.Outcome.Limit = "cpu" }, "limit_exceeded discarded 0"},
		"canceled":               {"medium", "d", auto, func(j *record.Job, _ *job.Report) { j.CancelRequested = true }, "canceled discarded 0"},
		"network":                {tier: "low", digest: "d", edit: asks, want: "awaiting_approval discarded 1"},
		"network, by the policy": {"low", "", auto, asks, "queued none 0"},
		"network, predicted critical": {tier: "low", want: "awaiting_approval none 2", edit: func(j *record.Job, r *job.Report) {
			j.Result.Verdict, r.Asks = &pb.Verdict{Tier: "critical"}, push
		}},
		"never rerun a writer": {"low", "", auto, func(j *record.Job, r *job.Report) { j.WroteNetwork, r.Asks = true, push }, "awaiting_approval none 1"},
	} {
		j, transition := running(), report("J-1", c.tier, c.digest, c.approvals)
		if c.edit != nil {
			c.edit(j, &transition)
		}
		r := must(t, j, job.Worker, transition).Result
		if got := fmt.Sprint(r.Status, " ", r.ChangeStatus, " ", r.Approval.GetRequired()); got != c.want {
			t.Errorf("%s: %s, want %s", name, got, c.want)
		}
	}
}

// Every sequence of up to four votes: the job passes exactly when two different
// people, neither of them its sender, approved before anyone rejected.
func TestEverySequenceOfVotes(t *testing.T) {
	votes := []string{"ann", "bob", "bot", "reject"}
	for code := range 256 {
		j, approvers, rejected := must(t, running(), job.Worker, report("J-1", "critical", "d", policy.Approvals{})), []string{}, false
		for step := range 4 {
			vote, open := votes[code>>(2*step)&3], len(approvers) < 2 && !rejected
			var transition job.Transition = job.Approve{Vote: job.Vote{User: vote}}
			if vote == "reject" {
				transition, rejected = job.Reject{Vote: job.Vote{User: "ann"}}, rejected || open
			} else if open && vote != "bot" && !slices.Contains(approvers, vote) {
				approvers = append(approvers, vote)
			}
			if event, err := job.Apply(j, transition, job.Reviewer, now); err == nil {
				j = event.Job
			}
		}
		if (job.PhaseOf(j) == job.Applying) != (len(approvers) == 2) || (j.Result.Status == pb.StatusRejected) != rejected {
			t.Fatalf("sequence %d: approvers %v, rejected %v, but %v", code, approvers, rejected, j.Result)
		}
	}
}

func TestARequestThatIsRejectedInPlaceKeepsItsTier(t *testing.T) {
	j, r := running(), report("J-1", "low", "", policy.Approvals{})
	j = must(t, j, job.Worker, job.Ask{Run: j.Run(), Requests: push, Policy: r.Policy, Tier: tier.Critical, Wait: time.Minute})
	j = must(t, j, job.Reviewer, job.RejectRequest{Vote: job.Vote{User: "ann", Comment: "no"}})
	for _, last := range []job.Transition{r, job.HandBack{Run: j.Run()}} {
		got := must(t, j, job.Worker, last).Result
		if got.Status != pb.StatusRejected || got.Tier != pb.TierCritical || got.Approval.GetComment() != "no" {
			t.Errorf("%T: %v", last, got)
		}
	}
}

func TestOnlyAReviewerApproves(t *testing.T) {
	held := must(t, running(), job.Worker, report("J-1", "high", "d", policy.Approvals{}))
	for _, by := range []job.Actor{job.Producer, job.Monitor, job.Worker, job.Agent, job.Operator} {
		if _, err := job.Apply(held, job.Approve{Vote: job.Vote{User: "ann"}}, by, now); protocol.AsRefusal(err).GetCode() != pb.CodeForbidden {
			t.Errorf("actor %d: %v", by, err)
		}
	}
	if _, err := job.Apply(held, job.FinishApply{}, job.Worker, now); !job.Moot(err) {
		t.Errorf("a worker said that a held job was applied: %v", err)
	}
}

func TestAnAbandonedJobGoesBackToThePoolsThatItCameWith(t *testing.T) {
	for _, pool := range []string{"", "build"} {
		fresh := running()
		fresh.Pool = pool
		j := must(t, nil, job.Producer, job.Admit{Job: fresh})
		for by, abandon := range map[job.Actor]func(run string) job.Transition{
			job.Worker:  func(run string) job.Transition { return job.HandBack{Run: run} },
			job.Monitor: func(run string) job.Transition { return job.LoseWorker{Run: run} },
		} {
			claimed := must(t, j, job.Worker, job.Claim{Run: j.Run(), Worker: "w", Pool: "build"})
			if j = must(t, claimed, by, abandon(j.Run())); claimed.Pool != "build" || j.Pool != pool {
				t.Errorf("a job for %q ran in %q, and now waits for %q", pool, claimed.Pool, j.Pool)
			}
		}
	}
}

func TestAJobThatIsQueuedAgainKeepsItsImageAndWhatWasWithheld(t *testing.T) {
	fresh := running()
	fresh.Result.Image, fresh.Result.ImageDigest = new("debian"), new("sha256:1")
	fresh.Request.Files = map[string]string{"/tmp/key": "x"}
	job.Withhold(fresh, func(string) bool { return true })
	queued := must(t, nil, job.Producer, job.Admit{Job: fresh})
	claimed := must(t, queued, job.Worker, job.Claim{Run: "J-1", Worker: "w"})
	asks := report("J-1", "low", "", auto)
	asks.Asks, asks.Outcome.Notes = push, []string{"of the first run"}
	for name, c := range map[string]struct {
		job   *record.Job
		notes int
	}{
		"reassigned":     {must(t, queued, job.Monitor, job.Reassign{Run: "J-1"}), 1},
		"worker lost":    {must(t, claimed, job.Monitor, job.LoseWorker{Run: "J-1"}), 1},
		"network opened": {must(t, claimed, job.Worker, asks), 0},
	} {
		r := c.job.Result
		if r.Status != pb.StatusQueued || r.GetImage() != "debian" || r.GetImageDigest() != "sha256:1" || len(c.job.Notes) != c.notes {
			t.Errorf("%s: %v, with the notes %q", name, r, c.job.Notes)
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
		j, transition := running(), report("J-1", "low", "", policy.Approvals{})
		change(j)
		transition.Asks = push
		seen[must(t, j, job.Worker, transition).Result.Approval.Digest] = true
	}
	if len(seen) != 5 {
		t.Errorf("only %d different digests", len(seen))
	}
}

func TestAQueuedJobExpiresWithItsCause(t *testing.T) {
	for _, c := range []struct {
		pool             string
		waited, unserved time.Duration
		want             string
	}{
		{"default", 23 * time.Hour, 9 * time.Minute, ""},
		{"default", 24 * time.Hour, 0, "its turn did not come"},
		{"defualt", time.Hour, 10 * time.Minute, `the pool "defualt"`},
		{"", time.Hour, 10 * time.Minute, "no worker served the gvisor lane"},
	} {
		j := &record.Job{Pool: c.pool, QueuedAt: timestamppb.New(now.Add(-c.waited)), Result: &pb.Result{Status: pb.StatusQueued, Lane: pb.LaneGVisor}}
		facts := job.Facts{Now: now, Unserved: c.unserved, QueueExpiry: 24 * time.Hour, UnservedExpiry: 10 * time.Minute}
		if cause := job.Stalled(j, facts); (job.Due(j, facts) == job.TimeOut) != (c.want != "") || !strings.Contains(cause.GetMessage(), c.want) {
			t.Errorf("%+v: %v", c, cause)
		}
	}
}
