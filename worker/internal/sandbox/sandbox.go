// Package sandbox runs jobs in either lane, in sandboxes that are
// started ahead of need. It knows nothing of policies or of jobs' state.
//
// Invariants:
//   - The host's files are only ever mounted read-only. What a job writes
//     leaves through Job.Collect, and is untrusted, like all that a guest sends.
//   - A sandbox serves one Spec, and one job at a time. Each job has its own
//     mount, PID and IPC namespaces and its own upper directories.
//   - The host's paths are looked at again before each job (see plan), so what
//     was made ahead is used only if it is what would be made now.
//   - A denied path cannot be read. One that does not exist, or that holds
//     Config.Dir or Spec.StateDir, has no placeholder, so a job can create it in
//     its upper directory: the caller must refuse a change set that touches or
//     covers a denied path.
//
// A job has the worker's user and groups. In an image it sees that user as the image's.
//
// Lock order: Manager.mu is never held while talking to a sandbox.
package sandbox

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"time"

	"github.com/airlock/airlock/internal/lane"
	airlockv1 "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/syscalls"
	"github.com/airlock/airlock/worker/internal/wire"
)

// Values of Outcome.Limit, besides those that Job.Tick returns.
const (
	LimitTimeout   = "timeout"
	LimitCPU       = "cpu"
	LimitMemory    = "memory"
	LimitProcesses = "processes"
	LimitDisk      = "disk"
	LimitOutput    = "output"
)

const (
	// ProxyPort is the loopback port on which a job reaches Job.Proxy.
	ProxyPort = 3128
	// RunDir is a private directory of each job, for code files and CA bundles.
	RunDir = "/run/airlock"
	// DefaultUmask is that of a job that names none.
	DefaultUmask = "022"
	// CABundle is where a job with a network finds the authorities to trust.
	CABundle = RunDir + "/ca.pem"
)

var (
	// ErrClosed is returned by a manager that has been closed.
	ErrClosed = errors.New("the sandbox manager is closed")
	// ErrUnavailable wraps the reason why a sandbox did not start. The job has not run.
	ErrUnavailable = errors.New("the sandbox could not start")
	// ErrBadJob wraps the reason why a job cannot be run as given. The job has not run.
	ErrBadJob = errors.New("the job cannot be run")
)

// CwdError says that a job's working directory cannot be entered. The job has not run.
type CwdError struct {
	Cwd    string
	Reason string
}

func (e *CwdError) Error() string {
	return fmt.Sprintf("cannot enter the working directory %q in the sandbox: %s; name a directory that the policy lists", e.Cwd, e.Reason)
}

// Config describes a manager.
type Config struct {
	// Runsc, Bwrap and Guest are the programs' paths. A lane whose program is "" is unavailable.
	Runsc, Bwrap, Guest string
	// Dir is private to this worker and on a local disk. What a killed
	// predecessor left there, and its processes and cgroups, is removed at start.
	Dir string
	// MemoryBudget bounds the memory of idle sandboxes, in bytes. The default is 1 GiB.
	MemoryBudget int64
	// IdleTimeout retires a sandbox that has had no job. The default is five minutes.
	IdleTimeout time.Duration
	Log         *slog.Logger
}

// Spec describes a sandbox. Jobs with equal Specs may share one, in turn.
type Spec struct {
	// Lane is lane.Namespace or lane.GVisor.
	Lane  lane.Lane
	Agent string
	// Image, if it has a Dir, is the job's root in place of the host's system. It needs gVisor.
	Image Image
	// Read, Write and Deny are absolute, clean paths that need not exist. Deny
	// wins. A path beneath a Write path is part of that one: see Roots.
	Read, Write, Deny []string
	// Links maps the paths of links to show, outside Read and Write, to their targets.
	// The links on the way to those paths are shown without being listed.
	Links map[string]string
	// Covers maps files that the job sees read-only, named without links, to host files that it sees in their place.
	Covers map[string]string
	// Below maps a Job.Private mount with a directory, or a path within one, to a directory of the host that shows through it.
	// Job.Collect gets what is written at such a path under the path's own name.
	Below map[string]string
	// System shows all of the host's /etc that holds no secret, and not only what every program needs.
	System bool
	// Home is the job's HOME. It is private unless Read or Write covers it.
	Home string
	// StateDir holds the directories that Job.Deltas and Job.Private name. Only the guest sees it.
	StateDir string
	// Without Shell the shells are hidden, and a job needs Argv.
	// Without Subprocess the program can start threads but no process.
	Shell, Subprocess bool
	StrictSyscalls    bool
	Reuse             bool
	// TraceOpens reports every file opened, not only writes and refusals.
	TraceOpens bool
	// Memory and Disk are in bytes. Zero means no limit.
	Memory, Disk, Processes int64
}

// Image is an unpacked image. A job can write all of it. That is discarded unless Job.Private
// maps "/" to a delta over the image, whose time must change whenever its content has.
type Image struct {
	// Dir must not change. Shell is what FindShell gives.
	Dir, Shell string
	// UID and GID are the job's. It sees the worker's files as theirs, and so all of the image.
	UID, GID uint32
}

// Job is one command. Its callbacks must not block for long, and none but a
// running Proxy is called after Run has returned.
type Job struct {
	// Script is run as by bash -c. Argv is used if Script is empty.
	Script string
	Argv   []string
	// Cwd defaults to HOME.
	Cwd string
	// Env holds NAME=value; the last of a name wins. PATH, HOME, USER, LOGNAME, SHELL and LC_CTYPE have defaults.
	Env   []string
	Stdin []byte
	// OpenStdin keeps standard input open after Stdin; see Running.OpenInput.
	// With it, Terminal gives the job a terminal, whose output Stdout gets.
	OpenStdin bool
	Terminal  *Window
	// Files are written in the job's view before it starts, with its rights. A relative path is under Cwd.
	Files map[string][]byte
	// Zero means no limit. Output counts both streams, in bytes.
	Timeout, CPU time.Duration
	Output       int64
	// Stdout and Stderr get the exact bytes as they come. An error from either ends the job.
	Stdout, Stderr io.Writer
	// Deltas maps a writable root or a Private mount to a directory under Spec.StateDir
	// that lies over it, in overlayfs form. It must not change while the job runs.
	Deltas map[string]string
	// Private maps a mount point to the directory under Spec.StateDir that it
	// starts as, or to "" for an empty one. HOME and /tmp are always private,
	// unless the Spec lists them.
	Private map[string]string
	// Prelude is shell code that runs, without a word, before Script.
	Prelude string
	// Umask is in octal. The default is DefaultUmask.
	Umask string
	// MergeOutput gives the job one pipe for both streams, which Stdout gets.
	MergeOutput bool
	// CaptureState asks for the Outcome's ShellState.
	CaptureState bool
	// Collect gets the upper directory, in package upper's form, of each writable
	// root and each Private mount with a directory, unless it is empty. It is not
	// called after a cancellation, the disk limit or the sandbox's death.
	Collect func(root string, upper io.Reader) error
	// Activity gets what the job does, one call at a time.
	Activity func(*airlockv1.Activity)
	// Proxy, if set, serves each connection to ProxyPort in a goroutine of its
	// own. The connection is closed when Proxy returns or the job ends.
	Proxy func(net.Conn)
	// Services, if set, serves the job's DNS queries and its connections to other hosts.
	Services Services
	// Event, if set with Activity, gets what the job does, routine work too but for some reads that succeed, one call at a time.
	Event func(syscalls.Event, syscalls.Judgement)
	// Written, if set, follows files that the job writes.
	Written Written
	// Tick is called about every 100 ms. An answer other than "" ends the job with that limit.
	Tick func(Usage) (limit string)
	// Peers returns the running jobs whose TCP ports appear on this job's loopback.
	Peers func() []Peer
	// StandIns lets the job see and signal the processes that its peers have at its start.
	StandIns bool
	// OnStart gets this job once it runs.
	OnStart func(Running)
	// Linger, if set, gets the outcome of a command that has left processes, after Collect has had its changes.
	// If it returns true they go on, without a Timeout, and Run returns their outcome. It may block.
	Linger func(Outcome) bool
	// Urgent lets the job start ahead of those that wait for the CPU.
	Urgent bool
}

// Window is a terminal's size.
type Window = wire.Window

// Usage is what a job has used so far.
type Usage struct {
	CPU        time.Duration
	PeakMemory int64
}

// Outcome is how a job ended.
type Outcome struct {
	// Lane is the Spec's, or gVisor where overlayfs cannot show the Spec's paths. LaneReason then says why.
	Lane       lane.Lane
	LaneReason string
	// ExitCode is 128+N after signal N.
	ExitCode int
	// Limit names the limit that ended the job, if one did.
	Limit string
	// Canceled says that the context ended the job.
	Canceled bool
	// Stragglers counts the processes that outlived the command and were ended.
	Stragglers int
	ShellState
	Usage Usage
	// Unenforced has a sentence for each limit that this host's kernel will not enforce.
	Unenforced []string
	// Dropped counts the activity that was lost under load.
	Dropped int64
	// Cold says that the job waited for a sandbox to start.
	Cold bool
	// CommandTime runs from the command's start to its exit.
	CommandTime time.Duration

	// Shows reports whether the job's view started with anything at a path. It is nil if the job never ran.
	Shows func(name string) bool

	release func(reusable bool)
}

// Release gives the sandbox back, without blocking. It is used again only if
// reusable is true and the job met no limit. Call it after the directories
// under StateDir have been updated, since the next job's mounts are made now.
// Calls after the first, and on the zero Outcome, do nothing.
func (o Outcome) Release(reusable bool) {
	if o.release != nil {
		o.release(reusable)
	}
}

// LaneReport says what a lane can do on this host.
type LaneReport struct {
	Lane lane.Lane
	// Err is nil if a job ran in the lane.
	Err error
	// Unenforced is as in an Outcome.
	Unenforced []string
}
