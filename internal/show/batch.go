package show

import (
	"slices"

	"github.com/airlock/airlock/internal/policy"
	"github.com/airlock/airlock/internal/protocol"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// Batches groups waiting jobs, oldest first, into what a reviewer decides at once. An agent's jobs with the gate
// "batch" in one session and workspace go together, up to a job of their chain with a stricter gate. Every other
// job stands alone. Jobs that need nothing more from this reviewer are left out.
func Batches(waiting []*pb.Result, reviewer string) [][]*pb.Result {
	type group struct{ agent, session, workspace string }
	var batches [][]*pb.Result
	open := map[group]int{}
	for _, r := range waiting {
		g := group{r.Agent, r.GetSession(), r.Workspace}
		if g.session != "" && !Batchable(r) && r.ChangeStatus != pb.ChangeDiscarded && r.ChangeStatus != pb.ChangeNone {
			// The chain may end at this job, so the diff before it must stand by itself.
			delete(open, g)
		}
		if r.ChangeStatus == pb.ChangeApproved || slices.Contains(r.Approval.GetApprovers(), reviewer) && !Unconfirmed(r, reviewer) {
			continue
		}
		if !Batchable(r) {
			batches = append(batches, []*pb.Result{r})
		} else if i, ok := open[g]; ok && len(batches[i]) < protocol.MaxBatch {
			batches[i] = append(batches[i], r)
		} else {
			open[g], batches = len(batches), append(batches, []*pb.Result{r})
		}
	}
	return batches
}

// Batchable reports whether a held job may be approved together with others.
func Batchable(r *pb.Result) bool {
	return r.ChangeStatus == pb.ChangeHeld && r.Approval.GetGate() == policy.GateBatch
}

// Unconfirmed reports whether a job waits for the reviewer to confirm an approval that they gave.
func Unconfirmed(r *pb.Result, reviewer string) bool {
	a := r.GetApproval()
	return r.GetStatus() == pb.StatusAwaitingApproval && a.GetGate() == policy.GateConfirm && slices.Equal(a.Approvers, []string{reviewer})
}

// IDs lists the jobs' ids.
func IDs(results []*pb.Result) []string {
	ids := make([]string, len(results))
	for i, r := range results {
		ids[i] = r.Id
	}
	return ids
}
