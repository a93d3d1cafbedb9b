// Package policy reads an agent's policy and answers what it permits.
//
// Whatever a policy does not allow is denied. A Policy comes from Parse, Local
// or None, has every default filled in, and must not be changed afterwards; it
// is then safe for concurrent use. Only Resolve and Warnings look at the host,
// and neither runs a program. Every other method is a pure function.
package policy

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"time"

	"github.com/airlock/airlock/internal/tier"
	"github.com/airlock/airlock/internal/wirejson"
)

// formatVersion is the newest value of the key `version` that Parse reads.
const formatVersion = 1

// Gates: who must agree before a job of some tier takes effect.
const (
	GateAuto  = "auto"
	GateBatch = "batch"
	GateOne   = "one"
	GateTwo   = "two"
	GateDeny  = "deny"
	// GateConfirm is GateTwo for someone who works alone: the first person may also give the second approval, by confirming.
	GateConfirm = "confirm"
)

// Values of Sandbox.Syscalls.
const (
	SyscallsDefault = "default"
	SyscallsStrict  = "strict"
)

// Values of Sandbox.Isolation.
const (
	IsolationAuto            = "auto"
	IsolationGVisor          = "gvisor"
	IsolationTrustClassifier = "trust_classifier"
)

// DefaultPool is the pool of a policy that names none.
const DefaultPool = "default"

// Policy is all that one agent may do.
type Policy struct {
	Agent string
	// Workspace is the default workspace as written, so it may start with ~.
	// It is the first write path unless the file names another, or empty.
	Workspace     string
	Pool          string
	Rules         []Rule
	Sandbox       Sandbox
	Limits        Limits
	Approvals     Approvals
	RedactReplies bool
	// MaskSecrets hides the values of the secret files that a job can read, in all that its agent is told.
	MaskSecrets bool

	format                int
	protected, disposable globs
	caller                map[string]string // see ForCaller
}

// Sandbox holds the restrictions on a running job.
type Sandbox struct {
	Filesystem Filesystem
	Network    Network
	// Env has names and globs of the caller's variables that a job gets, besides the harmless ones.
	Env        []string
	Shell      bool
	Subprocess bool
	Reuse      bool
	TraceOpens bool
	Syscalls   string
	Isolation  string
	// LiveInput is nil unless the file has it; see RefusesLiveInput.
	LiveInput *bool
	// Image names a job's root, unless its request names one of Images. Without either it has the host's system.
	Image  string
	Images []string
}

// Filesystem holds paths as written. Resolve turns them into the host's.
type Filesystem struct {
	Read, Write, Deny     []string
	Protected, Disposable []string
	// AnyWorkspace makes whichever workspace a request names writable.
	AnyWorkspace bool
	// Toolchains makes the compilers and interpreters on the worker's PATH readable.
	Toolchains bool
	// Worktrees mounts the git directory of a linked worktree or submodule.
	Worktrees bool
}

// Limits bound one job, and the last four bound an agent.
type Limits struct {
	Timeout time.Duration
	// CPU is processor time, summed over all of the job's processes.
	CPU time.Duration
	// Memory, Disk and Output are bytes.
	Memory, Disk, Output int64
	Processes            int
	// Spend and DailySpend are in the unit of the operator's prices. Zero is no limit.
	Spend      float64
	DailySpend float64
	Rate       Rate
	// Jobs is how many of the agent's jobs may run at once.
	Jobs int
	// Background is zero unless the policy sets it; see BackgroundJobs.
	Background int
}

// SessionBackground is how many background jobs one session may have.
const SessionBackground = 32

// BackgroundJobs is how many of the agent's jobs may run in the background, besides Jobs.
func (l Limits) BackgroundJobs() int { return cmp.Or(l.Background, SessionBackground*l.Jobs) }

// Rate is a number of jobs in a second, a minute, an hour or a day.
type Rate struct {
	Count int
	Per   time.Duration
}

// String writes the rate as a policy does: "600/m".
func (r Rate) String() string {
	for unit, per := range rateUnits {
		if per == r.Per {
			return fmt.Sprintf("%d/%s", r.Count, unit)
		}
	}
	return fmt.Sprintf("%d/%s", r.Count, r.Per)
}

// Approvals names the gate of each tier above low.
type Approvals struct{ Medium, High, Critical string }

// Gate returns the gate of a tier. Low is always auto; no tier at all is denied.
func (p *Policy) Gate(t tier.Tier) string {
	switch t {
	case tier.Low:
		return GateAuto
	case tier.Medium:
		return p.Approvals.Medium
	case tier.High:
		return p.Approvals.High
	case tier.Critical:
		return p.Approvals.Critical
	}
	return GateDeny
}

// Canonical returns the policy as one line of JSON with every default spelled
// out, so that it keeps its meaning if a default changes. Parse reads it back.
// A key that was added later is left out at its default, or every stored policy's Version would change.
func (p *Policy) Canonical() []byte { return wirejson.Must(policyCodec.write(*p)) }

// Version is a short hash of Canonical. Comments and layout do not change it.
// Both are computed on each call: keep the result on a hot path.
func (p *Policy) Version() string {
	sum := sha256.Sum256(p.Canonical())
	return hex.EncodeToString(sum[:6])
}
