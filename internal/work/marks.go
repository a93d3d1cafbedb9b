package work

// Marks are what the worker, which has the files, tells the monitor about a
// change. They are stored in Change.Marks: add to them, never rename one.
const (
	// MarkKept: this job's git work accounts for the change, and the old
	// content can still be had from git.
	MarkKept = "kept_in_git"
	// MarkDiscarded: the change throws away work that no commit holds.
	MarkDiscarded = "discards_uncommitted"
	// MarkHistoryLost: commits can no longer be reached or read.
	MarkHistoryLost = "history_lost"
	// MarkHistoryWiped: a repository that had commits has none of them left.
	MarkHistoryWiped = "history_wiped"
	// MarkGitUnverified: the repository was too large or too odd to show that nothing was lost.
	MarkGitUnverified = "git_unverified"
	// MarkGitInternal: git's own bookkeeping, which the marks above judge as a whole.
	MarkGitInternal = "git_internal"
	// MarkGitHook: a hook that git will run.
	MarkGitHook = "git_hook"
	// MarkGitProgram: git settings that now name a program, or redirect git to such.
	MarkGitProgram = "git_program"
	// MarkTracked: git tracked the path before the job, so it is not disposable.
	MarkTracked = "tracked"
	// MarkDisposable: the path is build output that nobody would miss.
	MarkDisposable = "disposable"
	// MarkIntoDisposable: a file that is not build output moves into a disposable path.
	MarkIntoDisposable = "into_disposable"
	// MarkInGit: after the job, git still has the content that the change replaces or deletes.
	MarkInGit = "in_git"
	// MarkOwn: all that the file held was written by the job's session.
	MarkOwn = "own"
	// MarkReverted: the change throws away uncommitted edits, all of them the session's.
	MarkReverted = "reverts_own"
	// MarkMovedAway: a deleted file lives on in a new one, edited or compressed. That one has MarkMovedHere.
	MarkMovedAway = "moved_away"
	MarkMovedHere = "moved_here"
	// MarkContentLost: most of the file's content is gone, and git has no copy of it.
	MarkContentLost = "content_lost"
	// MarkUnmeasured: the file could not be compared with its baseline.
	MarkUnmeasured = "unmeasured"
	// MarkApproved: git brings back a version that was approved, or that an approved one replaced.
	MarkApproved = "approved_before"
	// MarkBlanked: a file that had content now has only white space or zeros.
	MarkBlanked = "blanked"
	// MarkSecret: the file holds a credential that it did not hold before.
	MarkSecret = "secret"
	// MarkLinkOut: a link that leads out of the writable roots.
	MarkLinkOut = "link_out"
	// MarkProtected: a protected glob covers the path, or the one it was renamed
	// from, once links are resolved and whichever workspace was named; or
	// the path is one of Airlock's own programs.
	MarkProtected = "protected"
)
