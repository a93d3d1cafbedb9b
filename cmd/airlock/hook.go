package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	"github.com/airlock/airlock/integration"
	"github.com/airlock/airlock/internal/config"
	"github.com/airlock/airlock/internal/policy"
	"github.com/airlock/airlock/internal/show"
	"github.com/airlock/airlock/internal/text"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func init() { register(newHookCommand) }

// hookPatience ends a hook before its agent would, which would let the call through.
const hookPatience = 30 * time.Second

func newHookCommand(a *app) *cobra.Command {
	var h integration.Hook
	cmd := &cobra.Command{
		Use:   "hook " + strings.Join(integration.Kinds(), "|"),
		Short: "Rewrite a coding agent's shell call to go through Airlock",
		Long: `Read a PreToolUse call on standard input, and answer with the same call
rewritten to 'airlock run'. Any failure exits with 2, which blocks the call.
'airlock init' installs this in the agent's settings.`,
		Example:   `  echo '{"session_id":"1","cwd":"'$PWD'","tool_name":"Bash","tool_input":{"command":"ls"}}' | airlock hook codex`,
		ValidArgs: integration.Kinds(),
		RunE: func(cmd *cobra.Command, args []string) error {
			return failClosed(cmd.Context(), func() error {
				if err := a.completeHook(&h, args); err != nil {
					return err
				}
				answer, err := h.Rewrite(a.stdin)
				if err == nil {
					_, err = a.stdout.Write(answer)
				}
				return err
			})
		},
	}
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return blocked(err) })
	hookFlags(cmd, &h)
	return cmd
}

func hookFlags(cmd *cobra.Command, h *integration.Hook) {
	cmd.Flags().StringVar(&h.Agent, "agent", "", "act as the agent with this `name` (default: the coding agent's own)")
	cmd.Flags().DurationVar(&h.Wait, "wait", 45*time.Second, "how long a held job waits for its reviewer")
}

func (a *app) completeHook(h *integration.Hook, args []string) (err error) {
	if len(args) != 1 || !slices.Contains(integration.Kinds(), args[0]) {
		return errors.New("name one coding agent: " + strings.Join(integration.Kinds(), " or "))
	}
	if h.Kind = args[0]; h.Kind == integration.ClaudeCode {
		h.Project = os.Getenv("CLAUDE_PROJECT_DIR")
	}
	if h.Program, err = os.Executable(); err != nil {
		return fmt.Errorf("find this program: %w", err)
	}
	if h.Home, err = config.Home(); err == nil && a.configFile != "" {
		h.Config, err = filepath.Abs(a.configFile)
	}
	return err
}

func blocked(err error) error {
	return &exitError{code: 2, err: fmt.Errorf("blocked the command, since it cannot be sent to the sandbox: %w", err)}
}

// failClosed turns an error, a panic, a signal and a hang alike into exit code 2.
func failClosed(ctx context.Context, f func() error) error {
	ctx, cancel := context.WithTimeout(ctx, hookPatience)
	defer cancel()
	done := make(chan error, 1)
	go func() {
		defer func() {
			if cause := recover(); cause != nil {
				done <- fmt.Errorf("the hook crashed: %v", cause)
			}
		}()
		done <- f()
	}()
	select {
	case <-ctx.Done():
		return blocked(fmt.Errorf("the call never arrived in full: %w", ctx.Err()))
	case err := <-done:
		if err != nil {
			return blocked(err)
		}
		return nil
	}
}

// runHooked is `airlock run` for a rewritten call. It never asks at the
// terminal, and stays with a background job, whose agent reads its output.
func (a *app) runHooked(ctx context.Context, q *pb.Request, flags runFlags) error {
	began := time.Now()
	cfg, err := config.Load(a.configFile)
	if err != nil {
		return err
	}
	call, err := integration.PrepareCall(cfg, flags.hook, q)
	if err != nil {
		return err
	}
	for _, note := range call.Notes {
		a.note("%s", note)
	}
	if flags.agent == "" && os.Getenv(urlVariable) == "" {
		flags.agent = flags.hook
	}
	agent, err := a.asAgentOnly(ctx, flags.agent)
	if err != nil {
		return err
	}
	defer agent.Close()
	if call.Before != nil {
		if _, err := agent.Run(ctx, call.Before); err != nil { // if it is refused, the command says what is missing
			return err
		}
	}
	r, err := agent.Follow(ctx, q, a.stdout, a.stderr)
	if r, err = abandon(ctx, agent, r, err); err != nil {
		return err
	}
	if err := call.Remember(r); err != nil {
		a.note("the next command may start in another directory: %v", err)
	}
	if flags.timeout > 0 {
		flags.wait = max(min(flags.wait, flags.timeout-time.Since(began)), 0)
	}
	if r, err = a.awaitApproval(ctx, agent, r, flags.wait); err != nil {
		return err
	}
	a.tellAgent(r, flags)
	if code := show.ExitCode(r, false); code != 0 {
		return &exitError{code: code}
	}
	return nil
}

// tellAgent writes for a model, which cannot decide on a job and need not hear of each routine edit.
func (a *app) tellAgent(r *pb.Result, flags runFlags) {
	routine := proto.CloneOf(r)
	if r.ChangeStatus == pb.ChangeApplied && r.Approval.GetRequired() == 0 {
		routine.ChangeStatus = pb.ChangeNone
	}
	switch {
	case r.Status == pb.StatusAwaitingApproval:
		a.note("job %s is still waiting for approval. %s The real files are unchanged, and later commands do not see its changes. "+
			"Do not send it again or work around it: ask the user to decide with 'airlock review' in their own terminal.", r.Id, text.Line(r.Message))
	case strings.HasPrefix(r.Error.GetMessage(), policy.ErrWorkspaceOutside.Error()):
		setUp := "airlock init " + flags.hook
		if r.Agent != flags.hook {
			setUp += " --agent " + r.Agent
		}
		a.note("%s Every command here will be denied, so ask the user for help: in their own terminal, '%s' gives an agent without a policy the coding preset.",
			text.Line(r.Message), setUp)
	case r.GetLimit() == "timeout" && flags.timeout > 0:
		a.note("%s This call allowed %s: within the policy's limit, a longer timeout or run_in_background gives it more.", text.Line(r.Message), flags.timeout)
	case show.Remarkable(routine):
		a.note("%s", text.Line(r.Message))
	}
}
