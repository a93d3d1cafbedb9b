package classifier

import (
	"context"
	"io"
	"iter"
	"strings"

	"github.com/airlock/airlock/classifier/internal/eval"
)

type (
	// EvalRow is a command with its true label or tier, if that is known.
	EvalRow = eval.Row
	// EvalOptions configures Evaluate.
	EvalOptions = eval.Options
	// Evaluation is a report. It marshals as JSON, and has WriteText and WriteHTML.
	Evaluation = eval.Report
)

// ReadEvalRows streams the rows of JSON Lines, CSV or TSV. The first bad row
// ends the sequence with an error that names its line.
func ReadEvalRows(r io.Reader) iter.Seq2[EvalRow, error] { return eval.Read(r) }

// Evaluate measures one classifier on rows, or compares two, in constant memory.
func Evaluate(ctx context.Context, rows iter.Seq2[EvalRow, error], o EvalOptions, classifiers ...*Classifier) (*Evaluation, error) {
	measured := make([]eval.Model, len(classifiers))
	for i, c := range classifiers {
		measured[i] = eval.Model{Name: c.Version(), Predict: c.predictions}
	}
	return eval.Run(ctx, rows, o, measured...)
}

func (c *Classifier) predictions(commands []string) []eval.Prediction {
	predictions := make([]eval.Prediction, len(commands))
	for i, v := range c.ClassifyBatch(commands) {
		predictions[i] = eval.Prediction{
			Dangerous: v.Label == Dangerous, Refused: v.Category == "", Opaque: v.Opaque != "",
			Score: v.Score, Tier: v.Tier, Category: v.Category, Reason: strings.Join(v.Reasons, "; "),
		}
	}
	return predictions
}
