// Package disk says how much of a disk jobs may use. The event log may be on
// the same disk, so a reserve stays free for it, the queue and the audit.
package disk

import (
	"errors"
	"fmt"
	"math/bits"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/airlock/airlock/internal/text"
)

const (
	maxReserve = 512 << 20
	// little is how many bytes any job may write while it runs, however full the disk is.
	little = 1 << 20
)

// Space is the state of a disk, in bytes.
type Space struct{ Size, Free int64 }

// Of returns the space of the disk that dir is on. One that does not tell, such
// as a ramfs, counts as ample: a write there reports its own error.
func Of(dir string) Space {
	var fs unix.Statfs_t
	if err := unix.Statfs(dir, &fs); err != nil || fs.Blocks == 0 {
		return Space{Size: 1 << 50, Free: 1 << 50}
	}
	block := int64(fs.Bsize) //nolint:unconvert // its type differs between systems
	return Space{Size: int64(fs.Blocks) * block, Free: int64(fs.Bavail) * block}
}

// Reserve is what jobs must leave free.
func (s Space) Reserve() int64 { return min(s.Size/5, maxReserve) }

// Room is what is free beyond the reserve. It may be negative.
func (s Space) Room() int64 { return s.Free - s.Reserve() }

// Full reports whether half of the reserve is gone, so that no job may start.
func (s Space) Full() bool { return s.Free < s.Reserve()/2 }

// JobLimit is the most that a job which starts now may write. It is a power of
// two, so that it seldom changes: a sandbox serves one limit only.
func (s Space) JobLimit() int64 { return 1 << (bits.Len64(uint64(max(s.Room(), little))) - 1) }

// Crowds reports whether a running job that has written so many bytes must be ended to save the reserve.
// The threshold falls with the free space, so the largest jobs end first.
func (s Space) Crowds(held int64) bool { return s.Room() < 0 && held > max(s.Free/4, little) }

// NextLook is how long to wait before checking the space again: the time in which a very fast writer could fill the room.
func (s Space) NextLook() time.Duration {
	const bytesPerMillisecond = 8 << 20
	return time.Duration(min(max(s.Room()/bytesPerMillisecond, 2), 1000)) * time.Millisecond
}

func (s Space) String() string {
	return fmt.Sprintf("%s free of %s, and %s are reserved for the event log", text.Bytes(s.Free), text.Bytes(s.Size), text.Bytes(s.Reserve()))
}

// TryWrite writes and syncs a file of that size in dir, and leaves nothing behind.
func TryWrite(dir string, size int) error {
	file, err := os.CreateTemp(dir, ".write-test-")
	if err != nil {
		return err
	}
	removeErr := os.Remove(file.Name())
	_, err = file.Write(make([]byte, size))
	return errors.Join(err, removeErr, file.Sync(), file.Close())
}

// Check returns an error unless jobs can store something in dir.
func Check(dir string) error {
	if space := Of(dir); space.Full() {
		return fmt.Errorf("the disk of %s is full: %s", dir, space)
	}
	return TryWrite(dir, 4096)
}
