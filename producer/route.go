package producer

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/airlock/airlock/classifier"
	"github.com/airlock/airlock/internal/policy"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/registry"
	"github.com/airlock/airlock/internal/shell"
	"github.com/airlock/airlock/internal/text"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// doubtful is the score from which a safe label is not trusted with the lighter lane.
const doubtful = 0.25

// route picks a job's lane. It decides what the job costs, never what it may do.
func route(v classifier.Verdict, q *pb.Request, isolation string) (lane, reason string) {
	opaque := v.Opaque
	for _, name := range slices.Sorted(maps.Keys(q.Env)) {
		if shell.RedirectsPrograms(name) {
			opaque = "the request sets " + name
		}
	}
	if q.Code != "" {
		opaque = "it is a program"
	}
	switch {
	case isolation == policy.IsolationGVisor:
		return pb.LaneGVisor, "the policy runs every job under gVisor"
	case v.Label != pb.LabelSafe:
		return pb.LaneGVisor, "labelled dangerous"
	case v.Score >= doubtful:
		return pb.LaneGVisor, "labelled safe, but with doubt"
	case opaque == "":
		return pb.LaneNamespace, "labelled safe, and its text shows all that it runs"
	case isolation == policy.IsolationTrustClassifier:
		return pb.LaneNamespace, "labelled safe, and the policy trusts the classifier"
	}
	return pb.LaneGVisor, "labelled safe, but opaque: " + wireText(opaque)
}

// refuse says why an agent may not run a valid request now, or returns nil.
func refuse(q *pb.Request, account registry.Account, p *policy.Policy, now time.Time) *pb.Error {
	if account.Paused != "" {
		return account.PausedRefusal()
	}
	if refusal := account.OverBudget(p.Limits.DailySpend, now); refusal != nil {
		return refusal
	}
	if !p.Sandbox.Shell && q.Command != "" {
		if _, err := shell.Split(q.Command, "/"); err != nil {
			return record.Refusal(pb.CodePolicyDenied, "the policy allows no shell, and %v; send one program with plain arguments", err)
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
