package wire

// The streams with which the host keeps a running job in step with its session. The
// guest closes one without an answer if no command runs.
const (
	// Unforward undoes Forward.
	Unforward Op = iota + 32
	// Checkpoint has a mount's index in place of a port. The answer is one byte and
	// then, if that is 1, what is new in its upper directory, in package upper's form.
	Checkpoint
	// Share is Checkpoint without pausing the job. If that disturbs the reading, the stream says so, and the next has it all.
	Share
	// Mirror is followed by a gob-encoded Updates. The answer has a Verdict for each.
	Mirror
	// ListProcesses is answered with the job's own processes, as a JSON list of Process.
	ListProcesses
	// Follow joins a stand-in to its process. The guest opens it with an index in Run.StandIns, and the host passes it on
	// with the process's id. The stand-in's side may send one byte, a signal. The other side closes it once
	// the process has ended, or has had time to act on that signal.
	Follow
)

// Process is a process of a job, as that job's ps shows it.
type Process struct {
	ID            uint16
	Name, Command string
}

const (
	// MaxProcesses bounds the answer to ListProcesses, and Run.StandIns.
	MaxProcesses = 32
	// MaxCommand is the length of the guest's one argument, which only makes room for a stand-in's command line.
	MaxCommand = 1024
)

// Updates are changes that others have made below a job's overlays. A directory comes before what it holds.
type Updates struct {
	List []Update
	// Overwrite lets an update replace what the job has changed since its last checkpoint.
	Overwrite bool
}

// Update is what one path now is.
type Update struct {
	// Mount is an index in the layout, and Path is relative to that mount.
	Mount int
	Path  string
	// Mode includes the type. It is 0 if the path is gone.
	Mode        uint32
	Size, MTime int64
	// Target is a link's text, and From where the guest finds a file's content.
	Target, From string
	// Silent says that the job's file watchers need not hear of it, so it is copied only if the job would not see it otherwise.
	Silent bool
}

// Verdict is what became of an Update.
type Verdict byte

// The verdicts.
const (
	Mirrored Verdict = iota
	// Clashed says that the job had changed the path too.
	Clashed
	Missed
)
