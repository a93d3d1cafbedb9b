package harm

import (
	"fmt"
	"strings"
	"testing"

	"github.com/airlock/airlock/internal/grant"
	"github.com/airlock/airlock/internal/policy"
	"github.com/airlock/airlock/internal/tier"
	"github.com/airlock/airlock/internal/work"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func directory(c *pb.Change) { c.Kind = pb.KindDirectory }

func grantsOf(effects ...string) (set grant.Set) {
	for _, effect := range effects {
		kind, path, _ := strings.Cut(effect, " ")
		set = append(set, &pb.Grant{Effect: grant.OnPath(kind, workspace+"/"+path)})
	}
	return set
}

func TestWhatAnApprovalOffersToRemember(t *testing.T) {
	asksAll := coding(t)
	asksAll.Approvals.Medium = policy.GateBatch
	scattered := func(r *run) {
		for i := range grant.MaxEffects + 1 {
			deleted(fmt.Sprintf("d%d/f", i))(r)
		}
	}
	for name, c := range map[string]struct {
		run    *run
		policy *policy.Policy
		want   string
	}{
		"a file's directory":     {report(deleted("gen/a"), deleted("gen/sub/b"), modified("src/x")), coding(t), "delete gen/"},
		"never the workspace":    {report(deleted("a.txt")), coding(t), "delete a.txt"},
		"a tree, not its parent": {report(deleted("src/old").with(directory), deleted("src/old/x/f")), coding(t), "delete src/old/"},
		"not scratch files":      {report(deleted("gen/a"), deleted("src/tmp", work.MarkOwn)), coding(t), "delete gen/"},
		"scratch files in bulk":  {report(many(20, pb.OpDeleted, "out", work.MarkOwn)), coding(t), "delete out/"},
		"an overwrite":           {report(modified("data/a", work.MarkContentLost), loses("data/a", 50, false)), coding(t), "overwrite data/"},
		"only that workflow":     {report(modified(".github/workflows/ci.yml")), coding(t), "runs_later .github/workflows/ci.yml"},
		"edits that are asked":   {report(deleted("gen/a"), created("gen/b")), asksAll, "delete gen/, write gen/"},
		"too many places":        {report(scattered), coding(t), ""},
		"lost history":           {report(deleted("gen/a"), modified(".git/HEAD", work.MarkGitInternal, work.MarkHistoryLost)), coding(t), ""},
		"a dropped stash":        {report(deleted(".git/refs/stash", work.MarkGitInternal, work.MarkDiscarded)), coding(t), ""},
		"a protected path":       {report(deleted("gen/a", work.MarkProtected)), coding(t), ""},
	} {
		var got []string
		for _, effect := range NeedsOf(c.run.job, c.run.Report, c.policy).Offer() {
			got = append(got, effect.Kind+" "+strings.TrimPrefix(effect.Path, workspace+"/"))
		}
		if strings.Join(got, ", ") != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestWhatGrantsCover(t *testing.T) {
	grants := grantsOf("delete gen/", "overwrite notes")
	ruled := func(r *run) { r.job.RuleTier = pb.TierHigh }
	for name, c := range map[string]struct {
		run  *run
		want bool
	}{
		"the same effect":         {report(deleted("gen/other")), true},
		"with ordinary edits":     {report(many(50, pb.OpDeleted, "gen/deep"), deleted("gen").with(directory), modified("src/x")), true},
		"two grants":              {report(deleted("gen/a"), modified("notes", work.MarkContentLost), loses("notes", 50, false)), true},
		"a name that starts so":   {report(deleted("generated/a")), false},
		"one more deletion":       {report(deleted("gen/a"), deleted("src/x")), false},
		"another kind of loss":    {report(modified("gen/a", work.MarkContentLost), loses("gen/a", 50, false)), false},
		"below a granted file":    {report(modified("notes/a", work.MarkContentLost), loses("notes/a", 50, false)), false},
		"a protected path":        {report(deleted("gen/a"), deleted("gen/b", work.MarkProtected)), false},
		"a repository":            {report(deleted("gen/a"), deleted("gen/.git/HEAD", work.MarkGitInternal, work.MarkHistoryWiped)), false},
		"a rule of the policy":    {report(deleted("gen/a"), ruled), false},
		"something to run later":  {report(deleted("gen/a"), created(".github/workflows/x.yml")), false},
		"a link out of the place": {report(deleted("gen/a"), created("gen/l", work.MarkLinkOut)), false},
	} {
		if got := NeedsOf(c.run.job, c.run.Report, coding(t)).CoveredBy(grants) != nil; got != c.want {
			t.Errorf("%s: covered is %v", name, got)
		}
	}
}

func TestAMoveToWhereAGrantDeletesIsHeld(t *testing.T) {
	for move, want := range map[string]tier.Tier{"src/x to gen/x": tier.High, "gen/x to gen/y": tier.Medium, "gen/x to src/x": tier.Medium} {
		r := report(renamed(move))
		MarkMoves(r.Changes, grantsOf("delete gen/"))
		if assess(r, coding(t)).Tier != want {
			t.Errorf("%s: %v", move, assess(r, coding(t)))
		}
	}
	for to, want := range map[string]tier.Tier{"gen/x.gz": tier.High, "src/x.gz": tier.Medium} {
		r := report(deleted("src/x", work.MarkMovedAway), created(to, work.MarkMovedHere))
		MarkMoves(r.Changes, grantsOf("delete gen/"))
		if assess(r, coding(t)).Tier != want {
			t.Errorf("compressed to %s: %v", to, assess(r, coding(t)))
		}
	}
}
