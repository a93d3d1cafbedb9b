// Package review describes a job in sentences, for people and for agents.
package review

import (
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/airlock/airlock/internal/job"
	"github.com/airlock/airlock/internal/policy"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/internal/tier"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// Describe tells an agent what happened to its job, and what to do next.
func Describe(j *record.Job) string {
	parts := slices.Concat(describe(j), j.Result.Differences, j.Notes)
	var b strings.Builder
	for _, part := range parts {
		if part == "" {
			continue
		}
		first, size := utf8.DecodeRuneInString(part)
		fmt.Fprintf(&b, " %c%s.", unicode.ToUpper(first), strings.TrimSuffix(part[size:], "."))
	}
	return strings.TrimSpace(b.String())
}

func describe(j *record.Job) []string {
	r := j.Result
	cause, discarded := r.GetError().GetMessage(), ""
	if r.ChangeStatus == pb.ChangeDiscarded {
		discarded = "its changes were discarded"
	}
	switch r.Status {
	case pb.StatusQueued:
		return []string{"queued; wait for job " + r.Id}
	case pb.StatusRunning:
		if job.PhaseOf(j) == job.Applying {
			return []string{"approved, and being applied; wait for job " + r.Id}
		}
		if job.Asking(j) {
			return []string{"running, and a request waits in place for approval", Effect(r)}
		}
		return []string{"still running; wait for job " + r.Id + ", or cancel it"}
	case pb.StatusAwaitingApproval:
		return append([]string{cause}, awaiting(j)...)
	case pb.StatusCompleted:
		return completed(j)
	case pb.StatusLimitExceeded:
		return []string{"stopped at the " + r.GetLimit() + " limit", discarded, "do less in one command, or ask the operator for a higher limit"}
	case pb.StatusRejected:
		if comment := r.GetApproval().GetComment(); cause == "" && comment != "" {
			cause = "the reviewer says: " + comment
		}
		return []string{"rejected, so nothing was applied", cause}
	case pb.StatusExpired:
		if cause != "" {
			return []string{"expired before it ran: " + cause}
		}
		return []string{"nobody approved it in time, so nothing was applied", "send it again if it is still needed"}
	case pb.StatusCanceled:
		return []string{"canceled", cause, discarded}
	case pb.StatusDenied:
		return []string{"denied: " + cause, discarded}
	case pb.StatusInvalid:
		return []string{"not run: " + cause}
	default:
		return []string{r.Status + ": " + cause, discarded}
	}
}

func awaiting(j *record.Job) []string {
	r, approval := j.Result, j.Result.GetApproval()
	missing := "waiting for one approval"
	switch {
	case r.ChangeStatus == pb.ChangeApproved:
		missing = "approved, and waiting for " + job.Blocker(j)
	case approval.GetGate() == policy.GateConfirm && len(approval.GetApprovers()) == 0:
		missing = "waiting for an approval and its confirmation"
	case approval.GetGate() == policy.GateConfirm:
		missing = "waiting for the reviewer to confirm the approval"
	case approval.GetRequired() > 1 && len(approval.GetApprovers()) == 0:
		missing = "waiting for two approvals"
	case approval.GetRequired() > 1:
		missing = "waiting for a second approval"
	}
	if approval.GetKind() == pb.ApprovalNetwork {
		return []string{"blocked on the network", Effect(r), missing + ", after which it runs again"}
	}
	return []string{"ran in the sandbox only", Effect(r), missing}
}

func completed(j *record.Job) []string {
	r := j.Result
	ran := fmt.Sprintf("finished with exit code %d", r.GetExitCode())
	if r.GetCheckpoint() {
		ran = "it is a checkpoint of job " + r.GetParent()
	}
	undone := j.GetUndo().GetOutcome()
	switch r.ChangeStatus {
	case pb.ChangeApplied:
		if r.Error != nil {
			return []string{r.Error.Message} // an undo failed
		}
		if len(undone) > 0 {
			return slices.Concat(undone, []string{"the job's other changes stay applied"})
		}
		parts := []string{ran + ", and its changes were applied", Effect(r)}
		if tier.Of(r.Tier) < tier.High { // above that, the findings were what the gate decided on
			return withHarm(r, parts...)
		}
		return parts
	case pb.ChangeUndone:
		if r.Error != nil {
			return []string{r.Error.Message}
		}
		if j.GetUndo().GetDisplaced() {
			return slices.Clone(undone)
		}
		return append([]string{"its changes were undone"}, undone...)
	case pb.ChangeConflict:
		return []string{"nothing was applied: " + r.GetError().GetMessage(), "send the command again to run it on the current files"}
	case pb.ChangeDiscarded:
		return withHarm(r, ran+" as a dry run, so nothing was applied", Effect(r))
	}
	if len(r.Files) > 0 {
		written := r.GetImpact().GetFilesCreated() + r.GetImpact().GetFilesModified()
		return withHarm(r, ran+", and wrote "+text.Count(written, "file")+" that you can fetch")
	}
	return withHarm(r, ran+", and changed no files")
}

// withHarm adds the most severe finding to the sentences about a job's outcome. A blocked attempt comes first, since
// it explains the rest. Low findings are left out, except that a job that failed is told of a blocked attempt last.
func withHarm(r *pb.Result, outcome ...string) []string {
	var worst *pb.Finding
	for _, f := range r.Findings {
		if tier.Of(f.Severity) > max(tier.Of(worst.GetSeverity()), tier.Low) || f.Blocked && worst == nil && r.GetExitCode() != 0 {
			worst = f
		}
	}
	switch {
	case worst == nil:
		return append(outcome, "no harm detected")
	case !worst.Blocked:
		return append(outcome, "found: "+worst.Detail)
	}
	blocked := worst.Layer + " layer: " + worst.Detail
	if tier.Of(worst.Severity) == tier.Low {
		return append(outcome, blocked)
	}
	return append([]string{blocked}, outcome...)
}

// Effect says what approving the job would do: "Deletes 1.2 GB, 847 files".
func Effect(r *pb.Result) string {
	if requests := r.GetApproval().GetRequests(); len(requests) > 0 {
		var list []string
		for _, q := range requests[:min(len(requests), 3)] {
			list = append(list, Request(q))
		}
		if more := len(requests) - len(list); more > 0 {
			list = append(list, text.Count(int64(more), "more request"))
		}
		if r.Approval.RepeatsWrites {
			return "REPEATS the remote writes that it has already made, and sends " + strings.Join(list, ", ")
		}
		return "Sends " + strings.Join(list, ", ")
	}
	return Impact(r.GetImpact())
}

// Request writes a remote effect on one line.
func Request(q *pb.NetworkRequest) string {
	return fmt.Sprintf("%s %s:%d%s", q.Method, q.Host, q.Port, text.Clip(q.Path, 200))
}

// Impact puts an impact into words, the most destructive part first.
func Impact(i *pb.Impact) string {
	var parts []string
	add := func(verb string, n int64, noun string) {
		if n > 0 {
			parts = append(parts, verb+" "+text.Count(n, noun))
		}
	}
	add("deletes "+text.Bytes(i.GetBytesDeleted())+",", i.GetFilesDeleted(), "file")
	add("modifies", i.GetFilesModified(), "file")
	if i.GetBytesReplaced() > 0 {
		parts = append(parts, "replaces "+text.Bytes(i.GetBytesReplaced()))
	}
	add("renames", i.GetFilesRenamed(), "file")
	add("creates", i.GetFilesCreated(), "file")
	if i.GetBytesWritten() > 0 {
		parts = append(parts, "writes "+text.Bytes(i.GetBytesWritten()))
	}
	if len(parts) == 0 {
		add("deletes", i.GetDirectoriesDeleted(), "directory")
		add("creates", i.GetDirectoriesCreated(), "directory")
	}
	if len(parts) == 0 {
		return "Changes no file's content"
	}
	all := strings.Join(parts, "; ")
	return strings.ToUpper(all[:1]) + all[1:]
}

// Rewind says what a rewind to before the job first did or, as a dry run, would do.
func Rewind(r *pb.Rewind, first string, dryRun bool) string {
	var done []string
	if n := len(r.Undone); n > 0 {
		done = append(done, "undoes "+text.Count(int64(n), "job"))
	}
	if n := len(r.Canceled); n > 0 {
		done = append(done, "cancels "+text.Count(int64(n), "unfinished job"))
	}
	if len(done) == 0 {
		return "There is nothing to rewind: job " + first + " and the later ones have no change that could be undone."
	}
	start := "Rewound to before job " + first + ", which "
	if dryRun {
		start = "This is a dry run. A rewind to before job " + first + " "
	}
	return start + strings.Join(done, " and ") + ". " + Impact(r.Impact) + "."
}
