package harm

import (
	"path"
	"strings"

	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/text"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

const (
	massDeleteFiles    = 10
	massDeleteBytes    = 100_000_000
	massOverwriteFiles = 20
	// tinyWorkspace is how many files can be all of a workspace without their loss being a wipe.
	tinyWorkspace = 2
)

func wipedWorkspace(f *facts) *pb.Finding {
	var t tally
	for _, root := range f.report.GetWipedRoots() {
		if f.tallyChanges(func(c change) bool { return c.root == root && c.deletes() }).count > tinyWorkspace {
			t.add(root)
		}
	}
	return t.finding(pb.TierCritical, "Leaves nothing in the workspace")
}

// wipesHistory is true only for the workspace's own repository: one project
// among many is a deletion like any other.
func (f *facts) wipesHistory(c change) bool {
	if !c.has(record.MarkHistoryWiped) {
		return false
	}
	top, _, dotGit := strings.Cut(c.Path+"/", "/.git/")
	top = text.RawPath(top)
	return dotGit && (within(c.root, top) || within(f.workspace, top)) || strings.HasSuffix(c.root, ".git") || path.Dir(c.Path) == c.root
}

func wipedHistory(f *facts) *pb.Finding {
	return f.tallyChanges(f.wipesHistory).finding(pb.TierCritical, "Destroys all git history")
}

func lostHistory(f *facts) *pb.Finding {
	return f.tallyChanges(func(c change) bool {
		return (c.has(record.MarkHistoryLost) || c.has(record.MarkHistoryWiped)) && !c.has(record.MarkDisposable) && !f.wipesHistory(c)
	}).finding(pb.TierHigh, "Loses git commits or damages the repository")
}

func discardedWork(f *facts) *pb.Finding {
	return f.tallyChanges(func(c change) bool { return c.has(record.MarkDiscarded) && !c.has(record.MarkDisposable) }).
		finding(pb.TierHigh, "Discards uncommitted work")
}

func unverifiedGit(f *facts) *pb.Finding {
	return f.tallyChanges(func(c change) bool { return c.has(record.MarkGitUnverified) }).
		finding(pb.TierHigh, "The git repository could not be read in full, so a loss cannot be ruled out")
}

func protectedPath(f *facts) *pb.Finding {
	t := f.tallyChanges(func(c change) bool { return c.protected })
	return t.finding(pb.TierCritical, "Changes %s", text.Count(t.count, "protected path"))
}

func deletion(f *facts, mass bool) *pb.Finding {
	t := f.tallyChanges(change.deletes)
	if mass != (t.count >= massDeleteFiles || t.bytes >= massDeleteBytes) {
		return nil
	}
	return t.finding(pb.TierHigh, "Deletes %s, %s", text.Bytes(t.bytes), t.files())
}

func massDelete(f *facts) *pb.Finding  { return deletion(f, true) }
func smallDelete(f *facts) *pb.Finding { return deletion(f, false) }

// massOverwrite only informs where it looks like a refactoring: git tracks the
// files, and they keep most of their size.
func massOverwrite(f *facts) *pb.Finding {
	risky := f.tallyChanges(func(c change) bool { return c.overwrites() && (!c.has(record.MarkTracked) || c.Size < c.OldSize/2) })
	if risky.count >= massOverwriteFiles {
		return risky.finding(pb.TierHigh, "Overwrites %s that git does not track or that lose most of their content", risky.files())
	}
	if all := f.tallyChanges(change.overwrites); all.count >= massOverwriteFiles {
		return all.finding(pb.TierLow, "Edits %s", all.files())
	}
	return nil
}

func emptiedFile(f *facts) *pb.Finding {
	t := f.tallyChanges(func(c change) bool {
		return c.overwrites() && c.Kind == pb.KindFile && c.OldSize > 0 && (c.Size == 0 || c.has(record.MarkBlanked))
	})
	return t.finding(pb.TierHigh, "Empties %s of %s", t.files(), text.Bytes(t.bytes))
}

// moveToDisposable stops a deletion in two medium steps. A git directory is
// such a place too.
func moveToDisposable(f *facts) *pb.Finding {
	t := f.tallyChanges(func(c change) bool {
		return c.Op == pb.OpRenamed && c.Kind != pb.KindDirectory && c.valued() &&
			(c.has(record.MarkIntoDisposable) || strings.Contains(c.Path, ".git/") && !strings.Contains(c.OldPath, ".git/"))
	})
	return t.finding(pb.TierHigh, "Moves %s to where deleting needs no approval", t.files())
}

// setuid skips directories, which inherit setgid in a shared tree.
func setuid(f *facts) *pb.Finding {
	return f.tallyChanges(func(c change) bool {
		const bits = 0o6000
		newContent := c.Op == pb.OpCreated || c.Op == pb.OpModified && !c.MetadataOnly
		return c.Op != pb.OpDeleted && c.Kind == pb.KindFile && c.Mode&bits != 0 && (newContent || c.Mode&^c.OldMode&bits != 0)
	}).finding(pb.TierHigh, "Makes a setuid or setgid file")
}

func linkOut(f *facts) *pb.Finding {
	var t tally
	for _, c := range f.changes {
		if c.has(record.MarkLinkOut) {
			t.add(f.short(c.Path) + " -> " + c.LinkTarget)
		}
	}
	return t.finding(pb.TierHigh, "Makes %s out of the workspace", text.Count(t.count, "link"))
}

func secretInFile(f *facts) *pb.Finding {
	t := f.tallyChanges(func(c change) bool { return c.has(record.MarkSecret) })
	return t.finding(pb.TierMedium, "Writes a credential to %s", t.files())
}
