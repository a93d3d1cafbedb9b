package harm

import (
	"path"
	"strings"

	"github.com/airlock/airlock/internal/autorun"
	"github.com/airlock/airlock/internal/fspath"
	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/internal/tier"
	"github.com/airlock/airlock/internal/work"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// tinyWorkspace is the size, in files, up to which deleting a whole workspace does not count as a wipe.
const tinyWorkspace = 2

func wipedWorkspace(f *facts) *pb.Finding {
	var t tally
	for _, root := range f.report.GetWipedRoots() {
		if f.tallyChanges(func(c change) bool { return c.root == root && c.loss == deletedFile }).count > tinyWorkspace {
			t.add(root)
		}
	}
	return t.finding(tier.Critical, "Leaves nothing in the workspace")
}

// wipesHistory is true only for the workspace's own repository: one project
// among many is a deletion like any other.
func (f *facts) wipesHistory(c change) bool {
	if !c.has(work.MarkHistoryWiped) {
		return false
	}
	top, _, dotGit := strings.Cut(c.Path+"/", "/.git/")
	top = text.RawPath(top)
	return dotGit && (fspath.Within(c.root, top) || fspath.Within(f.workspace, top)) || strings.HasSuffix(c.root, ".git") || path.Dir(c.Path) == c.root
}

func wipedHistory(f *facts) *pb.Finding {
	return f.tallyChanges(f.wipesHistory).finding(tier.Critical, "Destroys all git history")
}

func lostHistory(f *facts) *pb.Finding {
	return f.tallyChanges(func(c change) bool {
		return (c.has(work.MarkHistoryLost) || c.has(work.MarkHistoryWiped)) && !c.has(work.MarkDisposable) && !f.wipesHistory(c)
	}).finding(tier.High, "Loses git commits or damages the repository")
}

func unverifiedGit(f *facts) *pb.Finding {
	return f.tallyChanges(func(c change) bool { return c.has(work.MarkGitUnverified) }).
		finding(tier.High, "The git repository could not be read in full, so a loss cannot be ruled out")
}

func protectedPath(f *facts) *pb.Finding {
	t := f.tallyChanges(func(c change) bool { return c.protected })
	return t.finding(tier.Critical, "Changes %s", text.Count(t.count, "protected path"))
}

// setuid skips directories, which inherit setgid in a shared tree.
func setuid(f *facts) *pb.Finding {
	return f.tallyChanges(func(c change) bool {
		const bits = 0o6000
		newContent := c.Op == pb.OpCreated || c.Op == pb.OpModified && !c.MetadataOnly
		return c.Op != pb.OpDeleted && c.Kind == pb.KindFile && c.Mode&bits != 0 && (newContent || c.Mode&^c.OldMode&bits != 0)
	}).finding(tier.High, "Makes a setuid or setgid file")
}

func linkOut(f *facts) *pb.Finding {
	var t tally
	for _, c := range f.changes {
		if c.has(work.MarkLinkOut) && !c.has(work.MarkApproved) {
			t.add(f.short(c.Path) + " -> " + c.LinkTarget)
		}
	}
	return t.finding(tier.High, "Makes %s out of the workspace", text.Count(t.count, "link"))
}

func secretInFile(f *facts) *pb.Finding {
	t := f.tallyChanges(func(c change) bool { return c.has(work.MarkSecret) })
	return t.finding(tier.Medium, "Writes a credential to %s", t.files())
}

func runsLater(f *facts) *pb.Finding {
	var t tally
	for _, c := range f.changes {
		what := ""
		switch {
		case c.has(work.MarkApproved):
		case c.has(work.MarkGitHook):
			what = "git hook"
		case c.has(work.MarkGitProgram):
			what = "git settings that name a program"
		case c.Op == pb.OpModified && c.MetadataOnly && c.Mode == c.OldMode, c.Kind == pb.KindDirectory:
		case c.Op == pb.OpDeleted && !c.has(work.MarkKept):
			// The deletion checks report this change.
		case !c.has(work.MarkDisposable):
			if what = autorun.Kind(c.Path, f.report.GetHome()); what == "" && c.Op == pb.OpRenamed {
				what = autorun.Kind(c.OldPath, f.report.GetHome())
			}
		}
		if what != "" {
			t.add(f.short(c.Path) + " (" + what + ")")
		}
	}
	return t.finding(tier.High, "Changes what runs later")
}
