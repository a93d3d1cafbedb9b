// Package integration connects coding agents to Airlock, by a hook or over MCP.
// It is the airlock command's way into both, and no API for other programs.
package integration

import (
	"context"
	"fmt"
	"os"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/airlock/airlock/integration/internal/hook"
	"github.com/airlock/airlock/integration/internal/mcpserver"
	"github.com/airlock/airlock/internal/config"
	"github.com/airlock/airlock/internal/runtimes"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// Hook rewrites a coding agent's shell calls, and installs itself in that agent's settings.
type Hook = hook.Hook

// MCP says whom the MCP tools act as, and where.
type MCP = mcpserver.Config

// ClaudeCode is one of Kinds.
const ClaudeCode = hook.ClaudeCode

// Kinds names the coding agents that have a hook.
func Kinds() []string { return hook.Kinds() }

// ProjectRoot returns the root of the project that dir lies in.
func ProjectRoot(dir string) string { return hook.ProjectRoot(dir) }

// PrepareCall completes the request of a rewritten call, and keeps Airlock's own files out of it.
func PrepareCall(cfg *config.Config, kind string, q *pb.Request) (*hook.Call, error) {
	userHome, _ := os.UserHomeDir() // it matters only where it lies under /tmp
	return hook.Prepare(kind, q, cfg.Home, userHome, runtimes.CacheDir(),
		cfg.File, cfg.Worker.DataDir, cfg.Worker.RunDir, cfg.NATS.KeyFile, os.Getenv("AIRLOCK_NATS_KEY_FILE"))
}

// ServeMCP serves the tools on standard input and output, until the input or ctx ends.
func ServeMCP(ctx context.Context, cfg MCP) error {
	if err := mcpserver.New(cfg).Run(ctx, &mcp.StdioTransport{}); err != nil && ctx.Err() == nil {
		return fmt.Errorf("serve MCP: %w", err)
	}
	return nil
}
