package cgroup

import "time"

// polledCPU counts a tree's CPU time from /proc, in two ways that each fall
// short and never exceed it. The sum over the living misses every process that
// nobody waited for, as with the orphans that a sandbox's init gets. The sum
// over all that were ever seen misses what they did after the last look.
type polledCPU struct {
	// used is the larger of the two since the last reset. It never falls.
	used time.Duration

	living, livingBase time.Duration
	seen               time.Duration
	last               map[processID]time.Duration // each process's own time
}

// processID tells a reused pid apart.
type processID struct {
	pid   int
	start int64
}

func (c *polledCPU) sample(procs []procStat) {
	now := make(map[processID]time.Duration, len(procs))
	c.living = 0
	for _, s := range procs {
		id := processID{s.pid, s.start}
		now[id] = s.ownCPU
		c.living += s.cpu
		c.seen += s.ownCPU - c.last[id]
	}
	for id, own := range c.last {
		if _, found := now[id]; found {
			continue
		}
		// A walk can miss a process that is changing parents, which must not count twice.
		if s, err := readStat(id.pid); err == nil && s.start == id.start {
			now[id] = own
		}
	}
	c.last, c.used = now, max(c.used, c.living-c.livingBase, c.seen)
}

func (c *polledCPU) reset() { c.used, c.seen, c.livingBase = 0, 0, c.living }
