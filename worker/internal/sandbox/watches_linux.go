package sandbox

import (
	"slices"

	"github.com/airlock/airlock/worker/internal/watch"
)

// maxBorrowers sandboxes at a time may watch a large workspace, so that its overlay can keep what it has looked up.
// Together they get a quarter of the user's inotify watches, which editors need too.
const maxBorrowers = 8

func (b *sandbox) borrowWatches(p *plan) {
	if b.watches > 0 || b.gvisor() || !slices.ContainsFunc(p.writable, b.manager.owners.isLarge) {
		return
	}
	select {
	case b.manager.lent <- struct{}{}:
		b.watches = max(watch.Limit()/4/maxBorrowers/len(p.writable), 1)
	default:
	}
}

func (b *sandbox) returnWatches() {
	if b.watches > 0 {
		b.watches = 0
		<-b.manager.lent
	}
}
