// Package upper carries the upper directory of an overlay out of a sandbox. The
// guest calls [Write]; the host reads the stream with a [Reader] and trusts
// none of it.
//
// A stream is the magic, a version byte, the entries in depth-first order and
// an end mark. An entry gives its depth and one name, never a path, so no
// stream can spell a path that leaves the directory or passes through a link. The
// Reader also guarantees that the root comes first, that a directory precedes
// what it holds, that siblings are sorted and so unique, and that a hard link
// names an earlier file.
//
// The package imports only the standard library and x/sys, as the guest does.
package upper

import (
	"errors"
	"time"
)

const (
	magic   = "airlock-upper\n"
	version = 1

	// MaxPath is the longest path within an upper directory, in bytes.
	MaxPath = 4095
	maxName = 255
	// maxExtent bounds the Reader's buffer.
	maxExtent = 128 << 10
	// maxSize keeps sums of sizes far from overflow. No common filesystem holds more.
	maxSize = 1 << 44

	markEnd    = 0
	markFailed = 0xff

	flagOpaque   = 1
	flagLinked   = 2
	flagMetadata = 4

	// MetadataPrefix starts the names of the extended attributes that hold a file's metadata. No others leave a sandbox.
	MetadataPrefix = "user.e2b."
	// MaxMetadata bounds one file's, in bytes.
	MaxMetadata = 4096
)

// Errors of a [Reader].
var (
	ErrMalformed = errors.New("the sandbox sent a malformed upper directory")
	ErrVersion   = errors.New("the upper directory's format is newer than this program; upgrade Airlock")
	ErrGuest     = errors.New("the sandbox could not read what the job changed")
)

// Kind is what an entry is.
type Kind byte

// The kinds of entry. Their values are part of the format.
const (
	Dir Kind = iota + 1
	File
	Symlink
	// Hardlink is one more name for an earlier File.
	Hardlink
	FIFO
	// Whiteout deletes whatever the lower directories have at the path.
	Whiteout
)

// Entry is one path of an upper directory.
type Entry struct {
	Kind Kind
	// Path is relative to the directory, in raw bytes. The root is ".".
	Path string
	// Mode has the Unix permission bits, with setuid, setgid and sticky.
	Mode    uint32
	ModTime time.Time
	// Size is a File's length, holes included.
	Size int64
	// Target is a Symlink's text, or the Path of a Hardlink's File.
	Target string
	// Opaque marks a Dir that hides what the lower directories have in it.
	Opaque bool
	// Linked marks a File that a later Hardlink may name.
	Linked bool
	// Metadata has a File's keys and values in turn, each followed by a NUL. Only a session's own directories keep it.
	Metadata string
}
