package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/airlock/airlock/integration"
	"github.com/airlock/airlock/internal/review"
	"github.com/airlock/airlock/internal/show"
	"github.com/airlock/airlock/producer/client"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func newHookCommand(a *app) *cobra.Command {
	var h integration.Hook
	var readOnly, tty bool
	cmd := &cobra.Command{
		Use:   "hook " + strings.Join(integration.Kinds(), "|"),
		Short: "Answer a coding agent's hook",
		Long: `Read a PreToolUse call on standard input, and answer with the same call
rewritten to 'airlock run'. Any failure exits with 2, which blocks the call.

Prefer 'airlock init'. Its form of the hook rewrites nothing, so the agent's own
deny and ask rules still match, and it covers the file tools too.`,
		Example:   `  echo '{"session_id":"1","cwd":"'$PWD'","tool_name":"Bash","tool_input":{"command":"ls"}}' | airlock hook codex`,
		ValidArgs: integration.Kinds(),
		RunE: func(cmd *cobra.Command, args []string) error {
			var shellArgs []string
			if at := cmd.ArgsLenAtDash(); at >= 0 && h.Part == integration.PartShell {
				args, shellArgs = args[:at], args[at:]
			}
			if err := a.completeHook(&h, args); err != nil {
				return blocked(err)
			}
			switch h.Part {
			case integration.PartShell:
				return a.actAsShell(cmd.Context(), h, shellArgs, readOnly, tty)
			case integration.PartEnvironment:
				if a.offer != nil {
					return errLeft
				}
				return h.ServeEnvironment(cmd.Context(), a.stdin, a.stdout, a.stderr)
			case integration.PartHook, "":
				return failClosed(cmd.Context(), h.Patience(), func(ctx context.Context) error { return a.answerHook(ctx, h) })
			}
			return blocked(fmt.Errorf("--part is %.40q; run 'airlock init %s'", h.Part, h.Kind))
		},
	}
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return blocked(err) })
	hookFlags(cmd, &h)
	f := cmd.Flags()
	f.StringVar((*string)(&h.Part), "part", "", "which `part` of an installed guard this is")
	f.BoolVar(&readOnly, "read-only", false, "discard the command's changes")
	f.BoolVar(&tty, "tty", false, "give the command a terminal")
	f.Lookup("part").Hidden, f.Lookup("read-only").Hidden, f.Lookup("tty").Hidden = true, true, true
	return cmd
}

func hookFlags(cmd *cobra.Command, h *integration.Hook) {
	cmd.Flags().StringVar(&h.Agent, "agent", "", "act as the agent with this `name` (default: the coding agent's own)")
	h.Wait = 45 * time.Second
	cmd.Flags().Var((*durationFlag)(&h.Wait), "wait", "how long a held job waits for its reviewer")
}

func (a *app) completeHook(h *integration.Hook, args []string) error {
	if len(args) != 1 || !slices.Contains(integration.Kinds(), args[0]) {
		return errors.New("name one coding agent: " + strings.Join(integration.Kinds(), ", "))
	}
	h.Kind, h.Caller = args[0], a.from
	if h.Kind == integration.ClaudeCode {
		h.Project = a.from.Getenv("CLAUDE_PROJECT_DIR")
	}
	name := h.Agent
	if os.Getenv(urlVariable) == "" {
		name = cmp.Or(name, h.Kind)
	}
	h.Connect = func(ctx context.Context, start bool) (*client.Client, error) {
		own := *a
		own.noStart = !start
		return own.asAgentOnly(ctx, name)
	}
	return a.locateHook(h)
}

// locateHook fills in where this program and its state are.
func (a *app) locateHook(h *integration.Hook) error {
	cfg, err := a.loadConfig()
	if err != nil {
		return err
	}
	if h.Program, err = os.Executable(); err != nil {
		return fmt.Errorf("find this program: %w", err)
	}
	h.Home, h.Private = cfg.Home, integration.PrivatePaths(cfg)
	if a.configFile != "" {
		h.Config, err = filepath.Abs(a.configFile)
	}
	return err
}

func blocked(err error) error {
	return &exitError{code: 2, err: fmt.Errorf("blocked the command, since it cannot be sent to the sandbox: %w", err)}
}

// failClosed turns an error, a panic, a signal and a hang alike into exit code 2.
func failClosed(ctx context.Context, patience time.Duration, f func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	done := make(chan error, 1)
	go func() {
		defer func() {
			if cause := recover(); cause != nil {
				done <- fmt.Errorf("the hook crashed: %v", cause)
			}
		}()
		done <- f(ctx)
	}()
	select {
	case <-ctx.Done():
		return blocked(fmt.Errorf("the hook did not finish: %w", ctx.Err()))
	case err := <-done:
		if err != nil {
			return blocked(err)
		}
		return nil
	}
}

// actAsShell runs what the agent gave its shell.
func (a *app) actAsShell(ctx context.Context, h integration.Hook, args []string, readOnly, tty bool) (err error) {
	defer func() {
		if exit := (*exitError)(nil); err != nil && !errors.As(err, &exit) {
			err = &exitError{code: 125, err: err} // as for run
		}
	}()
	sh, err := h.Shell(ctx, args)
	if err == nil {
		err = a.take(sh.Host == nil && !tty)
	}
	if err != nil {
		return err
	}
	if sh.Host != nil {
		program, err := exec.LookPath(sh.Host[0])
		if err != nil {
			return err
		}
		return syscall.Exec(program, sh.Host, os.Environ())
	}
	sh.Begin()
	sh.Request.DryRun, sh.Request.Tty, sh.Request.MergeOutput = readOnly, tty, a.from.OnePlace(a.stdout, a.stderr)
	r, err := a.sendHooked(ctx, h, sh.Request, 0)
	if err != nil {
		return err
	}
	if err := sh.Finish(r); err != nil {
		a.note("the next command may start in another directory: %v", err)
	}
	if readOnly && r.Status == pb.StatusCompleted {
		if r.ChangeStatus != pb.ChangeNone {
			return &exitError{code: 1, err: fmt.Errorf("read-only file system: the agent's own sandbox mode allows no writes, so the command's changes were discarded (%s)", review.Effect(r))}
		}
		return exitWith(show.ExitCode(r, false))
	}
	return a.tellAgent(h, r, 0)
}

// runHooked is `airlock run` for a rewritten call.
func (a *app) runHooked(ctx context.Context, q *pb.Request, flags runFlags) error {
	h := integration.Hook{Agent: flags.agent, Wait: flags.wait}
	if err := a.completeHook(&h, []string{flags.hook}); err != nil {
		return err
	}
	r, err := a.sendHooked(ctx, h, q, flags.timeout)
	if err != nil {
		return err
	}
	return a.tellAgent(h, r, flags.timeout)
}

// sendHooked never asks at the terminal, and stays with a background job, whose agent reads its output.
func (a *app) sendHooked(ctx context.Context, h integration.Hook, q *pb.Request, timeout time.Duration) (*pb.Result, error) {
	out := integration.Output{Note: a.note, Await: a.awaitApproval, Follow: func(ctx context.Context, agent *client.Client) (*pb.Result, error) {
		r, err := a.followHooked(ctx, agent, q)
		return abandon(ctx, agent, r, err)
	}}
	if q.Tty { // an interrupt is for the job
		var stop func()
		ctx, stop = signal.NotifyContext(context.WithoutCancel(ctx), syscall.SIGTERM)
		defer stop()
		out.Await = a.awaitFirstUnapplied
	}
	return h.Run(ctx, q, timeout, out)
}

// awaitFirstUnapplied returns the first checkpoint whose changes were not applied, which the agent must hear of, or else the job.
func (a *app) awaitFirstUnapplied(ctx context.Context, agent *client.Client, r *pb.Result, wait time.Duration) (*pb.Result, error) {
	r, held, err := a.awaitWithCheckpoints(ctx, agent, r, wait)
	if i := slices.IndexFunc(held, func(checkpoint *pb.Result) bool { return checkpoint.ChangeStatus != pb.ChangeApplied }); i >= 0 {
		r = held[i]
	}
	return r, err
}

func (a *app) followHooked(ctx context.Context, agent *client.Client, q *pb.Request) (*pb.Result, error) {
	if !q.Tty {
		return agent.Follow(ctx, q, a.stdout, a.stderr)
	}
	r, err := a.startInTerminal(ctx, agent, q)
	if err != nil {
		return nil, err
	}
	return terminal{app: a, client: agent, id: r.Id, tty: true, types: true, started: true, stays: true}.follow(ctx, r)
}

func (a *app) tellAgent(h integration.Hook, r *pb.Result, timeout time.Duration) error {
	if remark, ok := h.Remark(r, timeout); ok {
		a.note("%s", remark)
	}
	return exitWith(show.ExitCode(r, false))
}
