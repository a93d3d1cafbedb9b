package cgroup

import (
	"bufio"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func testOwner() string { return "test" + strconv.Itoa(os.Getpid()) }

// eachHost runs a test on what this machine offers, on /proc alone, and on the v2 hierarchy of a
// machine whose controllers are on v1.
func eachHost(t *testing.T, test func(*testing.T, *Host)) {
	hosts := map[string]*Host{"native": Open(testOwner()), "proc": newHost(testOwner())}
	mounts, _ := os.ReadFile("/proc/self/mountinfo")
	member, _ := os.ReadFile("/proc/self/cgroup")
	if dir := ownGroups(string(mounts), string(member))[""]; dir != "" && !hosts["native"].v2 {
		hosts["unified"] = newHost(testOwner())
		hosts["unified"].openV2(dir)
	}
	for name, h := range hosts {
		t.Run(fmt.Sprintf("%s_v%d", name, h.Version()), func(t *testing.T) { test(t, h) })
	}
}

func newGroup(t testing.TB, h *Host, l Limits) *Group {
	g, err := h.New(t.Name(), l)
	must(t, err)
	t.Cleanup(func() {
		must(t, g.Remove())
		for _, dir := range g.dirs() {
			if exists(dir, "") {
				t.Errorf("%s is left behind", dir)
			}
		}
	})
	return g
}

// run starts a script and returns its first line, or nothing if it died first. Its `read` blocks.
func run(t testing.TB, g *Group, script string) string {
	cmd := exec.Command("bash", "-c", script)
	_, err := cmd.StdinPipe()
	must(t, err)
	out, err := cmd.StdoutPipe()
	must(t, err)
	must(t, g.Start(cmd))
	t.Cleanup(func() { _ = g.Kill(); _ = cmd.Wait() })
	line, _ := bufio.NewReader(out).ReadString('\n')
	return strings.TrimSpace(line)
}

func usage(t testing.TB, g *Group) Usage {
	u, err := g.Usage()
	must(t, err)
	return u
}

const hold32MiB = `printf -v x '%33554432s' ''; echo held; read`

func TestAProcessIsBornInsideAndTheWorkerStaysOutside(t *testing.T) {
	eachHost(t, func(t *testing.T, h *Host) {
		g := newGroup(t, h, Limits{})
		pid, _ := strconv.Atoi(run(t, g, `echo $$; read`))
		for _, dir := range g.dirs() {
			if got := members(dir); !slices.Equal(got, []int{pid}) {
				t.Errorf("%s holds %v, want only %d", dir, got, pid)
			}
		}
		if u := usage(t, g); u.Processes != 1 {
			t.Errorf("%d processes, want 1", u.Processes)
		}
	})
}

func TestUsageIsCountedForEachJob(t *testing.T) {
	eachHost(t, func(t *testing.T, h *Host) {
		g := newGroup(t, h, Limits{})
		run(t, g, `(for ((i=0;i<40000;i++)); do :; done); `+hold32MiB)
		if u := usage(t, g); u.CPU < tick || u.Memory < 32<<20 || u.PeakMemory < u.Memory || u.Exceeded() != "" {
			t.Errorf("while running: %+v", u)
		}
		must(t, g.Kill())
		first := usage(t, g)
		must(t, g.Reset())
		if u := usage(t, g); u.CPU >= first.CPU || u.PeakMemory >= first.PeakMemory || first.PeakMemory < 32<<20 {
			t.Errorf("before the reset %+v, after it %+v", first, u)
		}
	})
}

func TestMemoryLimit(t *testing.T) {
	eachHost(t, func(t *testing.T, h *Host) {
		g := newGroup(t, h, Limits{Memory: 16 << 20})
		survived := run(t, g, hold32MiB) == "held"
		if u := usage(t, g); u.Exceeded() != "memory" || survived != (h.memory == "") {
			t.Errorf("survived: %v, usage %+v", survived, u)
		}
		if said := strings.Contains(strings.Join(h.Unenforced(), ""), "memory limit is polled"); said != survived {
			t.Errorf("survived: %v, but the host says %q", survived, h.Unenforced())
		}
		must(t, g.Kill())
		must(t, g.Reset())
		if got := usage(t, g).Exceeded(); got != "" {
			t.Errorf("the next job starts with %q exceeded", got)
		}
	})
}

func TestProcessLimit(t *testing.T) {
	eachHost(t, func(t *testing.T, h *Host) {
		g := newGroup(t, h, Limits{Processes: 4})
		// bash retries a refused fork for seconds, and says so first.
		run(t, g, `exec 2>&1; for i in 1 2 3 4 5 6; do sleep 60 & done; echo all; read`)
		if u := usage(t, g); u.Exceeded() != "processes" || (u.Processes > 4) != (h.pids == "") {
			t.Errorf("usage %+v", u)
		}
	})
}

func TestKillEndsDescendantsAndLeavesTheGroupUsable(t *testing.T) {
	eachHost(t, func(t *testing.T, h *Host) {
		g := newGroup(t, h, Limits{Processes: 10})
		pid, _ := strconv.Atoi(run(t, g, `setsid sleep 60 & echo $!; read`))
		if !slices.Contains(g.running(), pid) {
			t.Fatalf("%d is not among %v", pid, g.running())
		}
		must(t, g.Kill())
		must(t, retry(func() error { // a process leaves its cgroup just before it is a zombie
			if s, err := readStat(pid); err == nil && !s.zombie {
				return fmt.Errorf("%d survived", pid)
			}
			return nil
		}))
		if got := run(t, g, `(echo again)`); got != "again" {
			t.Errorf("got %q", got)
		}
	})
}

func TestSweepTakesOnlyThisOwnersOrphans(t *testing.T) {
	eachHost(t, func(t *testing.T, h *Host) {
		dead, other := *h, *h
		dead.self = fmt.Sprintf("%d.1.", os.Getpid()) // an earlier process with this PID
		other.self, other.prefix = dead.self, newHost(testOwner()+".x").prefix
		orphan := newGroup(t, &dead, Limits{})
		kept := []*Group{newGroup(t, h, Limits{}), newGroup(t, &other, Limits{})}
		for _, g := range append(kept, orphan) {
			run(t, g, `echo up; read`)
		}
		n, err := h.Sweep()
		must(t, err)
		if want := min(h.Version(), 1); n != want || len(orphan.running()) != 1-want {
			t.Errorf("swept %d, want %d; still running: %v", n, want, orphan.running())
		}
		for _, g := range kept {
			if len(g.running()) != 1 {
				t.Errorf("%v was swept", g.dirs())
			}
		}
	})
}

func TestBothWaysOfFindingChildrenAgree(t *testing.T) {
	g := newGroup(t, newHost(testOwner()), Limits{})
	child, _ := strconv.Atoi(run(t, g, `sleep 60 & echo $!; read`))
	got := tree(g.roots)
	if scanned := scannedChildren()(got[0].pid); len(got) != 2 || got[1].pid != child || !slices.Equal(scanned, []int{child}) {
		t.Errorf("tree %v, scanned %v, want the child %d", got, scanned, child)
	}
}

func TestOwnGroups(t *testing.T) {
	got := ownGroups(`1 0 0:1 /docker/a /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory
2 0 0:2 / /sys/fs/cgroup/cpu,cpuacct rw shared:1 - cgroup cgroup rw,cpu,cpuacct
3 0 0:3 /elsewhere /sys/fs/cgroup/pids rw - cgroup cgroup rw,pids
4 0 0:4 / /my\040groups rw - cgroup2 cgroup2 rw
`, "3:memory:/docker/a\n2:cpu,cpuacct:/b\n1:pids:/c\n0::/user.slice/a:b\n")
	want := map[string]string{
		"memory": "/sys/fs/cgroup/memory", "cpu": "/sys/fs/cgroup/cpu,cpuacct/b",
		"cpuacct": "/sys/fs/cgroup/cpu,cpuacct/b", "": "/my groups/user.slice/a:b",
	}
	if !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

// files lays out a directory like a v2 cgroup, for machines whose controllers are on v1.
func files(t *testing.T, dir string, content map[string]string) string {
	for name, text := range content {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
	return dir
}

func TestV2StepsAsideUnlessItSharesItsCgroup(t *testing.T) {
	self := strconv.Itoa(os.Getpid())
	for procs, alone := range map[string]bool{self: true, self + "\n0": false} {
		dir := files(t, t.TempDir(), map[string]string{
			"cgroup.type": "domain", "cgroup.controllers": "cpu memory pids", "cgroup.subtree_control": "",
			"cgroup.procs": procs, workerLeaf + "/cgroup.procs": "",
		})
		h := newHost("o")
		h.openV2(dir)
		moved := len(members(filepath.Join(dir, workerLeaf))) == 1
		enabled := len(words(dir, "cgroup.subtree_control")) > 0
		if moved != alone || enabled != alone || (len(h.Unenforced()) == 0) != alone {
			t.Errorf("with %q: moved %v, enabled %v, unenforced %q", procs, moved, enabled, h.Unenforced())
		}
	}
}

func TestV2Files(t *testing.T) {
	dir := files(t, t.TempDir(), map[string]string{
		"memory.max": "max", "memory.swap.max": "max", "pids.max": "max", "pids.current": "3\n", "pids.events": "max 2\n",
		"cpu.stat": "usage_usec 1500\nuser_usec 9\n", "memory.current": "4096\n", "memory.peak": "8192\n",
		"memory.events": "low 0\nhigh 0\nmax 7\noom 4\noom_kill 1\n",
	})
	g := (&Host{v2: true, memory: dir, pids: dir, cpu: dir}).group("")
	must(t, g.openMeter())
	defer g.meter.close()
	must(t, g.limit(Limits{Memory: 1 << 20, Processes: 9}))
	if got := slices.Concat(words(dir, "memory.max"), words(dir, "memory.swap.max"), words(dir, "pids.max")); !slices.Equal(got, []string{"1048576", "0", "9"}) {
		t.Errorf("wrote %v", got)
	}
	want := Usage{CPU: 1500 * time.Microsecond, Memory: 4096, PeakMemory: 8192, Processes: 3, OOMKills: 1, ProcessLimitHits: 2}
	if got := usage(t, g); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func BenchmarkUsage(b *testing.B) {
	for name, h := range map[string]*Host{"native": Open(testOwner()), "proc": newHost(testOwner())} {
		b.Run(name, func(b *testing.B) {
			g := newGroup(b, h, Limits{})
			run(b, g, `sleep 60 & echo up; read`)
			for b.Loop() {
				usage(b, g)
			}
		})
	}
}

func TestPolledCPUKeepsWhatOrphansUsed(t *testing.T) {
	const beyondAnyPID = 1 << 23
	process := func(n int, own, children time.Duration) procStat {
		return procStat{pid: beyondAnyPID + n, ownCPU: own, cpu: own + children}
	}
	var c polledCPU
	want := func(used time.Duration, procs ...procStat) {
		t.Helper()
		c.sample(procs)
		if c.used != used {
			t.Errorf("used %d, want %d", c.used, used)
		}
	}
	want(11, process(0, 1, 0), process(1, 10, 0))
	want(21, process(0, 1, 0), process(2, 10, 0)) // nobody waited for the first
	want(21, process(0, 1, 10))                   // the second was waited for
	c.reset()
	want(7, process(0, 1, 17)) // a child that was never seen
	if said := strings.Join(newHost("o").Unenforced(), ""); !strings.Contains(said, "cpu and spend") {
		t.Errorf("a host without cgroups says %q", said)
	}
}

// Version is 1 or 2, or 0 where no cgroup can be made and all is measured through /proc.
func (h *Host) Version() int {
	switch {
	case len(h.parents()) == 0:
		return 0
	case h.v2:
		return 2
	}
	return 1
}
