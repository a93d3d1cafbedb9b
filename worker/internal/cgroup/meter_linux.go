package cgroup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// meter holds a group's counters. One without a file reads as zero.
type meter struct {
	cpu, memory, peak, oomKills, processes, limitHits counter

	cpuUnit  time.Duration
	base     Usage     // the totals at the last reset
	peakSeen int64     // since the last reset
	polled   polledCPU // where there is no cgroup to count it
	backing  string    // see CountMemoryFile
}

func (g *Group) openMeter() error {
	var errs []error
	open := func(dir, name, key string) counter {
		if dir == "" {
			return counter{}
		}
		f, err := os.Open(filepath.Join(dir, name))
		errs = append(errs, err)
		return counter{f, key}
	}
	m, peak := &g.meter, "memory.max_usage_in_bytes"
	m.processes, m.limitHits = open(g.pids, "pids.current", ""), open(g.pids, "pids.events", "max")
	if g.v2 {
		m.cpu, m.cpuUnit, peak = open(g.cpu, "cpu.stat", "usage_usec"), time.Microsecond, "memory.peak"
		m.memory, m.oomKills = open(g.memory, "memory.current", ""), open(g.memory, "memory.events", "oom_kill")
	} else {
		m.cpu, m.cpuUnit = open(g.cpu, "cpuacct.usage", ""), time.Nanosecond
		m.memory, m.oomKills = open(g.memory, "memory.usage_in_bytes", ""), open(g.memory, "memory.oom_control", "oom_kill")
	}
	if g.memory != "" {
		m.peak.file, _ = os.OpenFile(filepath.Join(g.memory, peak), os.O_RDWR, 0) // else Usage samples
	}
	return errors.Join(errs...)
}

func (m *meter) close() {
	for _, c := range []counter{m.cpu, m.memory, m.peak, m.oomKills, m.processes, m.limitHits} {
		if c.file != nil {
			_ = c.file.Close()
		}
	}
}

// Usage reads what the group has used since the last Reset. It still works once the processes have
// ended. Without a cgroup, CPU time has a grain of 10 ms, and a child that nobody waited for
// counts only as far as a call saw it.
func (g *Group) Usage() (Usage, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	u, err := g.totals(true)
	if err != nil {
		return Usage{}, err
	}
	m := &g.meter
	m.peakSeen = max(m.peakSeen, u.Memory, u.PeakMemory)
	u.PeakMemory = m.peakSeen
	if u.CPU -= m.base.CPU; g.cpu == "" {
		u.CPU = m.polled.used
	}
	u.OOMKills -= m.base.OOMKills
	u.ProcessLimitHits -= m.base.ProcessLimitHits
	u.overMemory = g.memory == "" && g.limits.Memory > 0 && u.PeakMemory > g.limits.Memory
	u.overProcesses = g.pids == "" && g.limits.Processes > 0 && u.Processes > g.limits.Processes
	return u, nil
}

// Reset starts the counts and the peak afresh, for the next job.
func (g *Group) Reset() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	u, err := g.totals(false)
	if err != nil {
		return err
	}
	m := &g.meter
	m.base, m.peakSeen = u, 0
	m.polled.reset()
	if m.peak.file != nil {
		if _, err := m.peak.file.WriteAt([]byte("0"), 0); err != nil {
			// This kernel cannot reset its mark, which would charge one job for another's peak.
			_ = m.peak.file.Close()
			m.peak.file = nil
		}
	}
	return nil
}

func (g *Group) totals(withMemory bool) (Usage, error) {
	if g.isRemoved() {
		return Usage{}, errRemoved
	}
	var errs []error
	read := func(c counter) int64 {
		n, err := c.read()
		errs = append(errs, err)
		return n
	}
	m := &g.meter
	u := Usage{
		CPU: time.Duration(read(m.cpu)) * m.cpuUnit, Memory: read(m.memory), PeakMemory: read(m.peak),
		Processes: read(m.processes), OOMKills: read(m.oomKills), ProcessLimitHits: read(m.limitHits),
	}
	if err := errors.Join(errs...); err != nil {
		return Usage{}, fmt.Errorf("read the cgroup's usage: %w", err)
	}
	if g.cpu == "" || g.memory == "" || g.pids == "" {
		procs := distinctProcesses(tree(g.roots))
		if g.cpu == "" {
			m.polled.sample(procs)
		}
		if g.memory == "" && withMemory {
			u.Memory = m.polledMemory(procs)
		}
		for _, s := range procs {
			if g.pids == "" {
				u.Processes += s.threads
			}
		}
	}
	return u, nil
}

// CountMemoryFile makes a group without a cgroup count the memfd of that name,
// which one of its processes must have open. gVisor keeps a job's memory in such
// a file, and the processes' own sizes show only the pages that are mapped just now.
func (g *Group) CountMemoryFile(name string) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.memory != "" {
		return nil
	}
	for _, s := range tree(g.roots) {
		if path, ok := s.memoryFile(name); ok {
			g.meter.backing = path
			return nil
		}
	}
	return fmt.Errorf("the memory limit cannot be kept: no process of the sandbox has the memory file %s", name)
}

func (m *meter) polledMemory(procs []procStat) int64 {
	var private, shared int64
	for _, s := range procs {
		total, mapped := s.memory()
		private += total - mapped
		shared += mapped
	}
	var file unix.Stat_t
	if m.backing != "" && unix.Stat(m.backing, &file) == nil {
		shared = max(shared, file.Blocks*512)
	}
	return private + shared
}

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
