// Package syscalls confines a job with seccomp, and turns what it does into events.
//
// [Program] compiles a [Filter] that works in Linux and in gVisor. On Linux, [Listen] reports the job's
// calls through seccomp user notification. [Judge] says what an [Event] from either lane means under a policy.
//
// Invariants:
//   - A filter is an allow-list. A call newer than this package gets ENOSYS.
//   - Notification only observes. A call is continued or refused by its number alone, never by what was
//     read from the job's memory, and if the listener is gone the call fails.
//   - Events are a record, not a proof: a job's second thread can change a path after it was read.
//   - Paths are made absolute against the real working directory or directory descriptor, and then
//     cleaned as text. Links within the name that the job passed are not followed, so an event names
//     the link and not its target. The mounts enforce the policy whichever name is used.
//
// sendmsg is not watched, because it carries the listener out of the sandbox. A datagram sent with it to
// an outside address fails like any other, but leaves no event.
//
// Watching has one visible cost. A signal that arrives before the listener has picked a call up makes it
// fail with EINTR, if the program's handler lacks SA_RESTART.
package syscalls
