package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/airlock/airlock/internal/bus"
	"github.com/airlock/airlock/internal/config"
	"github.com/airlock/airlock/internal/joblog"
	"github.com/airlock/airlock/internal/node"
	"github.com/airlock/airlock/internal/registry"
	"github.com/airlock/airlock/producer/client"
)

// urlVariable makes the CLI act as one user, instead of as the home's owner.
const urlVariable = "AIRLOCK_URL"

// asAgent connects in order to send jobs. name is --agent, or "".
func (a *app) asAgent(ctx context.Context, name string) (*client.Client, error) {
	if name != "" && os.Getenv(urlVariable) != "" {
		return nil, errors.New("--agent is for the home's owner, and " + urlVariable + " already says who you are")
	}
	c, err := a.connect(ctx, func(owner config.Owner) (string, string) { return cmp.Or(name, registry.LocalAgent), owner.AgentToken })
	if err == nil && name != "" && name != registry.LocalAgent {
		c.NameSender(joblog.ActorOf(ctx))
	}
	return c, err
}

// asReviewer connects in order to follow jobs and decide on them.
func (a *app) asReviewer(ctx context.Context) (*client.Client, error) {
	return a.connect(ctx, func(owner config.Owner) (string, string) { return registry.OwnerReviewer, owner.ReviewerToken })
}

func (a *app) connect(ctx context.Context, login func(config.Owner) (name, token string)) (*client.Client, error) {
	if address := os.Getenv(urlVariable); address != "" {
		c, err := client.Connect(address, bus.TLS(os.Getenv("AIRLOCK_NATS_CA_FILE"), os.Getenv("AIRLOCK_NATS_CERT_FILE"), os.Getenv("AIRLOCK_NATS_KEY_FILE"))...)
		if err != nil {
			return nil, fmt.Errorf("%w; check %s, or unset it to use this machine's stack", err, urlVariable)
		}
		return c, nil
	}
	cfg, err := a.ensureStack(ctx)
	if err != nil {
		return nil, err
	}
	name, token := login(cfg.Owner)
	if token == "" {
		return nil, errors.New("this configuration has no owner's tokens; set " + urlVariable + " to an address from 'airlock user add'")
	}
	address, options := config.WithLogin(cfg.NATS.URL, name, token), bus.TLS(cfg.NATS.CAFile, cfg.NATS.CertFile, cfg.NATS.KeyFile)
	if a.offer != nil {
		return a.offer.host.login(name, address, options)
	}
	return client.Connect(address, options...)
}

// operatorConfig returns the configuration with the services' own credentials, which only its owner may use.
func (a *app) operatorConfig(ctx context.Context) (*config.Config, error) {
	if os.Getenv(urlVariable) != "" {
		return nil, errors.New("only the operator can do this, and " + urlVariable + " makes you a user; unset it")
	}
	return a.ensureStack(ctx)
}

// asOperator runs f on a connection with the services' own credentials.
func (a *app) asOperator(ctx context.Context, f func(*node.Node) error) error {
	cfg, err := a.operatorConfig(ctx)
	if err != nil {
		return err
	}
	n, err := node.Connect(ctx, cfg, slog.New(slog.DiscardHandler))
	if err != nil {
		return err
	}
	defer n.Close()
	return f(n)
}

// operating makes a command that runs with the operator's credentials.
func (a *app) operating(cmd *cobra.Command, run func(ctx context.Context, n *node.Node, args []string) error) *cobra.Command {
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return a.asOperator(cmd.Context(), func(n *node.Node) error { return run(cmd.Context(), n, args) })
	}
	return cmd
}

type clientAction func(ctx context.Context, c *client.Client, args []string) error

// following makes a command that runs as the user, or as the home's reviewer.
func (a *app) following(cmd *cobra.Command, run clientAction) *cobra.Command {
	cmd.ValidArgsFunction = cobra.NoFileCompletions
	if strings.Contains(cmd.Use, " ID") {
		cmd.ValidArgsFunction = a.completeID
	}
	return connected(cmd, a.asReviewer, run)
}

// asOwnAgent makes a command that acts as an agent, which the home's owner can name.
func (a *app) asOwnAgent(cmd *cobra.Command, run clientAction) *cobra.Command {
	agent := cmd.Flags().String("agent", "", "act as the agent of this `name` (for the home's owner)")
	return connected(cmd, func(ctx context.Context) (*client.Client, error) { return a.asAgent(ctx, *agent) }, run)
}

func connected(cmd *cobra.Command, connect func(context.Context) (*client.Client, error), run clientAction) *cobra.Command {
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		c, err := connect(cmd.Context())
		if err != nil {
			return err
		}
		defer c.Close()
		return run(cmd.Context(), c, args)
	}
	return cmd
}
