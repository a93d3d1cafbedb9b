// Package hook puts Airlock between a coding agent and its shell: it rewrites
// the agent's shell calls to `airlock run`, and installs that in its settings.
//
// Rewriting touches no server and no credential. It has two outcomes for a
// shell call: the rewritten call, or an error, at which the caller must block.
// No command is exempt, one that starts with `airlock` included.
package hook

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/airlock/airlock/internal/fspath"
	"github.com/airlock/airlock/internal/shell"
	"github.com/airlock/airlock/internal/text"
)

// The coding agents. Each name is also that of the agent in Airlock that it acts as.
const (
	ClaudeCode = "claude-code"
	Codex      = "codex"
)

// Kinds lists the coding agents.
func Kinds() []string { return []string{ClaudeCode, Codex} }

const (
	event    = "PreToolUse"
	maxInput = 4 << 20
	// maxLine is just under what Linux lets the argument of `bash -c` hold.
	maxLine   = 126 << 10
	maxReason = 1000
	// claudeTimeout is how long Claude Code lets a call take that does not say.
	claudeTimeout = 2 * time.Minute
)

// shellTools are the names under which a shell call may come.
var shellTools = []string{"bash", "shell", "shell_command", "exec_command", "local_shell"}

// Hook is one coding agent's hook.
type Hook struct {
	Kind string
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
}

type call struct {
	Session string                     `json:"session_id"`
	Cwd     string                     `json:"cwd"`
	Event   string                     `json:"hook_event_name"`
	Tool    string                     `json:"tool_name"`
	Input   map[string]json.RawMessage `json:"tool_input"`
}

type answer struct {
	Output struct {
		Event    string                     `json:"hookEventName"`
		Decision string                     `json:"permissionDecision"`
		Input    map[string]json.RawMessage `json:"updatedInput"`
	} `json:"hookSpecificOutput"`
}

// Rewrite reads a call and returns the hook's answer. It is empty for a tool other than the shell.
func (h Hook) Rewrite(input io.Reader) ([]byte, error) {
	c, err := readCall(input)
	if err != nil || !slices.Contains(shellTools, strings.ToLower(c.Tool)) {
		return nil, err
	}
	line, err := h.rewrite(c)
	if err != nil {
		return nil, err
	}
	c.Input["command"] = encode(line) // the answer replaces the whole input, so the rest is repeated
	var a answer
	a.Output.Event, a.Output.Decision, a.Output.Input = event, "allow", c.Input
	return append(encode(a), '\n'), nil
}

func readCall(input io.Reader) (c call, err error) {
	data, err := io.ReadAll(io.LimitReader(input, maxInput+1))
	if err != nil {
		return c, fmt.Errorf("read the call: %w", err)
	}
	if len(data) > maxInput {
		return c, fmt.Errorf("the call has more than %d bytes", maxInput)
	}
	if data, err = text.Decode(data); err != nil {
		return c, fmt.Errorf("standard input, %w", err)
	}
	switch err := json.Unmarshal(data, &c); {
	case err != nil:
		return c, fmt.Errorf("standard input is not the JSON of a %s call: %w", event, err)
	case c.Event != "" && c.Event != event:
		return c, fmt.Errorf("the event is %.40q; install this hook under %s", c.Event, event)
	case c.Tool == "":
		return c, errors.New("the call has no tool_name")
	}
	return c, nil
}

func (h Hook) rewrite(c call) (string, error) {
	var command, description string
	var milliseconds float64
	var background bool
	for name, into := range map[string]any{"command": &command, "description": &description, "timeout": &milliseconds, "run_in_background": &background} {
		if raw, ok := c.Input[name]; ok {
			if err := json.Unmarshal(raw, into); err != nil {
				return "", fmt.Errorf("tool_input.%s has the wrong type: %w", name, err)
			}
		}
	}
	switch {
	case strings.TrimSpace(command) == "":
		return "", errors.New("the call has no tool_input.command")
	case strings.Contains(command+c.Cwd, "\x00"):
		return "", errors.New("the call has a NUL byte, which no shell can take")
	case !filepath.IsAbs(c.Cwd):
		return "", fmt.Errorf("the call's cwd is %.200q, which is not an absolute path", c.Cwd)
	case c.Session == "":
		return "", errors.New("the call has no session_id")
	}
	start := c.Cwd
	if filepath.IsAbs(h.Project) && fspath.Within(filepath.Clean(c.Cwd), filepath.Clean(h.Project)) {
		start = h.Project
	}
	root := ProjectRoot(start)
	session := fmt.Sprintf("%s-%.8x", h.Kind, sha256.Sum256([]byte(c.Session+"\x00"+root)))
	args := []string{"--hook", h.Kind, "--workspace", root, "--cwd", c.Cwd, "--session", session, "--shell-state-only"}
	if background {
		args = append(args, "--background")
	} else if limit := h.timeout(milliseconds); limit > 0 {
		args = append(args, "--timeout", limit.String())
	}
	if description != "" {
		args = append(args, "--reason", text.Clip(strings.ReplaceAll(description, "\x00", ""), maxReason))
	}
	line := h.line([]string{"run"}, append(args, "--", command)...)
	if len(line) > maxLine {
		return "", fmt.Errorf("the command has %d bytes once quoted and the limit is %d; write it to a file and run that", len(line), maxLine)
	}
	return line, nil
}

// timeout ends a job a little before its agent gives up on the call, so that
// the agent still hears why. It is zero where the agent's patience is unknown.
func (h Hook) timeout(milliseconds float64) time.Duration {
	limit := time.Duration(min(max(milliseconds, 0), 1e9) * float64(time.Millisecond))
	if limit == 0 && h.Kind == ClaudeCode {
		limit = claudeTimeout
	}
	return limit - min(limit/10, 5*time.Second)
}

// line writes a call of the program with this hook's settings.
func (h Hook) line(verb []string, args ...string) string {
	argv := slices.Concat([]string{h.Program}, verb, []string{"--wait", h.Wait.String()})
	if h.Config != "" {
		argv = append(argv, "--config", h.Config)
	}
	if h.Agent != "" {
		argv = append(argv, "--agent", h.Agent)
	}
	return "AIRLOCK_HOME=" + shell.Quote(h.Home) + " " + shell.Join(append(argv, args...))
}

// Command is the hook as the agent's settings hold it. Only exit code 2 blocks
// a call, so every other failure, a missing binary included, becomes that.
func (h Hook) Command() string { return h.line([]string{"hook", h.Kind}) + " || exit 2" }

// ProjectRoot returns the top of the git working tree that holds dir, or else
// dir. A repository of dotfiles in the user's home is not a project.
func ProjectRoot(dir string) string {
	home, _ := os.UserHomeDir()
	dir = filepath.Clean(dir)
	for at := dir; at != filepath.Dir(at) && at != tmp && at != filepath.Clean(home); at = filepath.Dir(at) {
		if _, err := os.Lstat(filepath.Join(at, ".git")); err == nil {
			return at
		}
	}
	return dir
}

// Exposed reports whether a job in the workspace could replace the program.
func (h Hook) Exposed(workspace string) bool {
	return fspath.Within(resolved(h.Program), resolved(workspace))
}

var globMeta = regexp.MustCompile(`[*?\[\]{}\\]`)

// ProgramGlobs match the program, and what it runs from its own directory.
func (h Hook) ProgramGlobs() (globs []string) {
	dir, name := filepath.Split(resolved(h.Program))
	for _, name := range []string{name, "airlock-guest", "runtimes"} {
		globs = append(globs, globMeta.ReplaceAllString(dir+name, `\$0`))
	}
	return globs
}

func resolved(path string) string {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	return filepath.Clean(path)
}

// encode is for values that cannot fail. It leaves < > & as people wrote them.
func encode(v any) json.RawMessage {
	var b bytes.Buffer
	encoder := json.NewEncoder(&b)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(v); err != nil {
		panic(err)
	}
	return bytes.TrimSpace(b.Bytes())
}
