package main

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"

	"github.com/spf13/cobra"

	"github.com/airlock/airlock/internal/policy"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/review"
	"github.com/airlock/airlock/internal/show"
	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/producer/client"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// selection narrows the waiting jobs.
type selection struct{ agent, session string }

func (s *selection) addFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&s.agent, "agent", "", "only the waiting jobs of the agent with this `name`")
	cmd.Flags().StringVar(&s.session, "session", "", "only the waiting jobs of the session with this `name`")
}

func (s *selection) pending(ctx context.Context, c *client.Client) ([]*pb.Result, error) {
	waiting, err := c.Pending(ctx)
	return slices.DeleteFunc(waiting, func(r *pb.Result) bool {
		return s.agent != "" && r.Agent != s.agent || s.session != "" && r.GetSession() != s.session
	}), err
}

// decideEach acts on each job and prints its outcome. It fails if any was refused or did not take effect.
func (a *app) decideEach(ids []string, decide func(id string) (*pb.Result, error)) (failed error) {
	for _, id := range ids {
		if r, err := decide(id); err != nil {
			failed = a.printRefusal(id, err)
		} else {
			failed = cmp.Or(a.printOutcomes(r), failed)
		}
	}
	return failed
}

func (a *app) printRefusal(id string, err error) error {
	a.note("%s", text.Line(err.Error()))
	if refusal := protocol.AsRefusal(err); a.json {
		r := &pb.Result{Id: text.Line(id), Status: pb.StatusInvalid, ChangeStatus: pb.ChangeNone, Error: refusal, Message: refusal.Message}
		_ = a.print(r) // it fails anyway
	}
	return &exitError{code: 1}
}

func (a *app) printOutcomes(results ...*pb.Result) error {
	err := printEach(a, results, func(r *pb.Result) {
		a.say("%s: %s", r.Id, text.Line(r.Message))
		a.hintSecondPerson(r)
	})
	if err == nil && slices.ContainsFunc(results, func(r *pb.Result) bool { return r.Error != nil }) {
		return &exitError{code: 1}
	}
	return err
}

// printTogether prints the outcomes of jobs that were decided in one call. A refusal applies to them all.
func (a *app) printTogether(results []*pb.Result, refusal error) error {
	if refusal != nil {
		return a.printRefusal("", refusal)
	}
	return a.printOutcomes(results...)
}

func (a *app) hintSecondPerson(r *pb.Result) {
	switch approval := r.Approval; {
	case r.Status != pb.StatusAwaitingApproval || len(approval.GetApprovers()) != 1:
	case approval.Gate == policy.GateConfirm:
		a.note("it is %s; if you are sure, run 'airlock approve --confirm %s'", r.Tier, r.Id)
	case approval.Required > 1:
		a.note("another reviewer must approve it too. %s", protocol.LoneReviewer)
	}
}

func newApproveCommand(a *app) *cobra.Command {
	var digest, upTo string
	var options client.ApproveOptions
	var batch bool
	var pick selection
	cmd := command("approve ID...", "Approve jobs, and wait for the outcome",
		"airlock approve 01J…", "airlock approve --digest sha256:… 01J…", "airlock approve --remember session 01J…",
		"airlock diff --session work", "airlock approve --batch --session work --up-to 01J…")
	cmd.Long = `Approve jobs, and wait for the outcome. Their changes are applied whole or not at
all. The exit code is 1 after a refusal or a conflict. With --batch, approve every
waiting job whose gate is "batch" (by default, the tier medium); graver ones must
be named.`
	cmd.Flags().StringVar(&digest, "digest", "", "refuse unless the job still waits with this `digest`")
	cmd.Flags().StringVarP(&options.Comment, "comment", "m", "", "`words` for the audit")
	cmd.Flags().StringVar(&options.Remember, "remember", "", "also grant the job's effects, for the `scope` session or always; see 'airlock grants'")
	cmd.Flags().BoolVar(&options.Confirm, "confirm", false, "confirm your own earlier approval, where the gate is \"confirm\"")
	cmd.Flags().BoolVar(&batch, "batch", false, "approve the waiting jobs that may be approved together")
	cmd.Flags().StringVar(&upTo, "up-to", "", "with --batch, leave the jobs sent after the one with this `id`")
	cmd.MarkFlagsMutuallyExclusive("batch", "digest")
	cmd.MarkFlagsMutuallyExclusive("batch", "confirm")
	cmd.MarkFlagsMutuallyExclusive("batch", "remember")
	pick.addFlags(cmd)
	cmd.Args = func(_ *cobra.Command, ids []string) error {
		switch {
		case batch == (len(ids) > 0):
			return errors.New("name the jobs to approve, which 'airlock pending' lists, or use --batch")
		case digest != "" && len(ids) > 1:
			return errors.New("--digest is that of one job; name only that one")
		case !batch && (upTo != "" || pick != selection{}):
			return errors.New("--agent, --session and --up-to narrow --batch, and not the jobs that you name")
		}
		return nil
	}
	return a.following(cmd, func(ctx context.Context, c *client.Client, ids []string) error {
		if options.Remember != "" {
			defer a.tellGrants(ctx, c, ids)
		}
		if len(ids) == 1 {
			return a.decideEach(ids, func(id string) (*pb.Result, error) { return c.ApproveWith(ctx, id, digest, options) })
		} else if !batch {
			return a.approveAll(ctx, c, ids, nil, options)
		}
		waiting, err := pick.pending(ctx, c)
		if err != nil {
			return err
		}
		if upTo != "" {
			last, err := c.Show(ctx, upTo)
			if err != nil {
				return err
			}
			waiting = slices.DeleteFunc(waiting, func(r *pb.Result) bool { return r.Id > last.Id })
		}
		if waiting = slices.DeleteFunc(waiting, func(r *pb.Result) bool { return !show.Batchable(r) }); len(waiting) == 0 {
			a.note("no waiting job may be approved in a batch")
		} else if len(waiting) > protocol.MaxBatch {
			waiting = waiting[:protocol.MaxBatch]
			defer a.note("a batch has at most %d jobs, so the newer ones still wait; run this again for them", protocol.MaxBatch)
		}
		return a.approveSeen(ctx, c, waiting, options)
	})
}

// approveSeen approves jobs by the digests that were listed, so that a job which has changed since is refused.
func (a *app) approveSeen(ctx context.Context, c *client.Client, seen []*pb.Result, options client.ApproveOptions) error {
	var digests []string
	for _, r := range seen {
		digests = append(digests, r.Approval.GetDigest())
	}
	return a.approveAll(ctx, c, show.IDs(seen), digests, options)
}

// approveAll approves jobs as one, and ends with the net impact of what was applied.
func (a *app) approveAll(ctx context.Context, c *client.Client, ids, digests []string, options client.ApproveOptions) error {
	results, err := c.ApproveAllWith(ctx, ids, digests, options)
	failed := a.printTogether(results, err)
	applied := show.IDs(slices.DeleteFunc(results, func(r *pb.Result) bool { return r.ChangeStatus != pb.ChangeApplied }))
	if len(applied) < 2 || a.json {
		return failed
	}
	slices.Sort(applied)
	if impact, err := c.Impact(ctx, applied...); err == nil { // the jobs may be of several pools, or no longer kept
		a.say("%s applied. %s, in all.", text.Count(int64(len(applied)), "job"), review.Impact(impact))
	}
	return failed
}

func newRejectCommand(a *app) *cobra.Command {
	var comment string
	cmd := command("reject ID...", "Reject jobs; in a session, the later held jobs go with them",
		`airlock reject 01J… -m "keep old_project/notes"`)
	cmd.Flags().StringVarP(&comment, "comment", "m", "", "`words` for the agent")
	return a.following(cmd, func(ctx context.Context, c *client.Client, ids []string) error { return a.reject(ctx, c, ids, comment) })
}

// newestFirst orders jobs for ending them, since ending one of a chain ends those after it.
func newestFirst(ids []string) []string {
	slices.Sort(ids)
	slices.Reverse(ids)
	return ids
}

func (a *app) reject(ctx context.Context, c *client.Client, ids []string, comment string) error {
	return a.decideEach(newestFirst(ids), func(id string) (*pb.Result, error) { return c.Reject(ctx, id, comment) })
}

func newUndoCommand(a *app) *cobra.Command {
	var options client.UndoOptions
	cmd := command("undo ID...", "Restore what applied jobs changed, as one transaction",
		"airlock undo 01J…", "airlock undo --path src/main.go 01J…", "airlock undo --force 01J…", "airlock undo --displaced 01J…")
	cmd.Flags().StringVar(&options.Path, "path", "", "only this `path`, absolute or from the job's workspace")
	cmd.Flags().BoolVar(&options.Force, "force", false, "go over later changes, and set them aside")
	cmd.Flags().BoolVar(&options.Displaced, "displaced", false, "bring back what the job's last undo set aside")
	return a.following(cmd, func(ctx context.Context, c *client.Client, ids []string) error {
		if options.Path == "" && cmd.Flags().Changed("path") {
			return errors.New("--path is empty; name a path, or leave the flag out to undo the whole job")
		}
		options.Path = text.Path(options.Path)
		if len(ids) > 1 {
			return a.printTogether(c.UndoAll(ctx, ids, options))
		}
		return a.decideEach(ids, func(id string) (*pb.Result, error) { return c.UndoWith(ctx, id, options) })
	})
}

func newCancelCommand(a *app) *cobra.Command {
	var agent, session string
	cmd := command("cancel ID...", "End jobs that are queued, running or held", "airlock cancel 01J…", "airlock cancel --session work")
	cmd.Flags().StringVar(&session, "session", "", "end the queued, running and background jobs of the session with this `name`")
	cmd.Flags().StringVar(&agent, "agent", "", "the `name` of that session's agent, if several have one")
	cmd.Args = func(cmd *cobra.Command, ids []string) error {
		if session+agent != "" && (session == "" || len(ids) > 0) {
			return errors.New("give either the ids of jobs, or --session and perhaps --agent")
		} else if session != "" {
			return nil
		}
		return takes(1, math.MaxInt)(cmd, ids)
	}
	return a.following(cmd, func(ctx context.Context, c *client.Client, ids []string) error {
		if session != "" {
			ended, err := c.EndSession(ctx, agent, session)
			if err == nil && len(ended) == 0 && !a.json {
				a.note("no job is queued or running in the session %s", text.Line(session))
			}
			return errors.Join(err, printEach(a, ended, func(r *pb.Result) { a.say("%s: %s", r.Id, text.Line(r.Message)) }))
		}
		return a.decideEach(newestFirst(ids), func(id string) (*pb.Result, error) { return c.Cancel(ctx, id) })
	})
}

func newReviewCommand(a *app) *cobra.Command {
	var pick selection
	cmd := command("review", "Go through the waiting jobs, and decide on each",
		"airlock review", "airlock review --watch", "airlock review --session work")
	cmd.Long = `Show each waiting job's action, reason and impact, and ask. Jobs of the tier
medium come in batches, with one combined diff. Answer y, n (words after it reach
the agent), details, skip or quit.`
	pick.addFlags(cmd)
	stay := cmd.Flags().Bool("watch", false, "stay for later jobs and refused hosts; a request that needs approval then waits for you")
	return a.following(cmd, func(ctx context.Context, c *client.Client, _ []string) error {
		if *stay {
			return a.reviewAndStay(ctx, c, pick)
		}
		return a.review(ctx, c, pick, nil)
	})
}

// review asks about each waiting job. When none is left it ends, unless idle is set and returns true.
func (a *app) review(ctx context.Context, c *client.Client, pick selection, idle func(*show.Prompt) bool) (failed error) {
	questions := a.stdout
	if a.json {
		questions = a.stderr
	}
	prompt, asked := show.NewPrompt(c, a.stdin, questions), map[string]bool{}
	key := func(r *pb.Result) string { return r.Id + r.Approval.GetDigest() }
	for {
		// Each decision can end or change other jobs, so the list is read afresh.
		waiting, err := pick.pending(ctx, c)
		if err != nil {
			return err
		}
		batches := show.Batches(slices.DeleteFunc(waiting, func(r *pb.Result) bool { return asked[key(r)] }), c.User())
		switch {
		case len(batches) > 0:
		case idle == nil:
			a.note("nothing more waits for your approval")
			return failed
		case idle(prompt):
			continue
		default:
			return nil
		}
		for _, r := range batches[0] {
			asked[key(r)] = true
		}
		switch answer, comment := prompt.Ask(ctx, batches[0]); answer {
		case show.Yes:
			if held := batches[0][0]; held.Approval.GetGate() == policy.GateConfirm {
				err = a.decideEach([]string{held.Id}, func(string) (*pb.Result, error) { return approveAsked(ctx, c, prompt, held, comment) })
			} else {
				err = a.approveSeen(ctx, c, batches[0], client.ApproveOptions{Comment: comment})
			}
		case show.No:
			err = a.reject(ctx, c, show.IDs(batches[0]), comment)
		case show.Quit:
			return failed
		}
		failed = cmp.Or(err, failed)
	}
}

// approveAsked approves a job that a person has said yes to, and asks for the second step if its gate has one.
func approveAsked(ctx context.Context, c *client.Client, prompt *show.Prompt, held *pb.Result, comment string) (r *pb.Result, err error) {
	if r = held; !show.Unconfirmed(r, c.User()) {
		r, err = c.Approve(ctx, held.Id, held.Approval.Digest, comment)
	}
	if !show.Unconfirmed(r, c.User()) || !prompt.Confirm(ctx, r) {
		return r, err
	}
	return c.ApproveWith(ctx, held.Id, held.Approval.Digest, client.ApproveOptions{Confirm: true})
}

// askOwner asks the home's owner, as a reviewer, about a held job that they have just sent.
func (a *app) askOwner(ctx context.Context, held *pb.Result, guard *show.Guard) (*pb.Result, error) {
	c, err := a.asReviewer(ctx)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	prompt := show.NewPrompt(c, a.stdin, a.stderr)
	for {
		guard.Restore(a.stdin, a.stderr)
		switch answer, comment := prompt.Ask(ctx, []*pb.Result{held}); answer {
		case show.No:
			return c.Reject(ctx, held.Id, comment)
		case show.Yes:
			r, err := approveAsked(ctx, c, prompt, held, comment)
			if err != nil {
				return nil, err
			}
			if !ranAgain(held, r) {
				a.hintSecondPerson(r)
				return r, nil
			}
			if err := a.guarded(guard).printOutput(ctx, c, r); err != nil || r.Status != pb.StatusAwaitingApproval {
				return r, err
			}
			held = r
		default:
			return held, nil
		}
	}
}

// guarded returns the app with its streams watched, for printing a job's output before a prompt.
func (a *app) guarded(guard *show.Guard) *app {
	watched := *a
	watched.stdout, watched.stderr = guard.Watch(a.stdout), guard.Watch(a.stderr)
	return &watched
}
