package main

import (
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/airlock/airlock/internal/show"
	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/producer/client"
)

func newGrantsCommand(a *app) *cobra.Command {
	cmd := command("grants", "List the approvals that are remembered",
		"airlock approve --remember always 01J…", "airlock grants", "airlock grants revoke 01J…")
	cmd.Args, cmd.SuggestionsMinimumDistance = knownCommand, 2
	cmd.AddCommand(newRevokeCommand(a))
	return a.following(cmd, func(ctx context.Context, c *client.Client, _ []string) error {
		grants, err := c.Grants(ctx)
		if err != nil {
			return err
		}
		return printTable(a, grants, show.New(a.stdout).Grants, "there are no grants; 'airlock approve --remember' makes them")
	})
}

func newRevokeCommand(a *app) *cobra.Command {
	cmd := command("revoke ID...", "End grants, so that their effects need approval again", "airlock grants revoke 01J…")
	a.following(cmd, func(ctx context.Context, c *client.Client, ids []string) error {
		for _, id := range ids {
			revoked, err := c.Revoke(ctx, id)
			if err == nil {
				err = a.report(revoked, "%s: revoked %s", revoked.Id, text.Line(revoked.Effect.GetDescription()))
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
