package sandbox

import (
	"time"

	"github.com/airlock/airlock/internal/disk"
	"github.com/airlock/airlock/worker/internal/changeset/tree"
)

// LimitReserve is the Outcome.Limit of a job that wrote into the reserve of the host's disk.
const LimitReserve = "reserve"

// checkReserve ends the job if it crowds the disk, which its own limit does not prevent
// while other jobs write too. It returns when to look again: the tighter the disk, the sooner.
func (r *run) checkReserve() time.Duration {
	space := disk.Of(r.dir)
	if space.Room() >= 0 {
		return space.NextLook()
	}
	began := time.Now()
	if space.Crowds(r.held()) {
		r.stop(LimitReserve)
	}
	// A disk may stay this full for days, and walking a tree is not free.
	return max(20*time.Millisecond, 10*time.Since(began))
}

// held measures the job's files from outside. Under gVisor they are all in one.
func (r *run) held() int64 {
	files, err := tree.Open(r.dir) // NewManager has resolved its links
	if err != nil {
		return 0
	}
	defer files.Close()
	size, _ := files.Usage("scratch") // the job changes it meanwhile; what was seen counts
	return size
}
