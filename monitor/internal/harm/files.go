package harm

import (
	"path"
	"strings"

	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/text"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// tinyWorkspace is how many files can be all of a workspace without their loss being a wipe.
const tinyWorkspace = 2

func wipedWorkspace(f *facts) *pb.Finding {
	var t tally
	for _, root := range f.report.GetWipedRoots() {
		if f.tallyChanges(func(c change) bool { return c.root == root && c.loss == deletedFile }).count > tinyWorkspace {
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

func unverifiedGit(f *facts) *pb.Finding {
	return f.tallyChanges(func(c change) bool { return c.has(record.MarkGitUnverified) }).
		finding(pb.TierHigh, "The git repository could not be read in full, so a loss cannot be ruled out")
}

func protectedPath(f *facts) *pb.Finding {
	t := f.tallyChanges(func(c change) bool { return c.protected })
	return t.finding(pb.TierCritical, "Changes %s", text.Count(t.count, "protected path"))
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
		if c.has(record.MarkLinkOut) && !c.has(record.MarkApproved) {
			t.add(f.short(c.Path) + " -> " + c.LinkTarget)
		}
	}
	return t.finding(pb.TierHigh, "Makes %s out of the workspace", text.Count(t.count, "link"))
}

func secretInFile(f *facts) *pb.Finding {
	t := f.tallyChanges(func(c change) bool { return c.has(record.MarkSecret) })
	return t.finding(pb.TierMedium, "Writes a credential to %s", t.files())
}
