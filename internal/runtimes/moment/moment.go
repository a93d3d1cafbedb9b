// Package moment is compiled into gVisor, where it lets the file systems trust what they have just looked up on the host.
//
// A moment ends after a tenth of a second, or at [End]. Until the first End there is none, and gVisor checks each use.
package moment

import (
	"sync"
	"sync/atomic"
	"time"
)

const (
	length = 100 * time.Millisecond
	// maxKept bounds the host's descriptors that kept directories hold open.
	maxKept = 512
)

var (
	current atomic.Uint64
	timed   atomic.Bool
	// ending makes End return only once all that was kept before it is released.
	ending  sync.Mutex
	keeping sync.Mutex
	kept    []func()
)

// Now numbers the current moment, or is 0 if there is none. Call it before looking.
func Now() uint64 {
	now := current.Load()
	if now != 0 && !timed.Load() && timed.CompareAndSwap(false, true) {
		time.AfterFunc(length, func() {
			timed.Store(false)
			End()
		})
	}
	return now
}

// Begun reports whether there has been a moment, and so whether the sandbox is Airlock's.
func Begun() bool { return current.Load() != 0 }

// Stamp is the moment in which something was last looked up.
type Stamp struct{ atomic.Uint64 }

// In reports whether it was in that moment.
func (s *Stamp) In(now uint64) bool { return now != 0 && s.Load() == now }

// Keep calls hold at once and release when the moment ends, unless it has ended already or keeps too much.
func Keep(now uint64, hold, release func()) {
	keeping.Lock()
	defer keeping.Unlock()
	if now != 0 && now == current.Load() && len(kept) < maxKept {
		hold()
		kept = append(kept, release)
	}
}

// End starts a new moment. The caller must hold no lock of a file system.
func End() {
	ending.Lock()
	defer ending.Unlock()
	keeping.Lock()
	current.Add(1)
	releases := kept
	kept = nil
	keeping.Unlock()
	for _, release := range releases {
		release()
	}
}
