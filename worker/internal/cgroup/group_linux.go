package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// killPatience bounds the wait for killed processes, which may be stuck on a file system.
const killPatience = 20 * time.Second

// Group holds the processes of one sandbox. It is safe for concurrent use.
type Group struct {
	v2                bool
	memory, pids, cpu string // empty where /proc stands in
	removed           chan struct{}

	mu     sync.Mutex
	limits Limits
	roots  []procStat // what Start started
	meter  meter
}

func (h *Host) group(name string) *Group {
	in := func(parent string) string {
		if parent == "" {
			return ""
		}
		return filepath.Join(parent, name)
	}
	return &Group{v2: h.v2, memory: in(h.memory), pids: in(h.pids), cpu: in(h.cpu), removed: make(chan struct{})}
}

// New makes a group. The name must be unique among this process's groups.
func (h *Host) New(name string, limits Limits) (*Group, error) {
	g := h.group(h.prefix + h.self + notInName.ReplaceAllString(name, "_"))
	dirs := g.dirs()
	for i, dir := range dirs {
		if err := os.Mkdir(dir, 0o755); err != nil {
			for _, made := range dirs[:i] {
				err = errors.Join(err, unix.Rmdir(made))
			}
			return nil, fmt.Errorf("make a cgroup: %w", err)
		}
	}
	if err := errors.Join(g.openMeter(), g.forbidSwap(), g.SetLimits(limits)); err != nil {
		return nil, errors.Join(fmt.Errorf("set up a cgroup: %w", err), g.Remove())
	}
	return g, nil
}

func (g *Group) dirs() []string { return distinct(g.memory, g.pids, g.cpu) }

func (g *Group) forbidSwap() error {
	switch {
	case g.memory == "":
		return nil
	case g.v2:
		return writeOptional(g.memory, "memory.swap.max", "0")
	}
	// The second write undoes an inherited oom_kill_disable, under which a job would hang at its limit.
	return errors.Join(writeOptional(g.memory, "memory.swappiness", "0"), write(g.memory, "memory.oom_control", "0"))
}

// SetLimits changes the limits, and is free if they are the same. Going below the memory in use fails
// on v1 and kills on v2.
func (g *Group) SetLimits(l Limits) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if l.Memory < 0 || l.Processes < 0 {
		return fmt.Errorf("a limit is negative: memory %d, processes %d", l.Memory, l.Processes)
	}
	if g.memory != "" && l.Memory != g.limits.Memory {
		if err := g.limitMemory(l.Memory); err != nil {
			return fmt.Errorf("limit memory to %d bytes: %w", l.Memory, err)
		}
	}
	g.limits.Memory = l.Memory
	if g.pids != "" && l.Processes != g.limits.Processes {
		const mostPIDs = 1 << 22 // the kernel refuses a higher number
		if err := write(g.pids, "pids.max", orElse(min(l.Processes, mostPIDs), "max")); err != nil {
			return fmt.Errorf("limit processes to %d: %w", l.Processes, err)
		}
	}
	g.limits.Processes = l.Processes
	return nil
}

func (g *Group) limitMemory(n int64) error {
	if g.v2 {
		return write(g.memory, "memory.max", orElse(n, "max"))
	}
	// The limit with swap may never be below the one without, so lift it first.
	const withSwap = "memory.memsw.limit_in_bytes"
	if err := writeOptional(g.memory, withSwap, "-1"); err != nil {
		return err
	}
	if err := write(g.memory, "memory.limit_in_bytes", orElse(n, "-1")); err != nil {
		return errors.Join(err, writeOptional(g.memory, withSwap, orElse(g.limits.Memory, "-1")))
	}
	return writeOptional(g.memory, withSwap, orElse(n, "-1"))
}

func orElse(n int64, unlimited string) string {
	if n == 0 {
		return unlimited
	}
	return strconv.FormatInt(n, 10)
}

// Kill ends every process in the group and waits until none runs. The caller still waits for the
// commands that it started.
func (g *Group) Kill() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.kill()
}

func (g *Group) kill() error {
	if g.v2 && g.cpu != "" {
		_ = write(g.cpu, "cgroup.kill", "1") // before Linux 5.14 the loop below does the work
	}
	if g.pids != "" && write(g.pids, "pids.max", "0") == nil { // so that forks cannot outrun the loop
		defer func() { _ = write(g.pids, "pids.max", orElse(g.limits.Processes, "max")) }()
	}
	return retry(func() error {
		pids := g.running()
		if len(pids) == 0 {
			return nil
		}
		// A PID may be reused once it is read. A handle taken while it is still listed cannot be.
		handles := map[int]*os.Process{}
		for _, pid := range pids {
			if p, err := os.FindProcess(pid); err == nil {
				handles[pid] = p
			}
		}
		still := g.running()
		for pid, p := range handles {
			if _, ok := slices.BinarySearch(still, pid); ok {
				_ = p.Kill()
			}
			_ = p.Release()
		}
		return fmt.Errorf("%d processes, among them %d, outlive SIGKILL: look for a hung file system", len(pids), pids[0])
	})
}

// running lists the group's live processes in order.
func (g *Group) running() (pids []int) {
	dirs := g.dirs()
	for _, dir := range dirs {
		pids = append(pids, members(dir)...)
	}
	if len(dirs) == 0 {
		// Killing a parent takes its children out of the tree, so each becomes a root.
		g.roots = distinctProcesses(tree(g.roots))
		for _, s := range g.roots {
			if !s.zombie {
				pids = append(pids, s.pid)
			}
		}
	}
	slices.Sort(pids)
	return slices.DeleteFunc(slices.Compact(pids), func(pid int) bool { return pid <= 0 || pid == os.Getpid() })
}

func distinctProcesses(procs []procStat) []procStat {
	slices.SortFunc(procs, func(a, b procStat) int { return a.pid - b.pid })
	return slices.CompactFunc(procs, func(a, b procStat) bool { return a.pid == b.pid })
}

// Remove kills the group's processes and deletes it. It may be called again.
func (g *Group) Remove() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	killErr := g.kill()
	if !g.isRemoved() {
		close(g.removed)
		g.meter.close()
	}
	if killErr != nil {
		return killErr
	}
	return retry(func() error {
		for _, dir := range g.dirs() {
			if err := unix.Rmdir(dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return fmt.Errorf("remove %s: %w", dir, err)
			}
		}
		return nil
	})
}

var errRemoved = errors.New("the cgroup has been removed")

func (g *Group) isRemoved() bool {
	select {
	case <-g.removed:
		return true
	default:
		return false
	}
}

// retry repeats try until it succeeds: cgroup v1 has no signal for a group becoming empty.
func retry(try func() error) error {
	deadline := time.Now().Add(killPatience)
	for pause := 200 * time.Microsecond; ; pause = min(2*pause, 50*time.Millisecond) {
		if err := try(); err == nil || time.Now().After(deadline) {
			return err
		}
		time.Sleep(pause)
	}
}
