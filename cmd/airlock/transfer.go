package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/review"
	"github.com/airlock/airlock/internal/show"
	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/producer/client"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func newPushCommand(a *app) *cobra.Command {
	var o client.TransferOptions
	cmd := command("push --session S DIR", "Copy a directory into a session's own workspace",
		"airlock push --session work .", "airlock push --session work --exclude node_modules .")
	cmd.Long = `Copy a directory into the session's own workspace, where its jobs then work. A
later push sends only what has changed here, and keeps what the jobs have made.
If it is interrupted, run it again.`
	cmd.Flags().BoolVar(&o.Force, "force", false, "replace the files that the session has changed too")
	cmd.Flags().BoolVar(&o.Reset, "reset", false, "also restore the files that only the session has changed; its changes are lost")
	return a.transferring(cmd, &o, client.Workspace.Push)
}

func newPullCommand(a *app) *cobra.Command {
	var o client.TransferOptions
	cmd := command("pull --session S DIR", "Apply what changed in a session's own workspace to a directory",
		"airlock pull --session work .", "airlock pull --session work --dry-run .")
	cmd.Long = `Apply to a directory what has changed in the session's own workspace since the
last push or pull, whole or not at all. Nothing is applied if one of those files
has changed here too. If it is interrupted, run it again.`
	cmd.Flags().BoolVar(&o.Force, "force", false, "replace the files that have changed here too")
	cmd.Flags().BoolVar(&o.Trust, "trust", false, "also take changes to what runs later, such as git hooks")
	return a.transferring(cmd, &o, client.Workspace.Pull)
}

type transferFunc func(client.Workspace, context.Context, string, client.TransferOptions) (*client.Transfer, error)

func (a *app) transferring(cmd *cobra.Command, o *client.TransferOptions, transfer transferFunc) *cobra.Command {
	session := cmd.Flags().String("session", "", "the session's `name`")
	cmd.Flags().BoolVar(&o.DryRun, "dry-run", false, "only show what would change")
	cmd.Flags().StringArrayVar(&o.Exclude, "exclude", nil,
		"leave alone the names or relative paths that match this `pattern`; later transfers keep those of a push, until one gives ''")
	cmd.Args = takes(1, 1)
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if *session == "" {
			return errors.New("name the session with --session")
		}
		return nil
	}
	return a.asOwnAgent(cmd, func(ctx context.Context, c *client.Client, args []string) error {
		progress := &progressLine{app: a}
		o.Progress = func(done, total int64) {
			if percent := int64(100 * float64(done) / float64(total)); total > protocol.MaxData {
				progress.show(fmt.Sprintf("%d%%, %s of %s", percent, text.Bytes(done), text.Bytes(total)), 1+percent, 1+percent/10)
			}
		}
		t, err := transfer(c.Workspace(*session), ctx, args[0], *o)
		progress.clear()
		if t == nil {
			return err
		}
		if a.json {
			return errors.Join(a.printTransfer(*t, err == nil && !o.DryRun, err), nextStep(t, err))
		}
		a.showTransfer(cmd.Name(), t, *o, err)
		return nextStep(t, err)
	})
}

func nextStep(t *client.Transfer, err error) error {
	switch {
	case len(t.Conflicts) > 0:
		return fmt.Errorf("%w; to keep one side's, use push --force or pull --force, or to compare them, pull into an empty directory", err)
	case len(t.Untrusted) > 0:
		return fmt.Errorf("%w; read them there, and then use --trust or --exclude", err)
	case errors.Is(err, context.Canceled):
		return errors.New("interrupted; run it again to go on")
	}
	return err
}

func (a *app) printTransfer(t client.Transfer, applied bool, err error) error {
	t.Changes = append([]*pb.Change{}, t.Changes...)
	return a.print(struct {
		Session   string    `json:"session"`
		Workspace string    `json:"workspace"`
		Applied   bool      `json:"applied"`
		Error     *pb.Error `json:"error,omitempty"`
		client.Transfer
	}{t.Workspace.GetSession(), t.Workspace.GetPath(), applied, protocol.AsRefusal(err), t})
}

func (a *app) showTransfer(verb string, t *client.Transfer, o client.TransferOptions, err error) {
	if t.Finished {
		a.note("an interrupted pull was finished first")
	}
	for _, path := range t.Left {
		a.note("that pull left %s alone: it has been changed here since", text.Line(path))
	}
	if t.Replaced != "" {
		defer a.note("what the pull replaced or deleted is kept in %s", t.Replaced)
	}
	for _, path := range t.Skipped {
		a.note("%s is left out: it is no file, directory or link", text.Line(path))
	}
	for _, path := range t.Denied {
		a.note("%s is left out: the policy denies it", text.Line(path))
	}
	if len(t.Excluded) > len(o.Exclude) {
		a.note("excluded, as an earlier push asked: %s", text.Line(strings.Join(t.Excluded, " ")))
	}
	if err != nil {
		return
	}
	if len(t.Changes) == 0 {
		a.say("Nothing to %s.", verb)
		return
	}
	if verb == "pull" || o.DryRun || o.Force || o.Reset {
		a.listChanges(t.Changes, o.DryRun)
	}
	if o.DryRun {
		a.say("%s. This was a dry run.", review.Impact(t.Impact))
		return
	}
	a.say("%s. The %s moved %s.", review.Impact(t.Impact), verb, text.Bytes(t.Bytes))
}

// listChanges prints a transfer's changes: all, or else the first few, with losses and links first.
func (a *app) listChanges(changes []*pb.Change, all bool) {
	const most = 40
	shown := changes
	if !all && len(changes) > most {
		rank := func(c *pb.Change) int {
			return slices.Index([]bool{c.Kind == pb.KindSymlink, c.Op == pb.OpDeleted, c.Op == pb.OpModified, true}, true)
		}
		shown = slices.SortedStableFunc(slices.Values(changes), func(x, y *pb.Change) int { return rank(x) - rank(y) })[:most]
	}
	printer := show.New(a.stdout)
	for _, c := range shown {
		printer.Change(c)
	}
	if len(shown) < len(changes) {
		a.say("  and %d more", len(changes)-len(shown))
	}
}

// progressLine rewrites one line on a terminal, and elsewhere adds a line now and then.
type progressLine struct {
	*app
	fine, coarse int64
	drawn        bool
}

// show prints the line whenever a counter moves on: the fine one on a terminal, the coarse one in a log. Both start at 0.
func (p *progressLine) show(line string, fine, coarse int64) {
	if fine != p.fine && show.Terminal(p.stderr) {
		_, _ = fmt.Fprint(p.stderr, "\r\x1b[Kairlock: "+line)
		p.drawn = true
	} else if coarse != p.coarse {
		p.note("%s", line)
	}
	p.fine, p.coarse = fine, coarse
}

func (p *progressLine) clear() {
	if p.drawn {
		_, _ = fmt.Fprint(p.stderr, "\r\x1b[K")
	}
}

func newWorkspaceCommand(a *app) *cobra.Command {
	list := command("list", "List the sessions that have a workspace of their own", "airlock workspace list")
	drop := command("drop SESSION", "End a session, and remove its files", "airlock workspace drop work")
	return parent("workspace", "List and remove sessions' own workspaces",
		a.asOwnAgent(list, func(ctx context.Context, c *client.Client, _ []string) error {
			all, err := c.Workspaces(ctx)
			if err != nil {
				return err
			}
			return printEach(a, all, func(w *pb.Workspace) {
				a.say("%-32s %-16s last used %s", text.Line(w.Session), text.Line(w.Path), w.UsedAt.AsTime().Local().Format(time.DateTime))
			})
		}),
		a.asOwnAgent(drop, func(ctx context.Context, c *client.Client, args []string) error {
			if err := c.Workspace(args[0]).Drop(ctx); err != nil {
				return err
			}
			return render(a, &pb.Workspace{Session: args[0]}, func(w *pb.Workspace) { a.note("dropped %s", text.Line(w.Session)) })
		}))
}
