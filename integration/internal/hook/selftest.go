package hook

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"github.com/airlock/airlock/internal/shell"
)

// SelfTest plays the coding agent: it gives the hook's command a call, and runs
// what comes back. The call changes no file. Its eval takes it to gVisor.
func (h Hook) SelfTest(ctx context.Context, workspace string) error {
	const awkward, marker = `it's "$exact" \ !`, "AIRLOCK_SELF_TEST_HOST"
	sh := func(script string, input []byte) ([]byte, error) {
		var stderr bytes.Buffer
		cmd := exec.CommandContext(ctx, "sh", "-c", script)
		cmd.Dir, cmd.Env, cmd.Stdin, cmd.Stderr = workspace, append(os.Environ(), marker+"=the host"), bytes.NewReader(input), &stderr
		out, err := cmd.Output()
		if err != nil {
			return nil, fmt.Errorf("%w: %s", err, bytes.TrimSpace(stderr.Bytes()))
		}
		return out, nil
	}
	var exit *exec.ExitError
	if _, err := sh(h.Command(), []byte("{")); !errors.As(err, &exit) || exit.ExitCode() != 2 {
		return errors.New("the hook does not block a call that it cannot read")
	}
	probe := fmt.Sprintf(`printf '%%s\n' %s; eval 'echo "${%s:-a sandbox}"'; ls -A %s 2>/dev/null | wc -l`, shell.Quote(awkward), marker, shell.Quote(h.Home))
	out, err := sh(h.Command(), encode(call{
		Session: rand.Text(), Cwd: workspace, Event: event, Tool: "Bash",
		Input: map[string]json.RawMessage{"command": encode(probe), "description": encode("The hook's self-test")},
	}))
	if err != nil {
		return fmt.Errorf("the hook refuses a plain call: %w", err)
	}
	var a answer
	var rewritten string
	if err := errors.Join(json.Unmarshal(out, &a), json.Unmarshal(a.Output.Input["command"], &rewritten)); err != nil {
		return fmt.Errorf("read the hook's answer: %w", err)
	}
	if out, err = sh(rewritten, nil); err != nil {
		return fmt.Errorf("the rewritten command fails: %w", err)
	}
	if got, want := strings.TrimSpace(string(out)), awkward+"\na sandbox\n0"; got != want {
		return fmt.Errorf("the rewritten command printed %q; in a sandbox that hides Airlock's state it prints %q", got, want)
	}
	return nil
}
