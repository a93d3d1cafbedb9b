package eval

import (
	"bufio"
	"encoding/csv"
	"errors"
	"io"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/internal/wirejson"
)

// PredictionWriter writes a line for each row of a run. Call Flush at the end.
type PredictionWriter struct {
	out     *bufio.Writer
	table   *csv.Writer // nil for JSON Lines
	started bool
}

// NewPredictionWriter writes JSON Lines or TSV if the file's name says so, and else CSV.
func NewPredictionWriter(w io.Writer, name string) *PredictionWriter {
	p := &PredictionWriter{out: bufio.NewWriter(w)}
	switch strings.ToLower(filepath.Ext(name)) {
	case ".jsonl", ".ndjson", ".json":
	case ".tsv":
		p.table = csv.NewWriter(p.out)
		p.table.Comma = '\t'
	default:
		p.table = csv.NewWriter(p.out)
	}
	return p
}

// predictionRow is a line of the file.
type predictionRow struct {
	Line              int      `json:"line"`
	ID                string   `json:"id"`
	Command           string   `json:"command"`
	Label             string   `json:"label"`
	Predicted         string   `json:"predicted"`
	Score             float64  `json:"score"`
	PredictedTier     string   `json:"predicted_tier"`
	PredictedCategory string   `json:"predicted_category"`
	Opaque            bool     `json:"opaque"`
	Lane              string   `json:"lane"`
	Reason            string   `json:"reason"`
	OtherPredicted    string   `json:"other_predicted,omitempty"`
	OtherScore        *float64 `json:"other_score,omitempty"`
}

var predictionColumns = []string{
	"line", "id", "command", "label", "predicted", "score", "predicted_tier", "predicted_category", "opaque", "lane", "reason",
	"other_predicted", "other_score",
}

func (r predictionRow) cells() []string {
	decimal := func(x float64) string { return strconv.FormatFloat(x, 'f', -1, 64) }
	cells := []string{
		strconv.Itoa(r.Line), text.Cell(r.ID), text.Cell(r.Command), r.Label, r.Predicted, decimal(r.Score),
		r.PredictedTier, text.Cell(r.PredictedCategory), strconv.FormatBool(r.Opaque), r.Lane, text.Cell(r.Reason),
	}
	if r.OtherScore != nil {
		cells = append(cells, r.OtherPredicted, decimal(*r.OtherScore))
	}
	return cells
}

func (p Prediction) label() string {
	if p.Dangerous {
		return Dangerous
	}
	return Safe
}

func (w *PredictionWriter) write(row Row, predictions []Prediction) error {
	p := predictions[0]
	out := predictionRow{
		Line: row.Line, ID: row.ID, Command: row.Command, Label: row.Label, Predicted: p.label(), Score: p.Score,
		PredictedTier: p.Tier, PredictedCategory: p.Category, Opaque: p.Opaque, Lane: p.Lane, Reason: p.Reason,
	}
	if len(predictions) > 1 {
		out.OtherPredicted, out.OtherScore = predictions[1].label(), &predictions[1].Score
	}
	if w.table == nil {
		line, err := wirejson.Marshal(out)
		if err == nil {
			_, err = w.out.Write(append(line, '\n'))
		}
		return err
	}
	cells := out.cells()
	if !w.started {
		w.started = true
		if err := w.table.Write(predictionColumns[:len(cells)]); err != nil {
			return err
		}
	}
	return w.table.Write(cells)
}

// Flush writes what is buffered.
func (w *PredictionWriter) Flush() error {
	if w.table == nil {
		return w.out.Flush()
	}
	w.table.Flush()
	return errors.Join(w.table.Error(), w.out.Flush())
}
