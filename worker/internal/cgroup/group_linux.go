package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"syscall"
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
	if err := errors.Join(g.openMeter(), g.limit(limits)); err != nil {
		return nil, errors.Join(fmt.Errorf("set up a cgroup: %w", err), g.Remove())
	}
	return g, nil
}

func (g *Group) dirs() []string { return distinct(g.memory, g.pids, g.cpu) }

// limit sets up a new group, which gets no swap.
func (g *Group) limit(l Limits) (err error) {
	if g.limits = l; l.Memory < 0 || l.Processes < 0 {
		return fmt.Errorf("a limit is negative: memory %d, processes %d", l.Memory, l.Processes)
	}
	switch {
	case g.memory == "":
	case g.v2:
		err = errors.Join(writeOptional(g.memory, "memory.swap.max", "0"), write(g.memory, "memory.max", orElse(l.Memory, "max")))
	default:
		err = errors.Join(
			writeOptional(g.memory, "memory.swappiness", "0"),
			write(g.memory, "memory.oom_control", "0"), // under an inherited oom_kill_disable, a job would hang at its limit
			write(g.memory, "memory.limit_in_bytes", orElse(l.Memory, "-1")),
			writeOptional(g.memory, "memory.memsw.limit_in_bytes", orElse(l.Memory, "-1")), // it may never be below the one without swap
		)
	}
	if g.pids != "" {
		const mostPIDs = 1 << 22 // the kernel refuses a higher number
		err = errors.Join(err, write(g.pids, "pids.max", orElse(min(l.Processes, mostPIDs), "max")))
	}
	return err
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

// Start is cmd.Start with the process born inside the group.
//
// The thread that forks it lives until the group is removed. A parent-death signal follows the thread
// and not the process, so Pdeathsig and bubblewrap's --die-with-parent are dependable here.
func (g *Group) Start(cmd *exec.Cmd) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.isRemoved() {
		return errRemoved
	}
	started := make(chan error)
	go onSpareThread(func() {
		err := g.fork(cmd)
		started <- err
		if err == nil {
			<-g.removed
		}
	})
	if err := <-started; err != nil {
		return err
	}
	if s, err := readStat(cmd.Process.Pid); err == nil {
		g.roots = append(g.roots, s)
	}
	return nil
}

// onSpareThread runs f on a thread that ends with it. That is never the main thread, whose cgroup is
// charged for the whole process's memory.
func onSpareThread(f func()) {
	runtime.LockOSThread()
	if unix.Gettid() != os.Getpid() {
		f()
		return
	}
	defer runtime.UnlockOSThread()
	elsewhere := make(chan struct{})
	go onSpareThread(func() {
		close(elsewhere)
		f()
	})
	<-elsewhere
}

func (g *Group) fork(cmd *exec.Cmd) (err error) {
	if g.v2 && g.cpu != "" {
		dir, err := os.Open(g.cpu)
		if err != nil {
			return fmt.Errorf("open the cgroup: %w", err)
		}
		defer func() { _ = dir.Close() }()
		if cmd.SysProcAttr == nil {
			cmd.SysProcAttr = &syscall.SysProcAttr{}
		}
		cmd.SysProcAttr.UseCgroupFD, cmd.SysProcAttr.CgroupFD = true, int(dir.Fd())
		return cmd.Start()
	}
	// On v1 a thread can join a group alone, and its child is born there. "0" names the writer.
	for _, dir := range g.dirs() {
		if err := write(dir, "tasks", "0"); err != nil {
			return fmt.Errorf("enter the cgroup: %w", err)
		}
		defer func() {
			if back := write(filepath.Dir(dir), "tasks", "0"); back != nil {
				if err == nil {
					_ = cmd.Process.Kill()
					_ = cmd.Wait()
				}
				err = errors.Join(err, fmt.Errorf("leave the cgroup: %w", back))
			}
		}()
	}
	return cmd.Start()
}
