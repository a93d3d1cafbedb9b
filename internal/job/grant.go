package job

import (
	"slices"

	"github.com/airlock/airlock/internal/grant"
	"github.com/airlock/airlock/internal/policy"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/tier"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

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
