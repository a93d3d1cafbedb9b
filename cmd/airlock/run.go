package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/airlock/airlock/internal/shell"
	"github.com/airlock/airlock/internal/show"
	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/producer/client"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

const (
	// maxStdin leaves room for the rest of a request.
	maxStdin = 384 << 10
	// maxFile bounds a --file by the size of a whole request.
	maxFile = 512 << 10
)

type runFlags struct {
	agent, hook   string
	timeout, wait time.Duration
	env, files    []string
	stdin         bool
}

func newRunCommand(a *app) *cobra.Command {
	var flags runFlags
	q := &pb.Request{}
	cmd := &cobra.Command{
		Use:   "run [flags] -- COMMAND",
		Short: "Run one command in a sandbox",
		Long: `Run one command in a sandbox, on a copy-on-write view of the workspace. One
argument is a shell script; several are a program and its arguments. The stack
is started if none runs.

The exit code is the command's own, except: 75 waiting for approval, 124 a limit
ended it, 125 Airlock's own error or a conflict, 126 denied, rejected or
expired, 130 canceled.`,
		Example: `  airlock run -- ls -l
  airlock run --reason "clean up" -- 'rm -rf old_project && du -sh .'
  airlock run --dry-run -- make clean
  airlock run --session work -- 'cd src && export DEBUG=1'
  airlock run --tty -- git add -p
  airlock run --language python -- 'print(6 * 7)'`,
		RunE: func(cmd *cobra.Command, args []string) error {
			// The stack declines a run that needs this process's own descriptors, or must outlast this process or the stack.
			if err := a.take(!q.Tty && !flags.stdin && flags.files == nil && q.IdempotencyKey == "" && (flags.wait == 0 || flags.hook != "")); err != nil {
				return err
			}
			if err := flags.fill(a, q, args); err != nil {
				return err
			}
			q.MergeOutput = !a.json && a.from.OnePlace(a.stdout, a.stderr)
			if flags.hook != "" {
				return a.runHooked(cmd.Context(), q, flags)
			}
			return a.run(cmd.Context(), q, flags)
		},
	}
	f := cmd.Flags()
	f.SetInterspersed(false)
	f.StringVar(&q.Workspace, "workspace", "", "the `directory` to work in (default: the policy's, else the current one)")
	f.StringVar(&q.Cwd, "cwd", "", "start in this `directory` instead of the workspace")
	f.StringVar(&q.Session, "session", "", "keep shell state and held changes under this `name`")
	f.StringVar(&q.Image, "image", "", "run in the image of this `name` (default: the policy's)")
	f.StringVar(&q.Reason, "reason", "", "why, in `words` for the reviewer")
	f.StringVar(&q.Turn, "turn", "", "the `id` of the agent's prompt or turn, which 'airlock jobs' shows")
	f.StringVar(&q.Language, "language", "", "COMMAND is a program in this `language`: "+shell.LanguageNames)
	f.StringVar(&q.Priority, "priority", "", "high, normal or low")
	f.StringVar(&q.IdempotencyKey, "idempotency-key", "", "sending the same `key` again returns the same job")
	f.BoolVar(&q.ShellStateOnly, "shell-state-only", false, "the session keeps shell state, but its later jobs do not see held changes")
	f.BoolVar(&q.DryRun, "dry-run", false, "report the impact and discard it")
	f.BoolVar(&q.Background, "background", false, "print the job's id and return while it runs")
	f.BoolVarP(&q.Tty, "tty", "t", false, "give the command a terminal, and type into it; "+show.DetachKeys+" leaves it running")
	f.Var((*durationFlag)(&flags.timeout), "timeout", "end the command after this long (default: the policy's limit)")
	f.Var((*durationFlag)(&flags.wait), "wait", "how long to wait for an approval")
	f.StringVar(&flags.agent, "agent", "", "as the owner, send it as the agent with this `name`")
	f.StringVar(&flags.hook, "hook", "", "the coding `agent` whose hook wrote this call")
	f.Lookup("hook").Hidden = true
	f.StringArrayVarP(&flags.env, "env", "e", nil, "set a variable: `NAME=value`")
	f.StringArrayVar(&flags.files, "file", nil, "copy this text `file` into the working directory first")
	f.BoolVarP(&flags.stdin, "stdin", "i", false, "read standard input to its end, and give it to the command")
	return cmd
}

func (f runFlags) fill(a *app, q *pb.Request, args []string) (err error) {
	switch {
	case len(args) == 0:
		return errors.New("there is no command; give it after --, as in: airlock run -- ls")
	case q.Language != "":
		q.Code = strings.Join(args, " ")
	case len(args) == 1:
		q.Command = args[0]
	default:
		q.Argv = args
	}
	if f.timeout != 0 {
		q.Timeout = f.timeout.String()
	}
	if q.Workspace == "" {
		q.DefaultWorkspace, _ = a.from.Abs(".") // without one, the policy's default serves
	}
	if q.Workspace, err = a.workspacePath(q.Workspace); err != nil {
		return err
	}
	q.Env, q.Files = map[string]string{}, map[string]string{}
	for _, entry := range f.env {
		name, value, ok := strings.Cut(entry, "=")
		if !ok {
			value = a.from.Getenv(name)
		}
		q.Env[name] = value
	}
	for _, path := range f.files {
		name := filepath.Base(path)
		if _, taken := q.Files[name]; taken {
			return fmt.Errorf("--file names two files called %s, and one would replace the other; rename one", name)
		}
		if q.Files[name], err = readText(path); err != nil {
			return fmt.Errorf("--file: %w", err)
		}
	}
	if f.stdin && (!q.Tty || q.Background) {
		if q.StdinBase64, err = io.ReadAll(io.LimitReader(a.stdin, maxStdin+1)); len(q.StdinBase64) > maxStdin {
			return fmt.Errorf("standard input has more than %d bytes; put it in a file in the workspace", maxStdin)
		}
	}
	return err
}

// workspacePath makes a --workspace absolute. It leaves ~, which is the home of the worker's user.
func (a *app) workspacePath(dir string) (string, error) {
	if dir == "" || dir == "~" || strings.HasPrefix(dir, "~/") {
		return dir, nil
	}
	return a.from.Abs(dir)
}

func readText(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	data, err := io.ReadAll(io.LimitReader(file, maxFile+1))
	switch {
	case err != nil:
		return "", err
	case len(data) > maxFile:
		return "", fmt.Errorf("%s has more than %d bytes; put it in the workspace", path, maxFile)
	case !utf8.Valid(data):
		return "", fmt.Errorf("%s is not UTF-8 text; put it in the workspace, or pass it with --stdin", path)
	}
	return string(data), nil
}

func (a *app) run(ctx context.Context, q *pb.Request, flags runFlags) error {
	agent, err := a.asAgent(ctx, flags.agent)
	if err != nil {
		return err
	}
	defer agent.Close()
	if err := a.from.Inherit(ctx, q, agent.ListedVariables); err != nil {
		return err
	}
	if q.Tty && !q.Background {
		return a.runInTerminal(ctx, agent, q, flags.wait)
	}
	guard := &show.Guard{}
	result, err := a.guarded(guard).send(ctx, agent, q)
	if err != nil {
		return err
	}
	if result.Active() {
		return render(a, result, a.sayStarted)
	}
	ask := a.mayAsk(q, flags.wait)
	if ask && result.Status == pb.StatusAwaitingApproval {
		result, err = a.askOwner(ctx, result, guard)
	} else {
		result, err = a.awaitApproval(ctx, agent, result, flags.wait)
	}
	if err != nil {
		return err
	}
	err = a.finish(result, q.Session != "" && !q.ShellStateOnly)
	if ask && result.GetExitCode() != 0 && len(show.Unlisted(result)) > 0 {
		guard.Restore(a.stdin, a.stderr)
		a.offerHosts(ctx, show.NewPrompt(agent, a.stdin, a.stderr), result, map[string]bool{})
	}
	return err
}

// send runs the job until it settles. An interrupt cancels it.
func (a *app) send(ctx context.Context, agent *client.Client, q *pb.Request) (result *pb.Result, err error) {
	if !q.Background && q.IdempotencyKey == "" { // with a key, the sender may come back for it
		if err := agent.Attach(q); err != nil {
			return nil, err
		}
	}
	switch {
	case q.Background:
		q.Wait = "250ms" // long enough to hear of a mistake
		result, err = agent.Run(ctx, q)
		if err == nil && !result.Active() && !a.json {
			err = a.printOutput(ctx, agent, result)
		}
		return result, err
	case a.json:
		q.Wait = "100ms"
		if result, err = agent.Run(context.WithoutCancel(ctx), q); err == nil && result.Active() {
			var settled *pb.Result
			settled, err = agent.Settle(ctx, result.Id, math.MaxInt64)
			result = cmp.Or(settled, result)
		}
	default:
		result, err = agent.Follow(ctx, q, a.stdout, a.stderr)
	}
	return abandon(ctx, agent, result, err)
}

// abandon cancels a job whose outcome nobody would read, be it after Ctrl-C or a closed pipe.
func abandon(ctx context.Context, agent *client.Client, result *pb.Result, err error) (*pb.Result, error) {
	if err != nil && result.Active() {
		if canceled, cancelErr := agent.Cancel(context.WithoutCancel(ctx), result.Id); cancelErr == nil && ctx.Err() != nil {
			return canceled, nil
		}
	}
	return result, err
}

func (a *app) sayStarted(r *pb.Result) {
	a.say("%s", r.Id)
	a.note("running in the background; see 'airlock logs %s', or end it with 'airlock cancel %[1]s'", r.Id)
}

// awaitApproval waits up to wait for any reviewer to decide on a held job.
func (a *app) awaitApproval(ctx context.Context, agent *client.Client, held *pb.Result, wait time.Duration) (*pb.Result, error) {
	if held.Status != pb.StatusAwaitingApproval || wait == 0 {
		return held, nil
	}
	if !a.json {
		a.note("%s Job %s.", text.Line(held.Message), held.Id)
	}
	result, err := agent.Wait(ctx, held.Id, wait)
	if err == nil && result.Active() {
		result, err = agent.Settle(ctx, held.Id, math.MaxInt64)
	}
	if ctx.Err() != nil {
		return held, nil // it goes on waiting
	}
	if err == nil && !a.json && ranAgain(held, result) {
		err = a.printOutput(ctx, agent, result)
	}
	return result, err
}

func ranAgain(before, after *pb.Result) bool {
	return before.Approval.GetKind() == pb.ApprovalNetwork && after.Approval.GetDigest() != before.Approval.Digest
}

func (a *app) finish(r *pb.Result, inSession bool) error {
	switch {
	case a.json:
		if err := a.print(r); err != nil {
			return err
		}
	case r.Status == pb.StatusAwaitingApproval:
		a.note("%s Decide with 'airlock review', or 'airlock approve %s'.", text.Line(r.Message), r.Id)
	case r.ChangeStatus == pb.ChangeApplied:
		a.note("%s Undo with 'airlock undo %s'.", text.Line(r.Message), r.Id)
	case len(r.Files) > 0 && r.Session != nil:
		a.note("%s It worked in the session's own workspace, so your files are untouched until 'airlock pull --session %s DIR'.", text.Line(r.Message), text.Line(r.GetSession()))
	case len(r.Files) > 0:
		a.note("%s It had no workspace that the policy of %s permits, so your files are untouched; see 'airlock show %s' and 'airlock fetch %[3]s PATH'.", text.Line(r.Message), r.Agent, r.Id)
	case show.Remarkable(r):
		a.note("%s", text.Line(r.Message))
	}
	return exitWith(show.ExitCode(r, inSession))
}
