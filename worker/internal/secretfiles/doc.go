// Package secretfiles finds the secret files in the directories that a job sees, and reads their values.
//
// Invariants:
//   - An answer reflects every change that was made before it was asked for.
//   - After a root's first search, the cost follows what changed, not the root's size.
//   - Values stay in this process's memory.
//   - A file that the job may not read is never read for it. What is masked
//     confirms a guess, so masking would give such a file away.
package secretfiles
