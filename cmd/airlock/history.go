package main

import (
	"context"
	"errors"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/airlock/airlock/internal/show"
	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/producer/client"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func newJobsCommand(a *app) *cobra.Command {
	const screenful = 50
	q := &pb.Search{Limit: 1000}
	cmd := command("jobs", "List and search the jobs that were sent, newest first",
		"airlock jobs",
		"airlock jobs --session work --status applied",
		"airlock jobs --path src/main.go --since yesterday",
		"airlock jobs --grep 'git push' --json")
	f := cmd.Flags()
	f.StringVar(&q.Agent, "agent", "", "only the jobs of the agent with this `name`")
	f.StringVar(&q.Session, "session", "", "only the jobs of the session with this `name`")
	f.StringVar(&q.Turn, "turn", "", "only the jobs of the prompt or turn with this `id`")
	f.StringVar(&q.Status, "status", "", "only jobs with this `status` or change status, such as running, held or applied")
	f.StringVar(&q.Text, "grep", "", "only jobs whose command or reason has this `text`, in any case")
	path := f.String("path", "", "only jobs that changed this `path`, or something below it")
	limit := f.Uint32("limit", 0, "the most jobs to list; 0 for all (default: 50 on a terminal, else all)")
	span := spanFlags(cmd, "")
	return a.following(cmd, func(ctx context.Context, c *client.Client, _ []string) error {
		during, err := span()
		if err != nil {
			return err
		}
		if !during.Since.IsZero() {
			q.Since = timestamppb.New(during.Since)
		}
		if !during.Until.IsZero() {
			q.Until = timestamppb.New(during.Until)
		}
		if !f.Changed("limit") && !a.json && show.Terminal(a.stdout) {
			*limit = screenful
		}
		if *path == "" && f.Changed("path") {
			return errors.New("--path is empty")
		} else if *path != "" {
			if q.Path, err = a.searchedPath(ctx, c, *path); err != nil {
				return err
			}
		}
		return a.listJobs(ctx, c, q, int(*limit))
	})
}

// searchedPath starts a relative path from the current directory, unless no job ever changed anything there.
func (a *app) searchedPath(ctx context.Context, c *client.Client, path string) (string, error) {
	here, err := recordedPath(path)
	if here == "" && err == nil {
		return "/", nil
	}
	if err != nil || !filepath.IsLocal(path) || path == "." || strings.HasPrefix(path, "./") {
		return here, err
	}
	for _, err := range c.Jobs(ctx, &pb.Search{Path: here, Limit: 1}) {
		return here, err
	}
	a.note("no job changed %s, so this looks for %s in every directory", text.Line(here), text.Line(path))
	return text.Path(path), nil
}

// listJobs prints as the pages come, so a long history needs no more memory than a short one.
func (a *app) listJobs(ctx context.Context, c *client.Client, q *pb.Search, limit int) error {
	var table []*pb.Result
	flush := func() {
		if len(table) > 0 {
			show.New(a.stdout).Jobs(table)
		}
		table = nil
	}
	if limit > 0 && limit < int(q.Limit) {
		q.Limit = int32(limit + 1)
	}
	count, more := 0, false
	for r, err := range c.Jobs(ctx, q) {
		if more = limit > 0 && count == limit; more {
			break
		}
		count++
		if err == nil {
			err = render(a, r, func(r *pb.Result) { table = append(table, r) })
		}
		if err != nil {
			return err
		}
		if len(table) == 10_000 {
			flush()
		}
	}
	flush()
	if more {
		a.note("there are older jobs than these %d; see --limit", limit)
	} else if count == 0 && !a.json {
		a.note("no job matches")
	}
	return nil
}

func newRewindCommand(a *app) *cobra.Command {
	var options client.RewindOptions
	cmd := command("rewind ID", "Go back to before a job: undo it and the rest of its session",
		"airlock rewind --dry-run 01J…", "airlock rewind 01J…")
	cmd.Long = `Undo a job and every later one of its session, as one transaction, and cancel
those that still run or wait. Your own later edits to other files stay. One that
is in the way is named as a conflict, and then nothing changes. To go back to
before a prompt, name the oldest job of its turn in 'airlock jobs'.`
	cmd.Flags().BoolVar(&options.DryRun, "dry-run", false, "show the effect, and change nothing")
	cmd.Flags().BoolVar(&options.Force, "force", false, "go over later changes, and set them aside")
	return a.following(cmd, func(ctx context.Context, c *client.Client, args []string) error {
		reply, err := c.Rewind(ctx, args[0], options)
		switch {
		case reply == nil:
			return err
		case a.json:
			return errors.Join(err, a.print(reply))
		case options.DryRun:
			show.New(a.stdout).Rewind(reply)
		}
		show.New(a.stdout).RewindOutcome(reply)
		return err
	})
}
