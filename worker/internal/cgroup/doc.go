// Package cgroup limits and measures each sandbox from outside, on cgroup v1 and v2.
//
// [Open] always succeeds. Where the kernel will not enforce a limit, [Host.Unenforced] says so, and a
// [Group] measures its processes through /proc instead, so that a caller who polls [Group.Usage] and
// asks [Usage.Exceeded] needs only one code path.
//
// Invariants:
//   - Groups nest under the worker's own cgroup, so whatever limits the worker limits them too.
//   - A process started by [Group.Start] is in the group from its first instruction.
//   - Only groups that this package made are limited, killed or removed. Their names carry the owner
//     and the process that made them.
//   - On cgroup v2 a group that hands controllers to its children may hold no process. The worker
//     therefore steps into a leaf, but only if it shares its cgroup with no stranger.
package cgroup
