package upper

import (
	"encoding/binary"
	"path"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// readFiles is an ioctl on a directory, which Airlock's gVisor has. It takes names with slashes between them, a
// buffer and its size. For each name it writes a stat, a length in eight bytes, and that much of the content: none
// unless all fits. It stops after a directory, before an error and when the buffer is full, and returns the bytes used.
const readFiles = 0x41a1

const (
	statSize = int(unsafe.Sizeof(unix.Stat_t{}))
	// bulkNames times the longest name is within the 64 KiB that the call takes.
	bulkNames = 128
)

// visitSome sends one or more of a directory's entries, and returns how many.
func (l *sender) visitSome(dir int, rel string, names []string) (sent int, err error) {
	answer := l.readFiles(dir, names[:min(len(names), bulkNames)])
	if len(answer) == 0 {
		return 1, l.visit(dir, names[0], path.Join(rel, names[0]))
	}
	// Sending a directory reuses the buffer, but that is the last entry.
	for ; len(answer) > 0 && err == nil; sent++ {
		var st unix.Stat_t
		copy(unsafe.Slice((*byte)(unsafe.Pointer(&st)), statSize), answer)
		length, rest := binary.NativeEndian.Uint64(answer[statSize:]), answer[statSize+8:]
		answer, err = rest[length:], l.entry(dir, names[sent], path.Join(rel, names[sent]), &st, rest[:length])
	}
	return sent, err
}

// readFiles returns nothing where the kernel lacks the call, and then does not try again.
func (l *sender) readFiles(dir int, names []string) []byte {
	if l.singly {
		return nil
	}
	if l.bulk == nil {
		l.bulk = make([]byte, maxExtent)
	}
	asked := []byte(strings.Join(names, "/") + "\x00")
	used, _, errno := unix.Syscall6(unix.SYS_IOCTL, uintptr(dir), readFiles,
		uintptr(unsafe.Pointer(&asked[0])), uintptr(unsafe.Pointer(&l.bulk[0])), uintptr(len(l.bulk)), 0)
	if l.singly = errno != 0; l.singly {
		return nil
	}
	return l.bulk[:used]
}
