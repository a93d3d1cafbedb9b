package dirindex

import (
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// settle is longer than any file system's tick. A time that is younger may stay the same through another change.
const settle = 2 * time.Second

// Stamp changes whenever a file or a directory's list does. It is zero for one that is missing.
type Stamp struct {
	Dev, Ino       uint64
	Mode, UID, GID uint32
	size           int64
	changed        unix.Timespec
	settled        bool
}

// StampOf follows links.
func StampOf(path string) Stamp {
	var st unix.Stat_t
	if unix.Stat(path, &st) != nil {
		return Stamp{}
	}
	return Stamp{st.Dev, st.Ino, st.Mode & 0o7777, st.Uid, st.Gid, st.Size, st.Ctim, time.Since(time.Unix(st.Ctim.Unix())) > settle}
}

// Holds reports whether what was read after s was taken is still right.
func (s Stamp) Holds(now Stamp) bool { return s.settled && s == now }

func (s Stamp) sameFile(other Stamp) bool { return s.Dev == other.Dev && s.Ino == other.Ino }

// Listing is what a directory held. A copy of it never changes. It is zero for a directory that is not in the index.
type Listing struct {
	Stamp
	// names are joined by slashes, which takes a third of the memory of a list.
	names string
	// later has the files that came and went after it was read, so that a large directory is not read again for each.
	later []entry
}

type entry struct {
	name   string
	exists bool
}

// Names returns a new set.
func (l Listing) Names() map[string]bool {
	names := map[string]bool{}
	for name := range strings.FieldsFuncSeq(l.names, func(r rune) bool { return r == '/' }) {
		names[name] = true
	}
	for _, e := range l.later {
		if e.exists {
			names[e.name] = true
		} else {
			delete(names, e.name)
		}
	}
	return names
}
