// Package gvtrace turns what gVisor sees of a job into [syscalls.Event] values, with their real errnos.
//
// It reads two streams, which the sandbox's kernel writes before a call returns:
//   - The remote sink's trace points give programs, opens and connections, and the order of events. They also
//     give what a job has written to a secret file, ahead of all that it does next.
//   - The debug log fills two gaps. The points for unlink, rename, mkdir and the like hold only pointers, so
//     the names come from those calls' strace lines. A call that seccomp refuses has no point at all, only a
//     line. The log is a pipe, and is never stored.
//
// Invariants:
//   - Both streams are untrusted. Every buffer and table is bounded, and what cannot be read is counted.
//   - The environment in an exec point is never copied out of the receive buffer.
//   - The guest's own actions are left out: those of process 1, and of its descendants until they start a
//     program other than the guest.
//
// What gVisor does not show:
//   - A refused call has no arguments, so a clone that asked for a namespace looks like a fork, and a
//     refusal by a filter of the job's own looks like one of ours. It may be reported after later events.
//   - A failed exec has [syscalls.UnknownErrno].
//   - A point that holds text that is not UTF-8, or is too large for the socket, is counted as dropped.
//   - A rename's or link's new directory is known only if the process opened it itself.
package gvtrace
