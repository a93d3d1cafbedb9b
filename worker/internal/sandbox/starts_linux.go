package sandbox

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
)

// starts bounds how many sandboxes of a lane are making a container or starting a command. That work is bound by the
// CPU, and each start gets slower when too many run at once.
type starts struct {
	slots *semaphore.Weighted
	size  int64
	// hold is about how long a short command needs. A longer one goes on without its slots.
	hold time.Duration
	// waited is when a start last ended a wait for slots, in Unix nanoseconds.
	waiting, waited atomic.Int64
}

func newStarts(slots int, hold time.Duration) *starts {
	return &starts{slots: semaphore.NewWeighted(int64(slots)), size: int64(slots), hold: hold}
}

// enter waits for n slots, in order of arrival. It returns nil if ctx ends first.
func (s *starts) enter(ctx context.Context, n int64) (leave func()) {
	n = min(n, s.size)
	if !s.slots.TryAcquire(n) {
		s.waiting.Add(1)
		err := s.slots.Acquire(ctx, n)
		s.waited.Store(time.Now().UnixNano())
		s.waiting.Add(-1)
		if err != nil {
			return nil
		}
	}
	free := sync.OnceFunc(func() { s.slots.Release(n) })
	timer := time.AfterFunc(s.hold, free)
	return func() {
		timer.Stop()
		free()
	}
}

// enter waits for a sandbox's turn to use the CPU. One agent has at most half
// the cores' worth of starts, so that its flood leaves room for the others.
func (m *Manager) enter(ctx context.Context, b *sandbox) (leave func()) {
	lane := m.starts[b.lane]
	own, _ := m.shares.LoadOrStore(string(b.lane)+" "+b.spec.Agent, newStarts(max(runtime.NumCPU()/2, 1), lane.hold))
	leaveOwn := own.(*starts).enter(ctx, 1)
	if leaveOwn == nil {
		return nil
	}
	leaveLane := lane.enter(ctx, b.spin.slots())
	if leaveLane == nil {
		leaveOwn()
		return nil
	}
	return func() {
		leaveLane()
		leaveOwn()
	}
}

func (s *starts) crowded() bool { return s.waiting.Load() > 0 }

// calm reports whether no start has had to wait for so long.
func (s *starts) calm(span time.Duration) bool {
	return !s.crowded() && time.Since(time.Unix(0, s.waited.Load())) > span
}

// spinMode is how a gVisor sandbox waits. One that spins answers a system call
// sooner, but its program and its kernel take a core each. That is fixed at its
// start, so a sandbox is replaced once the load has stopped suiting it.
type spinMode struct {
	spins  bool
	misfit int // jobs in a row that the other mode would have suited
}

func (p *spinMode) slots() int64 {
	if p.spins {
		return 2
	}
	return 1
}

func (p *spinMode) note(crowded bool) {
	if p.misfit++; crowded != p.spins {
		p.misfit = 0
	}
}

// outdated reports whether the sandbox should be replaced by one in the other mode. Spinning under load slows everyone,
// so it is given up quickly and resumed slowly.
func (p *spinMode) outdated() bool { return p.spins && p.misfit >= 3 || p.misfit >= 50 }
