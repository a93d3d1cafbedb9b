package airlockv1

// Values of Error.Code. More may be added.
const (
	CodeInvalidRequest   = "invalid_request"
	CodeTooLarge         = "too_large"
	CodeBadWorkspace     = "bad_workspace"
	CodeForbidden        = "forbidden"
	CodePolicyDenied     = "policy_denied"
	CodeAgentPaused      = "agent_paused"
	CodeRateLimited      = "rate_limited"
	CodeBacklogFull      = "backlog_full"
	CodeBudgetExhausted  = "budget_exhausted"
	CodeQuotaExceeded    = "quota_exceeded"
	CodeDiskFull         = "disk_full"
	CodeQueueExpired     = "queue_expired"
	CodeReportFailed     = "report_failed"
	CodeLaneUnavailable  = "lane_unavailable"
	CodeUnavailable      = "unavailable"
	CodeSandboxFailed    = "sandbox_failed"
	CodeWorkerLost       = "worker_lost"
	CodeDeadLetter       = "dead_letter"
	CodeNotFound         = "not_found"
	CodeWrongState       = "wrong_state"
	CodeDigestMismatch   = "digest_mismatch"
	CodeAlreadyApproved  = "already_approved"
	CodeConflict         = "conflict"
	CodeApplyFailed      = "apply_failed"
	CodeUndoFailed       = "undo_failed"
	CodeEarlierDiscarded = "earlier_job_discarded"
	CodeBatchFailed      = "batch_failed"
)

// Values of Error.Cause.
const (
	CauseWorkspace = "workspace"
	CauseShell     = "shell"
)

// Because sets the cause, and returns the error.
func (e *Error) Because(cause string) *Error {
	e.Cause = &cause
	return e
}
