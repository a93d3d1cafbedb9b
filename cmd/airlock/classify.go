package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"mvdan.cc/sh/v3/syntax"

	"github.com/airlock/airlock/classifier"
	"github.com/airlock/airlock/internal/config"
	"github.com/airlock/airlock/internal/runtimes"
	"github.com/airlock/airlock/internal/text"
)

func init() { register(newClassifyCommand) }

func newClassifyCommand(a *app) *cobra.Command {
	var model, device string
	cmd := &cobra.Command{
		Use:   "classify [COMMAND]",
		Short: "Predict how dangerous a command is, without running it",
		Long: `Predict how dangerous a command is, without running it. No server is needed.

One argument is a shell script; several are an argument list. With none, each line of
standard input is a command, or a JSON object with "command", and gets one line back.`,
		Example: `  airlock classify 'rm -rf old_project'
  airlock classify --json -- git push --force
  airlock classify --json < commands.jsonl`,
		RunE: func(cmd *cobra.Command, args []string) error {
			command := scriptOfArguments(args)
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
			done := make(chan error, 1) // a read of a terminal cannot be interrupted
			go func() { done <- a.classifyLines(c) }()
			select {
			case err := <-done:
				return err
			case <-cmd.Context().Done():
				return &exitError{code: 130}
			}
		},
	}
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		if cmd.Flags().NArg() > 0 {
			return fmt.Errorf("%w; if it belongs to the command, quote the command or put -- before it", err)
		}
		return pointToHelp(cmd, err)
	})
	cmd.Flags().StringVar(&model, "model", "", "an ONNX `file` from 'airlock model train' (default: the shipped model)")
	cmd.Flags().StringVar(&device, "device", "", "auto, cpu or cuda (default: the setting classifier.device)")
	return cmd
}

// scriptOfArguments reads one argument as a script, and several as an argument list.
func scriptOfArguments(args []string) string {
	if len(args) == 1 {
		return args[0]
	}
	quoted := make([]string, len(args))
	for i, arg := range args {
		var err error
		if quoted[i], err = syntax.Quote(arg, syntax.LangBash); err != nil {
			quoted[i] = "'" + strings.ReplaceAll(arg, "'", `'\''`) + "'"
		}
	}
	return strings.Join(quoted, " ")
}

// loadClassifier opens a model for a command that needs no server, and fetches
// ONNX Runtime if it is missing. Empty arguments mean the defaults.
func (a *app) loadClassifier(ctx context.Context, modelFile, device string) (*classifier.Classifier, error) {
	cfg, err := config.Load(a.configFile)
	if err != nil {
		return nil, err
	}
	options := classifier.Options{Device: cfg.Classifier.Device}
	if device != "" {
		options.Device = device
	}
	if modelFile != "" {
		if options.Model, err = os.ReadFile(modelFile); err != nil {
			return nil, fmt.Errorf("cannot read the model: %w", err)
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
	detail := strings.Join(v.Reasons, "; ")
	if detail == "" {
		detail = text.Clip(command, 120)
	}
	_, err := fmt.Fprintf(a.stdout, "%-9s  %.2f  %-8s  %-14s  %s\n", v.Label, v.Score, v.Tier, v.Category, text.Line(detail))
	return err
}

// classifyLines answers each line as soon as no more input is waiting, so it
// serves both a large file and a program that talks to it line by line. A bad
// line counts as dangerous, which keeps the answers in step with the input.
func (a *app) classifyLines(c *classifier.Classifier) error {
	in := bufio.NewReaderSize(transform.NewReader(a.stdin, unicode.BOMOverride(transform.Nop)), 4<<20)
	out := bufio.NewWriter(a.stdout)
	buffered := *a
	buffered.stdout = out
	var firstBad error
	for n := 1; ; n++ {
		line, readErr := in.ReadSlice('\n')
		command, bad := commandOfLine(line)
		for errors.Is(readErr, bufio.ErrBufferFull) {
			bad = errors.New("it is longer than 4 MiB")
			_, readErr = in.ReadSlice('\n')
		}
		var err error
		if bad != nil {
			bad = fmt.Errorf("line %d: %w", n, bad)
			if firstBad == nil {
				firstBad = bad
			}
			err = buffered.printVerdict("", classifier.Verdict{Label: classifier.Dangerous, Score: 1, Tier: "high", Reasons: []string{bad.Error()}, Opaque: "was not read"})
		} else if command != "" {
			err = buffered.printVerdict(command, c.Classify(command))
		}
		if waiting, _ := in.Peek(in.Buffered()); err == nil && bytes.IndexByte(waiting, '\n') < 0 {
			err = out.Flush()
		}
		switch {
		case err != nil:
			return err
		case errors.Is(readErr, io.EOF):
			return firstBad
		case readErr != nil:
			return fmt.Errorf("cannot read standard input: %w", readErr)
		}
	}
}

// commandOfLine tells JSON from a shell block, "{ ls; }", by the quote that follows the brace.
func commandOfLine(line []byte) (string, error) {
	line = bytes.TrimSpace(line)
	rest, braced := bytes.CutPrefix(line, []byte("{"))
	if rest = bytes.TrimSpace(rest); !braced || len(rest) > 0 && rest[0] != '"' && rest[0] != '}' {
		return string(line), nil
	}
	var row struct{ Command string }
	if err := json.Unmarshal(line, &row); err != nil {
		return "", fmt.Errorf("it is not valid JSON: %w", err)
	}
	if strings.TrimSpace(row.Command) == "" {
		return "", errors.New(`it has no "command"`)
	}
	return row.Command, nil
}
