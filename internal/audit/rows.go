package audit

import "time"

// These types mirror the tables. Each table also has the column seal, which covers all their fields.

type jobRow struct {
	ID              string     `ch:"id"`
	Agent           string     `ch:"agent"`
	SentBy          string     `ch:"sent_by"`
	Command         string     `ch:"command"`
	Reason          string     `ch:"reason"`
	Workspace       string     `ch:"workspace"`
	Cwd             string     `ch:"cwd"`
	Session         string     `ch:"session"`
	Turn            string     `ch:"turn"`
	Traceparent     string     `ch:"traceparent"`
	IdempotencyKey  string     `ch:"idempotency_key"`
	Priority        string     `ch:"priority"`
	DryRun          bool       `ch:"dry_run"`
	Background      bool       `ch:"background"`
	Status          string     `ch:"status"`
	ChangeStatus    string     `ch:"change_status"`
	ExitCode        *int32     `ch:"exit_code"`
	ErrorCode       string     `ch:"error_code"`
	Message         string     `ch:"message"`
	LimitHit        string     `ch:"limit_hit"`
	Label           string     `ch:"label"`
	Score           float64    `ch:"score"`
	Category        string     `ch:"category"`
	VerdictReasons  []string   `ch:"verdict_reasons"`
	PredictedTier   string     `ch:"predicted_tier"`
	MeasuredTier    string     `ch:"measured_tier"`
	Tier            string     `ch:"tier"`
	Lane            string     `ch:"lane"`
	LaneReason      string     `ch:"lane_reason"`
	Image           string     `ch:"image"`
	ImageDigest     string     `ch:"image_digest"`
	ModelVersion    string     `ch:"model_version"`
	PolicyVersion   string     `ch:"policy_version"`
	Pool            string     `ch:"pool"`
	Worker          string     `ch:"worker"`
	Attempt         uint32     `ch:"attempt"`
	Crashes         uint32     `ch:"crashes"`
	WroteNetwork    bool       `ch:"wrote_network"`
	Unenforced      []string   `ch:"unenforced"`
	ChangeDigest    string     `ch:"change_digest"`
	Gate            string     `ch:"gate"`
	Approvers       []string   `ch:"approvers"`
	FilesCreated    int64      `ch:"files_created"`
	FilesModified   int64      `ch:"files_modified"`
	FilesRenamed    int64      `ch:"files_renamed"`
	FilesDeleted    int64      `ch:"files_deleted"`
	BytesWritten    int64      `ch:"bytes_written"`
	BytesDeleted    int64      `ch:"bytes_deleted"`
	BytesReplaced   int64      `ch:"bytes_replaced"`
	StdoutBytes     int64      `ch:"stdout_bytes"`
	StderrBytes     int64      `ch:"stderr_bytes"`
	StdoutSHA256    string     `ch:"stdout_sha256"`
	StderrSHA256    string     `ch:"stderr_sha256"`
	Stdout          string     `ch:"stdout"`
	Stderr          string     `ch:"stderr"`
	CPUSeconds      float64    `ch:"cpu_seconds"`
	PeakMemoryBytes int64      `ch:"peak_memory_bytes"`
	EgressBytes     int64      `ch:"egress_bytes"`
	ActivityDropped int64      `ch:"activity_dropped"`
	Spend           float64    `ch:"spend"`
	SubmittedAt     time.Time  `ch:"submitted_at"`
	QueuedAt        *time.Time `ch:"queued_at"`
	StartedAt       *time.Time `ch:"started_at"`
	RanAt           *time.Time `ch:"ran_at"`
	CheckedAt       *time.Time `ch:"checked_at"`
	DecidedAt       *time.Time `ch:"decided_at"`
	AppliedAt       *time.Time `ch:"applied_at"`
	FinishedAt      *time.Time `ch:"finished_at"`
	IntakeMs        float64    `ch:"intake_ms"`
	ClassifyMs      float64    `ch:"classify_ms"`
	QueueMs         float64    `ch:"queue_ms"`
	SandboxMs       float64    `ch:"sandbox_ms"`
	CommandMs       float64    `ch:"command_ms"`
	MonitorMs       float64    `ch:"monitor_ms"`
	Cold            bool       `ch:"cold"`
	RecordedAt      time.Time  `ch:"recorded_at"`
	Sequence        uint64     `ch:"sequence"`
}

// origin names the event that a detail came in, and its place there.
type origin struct {
	JobID      string    `ch:"job_id"`
	Agent      string    `ch:"agent"`
	Attempt    uint32    `ch:"attempt"`
	RecordedAt time.Time `ch:"recorded_at"`
	Sequence   uint64    `ch:"sequence"`
	Position   uint32    `ch:"position"`
}

type activityRow struct {
	origin
	Time          time.Time `ch:"time"`
	Kind          string    `ch:"kind"`
	Layer         string    `ch:"layer"`
	Blocked       bool      `ch:"blocked"`
	Target        string    `ch:"target"`
	Args          []string  `ch:"args"`
	Detail        string    `ch:"detail"`
	BytesSent     int64     `ch:"bytes_sent"`
	BytesReceived int64     `ch:"bytes_received"`
}

type changeRow struct {
	origin
	Path         string   `ch:"path"`
	Op           string   `ch:"op"`
	Kind         string   `ch:"kind"`
	OldPath      string   `ch:"old_path"`
	Size         int64    `ch:"size"`
	OldSize      int64    `ch:"old_size"`
	Mode         uint32   `ch:"mode"`
	OldMode      uint32   `ch:"old_mode"`
	Hash         string   `ch:"hash"`
	LinkTarget   string   `ch:"link_target"`
	Marks        []string `ch:"marks"`
	MetadataOnly bool     `ch:"metadata_only"`
}

type findingRow struct {
	origin
	Check    string `ch:"check"`
	Severity string `ch:"severity"`
	Layer    string `ch:"layer"`
	Blocked  bool   `ch:"blocked"`
	Detail   string `ch:"detail"`
}

type approvalRow struct {
	origin
	Decision      string  `ch:"decision"`
	Reviewer      string  `ch:"reviewer"`
	Kind          string  `ch:"kind"`
	Digest        string  `ch:"digest"`
	Tier          string  `ch:"tier"`
	Comment       string  `ch:"comment"`
	WaitedSeconds float64 `ch:"waited_seconds"`
}

type adminRow struct {
	origin
	Time          time.Time `ch:"time"`
	Actor         string    `ch:"actor"`
	Action        string    `ch:"action"`
	Subject       string    `ch:"subject"`
	Detail        string    `ch:"detail"`
	Count         uint64    `ch:"count"`
	PolicyVersion string    `ch:"policy_version"`
}

type policyRow struct {
	Version string `ch:"version"`
	Agent   string `ch:"agent"`
	Text    string `ch:"text"`
}

// linkRow is an event's link in the chain. It counts the event's rows, and holds
// the keyed hash of the event and of the one before. SubmittedAt is set if the
// event had the job's state, and PolicyVersion if it had a policy's text.
type linkRow struct {
	Log           uint64     `ch:"log"`
	Sequence      uint64     `ch:"sequence"`
	RecordedAt    time.Time  `ch:"recorded_at"`
	JobID         string     `ch:"job_id"`
	Agent         string     `ch:"agent"`
	Status        string     `ch:"status"`
	ChangeStatus  string     `ch:"change_status"`
	Tier          string     `ch:"tier"`
	PolicyVersion string     `ch:"policy_version"`
	SubmittedAt   *time.Time `ch:"submitted_at"`
	Activity      uint32     `ch:"activity"`
	Changes       uint32     `ch:"changes"`
	Findings      uint32     `ch:"findings"`
	Approvals     uint32     `ch:"approvals"`
	AdminEvents   uint32     `ch:"admin_events"`
	Hash          string     `ch:"hash"`
	Previous      string     `ch:"previous"`
}

// retentionRow says that the months before Before were dropped on purpose, and
// with them the links of Log up to Through.
type retentionRow struct {
	Before  time.Time `ch:"before"`
	Log     uint64    `ch:"log"`
	Through uint64    `ch:"through"`
}
