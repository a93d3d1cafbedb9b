//go:build linux

package worker

import (
	"runtime/debug"
	"sync"
)

// Go lets its heap grow to twice what is in use. With a large change set in memory that is more than
// the set itself, so while there is one the garbage collector runs more often.
const (
	largeSet      = 50_000 // paths
	frugalPercent = 10
)

var frugality struct {
	sync.Mutex
	sets, usual int
}

// beFrugal lasts until its result is first called.
func beFrugal() (end func()) {
	f := &frugality
	f.Lock()
	defer f.Unlock()
	if f.sets++; f.sets == 1 {
		if f.usual = debug.SetGCPercent(frugalPercent); f.usual < frugalPercent {
			debug.SetGCPercent(f.usual) // GOGC is off, or lower still
		}
	}
	return sync.OnceFunc(func() {
		f.Lock()
		defer f.Unlock()
		if f.sets--; f.sets == 0 {
			debug.SetGCPercent(f.usual)
		}
	})
}
