package main

import (
	"cmp"
	"context"
	"errors"
	"os"
	"sync/atomic"

	"github.com/oklog/ulid/v2"
	"github.com/spf13/cobra"

	"github.com/airlock/airlock/integration"
	"github.com/airlock/airlock/internal/node"
	"github.com/airlock/airlock/internal/policy"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/registry"
	"github.com/airlock/airlock/producer/client"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func newMCPCommand(a *app) *cobra.Command {
	var agent string
	cfg := integration.MCP{Version: releaseVersion()}
	cmd := command("mcp", "Serve an agent's tools over MCP, on standard input and output",
		"airlock mcp", "airlock mcp --agent tidy-bot --workspace ~/project")
	cmd.Long = `Serve the tools run, wait, cancel, read_output, read_file, write_file and
edit_file to an MCP client. They work in one session, as an agent, and none of
them can approve. The default agent, mcp, starts with the coding preset.`
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		cfg.DefaultWorkspace, _ = os.Getwd() // without one, the policy's default serves
		if cfg.Workspace, err = a.workspacePath(cfg.Workspace); err != nil {
			return err
		}
		cfg.Session = cmp.Or(cfg.Session, "mcp-"+ulid.Make().String())
		var chosen atomic.Pointer[string]
		if agent != "" || os.Getenv(urlVariable) != "" {
			chosen.Store(&agent)
		}
		cfg.Connect = func(ctx context.Context) (*client.Client, error) {
			if chosen.Load() == nil { // at the first call, since it may have to start the stack
				name, err := a.defaultMCPAgent(ctx)
				if err != nil {
					return nil, err
				}
				chosen.Store(&name)
			}
			return a.asAgentOnly(ctx, *chosen.Load())
		}
		return integration.ServeMCP(cmd.Context(), cfg)
	}
	cmd.Flags().StringVar(&agent, "agent", "", "as the owner, act as the agent with this `name` (default: mcp)")
	cmd.Flags().StringVar(&cfg.Workspace, "workspace", "", "the `directory` to work in (default: the policy's, else the current one)")
	cmd.Flags().StringVar(&cfg.Session, "session", "", "go on with the session of this `name` (default: a new one)")
	return cmd
}

// defaultMCPAgent returns "mcp", and gives that agent the coding preset unless it has a policy. If only "local" has a
// policy, it returns "local", since the owner wrote that policy to bound such clients.
func (a *app) defaultMCPAgent(ctx context.Context) (name string, err error) {
	name = "mcp"
	var h integration.Hook
	if err := a.locateHook(&h); err != nil {
		return "", err
	}
	err = a.asOperator(ctx, func(n *node.Node) error {
		own, errOwn := n.Registry.Account(ctx, name)
		local, errLocal := n.Registry.Account(ctx, registry.LocalAgent)
		if err := cmp.Or(errOwn, errLocal); err != nil || len(own.Policy) == 0 && len(local.Policy) > 0 {
			name = registry.LocalAgent
			return err
		}
		_, _, err := n.EnsurePolicy(ctx, name, policy.Filesystem{Protected: h.ProgramGlobs()}, false)
		return err
	})
	return name, err
}

// asAgentOnly is asAgent for a program that a model drives. It refuses another
// role's credential, which would let it read or cancel every agent's jobs.
func (a *app) asAgentOnly(ctx context.Context, name string) (*client.Client, error) {
	c, err := a.asAgent(ctx, name)
	if err != nil || os.Getenv(urlVariable) == "" { // the owner's agent token opens only agents
		return c, err
	}
	_, err = c.Results("*", func(*pb.Result) {}) // every role but an agent may
	if refusal := (*pb.Error)(nil); errors.As(err, &refusal) && refusal.Code == pb.CodeForbidden {
		return c, nil
	}
	c.Close()
	return nil, cmp.Or[error](err,
		protocol.Refusal(pb.CodeForbidden, "%s names %s, who is not an agent; hooks and MCP take only an agent's credential", urlVariable, c.User()))
}
