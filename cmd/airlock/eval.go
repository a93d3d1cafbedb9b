package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"math"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/airlock/airlock/classifier"
	"github.com/airlock/airlock/internal/audit"
	"github.com/airlock/airlock/internal/text"
)

type evalFlags struct {
	model, compare, device, html string
	audit, store                 bool
	span                         audit.Span
	whose                        audit.Whose
	options                      classifier.EvalOptions
	format                       classifier.EvalFormat
	predictions, scores          string
	scoresColumns                map[string]string
	scoresThreshold              *float64
}

// evalBounds are the flags that can fail a build.
var evalBounds = []struct {
	flag, metric string
	value        func(*classifier.Evaluation) *float64
}{
	{"min-accuracy", "accuracy", func(e *classifier.Evaluation) *float64 { return e.Accuracy }},
	{"min-precision", "precision", func(e *classifier.Evaluation) *float64 { return e.Precision }},
	{"min-recall", "recall", func(e *classifier.Evaluation) *float64 { return e.Recall }},
	{"min-f1", "F1", func(e *classifier.Evaluation) *float64 { return e.F1 }},
	{"min-auc", "AUC", func(e *classifier.Evaluation) *float64 { return e.AUC }},
	{"max-false-alarm-rate", "the false-alarm rate", func(e *classifier.Evaluation) *float64 { return e.FalseAlarmRate }},
}

func newEvalCommand(a *app) *cobra.Command {
	var f evalFlags
	var span func() (audit.Span, error)
	var threshold, scoresThreshold float64
	limits := make([]float64, len(evalBounds))
	cmd := command("eval FILE", "Measure a model on labelled commands",
		"airlock eval commands.csv --html report.html",
		"airlock eval commands.jsonl --min-recall 0.95 --max-false-alarm-rate 0.05",
		"airlock eval commands.jsonl --compare ours.onnx",
		"airlock eval theirs.csv --columns command=prompt,label=verdict --labels allow=safe,block=dangerous",
		"airlock eval commands.csv --scores other-guard.csv --predictions rows.csv",
		"airlock eval --audit --since 7d --store")
	cmd.Args = cobra.ArbitraryArgs
	cmd.Long = `Measure a model on labelled commands. Nothing is run, and a file needs no server.

FILE is JSON, JSON Lines, CSV, TSV or plain lines, or - for standard input. Each row has a "command"
and a "label" (safe or dangerous) or a "tier", and may have a "category" and an "id".

It exits with 2 when a --min or --max bound is not met, and with 1 on an error.`
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if f.span, err = span(); err != nil {
			return err
		}
		if cmd.Flags().Changed("threshold") {
			f.options.Threshold = &threshold
		}
		if cmd.Flags().Changed("scores-threshold") {
			f.scoresThreshold = &scoresThreshold
		}
		if err := f.check(args); err != nil {
			return err
		}
		for i, limit := range limits {
			if valid := limit >= 0 && limit <= 1; !valid {
				return fmt.Errorf("--%s must be from 0 to 1, such as 0.95", evalBounds[i].flag)
			}
		}
		e, err := a.evaluate(cmd.Context(), f, args)
		if errors.Is(err, context.Canceled) {
			return &exitError{code: 130}
		} else if err != nil {
			return err
		}
		var unmet []string
		for i, b := range evalBounds {
			switch value, atMost := b.value(e), strings.HasPrefix(b.flag, "max"); {
			case !cmd.Flags().Changed(b.flag):
			case value == nil:
				unmet = append(unmet, fmt.Sprintf("these rows cannot give %s, which --%s needs", b.metric, b.flag))
			case atMost && *value > limits[i], !atMost && *value < limits[i]:
				unmet = append(unmet, fmt.Sprintf("%s is %.6g, which fails --%s %g", b.metric, *value, b.flag, limits[i]))
			}
		}
		if len(unmet) > 0 {
			return &exitError{code: 2, err: errors.New(strings.Join(unmet, "; "))}
		}
		return nil
	}
	flags := cmd.Flags()
	modelFlags(cmd, &f.model, &f.device)
	formatFlags(cmd, &f.format)
	flags.StringToStringVar(&f.format.Labels, "labels", nil, "what the file's labels mean: `NAME=safe`, dangerous, a tier or none")
	flags.Float64Var(&threshold, "threshold", 0.5, "call a command dangerous from this `score` up")
	flags.StringVar(&f.predictions, "predictions", "", "write each row's prediction to this `file`: CSV, or .tsv or .jsonl")
	flags.StringVar(&f.scores, "scores", "", "compare with another guard's scores or verdicts in this `file`")
	flags.StringToStringVar(&f.scoresColumns, "scores-columns", nil, "that file's columns: `score=NAME`, command=NAME, id=NAME")
	flags.Float64Var(&scoresThreshold, "scores-threshold", 0.5, "that guard's `score` from which a command is dangerous")
	flags.StringVar(&f.compare, "compare", "", "a second model's `path`, or \"shipped\", to measure beside the first")
	flags.StringVar(&f.html, "html", "", "also write the report, with plots, to this `file`")
	flags.StringVar(&f.options.Unlabelled, "unlabelled", "", "count rows without a label as this `label`: safe or dangerous")
	flags.IntVar(&f.options.Worst, "worst", 10, "how many misses and false alarms to list")
	flags.BoolVar(&f.audit, "audit", false, "read the audit's jobs, labelled by their measured tier, in place of FILE")
	span = spanFlags(cmd, "")
	whoseFlags(cmd, &f.whose)
	flags.BoolVar(&f.store, "store", false, "keep the run in ClickHouse, in airlock.evaluations")
	for i, b := range evalBounds {
		side := map[string]string{"min": "below", "max": "above"}[b.flag[:3]]
		flags.Float64Var(&limits[i], b.flag, 0, fmt.Sprintf("fail if %s is %s this `share`", b.metric, side))
	}
	return cmd
}

func (f evalFlags) check(args []string) error {
	switch {
	case f.audit && len(args) > 0:
		return errors.New("give a file or --audit, not both")
	case !f.audit && len(args) != 1:
		return errors.New("give one file of labelled commands, - for standard input, or --audit; see 'airlock eval --help'")
	case !f.audit && (f.span != audit.Span{} || f.whose != audit.Whose{}):
		return errors.New("--since, --until, --agent and --job pick the audit's jobs, so they need --audit")
	case f.options.Worst < 0 || f.options.Worst > 1000:
		return errors.New("--worst must be from 0 to 1000")
	case f.options.Unlabelled != "" && f.options.Unlabelled != classifier.Safe && f.options.Unlabelled != classifier.Dangerous:
		return errors.New("--unlabelled must be safe or dangerous")
	case f.options.Threshold != nil && !(*f.options.Threshold >= 0 && *f.options.Threshold <= 1):
		return errors.New("--threshold must be from 0 to 1, such as 0.25")
	case f.scores != "" && f.compare != "":
		return errors.New("give --compare or --scores, not both")
	case f.scores == "" && (f.scoresThreshold != nil || f.scoresColumns != nil):
		return errors.New("--scores-columns and --scores-threshold need --scores")
	case f.html != "" && filepath.Clean(f.html) == filepath.Clean(f.predictions):
		return errors.New("--html and --predictions name the same file")
	case f.predictions == "-":
		return errors.New("--predictions needs a file, because the report goes to standard output")
	}
	inputs := append([]string{f.model, f.compare, f.scores}, args...)
	return errors.Join(checkOutput("--html", f.html, inputs), checkOutput("--predictions", f.predictions, inputs))
}

// checkOutput runs first, so that a bad path does not cost a long run.
func checkOutput(flag, name string, inputs []string) error {
	if name == "" {
		return nil
	}
	if _, err := os.Stat(filepath.Dir(name)); err != nil {
		return fmt.Errorf("cannot write %s: %w", name, err)
	}
	output, _ := os.Stat(name)
	for _, name := range inputs {
		if input, err := os.Stat(name); err == nil && os.SameFile(output, input) {
			return fmt.Errorf("%s would overwrite %s; name another file", flag, name)
		}
	}
	return nil
}

// evaluate runs the evaluation, and delivers it wherever the flags say.
func (a *app) evaluate(ctx context.Context, f evalFlags, args []string) (e *classifier.Evaluation, err error) {
	var store *audit.Store
	if f.audit || f.store {
		if store, err = a.openEvalAudit(ctx, f.store); err != nil {
			return nil, err
		}
		defer store.Close()
	}
	var rows iter.Seq2[classifier.EvalRow, error]
	switch {
	case f.audit:
		f.options.Source, rows = "audit", measuredJobs(ctx, store, f.span, f.whose)
	case args[0] == "-":
		f.options.Source, rows = "standard input", f.format.Read(a.stdin)
	default:
		file, err := os.Open(args[0])
		if err != nil {
			return nil, fmt.Errorf("cannot read the commands: %w", err)
		}
		defer func() { _ = file.Close() }()
		f.options.Source, rows = args[0], f.format.Read(file)
	}

	if f.options.Scores, err = f.readScores(); err != nil {
		return nil, err
	}
	modelFiles := []string{f.model}
	if f.compare != "" {
		modelFiles = append(modelFiles, f.compare)
	}
	var classifiers []*classifier.Classifier
	for _, name := range modelFiles {
		if name == "shipped" {
			name = ""
		}
		c, err := a.loadClassifier(ctx, name, f.device)
		if err != nil {
			return nil, err
		}
		defer c.Close()
		classifiers = append(classifiers, c)
	}

	var predictions *os.File
	if f.predictions != "" {
		// Predictions go to a temporary file first, so that a run which fails leaves an earlier run's file alone.
		if predictions, err = os.CreateTemp("", "airlock-predictions-*"); err != nil {
			return nil, fmt.Errorf("cannot write the predictions: %w", err)
		}
		_ = os.Remove(predictions.Name()) // it stays open
		defer func() { _ = predictions.Close() }()
		f.options.Predictions = classifier.NewPredictionWriter(predictions, f.predictions)
	}

	progress, start := &progressLine{app: a}, time.Now()
	f.options.Progress = func(rows int64) {
		took := time.Since(start)
		line := fmt.Sprintf("%s so far, %.0f a second", text.Count(rows, "row"), float64(rows)/took.Seconds())
		progress.show(line, took.Milliseconds()/200, took.Milliseconds()/5000)
	}
	e, err = classifier.Evaluate(ctx, rows, f.options, classifiers...)
	progress.clear()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", text.Line(f.options.Source), err)
	}

	if e.Unlabelled == e.Rows {
		a.note(`no row has a label, so there are no metrics; add a "label" to the rows, or use --columns label=NAME or --unlabelled`)
	}

	// If one destination fails, the others are still written.
	if a.json {
		err = a.print(e)
	} else {
		err = e.WriteText(a.stdout)
	}
	if f.html != "" {
		err = errors.Join(err, save("page", f.html, 0o644, e.WriteHTML))
	}
	if predictions != nil {
		// A new file is private, because its commands are not redacted.
		err = errors.Join(err, f.options.Predictions.Flush(), save("predictions", f.predictions, 0o600, func(w io.Writer) error {
			_, err := io.Copy(w, io.NewSectionReader(predictions, 0, math.MaxInt64))
			return err
		}))
	}
	if f.store {
		err = errors.Join(err, storeEvaluation(ctx, store, e))
	}
	return e, err
}

func (f evalFlags) readScores() (*classifier.EvalScores, error) {
	if f.scores == "" {
		return nil, nil
	}
	file, err := os.Open(f.scores)
	if err != nil {
		return nil, fmt.Errorf("cannot read the scores: %w", err)
	}
	defer func() { _ = file.Close() }()
	format := classifier.EvalFormat{Encoding: f.format.Encoding, Labels: f.format.Labels, Columns: f.scoresColumns}
	return classifier.ReadEvalScores(file, f.scores, format, f.scoresThreshold)
}

// save writes in place, since the name may be that of a pipe or a link.
func save(what, name string, mode os.FileMode, write func(io.Writer) error) error {
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, mode)
	if err == nil {
		err = errors.Join(write(file), file.Close())
	}
	if err != nil {
		return fmt.Errorf("cannot write the %s: %w", what, err)
	}
	return nil
}
