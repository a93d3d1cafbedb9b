package monitor

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/oklog/ulid/v2"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/airlock/airlock/internal/grant"
	"github.com/airlock/airlock/internal/job"
	"github.com/airlock/airlock/internal/policy"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/registry"
	"github.com/airlock/airlock/internal/review"
	"github.com/airlock/airlock/internal/tier"
	"github.com/airlock/airlock/internal/work"
	"github.com/airlock/airlock/monitor/internal/harm"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func (m *monitor) grantsFor(ctx context.Context, j *record.Job) (grant.Set, error) {
	grants, err := m.Registry.Grants(ctx, j.Agent())
	return grant.For(grants, j.Request.GetSession()), err
}

// markMoves marks the renames into places that a grant covers, for the harm checks. It reads the grants only if
// the run renamed something.
func (m *monitor) markMoves(ctx context.Context, j *record.Job, report *work.Report) error {
	if !slices.ContainsFunc(report.Changes, func(c *pb.Change) bool { return c.Op == pb.OpRenamed }) {
		return nil
	}
	grants, err := m.grantsFor(ctx, j)
	harm.MarkMoves(report.Changes, grants)
	return err
}

// remembered returns the grants that cover a run. If none do, it returns the effects that a reviewer could grant.
func (m *monitor) remembered(ctx context.Context, j *record.Job, t job.Report, found harm.Assessment) (r job.Remembered, err error) {
	switch network := len(t.Asks) > 0 && j.Result.Parent == nil; { // as at the gate
	case network && grantsOpenNetwork(j, t.Policy, found):
		return m.rememberedRequests(ctx, j, t.Asks)
	case network || len(t.Changes) == 0 || !job.Grantable(t.Policy, t.Tier):
		return r, nil
	}
	grants, err := m.grantsFor(ctx, j)
	if err != nil {
		return r, err
	}
	needs := harm.NeedsOf(j, t.Report, t.Policy)
	r.Grants = needs.CoveredBy(grants)
	if r.Grants == nil {
		r.Effects = needs.Offer()
	}
	return r, nil
}

// grantsOpenNetwork is false for a run that is critical or predicted so, that has tried what is forbidden, or that the
// policy's rules send to a reviewer.
func grantsOpenNetwork(j *record.Job, p *policy.Policy, found harm.Assessment) bool {
	level := max(found.Tier, tier.High, tier.Of(j.Result.GetVerdict().GetTier()))
	return !found.Tripped && tier.Of(j.RuleTier) < tier.High && job.Grantable(p, level)
}

func (m *monitor) rememberedRequests(ctx context.Context, j *record.Job, requests []*pb.NetworkRequest) (r job.Remembered, err error) {
	for _, q := range requests {
		r.Effects = append(r.Effects, &pb.Effect{Kind: grant.Request, Request: q, Description: review.Request(q)})
	}
	grants, err := m.grantsFor(ctx, j)
	r.Grants = grants.Covering(r.Effects...)
	if len(r.Effects) > grant.MaxEffects {
		r.Effects = nil
	}
	return r, err
}

// checkRemember refuses an approval that cannot be remembered as it asks, before any of it is given.
func checkRemember(scope string, j *record.Job) error {
	refuse := func(why string) error {
		return protocol.Refusal(pb.CodeInvalidRequest, "job %s was not approved, because that cannot be remembered: %s. Approve it without --remember", j.ID(), why)
	}
	switch r := j.Result; {
	case scope == "":
	case scope != grant.Session && scope != grant.Always:
		return protocol.Refusal(pb.CodeInvalidRequest, "remember is %.40q; use session or always", scope)
	case r.Status != pb.StatusAwaitingApproval && !job.Asking(j): // the approval itself is refused
	case tier.Of(r.Tier) == tier.Critical:
		return refuse("no grant covers a critical job or a protected path")
	case r.Approval.Required > 1:
		return refuse("a grant cannot stand for two approvals")
	case r.GetNoUndo():
		return refuse("no grant covers what cannot be undone")
	case len(r.Approval.Effects) == 0:
		return refuse("it waits for more than deletions, edits or requests in a few places")
	case scope == grant.Session && j.Request.GetSession() == "":
		return protocol.Refusal(pb.CodeInvalidRequest, "job %s was not approved: it has no session to remember that for; use always", j.ID())
	}
	return nil
}

// remember grants the effects of jobs that the caller has just approved. It takes their state from before the approval.
func (m *monitor) remember(ctx context.Context, c call, jobs ...*record.Job) error {
	if c.verb != protocol.VerbApprove || c.Remember == "" {
		return nil
	}
	for _, j := range jobs {
		var grants []*pb.Grant
		for _, effect := range j.Result.GetApproval().GetEffects() {
			g := &pb.Grant{
				Id: ulid.Make().String(), Agent: j.Agent(), Scope: c.Remember, Effect: effect, Author: c.user.Name, JobId: j.ID(), CreatedAt: timestamppb.Now(),
			}
			if g.Scope == grant.Session {
				// A session's name can be used again, by work that the reviewer never saw.
				g.Session, g.ExpiresAt = j.Result.Session, timestamppb.New(time.Now().Add(m.Config.Review.SessionIdle))
			}
			grants = append(grants, g)
		}
		if err := m.Registry.AddGrants(ctx, j.Agent(), grants); err != nil {
			refusal := protocol.AsRefusal(err)
			return protocol.Refusal(refusal.Code, "job %s is approved, but that could not be remembered: %s", j.ID(), refusal.Message)
		}
	}
	return nil
}

func (m *monitor) grants(ctx context.Context, c call) (proto.Message, error) {
	all, err := m.Registry.AllGrants(ctx)
	all = slices.DeleteFunc(all, func(g *pb.Grant) bool { return c.user.Role == registry.Agent && g.Agent != c.user.Name })
	total := int64(len(all))
	return &pb.GrantList{Grants: protocol.Fitting(all[min(c.Offset, total):]), Total: total}, err
}

func (m *monitor) revoke(ctx context.Context, c call) (proto.Message, error) {
	revoked, err := m.Registry.RevokeGrant(ctx, strings.ToUpper(c.Id), c.user.Name)
	return &pb.GrantList{Grants: []*pb.Grant{revoked}, Total: 1}, err
}
