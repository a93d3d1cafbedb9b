//go:build linux

package changeset

import (
	"errors"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/airlock/airlock/worker/internal/changeset/tree"
)

var clockFile = sync.OnceValues(func() (int, error) { return unix.MemfdCreate("airlock-clock", unix.MFD_CLOEXEC) })

// Now returns a time to compare files' times with: every change before the call
// has an earlier time, and no change after it has.
//
// time.Now cannot do that. Files are stamped from a clock that lags by up to a
// tick, so a write just after it would seem to have come before. Now touches a
// file in memory until its stamp moves. Since Linux 6.13 that takes
// microseconds; on older kernels it waits for the tick, 1 to 10 ms.
func Now() time.Time {
	fd, err := clockFile()
	var first unix.Timespec
	for try := 0; err == nil && try < 500; try++ {
		var st unix.Stat_t
		if err = errors.Join(unix.Fchmod(fd, 0o600), unix.Fstat(fd, &st)); try == 0 {
			first = st.Ctim
		} else if err == nil && st.Ctim != first {
			return time.Unix(st.Ctim.Unix())
		}
		if try > 1 {
			time.Sleep(100 * time.Microsecond)
		}
	}
	return time.Now()
}

// changedSince reports whether n, of the tree host, was changed at or after t.
func changedSince(host *tree.Tree, n tree.Node, t int64) bool {
	// A whole second alone proves nothing: before Linux 6.13 files are stamped at ticks, and one tick in 250 can be one.
	if n.CTime%1e9 == 0 && !host.KeepsFractions() {
		t -= t % 1e9
	}
	if n.Kind != tree.Dir && n.Links > 1 {
		// The ctime also moves when another of the file's names comes or goes.
		return n.CTime >= t && n.MTime >= t
	}
	return n.CTime >= t
}
