package sandbox

import (
	"sync"
	"time"
)

// starts bounds how many sandboxes of a lane are making a stage or starting a
// command. That work only needs the CPU, and it gets dearer when it is crowded:
// gVisor's threads spin while they wait for each other.
type starts struct {
	slots chan struct{}
	// hold is about how long a short command needs. A longer one goes on without its slot.
	hold time.Duration
}

func newStarts(slots int, hold time.Duration) starts {
	return starts{make(chan struct{}, max(slots, 1)), hold}
}

// enter waits for a slot, in order of arrival. It returns nil if giveUp closes first.
func (s starts) enter(giveUp <-chan struct{}) (leave func()) {
	select {
	case s.slots <- struct{}{}:
	case <-giveUp:
		return nil
	}
	free := sync.OnceFunc(func() { <-s.slots })
	timer := time.AfterFunc(s.hold, free)
	return func() {
		timer.Stop()
		free()
	}
}
