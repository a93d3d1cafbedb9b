package hook

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"

	"github.com/airlock/airlock/internal/caller"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// sessionVariables give an agent's shell the id of its session. opencode's is set by the plugin.
var sessionVariables = map[string]string{ClaudeCode: "CLAUDE_CODE_SESSION_ID", Codex: "CODEX_THREAD_ID", OpenCode: "AIRLOCK_OPENCODE_SESSION"}

// SessionVariable names the variable that holds the agent's session id.
func (h Hook) SessionVariable() string { return sessionVariables[h.Kind] }

// Shell is what an agent asked of its shell.
type Shell struct {
	// Host, if not nil, is the user's own program, such as a hook or an MCP server, which runs on the host as before.
	Host []string
	// Request is the job otherwise.
	Request *pb.Request
	// cwdFile is where Claude Code looks for the directory in which the command ended.
	cwdFile string
	// ticketFile is the command's own ticket, if it has one.
	ticketFile string
}

var commandFlag = regexp.MustCompile(`^-l?c$`)

// Shell reads the arguments that the agent gave its shell.
func (h Hook) Shell(ctx context.Context, args []string) (sh Shell, err error) {
	id, q := h.Caller.Getenv(h.SessionVariable()), &pb.Request{}
	switch at := slices.IndexFunc(args, commandFlag.MatchString); {
	case h.Kind == ClaudeCode && len(args) == 1:
		command, cwdFile, isTool := parseClaudeScript(args[0])
		if !isTool {
			return h.claudesOwn(ctx, id, args[0])
		}
		q.Command = command
		if sh.cwdFile, err = h.Caller.Abs(cwdFile); err != nil {
			return sh, err
		}
	case h.Kind == ClaudeCode || h.Kind == Codex && len(args) == 0:
		return sh, fmt.Errorf("the shell got %d arguments; run 'airlock doctor'", len(args))
	case h.Kind == OpenCode && at < 0: // the person's own terminal
		return Shell{Host: append([]string{userShell()}, args...)}, nil
	case at >= 0 && at == len(args)-2 && (h.Kind == OpenCode || strings.HasSuffix(args[0], "sh")):
		q.Command = args[at+1]
	case h.Kind == OpenCode:
		q.Argv = append([]string{"bash"}, args...)
	default:
		q.Argv = args
	}
	here, err := h.Caller.Abs(".")
	if err != nil {
		return sh, fmt.Errorf("find the command's directory: %w", err)
	}
	t, found := h.ticket(id, q.Command)
	if found {
		sh.ticketFile = h.ticketFile(id, q.Command)
	} else if t, found = h.ticket(id); found { // the agent has respelled the command, or its user typed it
		t.Reason, t.Background = "", false
	} else {
		t = h.ticketIn(id, here)
	}
	sh.Request, q.Cwd, q.Background = q, here, t.Background
	if !q.Background {
		q.BackgroundAfter = backgroundAfter
	}
	t.fill(q)
	return sh, nil
}

// Begin deletes the command's ticket. Until then, the stack may still leave the command to the process that offered it.
func (sh Shell) Begin() {
	if sh.ticketFile != "" {
		_ = os.Remove(sh.ticketFile) // or else it is removed when it is old
	}
}

func userShell() string {
	if path := os.Getenv("SHELL"); filepath.IsAbs(path) {
		return path
	}
	return "/bin/sh"
}

// claudesOwn handles a script that is not a tool's: Claude Code also sends hooks and MCP servers through its prefix.
// Should a release spell its tools' scripts differently, they must not be taken for these.
func (h Hook) claudesOwn(ctx context.Context, id, script string) (Shell, error) {
	toolsEnvironment := h.Caller.Getenv("CLAUDE_CODE_EXECPATH") != "" && h.Caller.Getenv("CLAUDE_PROJECT_DIR") == ""
	if toolsEnvironment || strings.Contains(script, "/shell-snapshots/") || strings.Contains(script, "pwd -P >|") {
		return Shell{}, errors.New("this version of Claude Code starts commands in a way that Airlock does not know; upgrade Airlock, or see 'airlock init claude-code --remove'")
	}
	if h.Caller == caller.Self && !h.IsCommand(script) { // any other is left to run it, and waits then
		h.awaitEdits(ctx, id)
	}
	return Shell{Host: []string{"bash", "-c", script}}, nil
}

// parseClaudeScript finds the command in `SETUP && eval 'COMMAND' && pwd -P >| FILE`. The setup is for the host's shell.
func parseClaudeScript(script string) (command, cwdFile string, ok bool) {
	file, err := syntax.NewParser().Parse(strings.NewReader(script), "")
	if err != nil || len(file.Stmts) == 0 {
		return "", "", false
	}
	rest, last := lastOf(file.Stmts[len(file.Stmts)-1])
	if rest == nil || !slices.Equal(wordsOf(last), []string{"pwd", "-P"}) || len(last.Redirs) != 1 {
		return "", "", false
	}
	_, eval := lastOf(rest)
	words := wordsOf(eval)
	cwdFile, err = expand.Literal(nil, last.Redirs[0].Word)
	if err != nil || len(words) < 2 || words[0] != "eval" {
		return "", "", false
	}
	return strings.Join(words[1:], " "), cwdFile, true
}

// lastOf splits `REST && LAST`.
func lastOf(s *syntax.Stmt) (rest, last *syntax.Stmt) {
	if list, ok := s.Cmd.(*syntax.BinaryCmd); ok && list.Op == syntax.AndStmt {
		return list.X, list.Y
	}
	return nil, s
}

func wordsOf(s *syntax.Stmt) []string {
	call, ok := s.Cmd.(*syntax.CallExpr)
	if !ok {
		return nil
	}
	words, _ := expand.Fields(nil, call.Args...) // nil if it would have to run something
	return words
}

// Finish tells the agent where its command ended, as its own script would have.
func (sh Shell) Finish(r *pb.Result) error {
	if sh.cwdFile == "" || r.GetCwd() == "" || r.GetExitCode() != 0 {
		return nil
	}
	return os.WriteFile(sh.cwdFile, []byte(r.GetCwd()+"\n"), 0o600)
}
