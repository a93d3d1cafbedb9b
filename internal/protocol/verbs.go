package protocol

// Verb ends a subject under Job, and says what to do with a job.
type Verb string

// The verbs on jobs and grants.
const (
	VerbShow     Verb = "show"
	VerbWait     Verb = "wait"
	VerbRequest  Verb = "request"
	VerbLogs     Verb = "logs"
	VerbDiff     Verb = "diff"
	VerbImpact   Verb = "impact"
	VerbChanges  Verb = "changes"
	VerbActivity Verb = "activity"
	VerbFetch    Verb = "fetch"
	VerbEnv      Verb = "env"
	VerbPending  Verb = "pending"
	VerbCancel   Verb = "cancel"
	VerbApprove  Verb = "approve"
	VerbReject   Verb = "reject"
	VerbUndo     Verb = "undo"
	VerbJobs     Verb = "jobs"
	VerbRewind   Verb = "rewind"
	VerbGrants   Verb = "grants"
	VerbRevoke   Verb = "revoke"
)

// The verbs on a session.
const (
	// VerbEnd cancels its queued and running jobs.
	VerbEnd Verb = "end"
	// VerbConnect opens a connection to one of its ports, which VerbSend and VerbReceive then use.
	VerbConnect Verb = "connect"
	VerbSend    Verb = "send"
	VerbReceive Verb = "receive"
)

// The verbs on a running job's processes, which only its agent may use.
const (
	VerbInput  Verb = "input"
	VerbResize Verb = "resize"
	VerbSignal Verb = "signal"
)

// The verbs on a session's own workspace.
const (
	VerbOpen       Verb = "open"
	VerbStat       Verb = "stat"
	VerbList       Verb = "list"
	VerbRead       Verb = "read"
	VerbWrite      Verb = "write"
	VerbMove       Verb = "move"
	VerbDrop       Verb = "drop"
	VerbWorkspaces Verb = "workspaces"
)
