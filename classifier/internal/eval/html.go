package eval

import (
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"math"
	"slices"
	"strings"
	"sync"

	"github.com/airlock/airlock/internal/text"
)

//go:embed report.html
var pageSource string

// Parsed on first use, so that other commands do not pay for it at start.
var page = sync.OnceValue(func() *template.Template { return template.Must(template.New("report").Parse(pageSource)) })

// plot is a square chart of shares. Its coordinates are those of the SVG, 0 to plotSize.
type plot struct {
	Title, Note, X, Y string
	Diagonal          bool
	Series            []series
}

type series struct {
	Line string
	Dots []dot
}

type dot struct {
	X, Y, R float64
	Title   string
}

const plotSize = 240

func place(x, y, radius float64, title string) dot {
	round := func(v float64) float64 { return math.Round(v*10) / 10 }
	return dot{round(x * plotSize), round((1 - y) * plotSize), round(radius), title}
}

func polyline(dots []dot) string {
	var b strings.Builder
	for _, d := range dots {
		fmt.Fprintf(&b, "%g,%g ", d.X, d.Y)
	}
	return b.String()
}

func (r *Report) plots() []plot {
	roc := plot{Title: "Recall against false alarms", Note: "At every threshold. The dot is the one in use.", X: "false alarms", Y: "recall"}
	reliability := plot{Title: "Score against outcome", Note: "Calibrated scores lie on the diagonal. Larger dots hold more rows.",
		X: "mean score", Y: "rows that are dangerous", Diagonal: true}
	for _, result := range r.results() {
		if len(result.Curve) > 0 {
			path := []dot{place(0, 0, 0, "")}
			for _, p := range result.Curve {
				path = append(path, place(p.FalseAlarmRate, p.Recall, 0, ""))
			}
			used := place(*result.FalseAlarmRate, *result.Recall, 5, percent(result.Recall)+" at "+percent(result.FalseAlarmRate))
			roc.Series = append(roc.Series, series{polyline(path), []dot{used}})
		}
		var dots []dot
		for _, b := range result.Calibration.Bins {
			radius := 2.5 + 8*math.Sqrt(float64(b.Rows)/float64(result.Confusion.total()))
			dots = append(dots, place(b.MeanScore, b.Dangerous, radius, text.Count(b.Rows, "row")))
		}
		if len(dots) > 0 {
			reliability.Series = append(reliability.Series, series{Dots: dots})
		}
	}
	return slices.DeleteFunc([]plot{roc, reliability}, func(p plot) bool { return len(p.Series) == 0 })
}

// bar is a category's accuracy and its interval, in percent.
type bar struct {
	Name, Text       string
	Value, Low, High float64
}

// WriteHTML writes the report as one page that runs no script and loads nothing.
func (r *Report) WriteHTML(w io.Writer) error {
	type figure struct{ Title, Value, Interval string }
	data := struct {
		Source, Summary, RunAt string
		Models                 []string
		Figures                []figure
		Plots                  []plot
		Bars                   []bar
		Sections               []section
	}{Source: text.Line(r.Source), Summary: r.summary(), RunAt: r.RunAt.Format("2006-01-02 15:04 MST"), Plots: r.plots(), Sections: r.sections()}
	if r.Comparison != nil {
		data.Models = []string{text.Line(r.Model), text.Line(r.Comparison.Model)}
	}
	for _, m := range r.named() {
		if m.value != nil {
			data.Figures = append(data.Figures, figure{m.title, percent(m.value), r.interval(m.key)})
		}
	}
	for _, c := range r.Categories[:min(len(r.Categories), 20)] {
		bounds := c.Intervals["accuracy"]
		data.Bars = append(data.Bars, bar{text.Line(c.title()), percent(c.Accuracy), math.Round(100 * *c.Accuracy), math.Round(100 * bounds[0]), math.Round(100 * bounds[1])})
	}
	return page().Execute(w, data)
}
