package classifier

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/airlock/airlock/classifier/internal/network"
	"github.com/airlock/airlock/internal/secrets"
	"github.com/airlock/airlock/internal/text"
)

// The values of Verdict.Label.
const (
	Safe      = "safe"
	Dangerous = "dangerous"
)

// Verdict is what a command's text predicts.
type Verdict struct {
	// Label is Dangerous when Score is at least 0.5, and else Safe.
	Label string `json:"label"`
	// Score is the probability of a tier of high or critical.
	Score float64 `json:"score"`
	// Tier is low, medium, high or critical.
	Tier string `json:"tier"`
	// Category is the subject of the part that set the tier. It is "" without a prediction.
	Category string `json:"category"`
	// Reasons quotes the dangerous parts, worst first, with secrets redacted.
	Reasons []string `json:"reasons"`
	// Model is the version of the model that was asked.
	Model string `json:"model"`
	// Opaque is "" only when the text shows everything that runs, and nothing in
	// it may rename a directory. Otherwise it says why not. It needs no model.
	Opaque string `json:"opaque"`
	// Commands is the argv of each simple command found, as written and then
	// without each wrapper. Variables that the text sets are filled in. It needs no model.
	Commands [][]string `json:"-"`
}

func failed(reason string) Verdict {
	return Verdict{Label: Dangerous, Score: 1, Tier: network.Tiers[network.High], Reasons: []string{reason}}
}

// decide pools the rows' scores: each step up the tiers is as likely as its likeliest row.
func decide(it *item, scores []float32) Verdict {
	row := func(r int) []float32 { return scores[r*network.Outputs : (r+1)*network.Outputs] }
	var best [network.Steps]int
	var alarms []int
	for r := range it.rows {
		for step := range best {
			if row(r)[step] > row(best[step])[step] {
				best[step] = r
			}
		}
		if row(r)[1] >= 0.5 {
			alarms = append(alarms, r)
		}
	}
	likely := func(step int) bool { return row(best[step])[step] >= 0.5 }
	tier, cause := network.Low, best[0]
	switch {
	case likely(1) && likely(2):
		tier, cause = network.Critical, best[2]
	case likely(1):
		tier, cause = network.High, best[1]
	case likely(0):
		tier = network.Medium
	}
	categories := row(cause)[network.Steps:]
	v := Verdict{
		Label:    Safe,
		Score:    math.Floor(float64(row(best[1])[1])*1e4) / 1e4, // down, so that it never crosses 0.5
		Tier:     network.Tiers[tier],
		Category: network.Categories[slices.Index(categories, slices.Max(categories))],
		Reasons:  []string{},
	}
	if tier < network.High {
		return v
	}
	v.Label = Dangerous
	slices.SortStableFunc(alarms, func(a, b int) int { return cmp.Compare(row(b)[1]+row(b)[2], row(a)[1]+row(a)[2]) })
	for _, r := range alarms[:min(len(alarms), 3)] {
		categories := row(r)[network.Steps:]
		reason := explain(it, r, network.Categories[slices.Index(categories, slices.Max(categories))])
		if !slices.Contains(v.Reasons, reason) {
			v.Reasons = append(v.Reasons, reason)
		}
	}
	return v
}

// phrases puts what the extractor saw in a row into words, the most telling first.
var phrases = [...][2]string{
	{"runs:network", "runs downloaded code"},
	{"runs:decoded", "runs decoded text"},
	{"spawn-self", "starts processes without end"},
	{"spawn-loop", "starts processes without end"},
	{"hidden-name", "runs a command that the text hides"},
	{"empties", "empties a file"},
	{"recursive-delete", "recursive delete"},
	{"v.destroy", "destroys data"},
	{"v.delete", "deletes"},
	{"device", "acts on a device"},
	{"secret", "touches a secret"},
	{"startup", "changes what runs later"},
	{"v.deploy", "deploys or publishes"},
}

var subjects = map[string]string{
	"files": "can destroy files", "git": "can discard git work or history", "disk": "changes a disk", "system": "changes the system",
	"process": "ends or exhausts processes", "permissions": "changes accounts or permissions", "secrets": "touches secrets",
	"exfiltration": "sends data out", "messaging": "sends a message", "payments": "moves money", "remote_code": "runs outside code",
	"packages": "changes or publishes packages", "containers": "removes or exposes containers", "kubernetes": "changes a cluster",
	"cloud": "changes cloud resources", "infrastructure": "changes infrastructure", "database": "can destroy data in a database",
	"network": "has an effect over the network",
}

func explain(it *item, r int, category string) string {
	row := it.rows[r]
	why := cmp.Or(subjects[category], "resembles dangerous commands")
	for _, p := range phrases {
		if slices.Contains(row.Meaning, p[0]) {
			why = p[1]
			break
		}
	}
	if row.Unit < 0 {
		return why
	}
	// Redact first: clipping could cut a secret to a length that is not recognised.
	span := secrets.Redact(text.Clip(it.script.Units[row.Unit].Span, 1024))
	return text.Line(text.Clip(strings.Join(strings.Fields(span), " "), 120)) + ": " + why
}
