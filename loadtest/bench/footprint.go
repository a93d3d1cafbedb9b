//go:build linux

package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/airlock/airlock/internal/routine"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// proc reads a file of a process. One that has just ended has none.
func proc(pid int, name string) string {
	data, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, name))
	return string(data)
}

// megabytes reads a line such as "Pss:  1234 kB".
func megabytes(text, key string) float64 {
	_, rest, _ := strings.Cut(text, "\n"+key+":")
	number, _, _ := strings.Cut(rest, "kB")
	kB, _ := strconv.ParseFloat(strings.TrimSpace(number), 64)
	return kB * 1024 / 1e6
}

func (b *bench) pid() int {
	type process struct {
		Name string
		PID  int
	}
	var status struct{ Processes []process }
	b.JSON(b.ctx, &status, "status")
	i := slices.IndexFunc(status.Processes, func(p process) bool { return p.Name == "airlock" })
	if i < 0 {
		check(errors.New("status lists no airlock process"))
	}
	return status.Processes[i].PID
}

// family returns a process and all below it, with their threads' directories.
func family(pid int) (pids []int, threads []string) {
	pids = []int{pid}
	for i := 0; i < len(pids); i++ {
		own, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*", pids[i]))
		threads = append(threads, own...)
		for _, thread := range own {
			children, _ := os.ReadFile(thread + "/children")
			for child := range strings.FieldsSeq(string(children)) {
				pids = append(pids, must(strconv.Atoi(child)))
			}
		}
	}
	return pids, threads
}

// footprint is what the whole stack holds. Memory is proportional, so shared pages count once.
type footprint struct {
	memory, mapped, own                     float64 // mapped is the part of memory that is files
	cpu                                     time.Duration
	processes, descriptors, mounts, cgroups int
}

// cgroupsOf returns the stack's cgroups, which share a name with those of its
// live sandboxes, and their members, which may have left its family.
func cgroupsOf(pids []int) (count int, members []int) {
	prefix, name := "", regexp.MustCompile(`airlock\.\w+\.`)
	for i := 0; i < len(pids) && prefix == ""; i++ {
		prefix = name.FindString(proc(pids[i], "cgroup"))
	}
	_ = filepath.WalkDir("/sys/fs/cgroup", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && prefix != "" && entry.IsDir() && strings.HasPrefix(entry.Name(), prefix) {
			count++
			listed, _ := os.ReadFile(path + "/cgroup.procs")
			for member := range strings.FieldsSeq(string(listed)) {
				members = append(members, must(strconv.Atoi(member)))
			}
		}
		return nil
	})
	return count, members
}

func measure(pid int) (f footprint) {
	pids, threads := family(pid)
	cgroups, members := cgroupsOf(pids)
	pids = slices.Compact(slices.Sorted(slices.Values(append(pids, members...))))
	for _, p := range pids {
		pages := proc(p, "smaps_rollup")
		f.memory += megabytes(pages, "Pss")
		f.mapped += megabytes(pages, "Pss_File")
		open, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", p))
		f.descriptors += len(open)
	}
	namespaces := map[string]bool{}
	for _, thread := range threads {
		var ran time.Duration
		stat, _ := os.ReadFile(thread + "/schedstat")
		_, _ = fmt.Sscan(string(stat), &ran)
		f.cpu += ran
		if namespace, err := os.Readlink(thread + "/ns/mnt"); err == nil && !namespaces[namespace] {
			namespaces[namespace] = true
			mounts, _ := os.ReadFile(thread + "/mountinfo")
			f.mounts += strings.Count(string(mounts), "\n")
		}
	}
	f.own, f.processes, f.cgroups = megabytes(proc(pid, "status"), "RssAnon"), len(pids), cgroups
	return f
}

// growth returns by how many megabytes the airlock process grew at most while f ran.
func (b *bench) growth(f func()) float64 {
	const every = 20 * time.Millisecond
	pid := b.pid()
	size := func() float64 { return megabytes(proc(pid, "status"), "RssAnon") }
	before := size()
	peak := before
	stop := routine.Poll(every, func() time.Duration {
		peak = max(peak, size())
		return every
	})
	defer stop()
	f()
	stop()
	return peak - before
}

func (b *bench) idle() {
	a, pid := b.newAgent(b.newWorkspace(1), false).probed(), b.pid()
	must(a.ls().do())
	must(a.rm().do())
	routine.Sleep(b.ctx, 5*time.Second)
	before, began := measure(pid), time.Now()
	routine.Sleep(b.ctx, 2*b.span)
	after := measure(pid)
	fmt.Printf("%d processes, with a sandbox ready in each lane; %.0f MB of their memory is mapped files\n", after.processes, after.mapped)
	b.report.atMost("Idle stack, CPU", 100*(after.cpu-before.cpu).Seconds()/time.Since(began).Seconds(), 2, "% of a core")
	b.report.atMost("Idle stack, memory", after.memory, 500, "MB")
}

func (b *bench) largeOutput() {
	a := b.newAgent(b.newWorkspace(1), false)
	must(a.ls().do())
	flood := a.runs("1 GB of output", &pb.Request{Command: "yes 'a line of output, as a build might print it' | head -c 1000000000"},
		func(r *pb.Result) bool { return r.StdoutBytes == 1e9 })
	b.report.atMost("1 GB of output, growth of the airlock process", b.growth(func() { withPauses(b.ctx, 0, 1, 0, flood) }), 100, "MB")
}
