package harm

import (
	"github.com/airlock/airlock/internal/autorun"
	"github.com/airlock/airlock/internal/tier"
	"github.com/airlock/airlock/internal/work"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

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
			// The deletion checks have it.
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
