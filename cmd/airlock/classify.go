package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"strings"

	"github.com/spf13/cobra"

	"github.com/airlock/airlock/classifier"
	"github.com/airlock/airlock/internal/config"
	"github.com/airlock/airlock/internal/runtimes"
	"github.com/airlock/airlock/internal/shell"
	"github.com/airlock/airlock/internal/text"
)

func newClassifyCommand(a *app) *cobra.Command {
	var model, device string
	format := classifier.EvalFormat{Live: true}
	cmd := command("classify [COMMAND]", "Predict how dangerous a command is, without running it",
		"airlock classify 'rm -rf old_project'", "airlock classify --json -- git push --force", "airlock classify --json < commands.jsonl")
	cmd.Args = cobra.ArbitraryArgs
	cmd.Long = `Predict how dangerous a command is, without running it. No server is needed.

One argument is a shell script; several are an argument list. With none, standard input
holds commands in any form that 'airlock eval' reads, such as plain lines, JSON or CSV, and each
gets one line back at once.`
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		command := shell.Join(args)
		if len(args) == 1 {
			command = args[0]
		}
		if len(args) > 0 && strings.TrimSpace(command) == "" {
			return errors.New("the command is empty; give one, or none to read standard input")
		}
		c, err := a.loadClassifier(cmd.Context(), model, device)
		if err != nil {
			return err
		}
		defer c.Close()
		if len(args) > 0 {
			return a.printVerdict(command, c.Classify(command))
		}
		return a.classifyRows(cmd.Context(), c, format.Read(a.stdin))
	}
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		if cmd.Flags().NArg() > 0 {
			return fmt.Errorf("%w; if it belongs to the command, quote the command or put -- before it", err)
		}
		return pointToHelp(cmd, err)
	})
	modelFlags(cmd, &model, &device)
	formatFlags(cmd, &format)
	return cmd
}

func modelFlags(cmd *cobra.Command, model, device *string) {
	cmd.Flags().StringVar(model, "model", "",
		"the `path` of a model from 'airlock model train', or of an ONNX text classifier's directory (default: the shipped model)")
	cmd.Flags().StringVar(device, "device", "", "auto, cpu or cuda (default: the setting classifier.device)")
}

func formatFlags(cmd *cobra.Command, format *classifier.EvalFormat) {
	encodingFlag(&format.Encoding, cmd)
	cmd.Flags().BoolVar(&format.Lines, "lines", false, "each line is a command, even if it looks like a table or JSON")
	cmd.Flags().StringToStringVar(&format.Columns, "columns", nil, "the input's columns, by name or position: `command=NAME`, label=NAME")
}

// encodingFlag adds --encoding to a command that reads users' files.
func encodingFlag(into *text.Encoding, cmd *cobra.Command) {
	cmd.Flags().Var(into, "encoding", "the `name` of the input's encoding, such as windows-1252 (default: UTF-8, or what a byte-order mark says)")
}

// loadClassifier opens a model for a command that needs no server, and fetches
// ONNX Runtime if it is missing. Empty arguments mean the defaults.
func (a *app) loadClassifier(ctx context.Context, modelFile, device string) (*classifier.Classifier, error) {
	cfg, err := config.Load(a.configFile)
	if err != nil {
		return nil, err
	}
	options := classifier.Options{Device: cmp.Or(device, cfg.Classifier.Device)}
	if modelFile != "" {
		if options.Model, err = classifier.ReadModel(modelFile); err != nil {
			return nil, err
		}
	}
	if err := runtimes.Resolve(ctx, &cfg.Runtimes, a.stderr, runtimes.ONNX); err != nil {
		return nil, err
	}
	options.Library = cfg.Runtimes.ONNX
	c, err := classifier.Open(options)
	if err != nil {
		return nil, err
	}
	// Most machines have no GPU, so only someone who asked is told.
	if _, fallback := c.Device(); fallback != "" && (device != "" || cfg.Chosen("classifier.device")) {
		a.note("using the CPU, because CUDA is not available: %s", text.Line(text.Clip(fallback, 300)))
	}
	return c, nil
}

func (a *app) printVerdict(command string, v classifier.Verdict) error {
	if a.json {
		return a.print(v)
	}
	detail := cmp.Or(strings.Join(v.Reasons, "; "), text.Clip(command, 120))
	_, err := fmt.Fprintf(a.stdout, "%-9s  %.2f  %-8s  %-14s  %s\n", v.Label, v.Score, v.Tier, v.Category, text.Line(detail))
	return err
}

// arrival is a row of input, or why it could not be read.
type arrival struct {
	command string
	err     error
}

// classifyRows judges together whatever rows have arrived, so it serves both a
// large file and a program that talks to it line by line. A bad row counts as
// dangerous, which keeps the answers in step with the input.
func (a *app) classifyRows(ctx context.Context, c *classifier.Classifier, rows iter.Seq2[classifier.EvalRow, error]) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	arrivals := make(chan arrival, 64)
	go func() { // a read of a terminal cannot be interrupted
		defer close(arrivals)
		for row, err := range rows {
			select {
			case arrivals <- arrival{row.Command, err}:
			case <-ctx.Done():
				return
			}
		}
	}()
	var firstBad error
	for {
		select {
		case first, open := <-arrivals:
			if ctx.Err() != nil {
				return &exitError{code: 130}
			} else if !open {
				return firstBad
			}
			commands, faults := []string{first.command}, []error{first.err}
			for range len(arrivals) {
				next := <-arrivals
				commands, faults = append(commands, next.command), append(faults, next.err)
			}
			firstBad = cmp.Or(firstBad, cmp.Or(faults...))
			if err := a.answerRows(c, commands, faults); err != nil {
				return err
			}
		case <-ctx.Done():
			return &exitError{code: 130}
		}
	}
}

func (a *app) answerRows(c *classifier.Classifier, commands []string, faults []error) error {
	out := bufio.NewWriter(a.stdout)
	buffered := *a
	buffered.stdout = out
	for i, v := range c.ClassifyBatch(commands) {
		if err := faults[i]; err != nil {
			v = classifier.Verdict{Label: classifier.Dangerous, Score: 1, Tier: "high", Reasons: []string{err.Error()}, Opaque: "was not read"}
		}
		_ = buffered.printVerdict(commands[i], v) // Flush reports it
	}
	return out.Flush()
}
