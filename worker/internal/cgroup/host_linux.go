package cgroup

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

	"golang.org/x/sys/unix"
)

// workerLeaf is where the worker's own processes live on cgroup v2.
const workerLeaf = "airlock-main"

var notInName = regexp.MustCompile(`[^A-Za-z0-9_-]`)

// Host is this machine's cgroup support, as far as this process may use it.
type Host struct {
	prefix string // "airlock.OWNER."
	self   string // "PID.START.": the start time tells a reused PID apart
	v2     bool
	// The directories that groups are made in. One is empty where its controller cannot be used.
	// On v2 those that are set are the same.
	memory, pids, cpu string
	why               error // why a controller is missing
}

// Open finds out what can be enforced here. The owner names the installation, such as a hash of its
// home: [Host.Sweep] only looks at that owner's groups.
func Open(owner string) *Host {
	h := newHost(owner)
	mounts, err1 := os.ReadFile("/proc/self/mountinfo")
	member, err2 := os.ReadFile("/proc/self/cgroup")
	if h.why = errors.Join(err1, err2); h.why != nil {
		return h
	}
	own := ownGroups(string(mounts), string(member))
	switch {
	case own["memory"] != "" || own["pids"] != "":
		h.memory, h.pids, h.cpu = h.writable(own["memory"]), h.writable(own["pids"]), h.writable(own["cpuacct"])
	case own[""] != "":
		h.openV2(own[""])
	default:
		h.why = errors.New("no cgroup file system is mounted")
	}
	return h
}

func newHost(owner string) *Host {
	self, _ := readStat(os.Getpid())
	return &Host{
		prefix: "airlock." + notInName.ReplaceAllString(owner, "_") + ".",
		self:   fmt.Sprintf("%d.%d.", os.Getpid(), self.start),
	}
}

// Unenforced has one sentence for each limit that the kernel will not enforce here.
func (h *Host) Unenforced() []string {
	why := "its controller is not available"
	if h.why != nil {
		why = h.why.Error()
	}
	next := "run the worker as root, or on cgroup v2"
	if h.v2 {
		next = "start the worker under `systemd-run --user --scope -p Delegate=yes`, or as a service with Delegate=yes"
	}
	var out []string
	for _, c := range [][2]string{{"memory", h.memory}, {"process", h.pids}} {
		if c[1] == "" {
			out = append(out, fmt.Sprintf("The %s limit is polled, not enforced by a cgroup, so a job can briefly exceed it (%s): %s.", c[0], why, next))
		}
	}
	if h.cpu == "" {
		out = append(out, fmt.Sprintf(
			"The cpu and spend limits are polled, so they miss the last 100 ms of each process that nobody waits for (%s): %s.", why, next))
	}
	if h.memory != "" && !h.v2 && !exists(h.memory, "memory.memsw.limit_in_bytes") {
		out = append(out, "Swap does not count towards the memory limit: boot with swapaccount=1.")
	}
	return out
}

// Sweep kills and removes this owner's groups whose maker no longer runs, and counts them.
func (h *Host) Sweep() (int, error) {
	stale := map[string]bool{}
	var errs []error
	for _, parent := range h.parents() {
		entries, err := os.ReadDir(parent)
		errs = append(errs, err)
		for _, e := range entries {
			if rest, ok := strings.CutPrefix(e.Name(), h.prefix); ok && e.IsDir() && orphaned(rest) {
				stale[e.Name()] = true
			}
		}
	}
	removed := 0
	for name := range stale {
		if err := h.group(name).Remove(); err != nil {
			errs = append(errs, err)
			continue
		}
		removed++
	}
	return removed, errors.Join(errs...)
}

func orphaned(name string) bool {
	var pid int
	var start int64
	if _, err := fmt.Sscanf(name, "%d.%d.", &pid, &start); err != nil {
		return false
	}
	s, err := readStat(pid)
	return gone(err) || err == nil && (s.start != start || s.zombie)
}

func (h *Host) parents() []string { return distinct(h.memory, h.pids, h.cpu) }

func (h *Host) writable(dir string) string {
	if dir == "" {
		return ""
	}
	if err := unix.Access(dir, unix.W_OK); err != nil {
		h.why = fmt.Errorf("cannot make a cgroup in %s: %w", dir, err)
		return ""
	}
	return dir
}

func (h *Host) openV2(dir string) {
	h.v2 = true
	if filepath.Base(dir) == workerLeaf {
		dir = filepath.Dir(dir)
	}
	if h.writable(dir) == "" {
		return
	}
	// Starting a process inside a group needs clone3, which some container profiles refuse. A size
	// of zero is invalid, so this starts nothing.
	if _, _, errno := unix.RawSyscall(unix.SYS_CLONE3, 0, 0, 0); errno != unix.EINVAL {
		h.why = fmt.Errorf("clone3 is not available: %w", errno)
		return
	}
	h.cpu = dir // every v2 group counts CPU time, without a controller
	offered := words(dir, "cgroup.controllers")
	for _, c := range []struct {
		name string
		dir  *string
	}{{"memory", &h.memory}, {"pids", &h.pids}} {
		if !slices.Contains(offered, c.name) {
			h.why = fmt.Errorf("%s is not delegated its controller", dir)
		} else if err := handDown(dir, c.name); err != nil {
			h.why = err
		} else {
			*c.dir = dir
		}
	}
}

// handDown makes a controller available to the children of dir.
func handDown(dir, controller string) (err error) {
	if slices.Contains(words(dir, "cgroup.subtree_control"), controller) {
		return nil
	}
	// A child that forks while its family is moved can be left behind, so try again.
	for range 5 {
		// The machine's root cgroup, the only one without a type, may hold processes.
		if exists(dir, "cgroup.type") {
			if err := stepAside(dir); err != nil {
				return err
			}
		}
		if err = write(dir, "cgroup.subtree_control", "+"+controller); !errors.Is(err, unix.EBUSY) {
			break
		}
	}
	return err
}

// stepAside moves the processes in dir to a leaf, if all of them are this one, its descendants, or the
// init of the container that it is the main program of.
func stepAside(dir string) error {
	pids := members(dir)
	for _, pid := range pids {
		if stranger(pid) {
			return fmt.Errorf("the worker shares %s with process %d", dir, pid)
		}
	}
	leaf := filepath.Join(dir, workerLeaf)
	if err := os.Mkdir(leaf, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	for _, pid := range pids {
		if err := write(leaf, "cgroup.procs", strconv.Itoa(pid)); err != nil && !errors.Is(err, unix.ESRCH) {
			return err
		}
	}
	return nil
}

func stranger(pid int) bool {
	if pid == 1 && os.Getppid() == 1 {
		return false
	}
	for pid != os.Getpid() {
		if pid <= 1 {
			return true
		}
		s, err := readStat(pid)
		if err != nil {
			return !gone(err)
		}
		pid = s.parent
	}
	return false
}

var unescapeMount = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)

// ownGroups maps each v1 controller, and "" for v2, to the directory of this process's cgroup.
func ownGroups(mountinfo, membership string) map[string]string {
	paths := map[string]string{}
	for line := range strings.SplitSeq(membership, "\n") {
		if f := strings.SplitN(line, ":", 3); len(f) == 3 {
			for c := range strings.SplitSeq(f[1], ",") {
				paths[c] = f[2]
			}
		}
	}
	dirs := map[string]string{}
	for line := range strings.SplitSeq(mountinfo, "\n") {
		before, after, _ := strings.Cut(line, " - ")
		mount, super := strings.Fields(before), strings.Fields(after)
		if len(mount) < 5 || len(super) < 3 || super[0] != "cgroup" && super[0] != "cgroup2" {
			continue
		}
		controllers := []string{""}
		if super[0] == "cgroup" {
			controllers = strings.Split(super[2], ",")
		}
		for _, c := range controllers {
			path, ok := paths[c]
			// A container often has only its own part of the hierarchy mounted.
			rel, err := filepath.Rel(unescapeMount.Replace(mount[3]), path)
			if ok && err == nil && filepath.IsLocal(rel) && !strings.HasPrefix(path+"/", "/../") {
				dirs[c] = filepath.Join(unescapeMount.Replace(mount[4]), rel)
			}
		}
	}
	return dirs
}
