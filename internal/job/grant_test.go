package job_test

import (
	"testing"

	"github.com/airlock/airlock/internal/grant"
	"github.com/airlock/airlock/internal/job"
	"github.com/airlock/airlock/internal/policy"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func TestAGrantStandsForOnePersonAtMost(t *testing.T) {
	gates := func(high string) policy.Approvals {
		return policy.Approvals{Medium: "batch", High: high, Critical: "one"}
	}
	for name, c := range map[string]struct {
		tier, high string
		edit       func(*record.Job, *job.Report)
		want       job.Phase
	}{
		"high":            {"high", "one", nil, job.Applying},
		"medium":          {"medium", "one", nil, job.Applying},
		"critical":        {"critical", "one", nil, job.Held},
		"two people":      {"high", "two", nil, job.Held},
		"denied":          {"high", "deny", nil, job.Ended},
		"no undo":         {"high", "one", func(_ *record.Job, r *job.Report) { r.Outcome.NoUndo = true }, job.Held},
		"a request":       {"low", "one", func(_ *record.Job, r *job.Report) { r.Asks = push }, job.Queued},
		"a repeated send": {"low", "one", func(j *record.Job, r *job.Report) { r.Asks, j.WroteNetwork = push, true }, job.Held},
	} {
		j, r := running(), report("J-1", c.tier, "sha256:1", gates(c.high))
		r.Remembered.Grants = grant.Set{{Id: "G", Author: "ann"}}
		if c.edit != nil {
			c.edit(j, &r)
		}
		event, err := job.Apply(j, r, job.Worker, now)
		if err != nil || job.PhaseOf(event.Job) != c.want {
			t.Errorf("%s: %v, %v", name, event, err)
		} else if passed := c.want == job.Applying || c.want == job.Queued; passed && event.Decisions[0].Comment != "grant G of ann" {
			t.Errorf("%s: the record has %v", name, event.Decisions)
		}
	}
}

func TestOnlyTheGateConfirmLetsOnePersonApproveTwice(t *testing.T) {
	ann := job.Approve{Vote: job.Vote{User: "ann"}}
	sure := job.Approve{Vote: ann.Vote, Confirm: true}
	refused := func(j *record.Job, approve job.Approve) bool {
		_, err := job.Apply(j, approve, job.Reviewer, now)
		return protocol.AsRefusal(err).GetCode() == pb.CodeAlreadyApproved
	}
	approvedOnce := func(gate string) *record.Job {
		j := must(t, running(), job.Worker, report("J-1", "critical", "sha256:1", policy.Approvals{Critical: gate}))
		return must(t, j, job.Reviewer, sure) // confirming at once is only the first step
	}
	if !refused(approvedOnce(policy.GateTwo), sure) {
		t.Error("one person passed the gate two")
	}
	j := approvedOnce(policy.GateConfirm)
	if job.PhaseOf(j) != job.Held || !refused(j, ann) {
		t.Errorf("it passed without a deliberate second step: %v", j)
	}
	for _, second := range []job.Approve{sure, {Vote: job.Vote{User: "bob"}}} {
		if next := must(t, j, job.Reviewer, second); job.PhaseOf(next) != job.Applying {
			t.Errorf("%v: %v", second, next)
		}
	}
}
