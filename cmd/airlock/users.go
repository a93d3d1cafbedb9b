package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/airlock/airlock/internal/config"
	"github.com/airlock/airlock/internal/node"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/registry"
	"github.com/airlock/airlock/internal/text"
)

func init() { register(newUserCommand) }

// operating makes a command that runs with the operator's credentials.
func (a *app) operating(cmd *cobra.Command, run func(ctx context.Context, n *node.Node, args []string) error) *cobra.Command {
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return a.asOperator(cmd.Context(), func(n *node.Node) error { return run(cmd.Context(), n, args) })
	}
	return cmd
}

func newUserCommand(a *app) *cobra.Command {
	return parent("user", "Add, list and revoke agents, reviewers and auditors",
		newUserAddCommand(a),
		a.operating(&cobra.Command{Use: "list", Short: "List the users", Args: cobra.NoArgs, Example: "  airlock user list"}, a.listUsers),
		a.changeUser("revoke", "End a user's access for good", a.revokeUser),
		a.changeUser("resume", "Let an agent run again after the circuit breaker paused it", func(ctx context.Context, n *node.Node, name string) error {
			return n.Registry.Resume(ctx, name)
		}))
}

func newUserAddCommand(a *app) *cobra.Command {
	var role string
	cmd := &cobra.Command{
		Use: "add NAME", Short: "Add a user, and print its credential once", Args: takes(1, 1),
		Example: "  airlock user add tidy-bot --role agent\n  airlock user add second-reviewer --role reviewer --json",
	}
	cmd.Flags().StringVar(&role, "role", registry.Agent, "agent, reviewer or auditor")
	return a.operating(cmd, func(ctx context.Context, n *node.Node, args []string) error {
		token, err := n.Registry.AddUser(ctx, args[0], role)
		if err != nil {
			return err
		}
		user := struct {
			Name              string `json:"name"`
			Role              string `json:"role"`
			NATSURL           string `json:"nats_url"`
			InboxPrefix       string `json:"inbox_prefix"`
			ClickHouseURL     string `json:"clickhouse_url,omitempty"`
			ClickHouseHTTPURL string `json:"clickhouse_http_url,omitempty"`
			CAFile            string `json:"ca_file,omitempty"`
			APIKey            string `json:"api_key"`
		}{args[0], role, config.WithLogin(cmp.Or(n.Config.NATS.PublicURL, n.Config.NATS.URL), args[0], token), protocol.InboxPrefix(args[0]), "", "", n.Config.OwnCAFile(), ""}
		user.APIKey = registry.APIKey(user.Name, token)
		if role == registry.Auditor {
			// The token is shown only now, so this must not fail the command.
			if user.ClickHouseURL, user.ClickHouseHTTPURL, err = n.AddAuditLogin(ctx, user.Name); err != nil {
				a.note("warning: %s can read the audit only in the console, since ClickHouse made no login: %s", user.Name, text.Line(err.Error()))
			}
		}
		if a.json {
			return a.print(user)
		}
		a.say("name            %s\nrole            %s\nnats_url        %s\ninbox_prefix    %s", user.Name, user.Role, user.NATSURL, user.InboxPrefix)
		if role == registry.Agent {
			a.say("api_key         %s", user.APIKey)
		}
		if user.CAFile != "" {
			a.say("ca_file         %s", user.CAFile)
		}
		if user.ClickHouseURL != "" {
			a.say("clickhouse_url  %s", user.ClickHouseURL)
		}
		if user.ClickHouseHTTPURL != "" {
			a.say("clickhouse_http_url  %s", user.ClickHouseHTTPURL)
		}
		a.note("the token is shown only now; with %s set to nats_url, the CLI acts as this user", urlVariable)
		return nil
	})
}

// revokeUser can be repeated, to finish what a server's outage left undone.
func (a *app) revokeUser(ctx context.Context, n *node.Node, name string) error {
	if err := n.Registry.Revoke(ctx, name); err != nil {
		return err
	}
	var left error
	if err := n.Bus.Disconnect(ctx, name); err != nil {
		left = fmt.Errorf("its connections to NATS may still be open: %w", err)
	}
	account, err := n.Registry.Account(ctx, name)
	if err == nil && account.Role == registry.Auditor {
		var existed bool
		if existed, err = n.DropAuditLogin(ctx, name); err == nil && !existed {
			a.note("%s has no login of its own to ClickHouse; if it was given that of clickhouse.reader_url, change that password", name)
		}
	}
	if err != nil {
		left = errors.Join(left, fmt.Errorf("a login of its own to ClickHouse would still work: %w", err))
	}
	if left != nil {
		return fmt.Errorf("%s is revoked, but %w\nmend that, and revoke it again", name, left)
	}
	return nil
}

type userRow struct {
	Name       string  `json:"name"`
	Role       string  `json:"role"`
	State      string  `json:"state"`
	HasPolicy  bool    `json:"has_policy"`
	SpentToday float64 `json:"spent_today"`
}

func rowOf(account registry.Account) userRow {
	row := userRow{account.Name, account.Role, "active", len(account.Policy) > 0, account.SpentOn(time.Now())}
	switch {
	case account.Revoked:
		row.State = "revoked"
	case account.Paused != "":
		row.State = "paused"
	}
	return row
}

func (a *app) printUsers(accounts ...registry.Account) error {
	rows := make([]userRow, len(accounts))
	for i, account := range accounts {
		rows[i] = rowOf(account)
	}
	return printEach(a, rows, func(row userRow) { a.say("%-24s %-9s %s", row.Name, row.Role, row.State) })
}

func (a *app) listUsers(ctx context.Context, n *node.Node, _ []string) error {
	accounts, err := n.Registry.Accounts(ctx)
	if err != nil {
		return err
	}
	return a.printUsers(accounts...)
}

func (a *app) changeUser(verb, short string, change func(context.Context, *node.Node, string) error) *cobra.Command {
	cmd := &cobra.Command{Use: verb + " NAME", Short: short, Args: takes(1, 1), Example: "  airlock user " + verb + " tidy-bot"}
	return a.operating(cmd, func(ctx context.Context, n *node.Node, args []string) error {
		if err := change(ctx, n, args[0]); err != nil {
			return err
		}
		account, err := n.Registry.Account(ctx, args[0])
		if err != nil {
			return err
		}
		return a.printUsers(account)
	})
}
