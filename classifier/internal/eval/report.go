package eval

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/airlock/airlock/internal/secrets"
	"github.com/airlock/airlock/internal/text"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// formatVersion is that of a report's JSON, which people keep.
const formatVersion = 1

// Report is the outcome of a run.
type Report struct {
	Version int       `json:"version"`
	Source  string    `json:"source"`
	RunAt   time.Time `json:"run_at"`
	// Rows counts all rows. The metrics leave out the Unlabelled ones.
	Rows       int64 `json:"rows"`
	Unlabelled int64 `json:"unlabelled"`
	// PerSecond is rows over the time spent reading them and asking every model.
	PerSecond float64 `json:"rows_per_second"`
	// Threshold is nil unless the run set one.
	Threshold *float64 `json:"threshold,omitempty"`
	Result
	Comparison *Comparison `json:"comparison,omitempty"`
}

// Result is how one model did.
type Result struct {
	Model string `json:"model"`
	Metrics
	// AUC is the area under the ROC curve. It is nil without rows of both labels.
	AUC *float64 `json:"auc"`
	// UnlabelledFlagged counts the unlabelled rows that were called dangerous.
	UnlabelledFlagged int64 `json:"unlabelled_flagged"`
	// Tiers counts the rows that have a tier, as [true][predicted], from low to critical.
	Tiers       [4][4]int64 `json:"tier_confusion"`
	Shares      Shares      `json:"shares"`
	Categories  []Category  `json:"categories"`
	Calibration Calibration `json:"calibration"`
	Curve       []Point     `json:"roc"`
	Misses      []Mistake   `json:"worst_misses"`
	FalseAlarms []Mistake   `json:"worst_false_alarms"`
	Latency     Latency     `json:"latency"`
	// NamespaceMissCount counts the misses that the default policy would run in the namespace lane.
	NamespaceMissCount int64 `json:"namespace_miss_count"`
	// NamespaceMisses lists the first maxNamespaceMisses of them.
	NamespaceMisses []Mistake `json:"namespace_misses"`
}

// Comparison is a second model on the same rows.
type Comparison struct {
	Result
	OnlyFirstRight  int64 `json:"only_first_right"`
	OnlySecondRight int64 `json:"only_second_right"`
	// PValue is McNemar's exact test of those two counts.
	PValue float64 `json:"p_value"`
}

// Shares says which part of the classifier keeps each labelled row out of the safe lane.
type Shares struct {
	Dangerous Share `json:"dangerous"`
	Safe      Share `json:"safe"`
}

// Share splits the rows of one label. Each row counts once.
type Share struct {
	// Model called them dangerous.
	Model int64 `json:"model"`
	// Refused had no prediction, and so count as dangerous.
	Refused int64 `json:"refused"`
	// Structure found them opaque, though the model called them safe.
	Structure int64 `json:"structure"`
	Neither   int64 `json:"neither"`
}

// Category is the labelled rows of one category.
type Category struct {
	Name string `json:"category"`
	// Predicted means that the rows named no category, so this is the model's.
	Predicted bool  `json:"predicted"`
	Rows      int64 `json:"rows"`
	Metrics
}

// Mistake is a row with the wrong verdict. Command is shortened, and its secrets are redacted.
type Mistake struct {
	Line    int     `json:"line"`
	Command string  `json:"command"`
	Score   float64 `json:"score"`
	Reason  string  `json:"reason"`
	Opaque  bool    `json:"opaque"`
}

// Latency is the time for one command at a time, parsing included, on a sample of the rows.
type Latency struct {
	Samples int     `json:"samples"`
	Median  float64 `json:"median_us"`
	P95     float64 `json:"p95_us"`
	P99     float64 `json:"p99_us"`
	Max     float64 `json:"max_us"`
}

// maxCategories keeps a column of unique values from growing the report without end.
const maxCategories = 100

const maxNamespaceMisses = 1000

type categoryKey struct {
	name      string
	predicted bool
}

// tally gathers one model's Result.
type tally struct {
	Result
	worst      int
	scores     histogram
	categories map[categoryKey]*Confusion
}

func newTally(model string, worst int) *tally {
	return &tally{
		Result: Result{Model: model, Misses: []Mistake{}, FalseAlarms: []Mistake{}, NamespaceMisses: []Mistake{}, Categories: []Category{}},
		worst:  worst, scores: histogram{}, categories: map[categoryKey]*Confusion{},
	}
}

func (t *tally) add(row Row, p Prediction) {
	if row.Label == "" {
		if p.Dangerous {
			t.UnlabelledFlagged++
		}
		return
	}
	dangerous := row.Label == Dangerous
	t.Confusion.add(dangerous, p.Dangerous)
	t.category(row, p).add(dangerous, p.Dangerous)
	t.scores.add(p.Score, dangerous)
	if truth, predicted := tierIndex(row.Tier), tierIndex(p.Tier); truth >= 0 && predicted >= 0 {
		t.Tiers[truth][predicted]++
	}
	share := &t.Shares.Safe
	if dangerous {
		share = &t.Shares.Dangerous
	}
	switch {
	case p.Refused:
		share.Refused++
	case p.Dangerous:
		share.Model++
	case p.Opaque:
		share.Structure++
	default:
		share.Neither++
	}
	switch {
	case dangerous && !p.Dangerous:
		t.Misses = t.keep(t.Misses, row, p, func(kept Mistake) bool { return p.Score < kept.Score })
		if p.Lane == pb.LaneNamespace {
			t.NamespaceMissCount++
			if t.NamespaceMissCount <= maxNamespaceMisses {
				t.NamespaceMisses = append(t.NamespaceMisses, newMistake(row, p))
			}
		}
	case !dangerous && p.Dangerous:
		t.FalseAlarms = t.keep(t.FalseAlarms, row, p, func(kept Mistake) bool { return p.Score > kept.Score })
	}
}

func newMistake(row Row, p Prediction) Mistake {
	// Redact first: clipping could cut a secret to a length that is not recognised.
	command := strings.Clone(text.Clip(secrets.Redact(text.Clip(row.Command, 8<<10)), 500))
	return Mistake{Line: row.Line, Command: command, Score: p.Score, Reason: p.Reason, Opaque: p.Opaque}
}

func (t *tally) category(row Row, p Prediction) *Confusion {
	key := categoryKey{text.Clip(cmp.Or(row.Category, p.Category, "none"), 40), row.Category == ""}
	if t.categories[key] == nil && len(t.categories) >= maxCategories {
		key = categoryKey{name: "all others"}
	}
	if t.categories[key] == nil {
		key.name = strings.Clone(key.name) // or it would hold on to its whole line
		t.categories[key] = &Confusion{}
	}
	return t.categories[key]
}

// keep adds a mistake to a list that is ordered worst first, if it is bad enough.
func (t *tally) keep(list []Mistake, row Row, p Prediction, worseThan func(Mistake) bool) []Mistake {
	at := slices.IndexFunc(list, worseThan)
	if at < 0 {
		at = len(list)
	}
	if at >= t.worst {
		return list
	}
	mistake := newMistake(row, p)
	if slices.ContainsFunc(list, func(kept Mistake) bool { return kept.Command == mistake.Command }) {
		return list
	}
	list = slices.Insert(list, at, mistake)
	return list[:min(len(list), t.worst)]
}

func (t *tally) finish() Result {
	r := t.Result
	r.Metrics, r.AUC = measure(t.Confusion), t.scores.auc(t.Confusion)
	r.Calibration, r.Curve = t.scores.calibration(t.Confusion.total()), t.scores.curve(t.Confusion)
	for key, c := range t.categories {
		r.Categories = append(r.Categories, Category{Name: key.name, Predicted: key.predicted, Rows: c.total(), Metrics: measure(*c)})
	}
	slices.SortFunc(r.Categories, func(a, b Category) int {
		return cmp.Or(cmp.Compare(b.Rows, a.Rows), cmp.Compare(a.title(), b.title()))
	})
	return r
}

func (c Category) title() string {
	if c.Predicted {
		return c.Name + " (predicted)"
	}
	return c.Name
}
