// Package dirindex knows the names in every directory below the roots that jobs see. The worker finds secret files,
// denied names and repositories with it, and what the host has deleted while a job ran.
//
// Invariants:
//   - A snapshot reflects every change that was made before it was taken, and none made after.
//   - After a root's first snapshot, the cost follows what changed, as far as the kernel grants watches.
//   - No link is followed.
//   - The whole process shares one index of each root, since the user's watches are few.
package dirindex
