package deploy_test

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/airlock/airlock/internal/stack"
	"github.com/airlock/airlock/internal/testkit"
)

type status struct {
	Running    bool
	NATS       string `json:"nats_url"`
	ClickHouse string `json:"clickhouse_http_url"`
	Console    string `json:"console_url"`
	Processes  []stack.Process
}

func (s status) gone() error {
	var errs []error
	for _, p := range s.Processes {
		errs = append(errs, gone(p.PID))
	}
	return errors.Join(errs...)
}

// cli runs the real program against a new home.
type cli struct {
	t            *testing.T
	binary, home string
}

func newCLI(t *testing.T) cli {
	c := cli{t, testkit.Binary(t), t.TempDir()}
	t.Cleanup(func() { _, _ = c.run("down") })
	return c
}

func (c cli) command(args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	c.t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, c.binary, append(args, "--json")...)
	// A relative home has to mean the same to a detached stack.
	cmd.Dir = filepath.Dir(c.home)
	cmd.Env = append(cmd.Environ(), "AIRLOCK_HOME="+filepath.Base(c.home), "AIRLOCK_URL=", "AIRLOCK_CONFIG=")
	return cmd
}

func (c cli) run(args ...string) (s status, _ error) {
	out, err := c.command(args...).Output()
	if exit := new(exec.ExitError); errors.As(err, &exit) {
		return s, fmt.Errorf("%w: %s", err, exit.Stderr)
	}
	return s, errors.Join(err, json.Unmarshal(out, &s))
}

func TestUpKillUpDown(t *testing.T) {
	c := newCLI(t)
	if _, err := c.run("status"); err == nil || !strings.Contains(err.Error(), "airlock up") {
		t.Fatalf("status before the start: %v", err)
	}
	first, err := c.run("up", "--detach")
	must(t, err)
	if !first.Running || len(first.Processes) != 3 || first.NATS == "" || first.Console == "" || passwordOf(t, first.ClickHouse) == "" {
		t.Fatalf("got %+v", first)
	}
	if again, err := c.run("up", "--detach"); err != nil || again.Processes[0] != first.Processes[0] {
		t.Errorf("a second detached start: %+v, %v", again, err)
	}
	if _, err := c.run("up"); err == nil || !strings.Contains(err.Error(), "already running") {
		t.Errorf("a second start: %v", err)
	}

	must(t, syscall.Kill(first.Processes[0].PID, syscall.SIGKILL))
	eventually(t, first.gone)
	second, err := c.run("up", "--detach")
	must(t, err)
	if second.ClickHouse != first.ClickHouse {
		t.Errorf("the address or the login changed: %s, then %s", first.ClickHouse, second.ClickHouse)
	}
	for range 2 {
		_, err = c.run("down")
		must(t, errors.Join(err, second.gone()))
	}
}

func TestCtrlCLeavesNothing(t *testing.T) {
	c := newCLI(t)
	cmd := c.command("up")
	cmd.Stderr = t.Output()
	out, err := cmd.StdoutPipe()
	must(t, errors.Join(err, cmd.Start()))
	var ready status
	must(t, json.NewDecoder(bufio.NewReader(out)).Decode(&ready))
	must(t, cmd.Process.Signal(os.Interrupt))
	must(t, errors.Join(cmd.Wait(), ready.gone()))
	if mounts := string(read(t, "/proc/self/mountinfo")); strings.Contains(mounts, c.home) {
		t.Errorf("a mount is left:\n%s", mounts)
	}
}
