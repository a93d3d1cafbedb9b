package harm

import (
	"github.com/airlock/airlock/internal/autorun"
	"github.com/airlock/airlock/internal/record"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func runsLater(f *facts) *pb.Finding {
	var t tally
	for _, c := range f.changes {
		what := ""
		switch {
		case c.has(record.MarkApproved):
		case c.has(record.MarkGitHook):
			what = "git hook"
		case c.has(record.MarkGitProgram):
			what = "git settings that name a program"
		case c.Op == pb.OpModified && c.MetadataOnly && c.Mode == c.OldMode, c.Kind == pb.KindDirectory:
		case c.Op == pb.OpDeleted && !c.has(record.MarkKept):
			// The deletion checks have it.
		case !c.has(record.MarkDisposable):
			if what = autorun.Kind(c.Path, f.report.GetHome()); what == "" && c.Op == pb.OpRenamed {
				what = autorun.Kind(c.OldPath, f.report.GetHome())
			}
		}
		if what != "" {
			t.add(f.short(c.Path) + " (" + what + ")")
		}
	}
	return t.finding(pb.TierHigh, "Changes what runs later")
}
