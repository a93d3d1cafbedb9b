package classifier

import (
	"context"
	"io"
	"iter"
	"strings"

	"github.com/airlock/airlock/classifier/internal/eval"
	"github.com/airlock/airlock/internal/lane"
)

type (
	// EvalRow is a command with its true label or tier, if that is known.
	EvalRow = eval.Row
	// EvalOptions configures Evaluate.
	EvalOptions = eval.Options
	// Evaluation is a report. It marshals as JSON, and has WriteText and WriteHTML.
	Evaluation = eval.Report
	// EvalFormat says how to read a file of commands. Its Read streams the rows.
	EvalFormat = eval.Format
	// EvalScores is what another guard predicted.
	EvalScores = eval.Scores
)

// ReadEvalScores reads another guard's scores, for EvalOptions.Scores. A nil threshold means 0.5.
func ReadEvalScores(r io.Reader, name string, format EvalFormat, threshold *float64) (*EvalScores, error) {
	return eval.ReadScores(r, name, format, threshold)
}

// NewPredictionWriter makes a value for EvalOptions.Predictions. The file's name chooses CSV, TSV or JSON Lines.
func NewPredictionWriter(w io.Writer, name string) *eval.PredictionWriter {
	return eval.NewPredictionWriter(w, name)
}

// Evaluate measures one classifier on rows, or compares it with a second or with EvalOptions.Scores.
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
		chosen, _ := lane.Decide(v.LaneFacts(commands[i]))
		predictions[i] = eval.Prediction{
			Dangerous: v.Label == Dangerous, Refused: v.Category == "", Opaque: v.Opaque != "", Lane: string(chosen),
			Score: v.Score, Tier: v.Tier, Category: v.Category, Reason: strings.Join(v.Reasons, "; "),
		}
	}
	return predictions
}

// LaneFacts is what a command line and its verdict say about its lane.
func (v Verdict) LaneFacts(line string) lane.Facts {
	facts := lane.Facts{Dangerous: v.Label != Safe, Score: v.Score, Opaque: v.Opaque}
	if _, known := lane.GitDirs(line, v.Commands); !known && facts.Opaque == "" {
		facts.Opaque = "runs git in a directory that the text does not show"
	}
	return facts
}
