package producer

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/airlock/airlock/classifier"
	"github.com/airlock/airlock/internal/lane"
	"github.com/airlock/airlock/internal/policy"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/registry"
	"github.com/airlock/airlock/internal/shell"
	"github.com/airlock/airlock/internal/text"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// route picks a job's lane from what its request shows, and notes what the worker must still look at.
func route(job *record.Job, v classifier.Verdict, isolation string) {
	q := job.Request
	facts := v.LaneFacts(shell.CommandLine(q))
	facts.Isolation, facts.Opaque, facts.Variables = isolation, wireText(facts.Opaque), slices.Collect(maps.Keys(q.Env))
	facts.Image = job.Image != nil
	facts.Interactive = protocol.Interactive(q)
	if q.Code != "" {
		facts.Opaque = "it is a program"
	}
	job.GitDirs, _ = lane.GitDirs(shell.CommandLine(q), v.Commands)
	decided, reason := lane.Decide(facts)
	job.Result.Lane, job.Result.LaneReason = string(decided), reason
	if facts.Opaque == "" {
		job.Programs = lane.Programs(v.Commands)
	}
}

// refuse says why an agent may not run a valid request now, or returns nil.
func refuse(q *pb.Request, account registry.Account, p *policy.Policy, now time.Time) *pb.Error {
	if account.Paused != "" {
		return account.PausedRefusal()
	}
	if refusal := account.OverBudget(p.Limits.DailySpend, now); refusal != nil {
		return refusal
	}
	if why := p.RefusesLiveInput(); why != "" && protocol.Interactive(q) {
		return protocol.Refusal(pb.CodePolicyDenied, "%s", why)
	}
	if !p.Sandbox.Shell && q.Command != "" {
		if _, err := shell.Split(q.Command, "/"); err != nil {
			return protocol.Refusal(pb.CodePolicyDenied, "the policy allows no shell, and %v; send one program with plain arguments", err).Because(pb.CauseShell)
		}
	}
	return nil
}

func wireVerdict(v classifier.Verdict) *pb.Verdict {
	out := &pb.Verdict{Label: v.Label, Score: v.Score, Tier: v.Tier, Category: v.Category, Model: v.Model}
	for _, reason := range v.Reasons[:min(len(v.Reasons), 8)] {
		out.Reasons = append(out.Reasons, wireText(reason))
	}
	return out
}

// wireText bounds a quotation from a command, which escapes may have made invalid UTF-8.
func wireText(s string) string { return text.Clip(strings.ToValidUTF8(s, "\uFFFD"), 500) }
