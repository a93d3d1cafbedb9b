package show

import (
	"slices"

	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// ExitCode is what `airlock run` exits with.
func ExitCode(r *pb.Result, inSession bool) int {
	switch r.Status {
	case pb.StatusCompleted:
		if r.ChangeStatus != pb.ChangeConflict {
			return int(r.GetExitCode())
		}
	case pb.StatusAwaitingApproval:
		// In a session the agent sees its changes, so it can go on as if they were made.
		if inSession && r.Approval.GetKind() == pb.ApprovalChanges {
			return int(r.GetExitCode())
		}
		return 75
	case pb.StatusLimitExceeded:
		return 124
	case pb.StatusDenied, pb.StatusRejected, pb.StatusExpired:
		return 126
	case pb.StatusCanceled:
		return 130
	}
	return 125
}

// Remarkable reports whether a result says more than its output and exit code do.
func Remarkable(r *pb.Result) bool {
	return r.Status != pb.StatusCompleted || r.ChangeStatus != pb.ChangeNone || len(r.Files) > 0 || r.GetMasked() || len(r.Differences) > 0 ||
		slices.ContainsFunc(r.Findings, func(f *pb.Finding) bool {
			return f.Severity != pb.TierLow || f.Blocked && r.GetExitCode() != 0 || f.Check == pb.CheckBackgroundProcess
		})
}
