package e2e_test

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"

	"github.com/airlock/airlock/internal/policy"
	"github.com/airlock/airlock/internal/shell"
	"github.com/airlock/airlock/internal/testkit"
	"github.com/airlock/airlock/internal/testkit/rig"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// hooked plays a coding agent whose shell calls go through the hook.
type hooked struct {
	*rig.Agent
	t          *testing.T
	r          *rig.Rig
	kind, wait string
}

func newHooked(t *testing.T, kind string) *hooked {
	r := rig.Shared(t)
	h := &hooked{r.Agent(t, "", nil), t, r, kind, "0s"}
	h.Probe(t)
	preset, err := policy.Preset("coding", h.Name, "")
	rig.Check(t, err)
	p, err := policy.Parse("coding", preset)
	rig.Check(t, err)
	rig.Check(t, r.Node().Registry.SetPolicy(t.Context(), p))
	return h
}

// rewrite returns what the agent's shell is to run.
func (h *hooked) rewrite(command string, more toolArgs) string {
	h.t.Helper()
	input := toolArgs{"command": command}
	maps.Copy(input, more)
	call, err := json.Marshal(toolArgs{"session_id": h.Name, "cwd": h.Workspace, "hook_event_name": "PreToolUse", "tool_name": "Bash", "tool_input": input})
	rig.Check(h.t, err)
	var answer struct {
		HookSpecificOutput struct{ UpdatedInput struct{ Command string } }
	}
	h.r.With(h.t, func(cmd *exec.Cmd) { cmd.Stdin = bytes.NewReader(call) }, "hook", h.kind, "--agent", h.Name, "--wait", h.wait).JSON(h.t, &answer)
	line := answer.HookSpecificOutput.UpdatedInput.Command
	wantParts(h.t, line, testkit.Binary(h.t)+" run ", " -- "+shell.Quote(command)) // before any shell sees it
	return line
}

func (h *hooked) shell(dir, line string) func(*exec.Cmd) {
	return func(cmd *exec.Cmd) {
		instead(h.t, []string{"bash", "-c", line}, "AIRLOCK_HOME=/nonexistent")(cmd) // the line must name the home itself
		cmd.Dir = h.Path(dir)
	}
}

func (h *hooked) in(dir, command string) rig.Output {
	h.t.Helper()
	return h.r.With(h.t, h.shell(dir, h.rewrite(command, nil)))
}

func (h *hooked) want(dir, command, stdout string) {
	h.t.Helper()
	if out := h.in(dir, command); out.Stdout != stdout || out.Code != 0 {
		h.t.Fatalf("%s: want %q, got %+v", command, stdout, out)
	}
}

func TestHooksKeepShellStateAndEditRealFiles(t *testing.T) {
	for _, kind := range []string{"claude-code", "codex"} {
		t.Run(kind, func(t *testing.T) {
			h := newHooked(t, kind)
			h.want(".", "cd d && export WORD='a b'", "")
			h.want(".", "cat <<'EOF'\nhi ! $x\nEOF\necho \"$WORD\" > new; basename $PWD", "hi ! $x\nd\n")
			if got := rig.Read(h.Path("d/new")); got != "a b\n" {
				t.Fatalf("d/new has %q", got)
			}
			if out := h.in(".", "echo oops >&2; exit 3"); out.Code != 3 || out.Stderr != "oops\n" {
				t.Fatalf("%+v", out)
			}
			if kind == "codex" { // it starts the command in the call's directory
				rig.Write(t, h.Path("sub/file"), "")
				h.want("sub", "ls; cat ../a.txt; echo $WORD", "file\na\na b\n")
				h.want(".", "basename $PWD", "work\n")
			}
		})
	}
}

func TestHooksFindScriptsInTheHostsTmp(t *testing.T) {
	h := newHooked(t, "claude-code")
	dir, err := os.MkdirTemp("/tmp", "airlock-hook-")
	rig.Check(t, err)
	t.Cleanup(func() { rig.Check(t, os.RemoveAll(dir)) })
	script := filepath.Join(dir, "a script.sh")
	line := h.rewrite(fmt.Sprintf("bash '%s'", script), nil)
	rig.Write(t, script, "echo first\n") // after the hook ran
	if out := h.r.With(t, h.shell(".", line)); out.Stdout != "first\n" {
		t.Fatalf("%+v", out)
	}
	h.want(".", fmt.Sprintf("echo 'echo edited' > '%s'", script), "")
	h.want(".", fmt.Sprintf("bash '%s'", script), "edited\n")
	rig.Write(t, script, "#!/bin/sh\necho second\n")
	rig.Check(t, os.Chmod(script, 0o755))
	h.want(".", fmt.Sprintf("'%s'", script), "second\n")
}

func TestHooksHoldADeletionForItsReviewer(t *testing.T) {
	h := newHooked(t, "claude-code")
	// At a terminal, with an answer typed ahead: the owner's prompt must not appear.
	keyboard, terminal, err := pty.Open()
	rig.Check(t, err)
	defer func() { _, _ = keyboard.Close(), terminal.Close() }()
	_, err = keyboard.WriteString("y\na\n")
	rig.Check(t, err)
	line := h.rewrite("rm -r d", nil)
	if out := h.r.With(t, func(cmd *exec.Cmd) { h.shell(".", line)(cmd); cmd.Stdin, cmd.Stderr = terminal, terminal }); out.Code != 75 {
		t.Fatalf("%+v", out)
	}
	h.want(".", "ls d", "old\n")

	h.wait = "10m" // longer than the call may take
	out := h.r.With(t, h.shell(".", h.rewrite("rm a.txt", toolArgs{"timeout": 6000})))
	if out.Code != 75 || rig.Read(h.Path("a.txt")) != "a\n" {
		t.Fatalf("%+v", out)
	}
	wantParts(t, out.Stderr, "still waiting for approval", "airlock review")

	approveWhatIsHeld(t, h.r, h.Name)
	h.want(".", "rm d/old", "")
	if rig.Read(h.Path("d/old")) != "<missing>" {
		t.Fatal("the approved deletion was not applied")
	}
}

func TestHooksCannotApproveOrReadCredentials(t *testing.T) {
	h := newHooked(t, "codex")
	job := rig.Want(t, h.Send(t, &pb.Request{Command: "rm -r d", Workspace: h.Workspace}), pb.StatusAwaitingApproval, pb.ChangeHeld)
	rig.Check(t, os.Link(filepath.Join(h.r.Home, "stack.json"), filepath.Join(h.r.Home, "..", h.Name)))
	t.Cleanup(func() { rig.Check(t, os.Remove(filepath.Join(h.r.Home, "..", h.Name))) })
	for _, command := range []string{
		"airlock approve " + job.Id,
		fmt.Sprintf("AIRLOCK_HOME=%s %s approve %s", h.r.Home, testkit.Binary(t), job.Id),
		fmt.Sprintf("env; cat /proc/*/environ %s/stack.json %s", h.r.Home, filepath.Join(h.r.Home, "..", h.Name)),
	} {
		out := h.in(".", command)
		if said := out.Stdout + out.Stderr; out.Code == 0 || strings.Contains(said, h.r.Config.Owner.ReviewerToken) || strings.Contains(said, h.r.Config.Owner.AgentToken) {
			t.Fatalf("%s: exit code %d, or it printed a token", command, out.Code)
		}
	}
	job, err := h.Show(t.Context(), job.Id)
	rig.Check(t, err)
	rig.Want(t, job, pb.StatusAwaitingApproval, pb.ChangeHeld)

	out := h.r.With(t, h.r.Reviewer(t).As, "run", "--hook", "codex", "--workspace", h.Workspace, "--", "true")
	wantParts(t, out.Stderr, "not an agent")
}

func TestHooksTellAnAgentThatCallsAirlockToAskItsUser(t *testing.T) {
	h := newHooked(t, "claude-code")
	h.SetPolicy(t, rig.Policy{"sandbox.filesystem.read": []string{testkit.Binary(t)}})
	job := rig.Want(t, h.Sh(t, "rm -r d"), pb.StatusAwaitingApproval, pb.ChangeHeld)
	out := h.in(".", testkit.Binary(t)+" approve "+job.Id)
	if out.Code != 1 || strings.Contains(out.Stderr, "fetching") || rig.Read(h.Path("d/old")) != "old\n" {
		t.Fatalf("%+v", out)
	}
	wantParts(t, out.Stderr, "inside an Airlock sandbox", "ask the user")
}

func TestHooksInstalledByHandSayWhatIsMissing(t *testing.T) {
	r := rig.Shared(t)
	h := &hooked{&rig.Agent{User: r.User(t, "agent"), Workspace: rig.Repository(t)}, t, r, "codex", "0s"}
	out := h.in(".", "echo hi")
	if out.Code != 126 || out.Stdout != "" {
		t.Fatalf("%+v", out)
	}
	wantParts(t, out.Stderr, "'airlock init codex --agent "+h.Name+"'")
}

func TestHooksRunInTheBackground(t *testing.T) {
	h := newHooked(t, "claude-code")
	server := h.r.Command(t.Context())
	h.shell(".", "exec env "+h.rewrite("echo ready; sleep 500", toolArgs{"run_in_background": true}))(server)
	output, err := server.StdoutPipe()
	rig.Check(t, err)
	rig.Check(t, server.Start())
	if line, err := bufio.NewReader(output).ReadString('\n'); line != "ready\n" {
		t.Fatalf("%q, %v", line, err)
	}
	h.want(".", "echo beside", "beside\n")
	rig.Check(t, server.Process.Signal(syscall.SIGTERM))
	if err := server.Wait(); server.ProcessState.ExitCode() != 130 {
		t.Fatalf("ending the call did not cancel the job: %v", err)
	}
}

func TestHooksFailClosed(t *testing.T) {
	r := rig.New(t, t.TempDir()) // rewriting needs no stack
	const good = `{"session_id":"s","cwd":"/","tool_name":"Bash","tool_input":{"command":"ls"}}`
	for _, c := range [][]string{{"", "codex"}, {"{", "claude-code"}, {good}, {good, "cursor"}, {good, "codex", "--nonsense"}, {good, "codex", "--wait", "soon"}} {
		out := r.With(t, func(cmd *exec.Cmd) { cmd.Stdin = strings.NewReader(c[0]) }, append([]string{"hook"}, c[1:]...)...)
		if out.Code != 2 || out.Stdout != "" || !strings.Contains(out.Stderr, "blocked") {
			t.Errorf("%q: %+v", c, out)
		}
	}
}

func TestHooksAreInstalledByInit(t *testing.T) {
	r := rig.Shared(t)
	project := rig.Repository(t)
	initialise := func(args ...string) rig.Output {
		return r.With(t, func(cmd *exec.Cmd) {
			cmd.Dir, cmd.Env = project, append(cmd.Env, "CLAUDE_CONFIG_DIR=", "CODEX_HOME=", "CLAUDE_PROJECT_DIR=", noAgents(t))
		}, append([]string{"init", "--json"}, args...)...)
	}
	var done struct {
		Settings, Agent, Policy string
		Changed                 bool `json:"settings_changed"`
	}
	settings, agent := filepath.Join(r.UserHome, ".claude/settings.json"), r.User(t, "agent").Name
	rig.Write(t, settings, `{"model": }`)
	if out := initialise("claude-code"); out.Code == 0 || !strings.Contains(out.Stderr, "line 1") || rig.Read(settings) != `{"model": }` {
		t.Fatalf("%+v", out)
	}
	rig.Write(t, settings, `{"model": "mine"}`)
	initialise("claude-code", "--agent", agent).JSON(t, &done)
	if done.Policy != "installed" || !done.Changed || done.Settings != settings {
		t.Fatalf("%+v", done)
	}
	wantParts(t, rig.Read(settings), `"model": "mine"`, " hook claude-code ", `"onFailure": "block"`)
	wantParts(t, r.Must(t, "policy", "show", agent).Stdout, `"medium": "auto"`)

	own := filepath.Join(t.TempDir(), "own.json")
	rig.Write(t, own, fmt.Sprintf(`{"agent": %q, "sandbox": {"filesystem": {"write": [%q]}}}`, agent, project))
	r.Must(t, "policy", "add", own)
	initialise("claude-code", "--agent", agent).JSON(t, &done)
	if done.Policy != "kept" || done.Changed {
		t.Fatalf("%+v", done)
	}
	wantParts(t, r.Must(t, "policy", "show", agent).Stdout, project)

	initialise("claude-code", "--agent", agent, "--remove").JSON(t, &done)
	if !done.Changed || rig.Read(settings) != `{"model": "mine"}` {
		t.Fatalf("%+v", done)
	}

	wantParts(t, initialise("codex", "--project").Stderr, "leave --project out")
	initialise("opencode", "--project", "--alone").JSON(t, &done)
	if done.Agent != "opencode" || done.Settings != filepath.Join(project, ".opencode/plugins/airlock.js") {
		t.Fatalf("%+v", done)
	}
	wantParts(t, r.Must(t, "policy", "show", "opencode").Stdout, "confirm")
	initialise("opencode", "--project", "--remove").JSON(t, &done)
}

// noAgents is a PATH on which init finds no coding agent to run; ./task test:agents has those.
func noAgents(t *testing.T) string {
	dir := t.TempDir()
	rig.Check(t, os.Symlink("/bin/sh", filepath.Join(dir, "sh")))
	return "PATH=" + dir
}

func TestHooksCannotReplaceTheirOwnProgram(t *testing.T) {
	r := rig.Shared(t)
	a := r.Agent(t, "", nil)
	a.Probe(t)
	decoy, name := a.Path("tools/airlock"), r.User(t, "agent").Name
	setUpWith(t, a.Workspace, "install", "-D", testkit.Binary(t), decoy)
	t.Cleanup(func() { rig.Check(t, os.RemoveAll(filepath.Join(r.Home, "guards"))) }) // or the doctor would find it broken
	if out := r.With(t, instead(t, []string{decoy, "init", "codex", "--agent", name}, "CODEX_HOME="+t.TempDir(), noAgents(t))); out.Code != 0 {
		t.Fatalf("%+v", out)
	}
	h := &hooked{&rig.Agent{User: &rig.User{Name: name}, Workspace: a.Workspace}, t, r, "codex", "0s"}
	if out := h.in(".", "echo decoy > tools/new; mv tools/new tools/airlock"); out.Code != 75 || !strings.Contains(out.Stderr, "two approvals") {
		t.Fatalf("%+v", out)
	}
}
