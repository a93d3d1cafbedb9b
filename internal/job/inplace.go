package job

import (
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/airlock/airlock/internal/policy"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/tier"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// The transitions of a request that waits in place: its job stays Running, and has an approval meanwhile.

// Asking reports whether a request of a running job waits for reviewers.
func Asking(j *record.Job) bool {
	return PhaseOf(j) == Running && j.Result.GetApproval().GetExpiresAt() != nil
}

// rejectedInPlace reports whether the run is ending because a reviewer rejected its waiting request.
func rejectedInPlace(j *record.Job) bool { return j.CancelRequested && j.Result.Approval != nil }

// dropRequest ends the wait of a request, if there is one, because its run is ending.
func dropRequest(j *record.Job) {
	if Asking(j) {
		j.Result.Approval = nil
	}
}

// Ask puts a running job's requests to the reviewers. It is refused where the gate needs no person, or
// lets none decide: the run's report settles those.
type Ask struct {
	Run      string
	Requests []*pb.NetworkRequest
	Policy   *policy.Policy
	// Tier and Findings are what the harm checks make of the run so far.
	Tier     tier.Tier
	Findings []*pb.Finding
	Wait     time.Duration
	// Remembered can open the requests at once.
	Remembered Remembered
}

func (t Ask) edit(e *record.Event, now time.Time) error {
	j, r := e.Job, e.Job.Result
	level := max(t.Tier, tier.High, tier.Of(r.GetVerdict().GetTier()))
	approval := &pb.Approval{
		Kind: pb.ApprovalNetwork, Gate: t.Policy.Gate(level), Required: 1, Requests: t.Requests, Opened: j.Opened(),
		Digest: networkDigest(j, t.Requests), ExpiresAt: timestamppb.New(now.Add(t.Wait)),
	}
	switch {
	case j.Run() != t.Run || j.CancelRequested || len(t.Requests) == 0 || approval.Gate == policy.GateAuto || approval.Gate == policy.GateDeny:
		return wrongState(j, t)
	case approval.Gate == policy.GateTwo || approval.Gate == policy.GateConfirm:
		approval.Required = 2
	}
	r.Tier, r.Findings, r.Approval = level.String(), t.Findings, approval
	switch {
	case !Grantable(t.Policy, level):
	case len(t.Remembered.Grants) > 0:
		approval.Gate = policy.GateAuto
		decide(e, "auto", t.Remembered.vote(j))
		pass(j, now)
	default:
		approval.Effects = t.Remembered.Effects
	}
	return nil
}

// Withdraw ends the wait of requests that nobody has decided on.
type Withdraw struct{ Digest string }

func (t Withdraw) edit(e *record.Event, _ time.Time) error {
	if !Asking(e.Job) || e.Job.Result.Approval.Digest != t.Digest {
		return wrongState(e.Job, t)
	}
	e.Job.Result.Approval = nil
	return nil
}

// ApproveRequest is Approve for requests that wait in place. The last approval needed opens them.
type ApproveRequest struct{ Approve }

func (t ApproveRequest) edit(e *record.Event, now time.Time) error {
	if !Asking(e.Job) {
		return wrongState(e.Job, t)
	}
	return t.Approve.edit(e, now)
}

// RejectRequest has the worker end a job whose requests wait in place. However the run ends, the job is then rejected.
type RejectRequest struct{ Vote }

func (t RejectRequest) edit(e *record.Event, now time.Time) error {
	j := e.Job
	if !Asking(j) {
		return wrongState(j, t)
	}
	j.Result.Approval.Comment = nil // an approver's words are not the reason
	if err := t.check(j); err != nil {
		return err
	}
	decide(e, "reject", t.Vote)
	j.CancelRequested, j.DecidedAt, j.Result.Approval.ExpiresAt = true, timestamppb.New(now), nil
	return nil
}

// Opened reports whether approvals have opened all of the requests for a job.
func Opened(j *record.Job, requests []*pb.NetworkRequest) bool {
	return !slices.ContainsFunc(requests, func(q *pb.NetworkRequest) bool {
		return !slices.ContainsFunc(j.Opened(), func(g *pb.NetworkRequest) bool {
			return g.Method == q.Method && g.Host == q.Host && g.Port == q.Port && g.Path == q.Path
		})
	})
}
