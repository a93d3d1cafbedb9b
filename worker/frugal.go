//go:build linux

package worker

import (
	"runtime/debug"
	"sync"
	"time"
)

// Go lets its heap grow to twice what is in use. With a large change set in memory that is more than
// the set itself, so while there is one the garbage collector runs more often.
const (
	largeSet      = 50_000 // paths
	frugalPercent = 10
	// aftermath is about how long the event log and the audit, in the same process, go on working on such a set.
	aftermath = 10 * time.Second
)

var frugality struct {
	sync.Mutex
	sets, usual int
}

// beFrugal lasts until the aftermath of the first call of its result.
func beFrugal() (end func()) {
	f := &frugality
	f.Lock()
	defer f.Unlock()
	if f.sets++; f.sets == 1 {
		if f.usual = debug.SetGCPercent(frugalPercent); f.usual < frugalPercent {
			debug.SetGCPercent(f.usual) // GOGC is off, or lower still
		}
	}
	return sync.OnceFunc(func() { time.AfterFunc(aftermath, endFrugality) })
}

func endFrugality() {
	debug.FreeOSMemory() // or the heap could grow to twice what it was with the set
	f := &frugality
	f.Lock()
	defer f.Unlock()
	if f.sets--; f.sets == 0 {
		debug.SetGCPercent(f.usual)
	}
}
