package cgroup

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"
)

// tick is the unit of time in /proc, which is the same on every supported architecture.
const tick = 10 * time.Millisecond

type procStat struct {
	pid, parent         int
	zombie              bool
	cpu                 time.Duration // with that of the children it has waited for
	ownCPU              time.Duration
	threads, start, rss int64
}

func procDir(pid int) string { return "/proc/" + strconv.Itoa(pid) }

func readStat(pid int) (procStat, error) {
	b, err := os.ReadFile(procDir(pid) + "/stat")
	if err != nil {
		return procStat{}, err
	}
	// The process chooses its name, which may hold spaces and brackets.
	f := strings.Fields(string(b[bytes.LastIndexByte(b, ')')+1:]))
	if len(f) < 22 {
		return procStat{}, fmt.Errorf("%s/stat is too short", procDir(pid))
	}
	field := func(n int) int64 { // numbered as in proc_pid_stat(5)
		v, _ := strconv.ParseInt(f[n-3], 10, 64)
		return v
	}
	return procStat{
		pid: pid, parent: int(field(4)), zombie: f[0] == "Z" && field(20) <= 1,
		cpu:     time.Duration(field(14)+field(15)+field(16)+field(17)) * tick,
		ownCPU:  time.Duration(field(14)+field(15)) * tick,
		threads: field(20), start: field(22), rss: field(24) * int64(os.Getpagesize()),
	}, nil
}

// memory returns the process's proportional size, which counts a page that
// several map once across a tree, and how much of that is shared memory.
// Mapped files are left out: the kernel can drop their pages, as it would at a cgroup's limit.
func (s procStat) memory() (total, shared int64) {
	rollup := words(procDir(s.pid), "smaps_rollup")
	total, ok := valueOf(rollup, "Pss:")
	if !ok {
		return s.rss, 0
	}
	shared, _ = valueOf(rollup, "Pss_Shmem:")
	files, _ := valueOf(rollup, "Pss_File:")
	return (total - files) << 10, shared << 10
}

// memoryFile returns the path in /proc of the memfd with that name, if the process has it open.
func (s procStat) memoryFile(name string) (string, bool) {
	dir := procDir(s.pid) + "/fd/"
	for _, fd := range numberedEntries(dir) {
		path := dir + strconv.Itoa(fd)
		if target, _ := os.Readlink(path); target == "/memfd:"+name+" (deleted)" {
			return path, true
		}
	}
	return "", false
}

var kernelListsChildren = sync.OnceValue(func() bool { return exists("/proc/thread-self", "children") })

func numberedEntries(dir string) []int {
	names, _ := fs.Glob(os.DirFS(dir), "*")
	return numbers(names)
}

func listedChildren(pid int) (out []int) {
	for _, tid := range numberedEntries(procDir(pid) + "/task") {
		out = append(out, numbers(words(procDir(pid), "task/"+strconv.Itoa(tid)+"/children"))...)
	}
	return out
}

func scannedChildren() func(int) []int {
	children := map[int][]int{}
	for _, pid := range numberedEntries("/proc") {
		if s, err := readStat(pid); err == nil {
			children[s.parent] = append(children[s.parent], pid)
		}
	}
	return func(pid int) []int { return children[pid] }
}

// tree lists the roots that still exist and their descendants. A sandbox has its own PID namespace, so
// its orphans stay in the tree.
func tree(roots []procStat) []procStat {
	children := listedChildren
	if !kernelListsChildren() {
		children = scannedChildren()
	}
	var out []procStat
	for _, r := range roots {
		if s, err := readStat(r.pid); err == nil && s.start == r.start {
			out = append(out, s)
		}
	}
	seen := map[int]bool{}
	for i := 0; i < len(out); i++ {
		for _, pid := range children(out[i].pid) {
			if s, err := readStat(pid); err == nil && s.parent == out[i].pid && !seen[pid] {
				seen[pid] = true
				out = append(out, s)
			}
		}
	}
	return out
}
