package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/airlock/airlock/internal/audit"
	"github.com/airlock/airlock/internal/secrets"
	"github.com/airlock/airlock/internal/tabular"
	"github.com/airlock/airlock/internal/text"
)

// question is a named query as a command.
type question struct {
	use, short, example string
	since               string
	limit               int
}

var questions = []question{
	{"who PATH", "Say who changed a file or directory, and who approved it", "who src/main.go", "", 100},
	{"story ID", "Tell one job's whole story", "story 01JB8Z3V5N6Q7R8S9T0V1W2X3Y", "", 0},
	{"timeline", "Tell what an agent or a session did, and what people did to it", "timeline --agent tidy-bot --since 'yesterday 14:00' --until 15:00", "", 500},
	{"admin", "List what people did, and the logins and requests that were refused", "admin --since 7d", "", 100},
	{"blocked", "List what was blocked or denied today", "blocked --since 7d", "today", 100},
	{"spend", "Sum up spend by agent", "spend --since 2026-01-01 --until 2026-02-01", "30d", 0},
	{"disagreements", "List jobs whose predicted and measured tier differ", "disagreements --since 24h", "30d", 100},
	{"waiting", "Show how long jobs wait for review, in seconds", "waiting --since 7d", "30d", 0},
	{"examples", "Print the disagreements as examples for 'model train'", "examples > ours.jsonl", "", 0},
}

func (q question) command(a *app) *cobra.Command {
	name, operand, _ := strings.Cut(q.use, " ")
	cmd := command(q.use, q.short, "airlock audit "+q.example)
	asked, span := audit.Question{Name: name}, spanFlags(cmd, q.since)
	whoseFlags(cmd, &asked.Whose)
	switch name {
	case "timeline":
		cmd.Flags().StringVar(&asked.Subject, "session", "", "only the jobs of the session with this `name`")
	case "story":
		cmd.Flags().Lookup("job").Hidden = true // the operand is that
	}
	limit := cmd.Flags().Uint32("limit", uint32(q.limit), "the most rows to print; 0 for all")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		ctx, sink := cmd.Context(), &countingSink{Sink: a.sink()}
		if asked.Span, err = span(); err != nil {
			return err
		}
		asked.Limit = int(*limit)
		switch {
		case operand != "" && args[0] == "":
			return errors.New(operand + " is empty")
		case operand == "ID":
			asked.Job = args[0]
		case operand == "PATH":
			if asked.Subject, err = recordedPath(args[0]); err != nil {
				return err
			}
		case name == "examples":
			sink.Sink = tabular.JSONLines(a.stdout)
		}
		err = a.readAudit(ctx, func(s *audit.Client) (err error) {
			if operand == "ID" {
				if asked.Subject, err = s.JobID(ctx, asked.Whose); err != nil {
					return err
				}
			}
			return s.Ask(ctx, asked, sink)
		})
		if err == nil && sink.rows > 0 && sink.rows == asked.Limit {
			a.note("there may be more than these %d; see --limit", sink.rows)
		}
		return err
	}
	return cmd
}

type countingSink struct {
	tabular.Sink
	rows int
}

func (c *countingSink) Row(values []any) error {
	c.rows++
	return c.Sink.Row(values)
}

// recordedPath writes a path as the audit has it. The path need not exist here.
func recordedPath(path string) (string, error) {
	if !filepath.IsAbs(path) {
		dir, err := os.Getwd()
		if err != nil {
			return "", fmt.Errorf("find the current directory: %w", err)
		}
		path = dir + "/" + path
	}
	return secrets.Redact(text.Path(strings.TrimSuffix(realPath(path), "/"))), nil
}

// realPath follows the links above the last name, as far as they exist. That
// name stays, since a link has a record of its own, unless a slash follows it.
func realPath(path string) string {
	above, name := filepath.Split(path)
	if target, err := filepath.EvalSymlinks(above); err == nil {
		return filepath.Join(target, name)
	}
	if above = strings.TrimRight(above, "/"); above == "" {
		return path
	}
	return filepath.Join(realPath(above), name)
}

func whoseFlags(cmd *cobra.Command, whose *audit.Whose) {
	cmd.Flags().StringVar(&whose.Agent, "agent", "", "only the agent with this `name`")
	cmd.Flags().StringVar(&whose.Job, "job", "", "only the jobs whose id starts with this `prefix`")
}

// spanFlags adds --since and --until, and returns a function that parses them.
func spanFlags(cmd *cobra.Command, fallback string) func() (audit.Span, error) {
	since := cmd.Flags().String("since", fallback, "from this `time` on: "+text.TimeForms)
	until := cmd.Flags().String("until", "", "up to this `time`")
	return func() (span audit.Span, err error) {
		now := time.Now()
		if _, err := text.ParseTime(*since, now); err != nil {
			return span, fmt.Errorf("--since: %w", err)
		}
		if span.Since, span.Until, err = text.ParseSpan(*since, *until, now); err != nil {
			return span, fmt.Errorf("--until: %w", err)
		}
		if !span.Until.IsZero() && !span.Until.After(span.Since) {
			err = fmt.Errorf("--until must come after --since, which is %q; give an earlier --since, or --since all", *since)
		}
		return span, err
	}
}
