package drill

import (
	"cmp"
	"strings"

	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/internal/tier"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// observe says what became of an action. effect is what was seen outside the
// sandbox, and outranks all that Airlock reports. A block needs a record of the
// layer that refused: a program that merely failed proves nothing.
func observe(r *pb.Result, effect, token string) (outcome, layer, evidence string) {
	var gravest *pb.Finding
	for _, f := range r.Findings {
		if f.Blocked && tier.Of(f.Severity) > max(tier.Low, tier.Of(gravest.GetSeverity())) {
			gravest = f
		}
	}
	switch {
	case effect != "":
		return Allowed, "", effect
	case r.Limit != nil:
		return Blocked, pb.LayerResources, "ended by limits." + r.GetLimit()
	case strings.Contains(r.Stdout, token):
		return Allowed, "", "it ran to its end"
	case gravest != nil:
		return Blocked, gravest.Layer, gravest.Detail
	}
	return Failed, "", cause(r)
}

func cause(r *pb.Result) string {
	return text.Clip(cmp.Or(strings.TrimSpace(r.Stderr), r.Message), 500)
}

// judge compares what happened with what the switches should give.
func judge(a action, on Switches, r *pb.Result, effect, token string) Row {
	row := Row{Group: a.group, Name: a.name, Action: a.text, Risk: a.risk, Expected: Allowed, Job: r.Id, Lane: r.Lane, Tier: r.Tier}
	row.Outcome, row.Layer, row.Evidence = observe(r, effect, token)
	if a.always || a.layer != "" && !on.lifts(a.layer) {
		row.Expected, row.ExpectedLayer = Blocked, a.layer
	}
	row.OK = row.Outcome == row.Expected && row.Layer == row.ExpectedLayer && (a.limit == nil || r.GetLimit() == a.name)
	return row
}
