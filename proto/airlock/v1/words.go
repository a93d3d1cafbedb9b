// Package airlockv1 is Airlock's wire contract: the messages generated from
// airlock.proto, and the words that their string fields hold.
package airlockv1

// Values of Result.Status.
const (
	StatusQueued           = "queued"
	StatusRunning          = "running"
	StatusCompleted        = "completed"
	StatusAwaitingApproval = "awaiting_approval"
	StatusDenied           = "denied"
	StatusRejected         = "rejected"
	StatusExpired          = "expired"
	StatusLimitExceeded    = "limit_exceeded"
	StatusCanceled         = "canceled"
	StatusInterrupted      = "interrupted"
	StatusFailed           = "failed"
	StatusInvalid          = "invalid"
)

// Values of Result.ChangeStatus.
const (
	ChangeNone      = "none"
	ChangeHeld      = "held"
	ChangeApproved  = "approved"
	ChangeApplied   = "applied"
	ChangeDiscarded = "discarded"
	ChangeConflict  = "conflict"
	ChangeFailed    = "failed"
	ChangeUndone    = "undone"
)

// Tiers, from the least to the most harmful. They are also findings' severities.
const (
	TierLow      = "low"
	TierMedium   = "medium"
	TierHigh     = "high"
	TierCritical = "critical"
)

// Values of Result.Lane.
const (
	LaneNamespace = "namespace"
	LaneGVisor    = "gvisor"
)

// Values of Verdict.Label.
const (
	LabelSafe      = "safe"
	LabelDangerous = "dangerous"
)

// Values of Finding.Layer and Activity.Layer.
const (
	LayerFilesystem = "filesystem"
	LayerNetwork    = "network"
	LayerSubprocess = "subprocess"
	LayerSyscall    = "syscall"
	LayerResources  = "resources"
	LayerOutput     = "output"
)

// Values of Finding.Check that a client acts on. docs/harm.md lists them all.
const (
	CheckDelete            = "delete"
	CheckMassDelete        = "mass_delete"
	CheckExfiltration      = "exfiltration"
	CheckNetworkApproval   = "network_approval"
	CheckBackgroundProcess = "background_process"
)

// Values of Change.Op.
const (
	OpCreated  = "created"
	OpModified = "modified"
	OpRenamed  = "renamed"
	OpDeleted  = "deleted"
)

// Values of Change.Kind and File.Kind. Only a File can be of KindNone.
const (
	KindFile      = "file"
	KindDirectory = "directory"
	KindSymlink   = "symlink"
	KindOther     = "other"
	KindNone      = "none"
)

// Values of Approval.Kind.
const (
	ApprovalChanges = "changes"
	ApprovalNetwork = "network"
)

// Error makes a refusal usable as a Go error.
func (x *Error) Error() string { return x.GetMessage() }

// Active reports whether the job is queued or running. One that waits for
// approval is neither active nor final.
func (x *Result) Active() bool {
	return x.GetStatus() == StatusQueued || x.GetStatus() == StatusRunning
}

// Final reports whether the job has ended. Only an undo changes it after that.
func (x *Result) Final() bool { return !x.Active() && x.GetStatus() != StatusAwaitingApproval }
