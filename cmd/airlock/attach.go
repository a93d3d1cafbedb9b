package main

import (
	"cmp"
	"context"
	"errors"
	"os"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/airlock/airlock/internal/job"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/show"
	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/producer/client"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// maxReplay is how much of a job's earlier output attach shows again.
const maxReplay = 256 << 10

func newAttachCommand(a *app) *cobra.Command {
	cmd := command("attach ID", "Join a running job's terminal", "airlock attach 01J…")
	cmd.Long = `Show a job's latest output and follow it. If it takes live input, as after
'airlock run --tty', what you type goes to it, and is on record. Only its agent
and the home's owner can type; anyone else watches.

` + show.DetachKeys + ` leaves the job running, as Ctrl-C does if it has no terminal or you only
watch. If it ends first, the exit code is as for run.`
	return a.following(cmd, func(ctx context.Context, c *client.Client, args []string) error { return a.attach(ctx, c, args[0]) })
}

func (a *app) attach(ctx context.Context, c *client.Client, id string) error {
	r, err := c.Show(ctx, id)
	if err != nil {
		return err
	}
	q, errRequest := c.Request(ctx, r.Id)
	written, errWritten := c.Written(ctx, r.Id)
	if err := errors.Join(errRequest, errWritten); err != nil {
		return err
	}
	takesInput := protocol.Interactive(q) && r.Active()
	if takesInput && os.Getenv(urlVariable) == "" {
		if c, err = a.asAgent(ctx, r.Agent); err != nil {
			return err
		}
		defer c.Close()
	}
	t := terminal{app: a, client: c, id: r.Id, tty: q.Tty, types: takesInput && c.User() == r.Agent}
	t.from = client.Offsets{Stdout: max(written.Stdout-maxReplay, 0), Stderr: max(written.Stderr-maxReplay, 0)}
	t.replay = written.Stdout - t.from.Stdout
	if t.types && t.tty {
		var stop func()
		ctx, stop = signal.NotifyContext(context.WithoutCancel(ctx), syscall.SIGTERM, syscall.SIGHUP)
		defer stop()
	} else if takesInput && !t.types {
		a.note("only %s can type into this job, so you are watching", r.Agent)
	}
	return a.stayWith(ctx, t, r, 0, q.Session != "" && !q.ShellStateOnly && !job.HasOwnSession(&record.Job{Request: q, Result: r}))
}

// runInTerminal is `run --tty`. The job is not tied to this process, so that a lost connection loses no work.
func (a *app) runInTerminal(ctx context.Context, agent *client.Client, q *pb.Request, wait time.Duration) error {
	r, err := a.startInTerminal(ctx, agent, q)
	if err != nil {
		return err
	}
	ctx, leave := signal.NotifyContext(context.WithoutCancel(ctx), syscall.SIGHUP)
	defer leave()
	terminated := make(chan os.Signal, 1)
	signal.Notify(terminated, syscall.SIGTERM)
	go func() {
		<-terminated
		time.AfterFunc(2*time.Second, leave) // a shell ignores it
		_ = agent.Signal(ctx, r.Id, "TERM")  // it may have ended
	}()
	t := terminal{app: a, client: agent, id: r.Id, tty: true, types: true, started: true}
	if a.mayAsk(q, wait) {
		t.guard = &show.Guard{}
	}
	return a.stayWith(ctx, t, r, wait, q.Session != "" && !q.ShellStateOnly)
}

// stayWith uses a job's terminal until the job settles or the user leaves, and says what became of its changes.
func (a *app) stayWith(ctx context.Context, t terminal, r *pb.Result, wait time.Duration, inSession bool) error {
	var checkpoints sync.Map // by id
	stop, err := t.client.Results(r.Agent, func(other *pb.Result) {
		if other.GetCheckpoint() && other.GetParent() == t.id {
			checkpoints.Store(other.Id, other)
		}
	})
	if err != nil {
		return err
	}
	defer stop()
	ended, err := t.follow(ctx, r)
	if err != nil {
		return a.left(ctx, r, err)
	}
	// From here on Ctrl-C is for this process again.
	ctx, stopWaiting := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stopWaiting()
	ended, held, err := a.awaitWithCheckpoints(ctx, t.client, ended, wait)
	if err != nil {
		return err
	}
	if t.guard != nil {
		all := append(held, ended)
		if err := a.askInTurn(ctx, t.client, all, t.guard); err != nil {
			return err
		}
		ended, held = all[len(held)], all[:len(held)]
	}
	for _, checkpoint := range held {
		checkpoints.Store(checkpoint.Id, checkpoint)
	}
	code := a.tellCheckpoints(&checkpoints, inSession)
	return cmp.Or(a.finish(ended, inSession), exitWith(code))
}

// askInTurn asks the owner about each job of a chain that still waits, until one is left waiting. It updates them all.
func (a *app) askInTurn(ctx context.Context, agent *client.Client, chain []*pb.Result, guard *show.Guard) (err error) {
	for i, r := range chain {
		if i > 0 && r.Status == pb.StatusAwaitingApproval { // it may have fallen with an earlier one
			r, err = agent.Show(ctx, r.Id)
		}
		if err == nil && r.Status == pb.StatusAwaitingApproval {
			r, err = a.askOwner(ctx, r, guard)
		}
		chain[i] = r
		if err != nil || r.Status == pb.StatusAwaitingApproval {
			return err
		}
	}
	return nil
}

// left tells a user who has left a running job how to come back to it.
func (a *app) left(ctx context.Context, r *pb.Result, why error) error {
	if r.Id != "" {
		a.note("left job %s; join it with 'airlock attach %[1]s', or end it with 'airlock cancel %[1]s'", r.Id)
	}
	switch {
	case ctx.Err() != nil:
		return &exitError{code: 130}
	case !errors.Is(why, errDetached):
		return why
	case a.json:
		return a.print(r)
	}
	return nil
}

// awaitWithCheckpoints waits for decisions on a job and its held checkpoints, for wait in all. It returns their latest results.
func (a *app) awaitWithCheckpoints(ctx context.Context, c *client.Client, r *pb.Result, wait time.Duration) (_ *pb.Result, held []*pb.Result, err error) {
	if held, err = c.Pending(ctx); err != nil {
		return nil, nil, err
	}
	held = slices.DeleteFunc(held, func(other *pb.Result) bool { return !other.GetCheckpoint() || other.GetParent() != r.Id })
	slices.SortFunc(held, func(a, b *pb.Result) int { return strings.Compare(a.Id, b.Id) })
	all, deadline := append(held, r), time.Now().Add(wait)
	for i := range all {
		if all[i], err = a.awaitApproval(ctx, c, all[i], min(wait, max(time.Until(deadline), time.Millisecond))); err != nil {
			return nil, nil, err
		}
	}
	return all[len(held)], all[:len(held)], nil
}

// tellCheckpoints counts the applied checkpoints and names the others. It returns the exit code that the others call for.
func (a *app) tellCheckpoints(byID *sync.Map, inSession bool) (code int) {
	var applied []string
	byID.Range(func(_, value any) bool {
		switch r := value.(*pb.Result); {
		case r.ChangeStatus == pb.ChangeApplied:
			applied = append(applied, r.Id)
		case r.ChangeStatus != pb.ChangeNone:
			a.note("checkpoint %s: %s", r.Id, text.Line(r.Message))
			code = max(code, show.ExitCode(r, inSession))
		}
		return true
	})
	if len(applied) > 0 && !a.json {
		a.note("applied %s while it ran; 'airlock rewind %s' undoes all from the first on", text.Count(int64(len(applied)), "checkpoint"), slices.Min(applied))
	}
	return code
}

// mayAsk reports whether the owner sits at this terminal, and the request leaves its review to them.
func (a *app) mayAsk(q *pb.Request, wait time.Duration) bool {
	return wait == 0 && q.Session == "" && !a.json && os.Getenv(urlVariable) == "" && show.Terminal(a.stdin) && show.Terminal(a.stderr)
}
