// Package integration connects coding agents to Airlock, by a hook or over MCP.
// It is the airlock command's way into both, and no API for other programs.
package integration

import (
	"context"
	"fmt"
	"os"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/airlock/airlock/integration/internal/hook"
	"github.com/airlock/airlock/integration/internal/install"
	"github.com/airlock/airlock/integration/internal/mcpserver"
	"github.com/airlock/airlock/internal/config"
	"github.com/airlock/airlock/internal/policy"
	"github.com/airlock/airlock/internal/runtimes"
)

// Hook sends a coding agent's commands and file tools through Airlock.
type Hook = hook.Hook

// Output shows a hooked command to its agent.
type Output = hook.Output

// Guard is a hook with all else that it needs in the agent's settings.
type Guard = install.Guard

// Change is what installing or removing a guard did to one file.
type Change = install.Change

// MCP says whom the MCP tools act as, and where.
type MCP = mcpserver.Config

// ClaudeCode is one of the coding agents that Kinds lists.
const ClaudeCode = hook.ClaudeCode

// The parts of a guard.
const (
	PartHook        = hook.PartHook
	PartShell       = hook.PartShell
	PartEnvironment = hook.PartEnvironment
)

// Kinds names the coding agents that have a hook.
func Kinds() []string { return hook.Kinds() }

// ProjectRoot returns the root of the project that dir lies in.
func ProjectRoot(dir string) string { return hook.ProjectRoot(dir, os.Getenv("HOME")) }

// PolicyPaths lists what the coding preset needs for a guard. The preset applies edits at
// once, and the next call would run an edited guard on the host: so its files are protected.
func PolicyPaths(g Guard) policy.Filesystem {
	more := policy.Filesystem{Protected: g.ProgramGlobs(), Read: g.Instructions()}
	for _, path := range g.Paths() {
		more.Protected = append(more.Protected, hook.Glob(path))
	}
	return more
}

// PrivatePaths lists Airlock's own files, for Hook.Private.
func PrivatePaths(cfg *config.Config) []string {
	return []string{cfg.Home, runtimes.CacheDir(), cfg.File, cfg.Worker.DataDir, cfg.Worker.RunDir, cfg.NATS.KeyFile, os.Getenv("AIRLOCK_NATS_KEY_FILE")}
}

// NewGuard returns the guard for a project, or for the user if that is "".
func NewGuard(h Hook, project string) (Guard, error) { return install.New(h, project) }

// CheckGuards reports whether each coding agent that is installed, or once had a guard, is guarded now.
func CheckGuards(ctx context.Context, h Hook, project string) []install.Health {
	return install.Check(ctx, h, project)
}

// ServeMCP serves the tools on standard input and output, until the input or ctx ends.
func ServeMCP(ctx context.Context, cfg MCP) error {
	if err := mcpserver.New(cfg).Run(ctx, &mcp.StdioTransport{}); err != nil && ctx.Err() == nil {
		return fmt.Errorf("serve MCP: %w", err)
	}
	return nil
}
