package main

import (
	"cmp"
	"context"
	"os"
	"time"

	"github.com/airlock/airlock/internal/node"
	"github.com/airlock/airlock/internal/policy"
	"github.com/airlock/airlock/internal/show"
	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/producer/client"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// reviewAndStay is `review --watch`: it also asks about the jobs that come to wait later, and about each
// host that a job is refused, once.
func (a *app) reviewAndStay(ctx context.Context, c *client.Client, pick selection) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	agent, refused := cmp.Or(pick.agent, "*"), make(chan *pb.Result, 64)
	stop, err := c.Results(agent, func(r *pb.Result) {
		if len(show.Unlisted(r)) > 0 && !r.Active() && len(refused) < cap(refused) && (pick.session == "" || r.GetSession() == pick.session) {
			refused <- r
		}
	})
	if err != nil {
		return err
	}
	defer stop()
	go c.Attend(ctx, agent, func([]*pb.Result) {})
	a.note("watching; Ctrl-C ends it")
	offered := map[string]bool{}
	return a.review(ctx, c, pick, func(prompt *show.Prompt) bool {
		select {
		case r := <-refused:
			a.offerHosts(ctx, prompt, r, offered)
		case <-time.After(500 * time.Millisecond):
		case <-ctx.Done():
		}
		return ctx.Err() == nil
	})
}

// offerHosts asks the operator about each host that a job was refused, and tells anyone else the command.
func (a *app) offerHosts(ctx context.Context, prompt *show.Prompt, r *pb.Result, offered map[string]bool) {
	for _, entry := range show.Unlisted(r) {
		command := text.Line(policy.AllowCommand(r.Agent, entry))
		switch {
		case offered[command]:
		case os.Getenv(urlVariable) != "":
			a.note("%s was refused %s; the operator can allow it with '%s'", r.Agent, text.Line(entry), command)
		case prompt.Offer(ctx, r, entry):
			err := a.asOperator(ctx, func(n *node.Node) error {
				_, err := allowHosts(ctx, n, r.Agent, []string{entry}, false)
				return err
			})
			if err != nil {
				a.note("%s", text.Line(err.Error()))
			} else {
				a.note("%s may read from %s when the command is sent again", r.Agent, text.Line(entry))
			}
		}
		offered[command] = true
	}
}

// announceWaiting prints each network request that waits for approval, for a reviewer who only watches activity.
func (a *app) announceWaiting(ctx context.Context, c *client.Client, agent string) {
	told := map[string]bool{}
	c.Attend(ctx, agent, func(waiting []*pb.Result) {
		for _, r := range waiting {
			// A job that has ended has an exit code.
			if digest := r.Approval.GetDigest(); r.ExitCode == nil && !told[r.Id+digest] && (agent == "*" || r.Agent == agent) {
				told[r.Id+digest] = true
				a.note("%s: %s Decide with 'airlock approve %s', or 'airlock reject'.", r.Agent, text.Line(r.Message), r.Id)
			}
		}
	})
}
