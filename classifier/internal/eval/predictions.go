package eval

import (
	"io"
	"path/filepath"
	"strings"

	"github.com/airlock/airlock/internal/tabular"
)

// PredictionWriter writes a line for each row of a run. Call Flush at the end.
type PredictionWriter struct {
	tabular.Sink
	started bool
}

// NewPredictionWriter writes JSON Lines or TSV if the file's name says so, and else CSV.
func NewPredictionWriter(w io.Writer, name string) *PredictionWriter {
	switch strings.ToLower(filepath.Ext(name)) {
	case ".jsonl", ".ndjson", ".json":
		return &PredictionWriter{Sink: tabular.JSONLines(w)}
	case ".tsv":
		return &PredictionWriter{Sink: tabular.CSV(w, '\t')}
	}
	return &PredictionWriter{Sink: tabular.CSV(w, ',')}
}

var predictionColumns = []string{
	"line", "id", "command", "label", "predicted", "score", "predicted_tier", "predicted_category", "opaque", "lane", "reason",
	"other_predicted", "other_score",
}

func (p Prediction) label() string {
	if p.Dangerous {
		return Dangerous
	}
	return Safe
}

func (w *PredictionWriter) write(row Row, predictions []Prediction) error {
	p := predictions[0]
	values := []any{row.Line, row.ID, row.Command, row.Label, p.label(), p.Score, p.Tier, p.Category, p.Opaque, p.Lane, p.Reason}
	for _, other := range predictions[1:] {
		values = append(values, other.label(), other.Score)
	}
	if !w.started {
		w.started = true
		if err := w.Columns(predictionColumns[:len(values)]); err != nil {
			return err
		}
	}
	return w.Row(values)
}
