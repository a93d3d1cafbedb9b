package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/airlock/airlock/classifier"
	"github.com/airlock/airlock/internal/text"
)

func init() { register(newEvalCommand) }

type evalFlags struct {
	model, compare, device, html string
	audit, store                 bool
	since                        time.Duration
	options                      classifier.EvalOptions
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
	{"max-false-alarm-rate", "the false-alarm rate", func(e *classifier.Evaluation) *float64 { return e.FalseAlarmRate }},
}

func newEvalCommand(a *app) *cobra.Command {
	var f evalFlags
	limits := make([]float64, len(evalBounds))
	cmd := &cobra.Command{
		Use:   "eval FILE",
		Short: "Measure a model on labelled commands",
		Long: `Measure a model on labelled commands. Nothing is run, and a file needs no server.

FILE is JSON Lines, CSV or TSV, or - for standard input. Each row has a "command" and a "label"
(safe or dangerous) or a "tier", and may have a "category".

It exits with 2 when a --min or --max bound is not met, and with 1 on an error.`,
		Example: `  airlock eval commands.csv --html report.html
  airlock eval commands.jsonl --min-recall 0.95 --max-false-alarm-rate 0.05
  airlock eval commands.jsonl --compare ours.onnx
  airlock eval --audit --since 168h --store`,
		RunE: func(cmd *cobra.Command, args []string) error {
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
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&f.model, "model", "", "an ONNX `file` from 'airlock model train' (default: the shipped model)")
	flags.StringVar(&f.compare, "compare", "", "a second model's `file`, or \"shipped\", to measure beside the first")
	flags.StringVar(&f.device, "device", "", "auto, cpu or cuda (default: the setting classifier.device)")
	flags.StringVar(&f.html, "html", "", "also write the report, with plots, to this `file`")
	flags.StringVar(&f.options.Unlabelled, "unlabelled", "", "count rows without a label as this `label`: safe or dangerous")
	flags.IntVar(&f.options.Worst, "worst", 10, "how many misses and false alarms to list")
	flags.BoolVar(&f.audit, "audit", false, "read the audit's jobs, labelled by their measured tier, in place of FILE")
	flags.DurationVar(&f.since, "since", 0, "with --audit, only jobs submitted within this time")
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
	case f.since < 0 || f.since > 0 && !f.audit:
		return errors.New("--since takes a positive time, and needs --audit")
	case f.options.Worst < 0 || f.options.Worst > 1000:
		return errors.New("--worst must be from 0 to 1000")
	case f.options.Unlabelled != "" && f.options.Unlabelled != classifier.Safe && f.options.Unlabelled != classifier.Dangerous:
		return errors.New("--unlabelled must be safe or dangerous")
	case f.html == "":
		return nil
	}
	// Checked first, so that a bad path does not cost a long run.
	if _, err := os.Stat(filepath.Dir(f.html)); err != nil {
		return fmt.Errorf("cannot write %s: %w", f.html, err)
	}
	page, _ := os.Stat(f.html)
	for _, name := range append([]string{f.model, f.compare}, args...) {
		if input, err := os.Stat(name); err == nil && os.SameFile(page, input) {
			return fmt.Errorf("--html would overwrite %s; name another file", name)
		}
	}
	return nil
}

// evaluate runs the evaluation, and delivers it wherever the flags say.
func (a *app) evaluate(ctx context.Context, f evalFlags, args []string) (e *classifier.Evaluation, err error) {
	var conn clickhouse.Conn
	if f.audit || f.store {
		if conn, err = a.dialEvalAudit(ctx, f.store); err != nil {
			return nil, err
		}
		defer func() { _ = conn.Close() }()
	}
	var rows iter.Seq2[classifier.EvalRow, error]
	switch {
	case f.audit:
		f.options.Source, rows = "audit", measuredJobs(ctx, conn, f.since)
	case args[0] == "-":
		f.options.Source, rows = "standard input", classifier.ReadEvalRows(a.stdin)
	default:
		file, err := os.Open(args[0])
		if err != nil {
			return nil, fmt.Errorf("cannot read the commands: %w", err)
		}
		defer func() { _ = file.Close() }()
		f.options.Source, rows = args[0], classifier.ReadEvalRows(file)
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

	var clearProgress func()
	f.options.Progress, clearProgress = a.evalProgress()
	e, err = classifier.Evaluate(ctx, rows, f.options, classifiers...)
	clearProgress()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", text.Line(f.options.Source), err)
	}

	if e.Unlabelled == e.Rows {
		a.note(`no row has a label, so there are no metrics; add a "label" or "tier" to the rows, or use --unlabelled`)
	}

	// One destination that fails does not cost the others their copy.
	if a.json {
		err = a.print(e)
	} else {
		err = e.WriteText(a.stdout)
	}
	if f.html != "" {
		err = errors.Join(err, writeEvalPage(f.html, e))
	}
	if f.store {
		err = errors.Join(err, storeEvaluation(ctx, conn, e))
	}
	return e, err
}

func writeEvalPage(name string, e *classifier.Evaluation) error {
	var page bytes.Buffer
	if err := e.WriteHTML(&page); err != nil {
		return err
	}
	if err := os.WriteFile(name, page.Bytes(), 0o644); err != nil {
		return fmt.Errorf("cannot write the page: %w", err)
	}
	return nil
}

// evalProgress rewrites one line on a terminal, and elsewhere adds a line now and then.
func (a *app) evalProgress() (report func(rows int64), done func()) {
	file, ok := a.stderr.(*os.File)
	live := ok && term.IsTerminal(int(file.Fd()))
	every := 5 * time.Second
	if live {
		every = 200 * time.Millisecond
	}
	start := time.Now()
	last := start
	report = func(rows int64) {
		if time.Since(last) < every {
			return
		}
		last = time.Now()
		line := fmt.Sprintf("%s so far, %.0f a second", text.Count(rows, "row"), float64(rows)/time.Since(start).Seconds())
		if live {
			_, _ = fmt.Fprint(file, "\r\x1b[K"+line)
		} else {
			a.note("%s", line)
		}
	}
	return report, func() {
		if live && last != start {
			_, _ = fmt.Fprint(file, "\r\x1b[K")
		}
	}
}
