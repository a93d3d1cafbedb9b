// Package hook puts Airlock between a coding agent and the host.
//
// An agent matches its user's own rules against the command as the hook leaves
// it. So the hook that init installs rewrites nothing: it leaves a ticket, and
// the command reaches Airlock later, as the agent's shell (shell.go) or as
// Codex's environment (codex.go). File tools are checked before they run, and
// their changes are made again as jobs (read.go, edit.go).
//
// At any error the caller must block the call. No command is exempt, one that
// starts with `airlock` included.
package hook

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/airlock/airlock/internal/caller"
	"github.com/airlock/airlock/internal/fspath"
	"github.com/airlock/airlock/internal/shell"
	"github.com/airlock/airlock/internal/wirejson"
	"github.com/airlock/airlock/producer/client"
)

// The coding agents. Each name is also that of the agent in Airlock that it acts as.
const (
	ClaudeCode = "claude-code"
	Codex      = "codex"
	OpenCode   = "opencode"
)

// Kinds lists the coding agents.
func Kinds() []string { return []string{ClaudeCode, Codex, OpenCode} }

// Part says which role the program plays in an installed guard: hook, shell or environment.
type Part string

// The zero Part is a hook that was added by hand.
const (
	PartHook        Part = "hook"
	PartShell       Part = "shell"
	PartEnvironment Part = "environment"
)

// The events that the hook handles.
const (
	BeforeTool = "PreToolUse"
	AfterTool  = "PostToolUse"
	SessionEnd = "SessionEnd"
)

// PrefixVariable names the program through which Claude Code runs every command.
const PrefixVariable = "CLAUDE_CODE_SHELL_PREFIX"

type toolKind int

const (
	otherTool toolKind = iota
	shellTool
	foreignShellTool
	readTool
	listTool
	searchTool
	editTool
	patchTool
)

// tools has every agent's tools, in lower case.
var tools = map[string]toolKind{
	"bash": shellTool, "shell": shellTool, "shell_command": shellTool, "exec_command": shellTool, "local_shell": shellTool, "monitor": shellTool,
	"powershell": foreignShellTool, "read": readTool, "view_image": readTool, "glob": listTool, "list": listTool, "grep": searchTool,
	"write": editTool, "edit": editTool, "multiedit": editTool, "notebookedit": editTool, "apply_patch": patchTool, "patch": patchTool,
}

// Hook is one coding agent's hook.
type Hook struct {
	Kind string
	Part Part
	// Program is the airlock binary; Home and Config are its state and, if
	// named, its configuration. All are absolute, and are spelled out in each
	// command, since an agent's shell need not have its hook's environment.
	Program, Home, Config string
	// Agent is the agent to act as, if not Kind.
	Agent string
	// Wait is how long a held job waits for its reviewer.
	Wait time.Duration
	// Project is where the coding agent says that its project is, or "".
	Project string
	// Private are Airlock's own files, which no tool may touch.
	Private []string
	// Caller is the process that the agent started, if that is not this one. It can hand over only shell
	// commands: a file tool's path may lead through /proc/self, and so mean another file here.
	Caller *caller.Process
	// Connect logs in as the agent. With start, it starts the stack if none runs.
	Connect func(ctx context.Context, start bool) (*client.Client, error)
}

type answer struct {
	Decision string `json:"decision,omitempty"`
	Reason   string `json:"reason,omitempty"`
	Output   struct {
		Event    string                     `json:"hookEventName"`
		Decision string                     `json:"permissionDecision,omitempty"`
		Reason   string                     `json:"permissionDecisionReason,omitempty"`
		Input    map[string]json.RawMessage `json:"updatedInput,omitempty"`
		Result   string                     `json:"updatedToolOutput,omitempty"`
	} `json:"hookSpecificOutput,omitzero"`
}

func decision(word, reason string) *answer {
	var a answer
	a.Output.Event, a.Output.Decision, a.Output.Reason = BeforeTool, word, reason
	return &a
}

// refusal stops a tool for a reason that its model can act on.
type refusal string

func (r refusal) Error() string { return "Airlock: " + string(r) }

func refuse(format string, args ...any) error { return refusal(fmt.Sprintf(format, args...)) }

// Answer reads a call and returns the hook's answer, which is empty if it has nothing to say.
func (h Hook) Answer(ctx context.Context, input io.Reader) ([]byte, error) {
	c, err := readCall(input)
	if err != nil {
		return nil, err
	}
	a, err := h.answer(ctx, c)
	if refused := refusal(""); errors.As(err, &refused) {
		a, err = decision("deny", refused.Error()), nil
		if c.Event == AfterTool {
			a = &answer{Decision: "block", Reason: refused.Error()}
		}
	}
	if a == nil || err != nil {
		return nil, err
	}
	return append(wirejson.Must(a), '\n'), nil
}

func (h Hook) answer(ctx context.Context, c call) (*answer, error) {
	switch kind := c.kind(); {
	case h.Caller != caller.Self && (h.Part != PartHook || c.Event != BeforeTool || kind != shellTool):
		return nil, errors.New("only the hook's own process can answer this call")
	case h.Part != PartHook && c.Event != BeforeTool:
		return nil, fmt.Errorf("the event is %.40q; install this hook under %s", c.Event, BeforeTool)
	case h.Part != PartHook && kind == shellTool:
		return h.rewrite(c)
	case h.Part != PartHook:
		return nil, nil
	case c.Event == SessionEnd && (c.Why == "clear" || c.Why == "resume"):
		return nil, nil // Claude Code goes on, and keeps its background tasks
	case c.Event == SessionEnd:
		return nil, h.endSession(ctx, c.Session)
	case kind == otherTool:
		return nil, nil
	case c.Event == BeforeTool && kind == shellTool:
		return h.beforeShell(c)
	}
	t, err := h.ticketOf(c)
	if err != nil {
		return nil, err
	}
	s := &session{Hook: h, ticket: t}
	defer s.close()
	if c.Event == AfterTool {
		return s.afterTool(ctx, c)
	}
	return s.beforeTool(ctx, c)
}

func (s *session) beforeTool(ctx context.Context, c call) (*answer, error) {
	if err := s.checkArguments(c); err != nil {
		return nil, err
	}
	switch kind := c.kind(); {
	case kind == foreignShellTool:
		return nil, refuse("it runs only bash; use the Bash tool")
	case kind == searchTool && s.Kind == ClaudeCode: // its results cannot be passed through the sandbox
		return nil, refuse("search with grep or rg in the Bash tool, where the policy applies")
	case kind == readTool || kind == listTool || kind == searchTool:
		return nil, s.checkRead(ctx, c.path())
	case s.Kind == Codex && !c.Remote:
		return nil, s.checkRoute(c)
	}
	gated, err := s.beforeEdit(ctx, c)
	if err != nil || !gated {
		return nil, err
	}
	return s.allow(c), nil
}

func (s *session) afterTool(ctx context.Context, c call) (*answer, error) {
	switch c.kind() {
	case searchTool:
		return s.searchAgain(ctx, c)
	case editTool, patchTool:
		return nil, s.afterEdit(ctx, c)
	}
	return nil, nil
}

// allow lets the gate take the place of Claude Code's default prompt. The user's
// deny and ask rules still hold, and so do the modes that refuse rather than ask.
func (h Hook) allow(c call) *answer {
	if h.Kind != ClaudeCode || c.Mode == "plan" || c.Mode == "dontAsk" {
		return nil
	}
	return decision("allow", "")
}

func (h Hook) beforeShell(c call) (*answer, error) {
	if strings.EqualFold(c.Tool, "monitor") && c.input.Command == "" {
		return nil, nil // it watches a web socket
	}
	t, err := h.shellTicket(c)
	if err == nil {
		err = h.checkRoute(c)
	}
	if err != nil {
		return nil, err
	}
	forgetIdle(h.stateDir())
	return h.allow(c), errors.Join(h.leave(t, c.Session), h.leave(t, c.Session, c.input.Command))
}

// checkRoute refuses a call that would not pass through Airlock after the hook.
func (h Hook) checkRoute(c call) error {
	switch {
	case h.Kind == Codex && !c.Remote:
		return refuse("this call would run on the host. Send it to the environment %q; if there is none, ask the user to run 'airlock init codex' and restart Codex", Environment)
	case h.Kind == ClaudeCode && !fspath.Within(h.Caller.Getenv(PrefixVariable), h.GuardsDir()):
		return refuse("this command would run on the host, since %s is not Airlock's. Ask the user to run 'airlock doctor' and restart Claude Code", PrefixVariable)
	}
	return nil
}

func (h Hook) argv(verb []string, args ...string) []string {
	argv := slices.Concat([]string{h.Program}, verb, []string{"--wait", h.Wait.String()})
	if h.Config != "" {
		argv = append(argv, "--config", h.Config)
	}
	if h.Agent != "" {
		argv = append(argv, "--agent", h.Agent)
	}
	return append(argv, args...)
}

// line writes a call of the program with this hook's settings.
func (h Hook) line(verb []string, args ...string) string {
	return "AIRLOCK_HOME=" + shell.Quote(h.Home) + " " + shell.Join(h.argv(verb, args...))
}

// Exec is the line with which a launcher becomes the agent's shell.
func (h Hook) Exec() string {
	return "export AIRLOCK_HOME=" + shell.Quote(h.Home) + "; exec " + shell.Join(h.argv([]string{"hook", h.Kind}, "--part", string(PartShell))) + ` -- "$@"`
}

// Argv calls one part of the guard, without a shell.
func (h Hook) Argv(part Part) []string {
	return append([]string{"/usr/bin/env", "AIRLOCK_HOME=" + h.Home}, h.argv([]string{"hook", h.Kind}, "--part", string(part))...)
}

// Command is the hook as the agent's settings hold it. Only exit code 2 blocks
// a call, so every other failure, a missing binary included, becomes that.
func (h Hook) Command() string {
	return h.line([]string{"hook", h.Kind}, "--part", string(PartHook)) + " || exit 2"
}

// IsCommand reports whether a hook's command is Airlock's, of any version.
func (h Hook) IsCommand(command string) bool {
	program, _, found := strings.Cut(command, " hook "+h.Kind)
	return found && (strings.HasPrefix(program, "AIRLOCK_HOME=") || strings.HasSuffix(strings.TrimRight(program, `'"`), "airlock"))
}

// Patience bounds a call of the hook: it may start the stack, run jobs, and wait for a reviewer.
func (h Hook) Patience() time.Duration { return h.Wait + 2*time.Minute }
