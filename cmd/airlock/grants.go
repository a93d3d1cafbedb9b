package main

import (
	"context"
	"math"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/airlock/airlock/internal/show"
	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/producer/client"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func init() { register(newGrantsCommand) }

func newGrantsCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "grants", Short: "List the approvals that are remembered", Args: knownCommand, SuggestionsMinimumDistance: 2,
		Example: "  airlock approve --remember always 01J…\n  airlock grants\n  airlock grants revoke 01J…",
	}
	cmd.AddCommand(newRevokeCommand(a))
	return a.following(cmd, func(ctx context.Context, c *client.Client, _ []string) error {
		grants, err := c.Grants(ctx)
		switch {
		case err != nil:
			return err
		case a.json:
			return printEach(a, grants, nil)
		case len(grants) == 0:
			a.note("there are no grants; 'airlock approve --remember' makes them")
		default:
			show.New(a.stdout).Grants(grants)
		}
		return nil
	})
}

func newRevokeCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "revoke ID...", Short: "End grants, so that their effects need approval again", Args: takes(1, math.MaxInt),
		Example: "  airlock grants revoke 01J…",
	}
	a.following(cmd, func(ctx context.Context, c *client.Client, ids []string) error {
		for _, id := range ids {
			revoked, err := c.Revoke(ctx, id)
			if err == nil {
				err = printEach(a, []*pb.Grant{revoked}, func(g *pb.Grant) { a.say("%s: revoked %s", g.Id, text.Line(g.Effect.GetDescription())) })
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
	cmd.ValidArgsFunction = cobra.NoFileCompletions // its ids are not those of jobs
	return cmd
}

// tellGrants says what approving the jobs has granted.
func (a *app) tellGrants(ctx context.Context, c *client.Client, ids []string) {
	grants, _ := c.Grants(ctx) // the approval stands either way
	for _, g := range grants {
		if slices.ContainsFunc(ids, func(id string) bool { return strings.EqualFold(id, g.JobId) }) {
			a.note("remembered for %s (%s): %s; 'airlock grants revoke %s' ends that", g.Agent, show.Scope(g), text.Line(g.Effect.GetDescription()), g.Id)
		}
	}
}
