// Package routine runs goroutines that stop together, and waits that end with their context.
package routine

import (
	"context"
	"slices"
	"sync"
	"time"
)

// Group holds a running role's goroutines, and the steps that undo its set-up.
type Group struct {
	// Context ends when the role stops.
	Context context.Context

	cancel  context.CancelFunc
	mu      sync.RWMutex
	stopped bool
	running sync.WaitGroup
	undo    []func()
}

// NewGroup returns a group that lives until Stop, whatever becomes of ctx.
func NewGroup(ctx context.Context) *Group {
	g := &Group{}
	g.Context, g.cancel = context.WithCancel(context.WithoutCancel(ctx))
	return g
}

// Go runs f, unless the group has stopped.
func (g *Group) Go(f func()) {
	g.mu.RLock()
	defer g.mu.RUnlock()
	if !g.stopped {
		g.running.Go(f)
	}
}

// Every runs f once in each period.
func (g *Group) Every(period time.Duration, f func(context.Context)) {
	g.Go(func() {
		for Sleep(g.Context, period) {
			f(g.Context)
		}
	})
}

// OnStop adds a step to Stop. Steps run last first, while Context is still live.
func (g *Group) OnStop(f func()) { g.undo = append(g.undo, f) }

// Stop undoes the set-up, ends Context and waits for the goroutines.
func (g *Group) Stop() {
	for _, f := range slices.Backward(g.undo) {
		f()
	}
	g.undo = nil
	g.mu.Lock()
	g.stopped = true
	g.mu.Unlock()
	g.cancel()
	g.running.Wait()
}
