package record

// The actions of an Admin. Each comment names the subject.
const (
	UserAdd      = "user_add"      // the user
	UserRevoke   = "user_revoke"   // the user
	PolicyAdd    = "policy_add"    // the agent
	ModelLoad    = "model_load"    // the model's version, or "shipped"
	ImageAdd     = "image_add"     // the image's name
	ImageRemove  = "image_remove"  // the image's name
	GrantAdd     = "grant_add"     // the grant's id
	GrantRevoke  = "grant_revoke"  // the grant's id
	AgentPause   = "agent_pause"   // the agent
	AgentResume  = "agent_resume"  // the agent
	DeadRetry    = "dead_retry"    // the job's id
	JobCancel    = "job_cancel"    // the job's id
	Login        = "login"         // the user, who logged in to the console
	Rewind       = "rewind"        // the id of the first job to go
	AuditBackup  = "audit_backup"  // the backup's name
	AuditRestore = "audit_restore" // the backup's name

	// The subject of these is the session. The detail has a line for each file.
	WorkspaceOpen = "workspace_open"
	WorkspaceDrop = "workspace_drop"
	Push          = "push"
	Pull          = "pull"

	// The subject of these is a sandbox of the HTTP front.
	SandboxCreate = "sandbox_create"
	SandboxEnd    = "sandbox_end"

	// These can come in floods, so they are counted.
	RunAs           = "run_as"           // the agent that the owner logged in as
	ApprovalRefused = "approval_refused" // the job's id
	LoginFailed     = "login_failed"     // the name that was tried
	RateLimited     = "rate_limited"     // the user
)
