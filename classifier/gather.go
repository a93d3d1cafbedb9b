package classifier

import "sync"

// gatherer joins concurrent calls into batches, because a run on a GPU costs
// much the same for one row as for hundreds. It never waits for company: a
// batch is whatever arrived while the one before it ran.
type gatherer struct {
	running sync.Mutex // taken before mu
	mu      sync.Mutex
	open    *batch
}

type batch struct {
	work []*item
	done chan struct{}
}

// do adds the item to a batch, and returns once that batch has been judged.
func (g *gatherer) do(it *item, judge func([]*item)) {
	g.mu.Lock()
	b, first := g.open, g.open == nil
	if first {
		b = &batch{done: make(chan struct{})}
		g.open = b
	}
	b.work = append(b.work, it)
	g.mu.Unlock()
	if !first {
		<-b.done
		return
	}
	defer close(b.done)
	g.running.Lock()
	defer g.running.Unlock()
	g.mu.Lock()
	g.open = nil
	g.mu.Unlock()
	judge(b.work)
}
