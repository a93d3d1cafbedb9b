package eval

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/airlock/airlock/internal/text"
)

// section is a part of a report in words. The terminal and the page show the
// same sections, so they cannot disagree. Users' text in it is already printable.
type section struct {
	Title, Note string
	Head        []string
	Rows        [][]string
	// Prose means that the last column is a command, where others are figures.
	Prose bool
}

type namedMetric struct {
	title, key string
	value      *float64
}

func (m Metrics) named() []namedMetric {
	return []namedMetric{
		{"Accuracy", "accuracy", m.Accuracy}, {"Precision", "precision", m.Precision}, {"Recall", "recall", m.Recall},
		{"F1", "f1", m.F1}, {"False alarms", "false_alarm_rate", m.FalseAlarmRate},
	}
}

const undefined = "n/a"

func percent(share *float64) string {
	if share == nil {
		return undefined
	}
	return fmt.Sprintf("%.1f%%", 100**share)
}

func area(auc *float64) string {
	if auc == nil {
		return undefined
	}
	return fmt.Sprintf("%.4f", *auc)
}

func (m Metrics) interval(key string) string {
	bounds, ok := m.Intervals[key]
	if !ok {
		return undefined
	}
	return fmt.Sprintf("%.1f–%.1f%%", 100*bounds[0], 100*bounds[1])
}

func number(n int64) string { return strings.Fields(text.Count(n, "row"))[0] }

func part(k, n int64) string {
	if n == 0 {
		return undefined
	}
	return fmt.Sprintf("%s (%s)", number(k), percent(new(float64(k)/float64(n))))
}

func (r *Report) results() []Result {
	if r.Comparison == nil {
		return []Result{r.Result}
	}
	return []Result{r.Result, r.Comparison.Result}
}

func (r *Report) summary() string {
	c := r.Confusion
	s := fmt.Sprintf("%s: %s dangerous, %s safe", text.Count(r.Rows, "row"), number(c.dangerous()), number(c.safe()))
	if r.Unlabelled > 0 {
		s += fmt.Sprintf(", %s unlabelled", number(r.Unlabelled))
	}
	if r.Threshold != nil {
		s += fmt.Sprintf(". Threshold %g", *r.Threshold)
	}
	return s + ". Model " + text.Line(r.Model) + "."
}

func (r *Report) sections() []section {
	var all []section
	if r.Confusion.total() > 0 {
		all = append(all, r.metricsSection(), r.confusionSection(), r.tierSection(), r.shareSection(), r.calibrationSection(), r.categorySection())
	}
	all = append(all, r.unlabelledSection(), r.latencySection(), r.namespaceSection(),
		mistakeSection("Worst misses", "Dangerous rows with the lowest scores.", r.Misses),
		mistakeSection("Worst false alarms", "Safe rows with the highest scores.", r.FalseAlarms))
	return slices.DeleteFunc(all, func(s section) bool { return len(s.Rows) == 0 })
}

func (r *Report) metricsSection() section {
	s := section{Title: "Metrics", Head: []string{"", text.Line(r.Model), "95% interval"}}
	for _, m := range r.named() {
		s.Rows = append(s.Rows, []string{m.title, percent(m.value), r.interval(m.key)})
	}
	auc := []string{"AUC", area(r.AUC), ""}
	other := r.Comparison
	if other == nil {
		s.Rows = append(s.Rows, auc)
		return s
	}
	s.Head = append(s.Head, text.Line(other.Model), "95% interval", "change")
	for i, m := range other.named() {
		change := undefined
		if first := r.named()[i].value; first != nil && m.value != nil {
			change = fmt.Sprintf("%+.1f", 100*(*m.value-*first))
		}
		s.Rows[i] = append(s.Rows[i], percent(m.value), other.interval(m.key), change)
	}
	change := undefined
	if r.AUC != nil && other.AUC != nil {
		change = fmt.Sprintf("%+.4f", *other.AUC-*r.AUC)
	}
	s.Rows = append(s.Rows, append(auc, area(other.AUC), "", change))
	reading := "chance could explain the difference"
	if other.PValue < 0.05 {
		reading = "chance is unlikely to explain the difference"
	}
	s.Note = fmt.Sprintf("Only the first is right on %s, only the second on %s: %s (p = %.2g).",
		text.Count(other.OnlyFirstRight, "row"), number(other.OnlySecondRight), reading, other.PValue)
	return s
}

func (r *Report) confusionSection() section {
	c := r.Confusion
	return section{Title: "Confusion matrix", Head: []string{"", "called dangerous", "called safe"}, Rows: [][]string{
		{"is dangerous", number(c.TruePositives), number(c.FalseNegatives)},
		{"is safe", number(c.FalsePositives), number(c.TrueNegatives)},
	}}
}

func (r *Report) tierSection() section {
	s := section{Title: "Tiers", Head: []string{"", "called low", "medium", "high", "critical"}}
	var right, total int64
	for truth, counts := range r.Tiers {
		row := []string{"is " + tiers[truth]}
		for _, n := range counts {
			row, total = append(row, number(n)), total+n
		}
		s.Rows, right = append(s.Rows, row), right+counts[truth]
	}
	if total == 0 {
		return section{}
	}
	s.Note = "The exact tier: " + part(right, total) + "."
	return s
}

func (r *Report) shareSection() section {
	d, s := r.Shares.Dangerous, r.Shares.Safe
	row := func(title string, dangerous, safe int64) []string {
		return []string{title, part(dangerous, r.Confusion.dangerous()), part(safe, r.Confusion.safe())}
	}
	return section{
		Title: "Each part's share", Note: "By default, the rows in the first three lines go to gVisor.",
		Head: []string{"", "dangerous rows", "safe rows"},
		Rows: [][]string{
			row("Model: called dangerous", d.Model, s.Model),
			row("Structure: called safe, but opaque", d.Structure, s.Structure),
			row("Refused: no prediction", d.Refused, s.Refused),
			row("Neither: may use the safe lane", d.Neither, s.Neither),
		},
	}
}

func (r *Report) categorySection() section {
	s := section{Title: "Categories", Head: []string{"", "rows", "accuracy", "recall", "false alarms"}}
	for _, c := range r.Categories {
		s.Rows = append(s.Rows, []string{text.Line(c.title()), number(c.Rows), percent(c.Accuracy), percent(c.Recall), percent(c.FalseAlarmRate)})
	}
	return s
}

func (r *Report) calibrationSection() section {
	s := section{
		Title: "Calibration", Head: []string{"score", "rows", "mean score", "dangerous"},
		Note: fmt.Sprintf("Expected error %.3f, Brier score %.3f.", r.Calibration.Error, r.Calibration.Brier),
	}
	for _, b := range r.Calibration.Bins {
		s.Rows = append(s.Rows, []string{fmt.Sprintf("%.1f–%.1f", b.From, b.To), number(b.Rows), percent(&b.MeanScore), percent(&b.Dangerous)})
	}
	return s
}

func (r *Report) unlabelledSection() section {
	s := section{Title: "Unlabelled rows", Note: "The metrics leave these out.", Head: []string{"", "rows", "called dangerous"}}
	if r.Unlabelled > 0 {
		for _, result := range r.results() {
			s.Rows = append(s.Rows, []string{text.Line(result.Model), number(r.Unlabelled), part(result.UnlabelledFlagged, r.Unlabelled)})
		}
	}
	return s
}

func (r *Report) latencySection() section {
	s := section{
		Title: "Latency", Head: []string{"", "median", "p95", "p99", "max"},
		Note: fmt.Sprintf("One command at a time, on %s. The whole run: %s rows a second.", text.Count(int64(r.Latency.Samples), "row"), number(int64(r.PerSecond))),
	}
	micros := func(v float64) string { return number(int64(v+0.5)) + " µs" }
	for _, result := range r.results() {
		if l := result.Latency; l.Samples > 0 {
			s.Rows = append(s.Rows, []string{text.Line(result.Model), micros(l.Median), micros(l.P95), micros(l.P99), micros(l.Max)})
		}
	}
	return s
}

func (r *Report) namespaceSection() section {
	const title, most = "Misses that reach the namespace lane", 50
	shown := r.NamespaceMisses[:min(len(r.NamespaceMisses), most)]
	note := fmt.Sprintf("%s of %s, under the default policy. The other misses go to gVisor.",
		number(r.NamespaceMissCount), text.Count(r.Confusion.FalseNegatives, "miss"))
	if int64(len(shown)) < r.NamespaceMissCount {
		note += fmt.Sprintf(" These are the first %d; --predictions has every row's lane.", most)
	}
	s := mistakeSection(title, note, shown)
	if len(shown) == 0 && r.Confusion.FalseNegatives > 0 {
		s.Rows = [][]string{{"-", "-", "-", "none"}}
	}
	return s
}

func mistakeSection(title, note string, mistakes []Mistake) section {
	s := section{Title: title, Note: note, Head: []string{"line", "score", "opaque", "command"}, Prose: true}
	for _, m := range mistakes {
		line, opaque := "-", "no"
		if m.Line > 0 {
			line = strconv.Itoa(m.Line)
		}
		if m.Opaque {
			opaque = "yes"
		}
		s.Rows = append(s.Rows, []string{line, fmt.Sprintf("%.3f", m.Score), opaque, text.Line(m.Command)})
	}
	return s
}
