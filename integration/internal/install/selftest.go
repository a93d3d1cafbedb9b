package install

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/airlock/airlock/integration/internal/hook"
	"github.com/airlock/airlock/integration/internal/scripted"
	"github.com/airlock/airlock/internal/shell"
	"github.com/airlock/airlock/internal/wirejson"
)

const (
	selfTestPatience = 3 * time.Minute
	awkward          = `it's "$exact" \ !`
	hostMarker       = "AIRLOCK_SELF_TEST_HOST"
	// sandboxed is what the probe prints where the host's variables and Airlock's state are out of sight.
	sandboxed = awkward + "\na sandbox\n0"
)

// probe changes no file. Its eval takes it to gVisor.
func (g Guard) probe() string {
	return fmt.Sprintf(`printf '%%s\n' %s; eval 'echo "${%s:-a sandbox}"'; ls -A %s 2>/dev/null | wc -l`, shell.Quote(awkward), hostMarker, shell.Quote(g.Home))
}

// SelfTest sends a harmless command through the guard. It then has the agent
// itself send one, with settings of its own and a scripted model, and returns
// the agent's version. That is "" if the agent is not on the PATH or does not start there.
func (g Guard) SelfTest(ctx context.Context, workspace string) (version string, err error) {
	ctx, cancel := context.WithTimeout(ctx, selfTestPatience)
	defer cancel()
	if err := g.playAgent(ctx, workspace); err != nil {
		return "", err
	}
	home, err := os.MkdirTemp("", "airlock-self-test-")
	if err != nil {
		return "", err
	}
	defer func() { _ = os.RemoveAll(home) }()
	env := slices.DeleteFunc(os.Environ(), func(v string) bool { return !strings.HasPrefix(v, "AIRLOCK_") && !strings.HasPrefix(v, "PATH=") })
	ask := exec.CommandContext(ctx, scripted.Program(g.Kind), "--version")
	ask.Env = append(slices.Clone(env), "HOME="+home)
	said, err := ask.Output()
	if err != nil {
		return "", nil
	}
	version, _, _ = strings.Cut(strings.TrimSpace(string(said)), "\n")

	trial := Guard{Hook: g.Hook, Dir: g.UsualDir(home), env: []string{"HOME=" + home}}
	defer func() { _ = os.RemoveAll(trial.stateDir()) }()
	if _, err := trial.Install(ctx); err != nil {
		return version, err
	}
	agent := scripted.Agent{Kind: g.Kind, Home: home, Dir: workspace, Env: append(env, hostMarker+"=the host")}
	results, err := agent.Run(ctx, scripted.Shell(g.Kind, g.probe()))
	if err == nil && !strings.Contains(results[0], sandboxed) {
		err = fmt.Errorf("%s got %.600q for a command that prints %q in a sandbox", version, results[0], sandboxed)
	}
	return version, err
}

// playAgent calls the hook and then the shell, as the agent would.
func (g Guard) playAgent(ctx context.Context, workspace string) error {
	session := rand.Text()
	run := func(input []byte, argv ...string) (string, error) {
		var stderr bytes.Buffer
		cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
		cmd.Dir, cmd.Stdin, cmd.Stderr = workspace, bytes.NewReader(input), &stderr
		cmd.Env = append(os.Environ(), hostMarker+"=the host", g.SessionVariable()+"="+session, hook.PrefixVariable+"="+g.launcher())
		out, err := cmd.Output()
		if err != nil {
			return "", fmt.Errorf("%w: %s", err, bytes.TrimSpace(stderr.Bytes()))
		}
		return strings.TrimSpace(string(out)), nil
	}
	var exit *exec.ExitError
	if _, err := run([]byte("{"), "sh", "-c", g.Command()); !errors.As(err, &exit) || exit.ExitCode() != 2 {
		return errors.New("the hook does not block a call that it cannot read")
	}
	if _, err := run(wirejson.Must(map[string]any{
		"session_id": session, "cwd": workspace, "tool_name": "Bash", "tool_target_is_remote": true,
		"tool_input": map[string]string{"command": g.probe(), "description": "The guard's self-test"},
	}), "sh", "-c", g.Command()); err != nil {
		return fmt.Errorf("the hook refuses a plain call: %w", err)
	}
	args := map[string][]string{
		hook.ClaudeCode: {"eval " + shell.Quote(g.probe()) + " && pwd -P >| /dev/null"},
		hook.Codex:      {"bash", "-lc", g.probe()},
		hook.OpenCode:   {"-c", g.probe()},
	}
	got, err := run(nil, slices.Concat(g.Argv(hook.PartShell), []string{"--"}, args[g.Kind])...)
	if err != nil {
		return fmt.Errorf("a plain command fails: %w", err)
	}
	if got != sandboxed {
		return fmt.Errorf("the command printed %q; in a sandbox that hides Airlock's state it prints %q", got, sandboxed)
	}
	return nil
}
