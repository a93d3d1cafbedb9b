package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"math"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/show"
	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/producer/client"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// completeID offers the jobs that wait for approval. It starts no stack, and offers nothing after any failure.
func (a *app) completeID(cmd *cobra.Command, given []string, _ string) (ids []cobra.Completion, _ cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(cmd.Context(), 2*time.Second)
	defer cancel()
	a.noStart = true
	if c, err := a.asReviewer(ctx); err == nil {
		defer c.Close()
		waiting, _ := c.Pending(ctx)
		for _, r := range waiting {
			if !slices.Contains(given, r.Id) {
				ids = append(ids, cobra.CompletionWithDesc(r.Id, text.Line(text.Clip(r.Command, 60))))
			}
		}
	}
	return ids, cobra.ShellCompDirectiveNoFileComp
}

// render prints v: as JSON, or for people.
func render[T any](a *app, v T, forPeople func(T)) error {
	if a.json {
		return a.print(v)
	}
	forPeople(v)
	return nil
}

// printEach renders each entry of a list.
func printEach[T any](a *app, list []T, forPeople func(T)) (err error) {
	for _, entry := range list {
		err = cmp.Or(err, render(a, entry, forPeople))
	}
	return err
}

// printTable prints a list: as JSON Lines, or for people as a table, or else the words for none.
func printTable[T any](a *app, list []T, table func([]T), none string) error {
	switch {
	case a.json:
		return printEach(a, list, nil)
	case len(list) == 0:
		a.note("%s", none)
	default:
		table(list)
	}
	return nil
}

// printBytes passes bytes through unchanged, or with --json wraps them in one object.
func (a *app) printBytes(copyTo func(io.Writer) error) error {
	if !a.json {
		return copyTo(a.stdout)
	}
	var all bytes.Buffer
	if err := copyTo(&all); err != nil {
		return err
	}
	return a.print(protocol.NewChunk(all.Bytes(), 0, false))
}

func (a *app) printOutput(ctx context.Context, c *client.Client, r *pb.Result) error {
	if r.StdoutBytes+r.StderrBytes == 0 {
		return nil
	}
	return errors.Join(c.Logs(ctx, r.Id, "stdout", a.stdout), c.Logs(ctx, r.Id, "stderr", a.stderr))
}

func newShowCommand(a *app) *cobra.Command {
	var activity bool
	cmd := command("show ID", "Show a job's result", "airlock show 01J…", "airlock show --activity 01J…")
	cmd.Flags().BoolVar(&activity, "activity", false, "list what the job did and tried instead")
	return a.following(cmd, func(ctx context.Context, c *client.Client, args []string) error {
		if activity {
			list, err := c.Activity(ctx, args[0])
			return errors.Join(err, printEach(a, list, show.New(a.stdout).Activity))
		}
		r, err := c.Show(ctx, args[0])
		if err != nil {
			return err
		}
		if err := render(a, r, show.New(a.stdout).Result); err != nil || a.json {
			return err
		}
		request, err := c.Request(ctx, r.Id)
		if err == nil {
			show.New(a.stdout).Request(r, request)
		}
		return err
	})
}

func newWaitCommand(a *app) *cobra.Command {
	var timeout time.Duration
	var untilHeld bool
	cmd := command("wait ID", "Wait until a job has ended, and show its result", "airlock wait 01J… --timeout 5m")
	cmd.Flags().Var((*durationFlag)(&timeout), "timeout", "give up after this long, with exit code 75 (default: never)")
	cmd.Flags().BoolVar(&untilHeld, "until-held", false, "also return when the job waits for approval")
	return a.following(cmd, func(ctx context.Context, c *client.Client, args []string) error {
		wait := c.Wait
		if untilHeld {
			wait = c.Settle
		}
		r, err := wait(ctx, args[0], cmp.Or(timeout, math.MaxInt64))
		if err == nil {
			err = render(a, r, show.New(a.stdout).Result)
		}
		if err == nil && (r.Active() || !r.Final() && !untilHeld) {
			return &exitError{code: 75}
		}
		return err
	})
}

func newLogsCommand(a *app) *cobra.Command {
	cmd := command("logs ID", "Print a job's output so far, byte for byte", "airlock logs 01J… > build.log")
	cmd.Long = "Print a job's output so far, byte for byte: its standard output on standard\noutput, and its standard error on standard error."
	typed := cmd.Flags().Bool("stdin", false, "print its live input instead, with nothing redacted")
	return a.following(cmd, func(ctx context.Context, c *client.Client, args []string) error {
		if *typed {
			return a.printBytes(func(w io.Writer) error { return c.Logs(ctx, args[0], "stdin", w) })
		}
		var stdout, stderr bytes.Buffer
		outTo, errTo := a.stdout, a.stderr
		if a.json {
			outTo, errTo = &stdout, &stderr
		}
		err := c.Logs(ctx, args[0], "stdout", outTo)
		if err == nil {
			err = c.Logs(ctx, args[0], "stderr", errTo)
		}
		if err != nil || !a.json {
			return err
		}
		logs := struct {
			ID           string `json:"id"`
			Stdout       string `json:"stdout"`
			Stderr       string `json:"stderr"`
			StdoutBase64 []byte `json:"stdout_base64,omitempty"`
			StderrBase64 []byte `json:"stderr_base64,omitempty"`
		}{ID: args[0]}
		logs.Stdout, logs.StdoutBase64 = protocol.Text(stdout.Bytes())
		logs.Stderr, logs.StderrBase64 = protocol.Text(stderr.Bytes())
		return a.print(logs)
	})
}

func newDiffCommand(a *app) *cobra.Command {
	var files bool
	var pick selection
	cmd := command("diff ID...", "Show what jobs changed, as one diff",
		"airlock diff 01J…", "airlock diff --files 01J…", "airlock diff --session work")
	cmd.Args = cobra.ArbitraryArgs
	cmd.Flags().BoolVar(&files, "files", false, "list the changed paths instead")
	pick.addFlags(cmd)
	return a.following(cmd, func(ctx context.Context, c *client.Client, ids []string) error {
		if len(ids) == 0 {
			if pick == (selection{}) {
				return errors.New("name a job, or pick the waiting ones with --session or --agent")
			}
			waiting, err := pick.pending(ctx, c)
			if err != nil {
				return err
			}
			if ids = show.IDs(waiting); len(ids) == 0 {
				a.note("no such job waits for approval; see 'airlock pending'")
				return nil
			}
			defer a.note("this is up to job %s; give that to 'airlock approve --batch --up-to', so that no later job is approved unseen", ids[len(ids)-1])
		}
		switch {
		case files:
			return a.printChanges(ctx, c, ids)
		case a.json || !show.Terminal(a.stdout):
			return a.printBytes(func(w io.Writer) error { return c.Diff(ctx, w, ids...) })
		}
		escaped := show.New(a.stdout).Diff()
		return errors.Join(c.Diff(ctx, escaped, ids...), escaped.Close())
	})
}

func (a *app) printChanges(ctx context.Context, c *client.Client, ids []string) error {
	for _, id := range ids {
		for offset, more := int64(0), true; more; {
			page, err := c.Changes(ctx, id, offset)
			if err == nil {
				err = printEach(a, page.Changes, show.New(a.stdout).Change)
			}
			if err != nil {
				return err
			}
			offset += int64(len(page.Changes))
			more = len(page.Changes) > 0 && offset < page.Total
		}
	}
	return nil
}

func newFetchCommand(a *app) *cobra.Command {
	var before bool
	cmd := command("fetch ID PATH", "Print a file that a job wrote, or what it replaced",
		"airlock fetch 01J… plot.png > plot.png", "airlock fetch --before 01J… notes.txt > notes.old")
	cmd.Flags().BoolVar(&before, "before", false, "print the file as it was before the job")
	return a.following(cmd, func(ctx context.Context, c *client.Client, args []string) error {
		fetch := c.Fetch
		if before {
			fetch = c.FetchBefore
		}
		return a.printBytes(func(w io.Writer) error { return fetch(ctx, args[0], text.Path(args[1]), w) })
	})
}

func newPendingCommand(a *app) *cobra.Command {
	var pick selection
	cmd := command("pending", "List the jobs that wait for approval", "airlock pending", "airlock pending --agent tidy-bot --json")
	pick.addFlags(cmd)
	return a.following(cmd, func(ctx context.Context, c *client.Client, _ []string) error {
		waiting, err := pick.pending(ctx, c)
		if err != nil {
			return err
		}
		return printTable(a, waiting, show.New(a.stdout).Pending, "nothing waits for approval")
	})
}

func newWatchCommand(a *app) *cobra.Command {
	var agent string
	var blocked bool
	cmd := command("watch", "Show what jobs do and try, live", "airlock watch", "airlock watch --agent cleanup-bot --blocked")
	cmd.Flags().StringVar(&agent, "agent", "*", "only the agent with this `name`")
	cmd.Flags().BoolVar(&blocked, "blocked", false, "only what was blocked")
	return a.following(cmd, func(ctx context.Context, c *client.Client, _ []string) error {
		each := func(activity *pb.Activity) {
			if activity.Blocked || !blocked {
				_ = render(a, activity, show.New(a.stdout).Activity) // a closed pipe ends the process
			}
		}
		stop, err := c.Watch(agent, each)
		if err != nil && agent == "*" {
			stop, err = c.Watch(c.User(), each) // an agent may watch only itself
		}
		if err != nil {
			return err
		}
		defer stop()
		a.note("watching; Ctrl-C ends it")
		a.announceWaiting(ctx, c, agent)
		return nil
	})
}
