package main

import (
	"cmp"
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/airlock/airlock/internal/config"
	"github.com/airlock/airlock/internal/node"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/registry"
	"github.com/airlock/airlock/internal/text"
)

func newUserCommand(a *app) *cobra.Command {
	return parent("user", "Add, list and revoke agents, reviewers and auditors",
		newUserAddCommand(a),
		a.operating(command("list", "List the users", "airlock user list"), a.listUsers),
		a.changeUser("revoke", "End a user's access for good", a.revokeUser),
		a.changeUser("resume", "Let an agent run again after the circuit breaker paused it", func(ctx context.Context, n *node.Node, name string) error {
			return n.Registry.Resume(ctx, name)
		}))
}

func newUserAddCommand(a *app) *cobra.Command {
	var role string
	cmd := command("add NAME", "Add a user, and print its credential once",
		"airlock user add tidy-bot --role agent", "airlock user add second-reviewer --role reviewer --json")
	cmd.Flags().StringVar(&role, "role", registry.Agent, "agent, reviewer or auditor")
	return a.operating(cmd, func(ctx context.Context, n *node.Node, args []string) error {
		token, err := n.Registry.AddUser(ctx, args[0], role)
		if err != nil {
			return err
		}
		user := credential{
			Name: args[0], Role: role, InboxPrefix: protocol.InboxPrefix(args[0]), CAFile: n.Config.OwnCAFile(), APIKey: registry.APIKey(args[0], token),
			NATSURL: config.WithLogin(cmp.Or(n.Config.NATS.PublicURL, n.Config.NATS.URL), args[0], token),
		}
		if role == registry.Auditor {
			// The token is shown only now, so this must not fail the command.
			if user.ClickHouseURL, user.ClickHouseHTTPURL, err = n.AddAuditLogin(ctx, user.Name); err != nil {
				a.note("warning: %s can read the audit only in the console, since ClickHouse made no login: %s", user.Name, text.Line(err.Error()))
			}
		}
		return render(a, user, a.sayCredential)
	})
}

type credential struct {
	Name              string `json:"name"`
	Role              string `json:"role"`
	NATSURL           string `json:"nats_url"`
	InboxPrefix       string `json:"inbox_prefix"`
	ClickHouseURL     string `json:"clickhouse_url,omitempty"`
	ClickHouseHTTPURL string `json:"clickhouse_http_url,omitempty"`
	CAFile            string `json:"ca_file,omitempty"`
	APIKey            string `json:"api_key"`
}

func (a *app) sayCredential(c credential) {
	for _, row := range [][2]string{
		{"name", c.Name}, {"role", c.Role}, {"nats_url", c.NATSURL}, {"inbox_prefix", c.InboxPrefix}, {"api_key", c.APIKey},
		{"ca_file", c.CAFile}, {"clickhouse_url", c.ClickHouseURL}, {"clickhouse_http_url", c.ClickHouseHTTPURL},
	} {
		if row[1] != "" && (row[0] != "api_key" || c.Role == registry.Agent) {
			a.say("%-14s  %s", row[0], row[1])
		}
	}
	a.note("the token is shown only now; with %s set to nats_url, the CLI acts as this user", urlVariable)
}

func (a *app) revokeUser(ctx context.Context, n *node.Node, name string) error {
	sharedLogin, err := n.RevokeUser(ctx, name)
	if sharedLogin {
		a.note("%s has no login of its own to ClickHouse; if it was given that of clickhouse.reader_url, change that password", name)
	}
	return err
}

type userRow struct {
	Name       string  `json:"name"`
	Role       string  `json:"role"`
	State      string  `json:"state"`
	HasPolicy  bool    `json:"has_policy"`
	SpentToday float64 `json:"spent_today"`
}

func (a *app) printUsers(accounts ...registry.Account) (err error) {
	for _, account := range accounts {
		row := userRow{account.Name, account.Role, "active", len(account.Policy) > 0, account.SpentOn(time.Now())}
		if account.Revoked {
			row.State = "revoked"
		} else if account.Paused != "" {
			row.State = "paused"
		}
		err = cmp.Or(err, a.report(row, "%-24s %-9s %s", row.Name, row.Role, row.State))
	}
	return err
}

func (a *app) listUsers(ctx context.Context, n *node.Node, _ []string) error {
	accounts, err := n.Registry.Accounts(ctx)
	if err != nil {
		return err
	}
	return a.printUsers(accounts...)
}

func (a *app) changeUser(verb, short string, change func(context.Context, *node.Node, string) error) *cobra.Command {
	cmd := command(verb+" NAME", short, "airlock user "+verb+" tidy-bot")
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
