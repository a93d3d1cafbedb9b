// Package wire is what the host and the guest say to each other.
//
// The guest's standard input is the control socket. On it the host, which is
// trusted, sends gob-encoded Requests, and the guest, which is not, answers in
// frames of bounded size. Its standard output is a yamux session for tunnels,
// so that a stalled connection never holds up a job's output.
//
// The first Request is Boot, which the guest answers with Ready. Each Run needs
// a Prepare before it, which is answered by Prepared. A Run is answered by
//
//	Failed | Started (Stdout | Stderr)* (Failed | State? Exited (Upper Data* End)* Done)
//
// With Run.Linger, the output may be parted once by State? Lingers (Upper Data* End)* Done.
package wire

import (
	"net/netip"
	"slices"
	"strings"
)

// Version changes with any change to this package. The host and the guest must agree on it.
const Version = 9

// Paths in the guest's own view, which no job sees.
const (
	GuestPath  = "/airlock/guest"
	SourceDir  = "/airlock/host"
	StateDir   = "/airlock/state"
	ScratchDir = "/airlock/scratch"
	// WorkDir is an empty directory on which the guest mounts what it needs.
	WorkDir = "/airlock/work"
	// RootDir is where the guest builds a job's root.
	RootDir = WorkDir + "/root"
)

// Paths in a job's view.
const (
	RunDir    = "/run/airlock"
	StateFile = RunDir + "/.state"
)

// ParkedScript starts the -c argument of the shell that a Prepare starts.
const ParkedScript = `eval "$BASH_EXECUTION_STRING"`

// ForgetAttribute, when asked of a host's file, makes Airlock's gVisor check each name against the host at its next use.
// From then on it trusts such a check for a tenth of a second.
const ForgetAttribute = "user.overlay.airlock.forget"

// SpareThreads is the room above Boot.Processes for the guest and for threads.
const SpareThreads = 128

// ListenerFD is the guest's descriptor over which seccomp listeners go to the host.
const ListenerFD = 3

// Request has one field set, apart from those that go with Prepare.
type Request struct {
	Boot    *Boot
	Prepare *Layout
	// Bare says that no shell is to be started ahead. Same says that the layout, and all that mounting it looks up, is as last time.
	Bare, Same bool
	// Watches is the number of directories that the guest may watch for each mount.
	Watches int

	Run *Run
	// Kill ends the last Run, if it has not ended.
	Kill bool
}

// Boot holds what is the same for all of a sandbox's jobs.
type Boot struct {
	GVisor bool
	// Filter is a seccomp program. Outside gVisor its listener is sent over ListenerFD.
	// WalkFilter takes its place in a Layout with FreeWalks.
	Filter, WalkFilter []Instruction
	// Bash is the shell's path, or "" if there is none. Then Sh, if set, is a POSIX shell's.
	Bash, Sh        string
	Disk, Processes int64
	// Memory bounds what a job keeps in its Memory mounts, which no process's size shows.
	Memory int64
}

// Instruction is one step of a classic BPF program, laid out as the kernel has it.
type Instruction struct {
	Code   uint16
	Jt, Jf uint8
	K      uint32
}

// Layout is the next job's view of the files.
type Layout struct {
	// Mounts has the root first, and each mount after the one that holds it.
	Mounts []Mount
	// FileRights leaves the job root's rights over other users' files.
	FileRights bool
	// Superuser also leaves it root's rights over users, processes and ports. Only gVisor may.
	Superuser bool
	// OtherGroups adds the group as which a sandbox sees all but the user's first. Only gVisor can.
	OtherGroups bool
	// FreeWalks says that the host need not hear of each file that a walk through a tree reads.
	FreeWalks bool
}

// MountKind says what a Mount shows.
type MountKind uint8

// The kinds of mount.
const (
	// Frame is a read-only directory that holds only its Entries.
	Frame MountKind = iota
	// Bind shows Source read-only. It has no Entries.
	Bind
	// View shows Source read-only through an overlay, which cuts off the host's sockets and FIFOs.
	View
	// Overlay shows Delta over Source, either of which may be "", and collects what is written.
	Overlay
	// Disk is an empty writable directory on disk.
	Disk
	// Memory is an empty writable directory in memory.
	Memory
	// Devices is the sandbox's /dev.
	Devices
)

// Mount is one file system of a job.
type Mount struct {
	Path          string
	Kind          MountKind
	Source, Delta string
	// Base, if set, lies below an Overlay's Source.
	Base string
	// Mode is the root's, where there is no Source to take it from.
	Mode uint32
	// Indirect says that Source holds the overlay's other directories, which Linux allows only through a second overlay.
	Indirect bool
	// Discarded says that what is written to this Overlay is not collected.
	Discarded bool
	// Files, if set, are the only names of this Overlay that the job sees.
	Files   []string
	Entries []Entry
}

// OnDisk reports whether the mount needs directories of the guest's own.
func (m Mount) OnDisk() bool { return m.Kind == Disk || m.Kind == Overlay || m.Kind == View }

// EntryKind says what an Entry puts at its path.
type EntryKind uint8

// The kinds of entry.
const (
	// DirPoint and FilePoint are where other mounts go.
	DirPoint EntryKind = iota
	FilePoint
	Link
	// DeniedDir and DeniedFile are placeholders that cannot be read, changed or moved.
	DeniedDir
	DeniedFile
	// Hidden makes whatever the host has there, now or later, absent.
	Hidden
)

// Entry is something that a Mount shows in place of what its Source has. It never reaches an upper directory.
type Entry struct {
	// Path is relative to the mount.
	Path   string
	Kind   EntryKind
	Target string
}

// Run starts a job in the prepared Layout.
type Run struct {
	Script       string
	Argv         []string
	Cwd          string
	Env          []string
	Stdin        []byte
	Files        map[string][]byte
	Prelude      string
	Umask        int
	MergeOutput  bool
	CaptureState bool
	Collect      bool
	// ProxyPort, if not zero, and Ports are tunnelled to the host.
	ProxyPort uint16
	Ports     []uint16
	// Services are the addresses whose connections go to the host, by Reach. Resolver takes DNS queries.
	Services []netip.AddrPort
	// Linger lets the processes that outlive the command go on.
	Linger bool
	// StandIns are the processes of other jobs that this one may see and signal, by id.
	StandIns []Process
	// Direct holds the PlainWords of a Script that may run without a shell.
	Direct []string
	// OpenStdin keeps standard input open after Stdin, for an Input stream. With it, Terminal makes that a terminal, which has the output too.
	OpenStdin bool
	Terminal  *Window
}

// bashWords are the names that bash does not look up in PATH: its builtins and
// those reserved words that are made of letters.
var bashWords = strings.Fields(`alias bg bind break builtin caller case cd command compgen complete compopt continue coproc
	declare dirs disown do done echo elif else enable esac eval exec exit export false fc fg fi for function getopts hash help
	history if in jobs kill let local logout mapfile popd printf pushd pwd read readarray readonly return select set shift shopt
	source suspend test then time times trap true type typeset ulimit umask unalias unset until wait while`)

// PlainWords returns the words of a script for which `bash -c` would only look
// a program up and become it, and nil for any other.
func (r *Run) PlainWords() []string {
	const longest = 4096
	only := func(text, punctuation string) bool {
		return !strings.ContainsFunc(text, func(c rune) bool {
			return (c < 'a' || c > 'z') && (c < 'A' || c > 'Z') && (c < '0' || c > '9') && !strings.ContainsRune(punctuation, c)
		})
	}
	if r.CaptureState || r.Prelude != "" || len(r.Script) > longest || !only(r.Script, " _-./:,+@%=") {
		return nil
	}
	words := strings.Fields(r.Script)
	if len(words) == 0 || words[0][0] == '-' || !only(words[0], "_-") || slices.Contains(bashWords, words[0]) {
		return nil
	}
	return words
}
