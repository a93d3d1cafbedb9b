package syscalls

import (
	"encoding/binary"
	"net/netip"
	"path"
	"strings"
	"syscall"

	"github.com/airlock/airlock/internal/fspath"
)

// Kind is what a job did, in the words of the activity record.
type Kind string

// The kinds of event.
const (
	Exec    Kind = "exec"
	Open    Kind = "open"    // for reading
	Write   Kind = "write"   // opened for writing, made, renamed, or given other attributes
	Delete  Kind = "delete"  // a file or a directory
	Connect Kind = "connect" // or sent a datagram
	Bind    Kind = "bind"    // gave a socket its address; never recorded
	Syscall Kind = "syscall" // refused by the filter
	Content Kind = "content" // wrote this to a file that may hold secrets, as gVisor tells; never recorded
)

// Event is one thing that a job did or tried. Its text comes from the job and need not be UTF-8.
type Event struct {
	Kind Kind
	// Call names the system call.
	Call string
	// Target is an absolute path, an address (host:port, a socket's path or @name), or a refused call.
	Target string
	// To is the new name in a rename.
	To string
	// Real is where the links in an opened Target lead, if it has any and that is known.
	Real string
	// Exists says that the safe lane has found Target in the job's view. It looks only for credentials.
	Exists bool
	// Appends says that the safe lane has seen an open that can only add to the file.
	Appends bool
	// Content is valid only while the event is being reported.
	Content []byte
	// Argv has at most MaxArgs entries and MaxArgBytes bytes, and then a last "…" if it was cut.
	Argv []string
	// Dir is the working directory of an exec.
	Dir string
	// Done says that the outcome is known and is Errno. The safe lane sees a call before it runs.
	Done  bool
	Errno syscall.Errno
	// Refused says that the filter stopped the call. Fork adds that it would have made a process.
	Refused, Fork bool
}

// UnknownErrno stands in Event.Errno for a failure whose cause the runtime does not tell.
const UnknownErrno = syscall.Errno(0xffff)

// The bounds of Event.Argv.
const (
	MaxArgs     = 256
	MaxArgBytes = 16 << 10
)

// ClipArgs cuts an argument list to the bounds of Event.Argv.
func ClipArgs(argv []string) []string {
	room := MaxArgBytes
	for i, arg := range argv {
		switch {
		case i == MaxArgs:
			return append(argv[:i:i], "…")
		case len(arg) > room:
			return append(argv[:i:i], strings.Clone(arg[:room]), "…")
		}
		room -= len(arg)
	}
	return argv
}

// Linux's numbers, which are the same on amd64 and arm64.
const (
	writeFlags = 0o1 | 0o2 | 0o100 | 0o1000 // O_WRONLY, O_RDWR, O_CREAT, O_TRUNC

	afUnix, afInet, afInet6, afNetlink = 1, 2, 10, 16
)

// OpenKind is the kind of an open with these flags.
func OpenKind(flags uint64) Kind {
	if flags&writeFlags != 0 {
		return Write
	}
	return Open
}

// Address puts a struct sockaddr into words, or is empty if it is neither IP nor a Unix socket. It
// calls cwd only for a relative path.
func Address(b []byte, cwd func() string) string {
	if len(b) < 3 {
		return ""
	}
	withPort := func(ip []byte) string {
		addr, _ := netip.AddrFromSlice(ip)
		return netip.AddrPortFrom(addr.Unmap(), binary.BigEndian.Uint16(b[2:])).String()
	}
	switch family := binary.LittleEndian.Uint16(b); {
	case family == afInet && len(b) >= 8:
		return withPort(b[4:8])
	case family == afInet6 && len(b) >= 24:
		return withPort(b[8:24])
	case family == afUnix && b[2] == 0:
		return "@" + strings.TrimRight(string(b[3:]), "\x00")
	case family == afUnix:
		name, _, _ := strings.Cut(string(b[2:]), "\x00")
		if path.IsAbs(name) {
			return path.Clean(name)
		}
		return fspath.Resolve(cwd(), name)
	}
	return ""
}

// Refusal is the event for a call of this machine's architecture that the filter refused. Without the
// call's arguments, a refused clone counts as a fork.
func Refusal(number int) Event {
	name := native().name(number)
	return Event{
		Kind: Syscall, Call: name, Target: name, Done: true, Errno: syscall.EPERM,
		Refused: true, Fork: name == "fork" || name == "vfork" || name == "clone",
	}
}
