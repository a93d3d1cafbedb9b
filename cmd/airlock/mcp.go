package main

import (
	"cmp"
	"context"
	"errors"
	"os"

	"github.com/oklog/ulid/v2"
	"github.com/spf13/cobra"

	"github.com/airlock/airlock/integration"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/producer/client"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func init() { register(newMCPCommand) }

func newMCPCommand(a *app) *cobra.Command {
	var agent string
	cfg := integration.MCP{Version: releaseVersion()}
	cmd := &cobra.Command{
		Use:   "mcp",
		Short: "Serve an agent's tools over MCP, on standard input and output",
		Long: `Serve the tools run, wait, cancel, read_output, read_file and write_file to an
MCP client. They work in one session, as an agent, and none of them can approve.`,
		Example: "  airlock mcp\n  airlock mcp --agent tidy-bot --workspace ~/project",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			cfg.DefaultWorkspace, _ = os.Getwd() // without one, the policy's default serves
			if cfg.Workspace, err = workspacePath(cfg.Workspace); err != nil {
				return err
			}
			cfg.Session = cmp.Or(cfg.Session, "mcp-"+ulid.Make().String())
			cfg.Connect = func(ctx context.Context) (*client.Client, error) { return a.asAgentOnly(ctx, agent) }
			return integration.ServeMCP(cmd.Context(), cfg)
		},
	}
	cmd.Flags().StringVar(&agent, "agent", "", "as the owner, act as the agent with this `name` (default: local)")
	cmd.Flags().StringVar(&cfg.Workspace, "workspace", "", "the `directory` to work in (default: the policy's, else the current one)")
	cmd.Flags().StringVar(&cfg.Session, "session", "", "go on with the session of this `name` (default: a new one)")
	return cmd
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
	return nil, cmp.Or[error](err, protocol.Refusal(pb.CodeForbidden, "%s names %s, who is not an agent; hooks and MCP take only an agent's credential", urlVariable, c.User()))
}
