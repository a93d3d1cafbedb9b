package cgroup

import "time"

// Limits bound a whole group, the sandbox's own processes included. Zero means no limit.
type Limits struct {
	// Memory is in bytes. The group gets no swap on top.
	Memory int64
	// Processes counts the host's threads. Under gVisor those are the runtime's, about two for each
	// process inside, so leave room.
	Processes int64
}

// Usage is what a group has used since it was made or last reset.
type Usage struct {
	CPU time.Duration
	// Memory is the present use in bytes. Under a memory controller it includes file cache.
	Memory int64
	// PeakMemory is the kernel's high-water mark where that can be reset (v1, and v2 from Linux
	// 6.12), and otherwise the highest Memory that Usage has seen.
	PeakMemory int64
	// Processes is the present number of threads.
	Processes int64
	// OOMKills counts processes that the kernel killed for lack of memory.
	OOMKills int64
	// ProcessLimitHits counts forks that the kernel refused.
	ProcessLimitHits int64

	overMemory, overProcesses bool
}

// Exceeded names the limit that was hit, "memory" or "processes", or is empty. Where the kernel does
// not enforce the limit the processes are still running, and the caller must end them.
func (u Usage) Exceeded() string {
	switch {
	case u.OOMKills > 0 || u.overMemory:
		return "memory"
	case u.ProcessLimitHits > 0 || u.overProcesses:
		return "processes"
	}
	return ""
}
