// Package rig runs the real program for end-to-end tests: `airlock up` in a
// home of its own, with a decoy HOME, so that no test can reach the user's files
// through a policy's ~.
package rig

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/airlock/airlock/internal/bus"
	"github.com/airlock/airlock/internal/config"
	"github.com/airlock/airlock/internal/node"
	"github.com/airlock/airlock/internal/runtimes"
	"github.com/airlock/airlock/internal/testkit"
)

// Patience bounds every wait. It is long, since a test must pass on a loaded machine.
const Patience = 2 * time.Minute

// Rig is a running stack.
type Rig struct {
	// Home is AIRLOCK_HOME, and UserHome the decoy that ~ stands for.
	Home, UserHome string
	// Env is the environment of every command. Set more before Up.
	Env    []string
	Config *config.Config

	binary string
	node   *node.Node
}

// New prepares a home in dir without starting it. Settings are variables such as AIRLOCK_REVIEW_EXPIRY=1s.
func New(t testing.TB, dir string, settings ...string) *Rig {
	t.Helper()
	r := &Rig{Home: filepath.Join(dir, "state"), UserHome: filepath.Join(dir, "user"), binary: testkit.Binary(t)}
	testkit.Runtimes(t, runtimes.ONNX, runtimes.Runsc, runtimes.Bwrap, runtimes.Redis, runtimes.ClickHouse)
	Check(t, os.MkdirAll(r.UserHome, 0o755))
	r.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "AIRLOCK_") })
	r.Env = append(r.Env, "AIRLOCK_HOME="+r.Home, "HOME="+r.UserHome, "XDG_CACHE_HOME="+filepath.Dir(runtimes.CacheDir()))
	r.Env = append(r.Env, "GORACE=atexit_sleep_ms=0 log_path="+r.raceLog())
	r.Env = append(r.Env, "AIRLOCK_REVIEW_DESKTOP=off") // or every held job would pop up on the developer's screen
	r.Env = append(r.Env, settings...)
	return r
}

// Start runs a stack of the test's own until it ends.
func Start(t testing.TB, settings ...string) *Rig {
	t.Helper()
	r := New(t, t.TempDir(), settings...)
	t.Cleanup(func() {
		Check(t, r.Down())
		r.showLog(t)
	})
	r.Up(t)
	return r
}

// Up starts the stack. After a restart, clients that were connected before reconnect.
func (r *Rig) Up(t testing.TB) {
	t.Helper()
	r.Must(t, "up", "--detach")
	state, err := config.ReadStack(r.Home)
	Check(t, err)
	r.Config = config.Default(r.Home)
	r.Config.UseStack(state)
	if r.node != nil {
		r.node.Close()
	}
	r.node, err = node.Connect(context.Background(), r.Config, slog.New(slog.DiscardHandler))
	Check(t, err)
}

// raceLog is the prefix of the files in which the race detector reports.
func (r *Rig) raceLog() string { return filepath.Join(filepath.Dir(r.Home), "race") }

// Down stops the stack. It fails if the stack or any command has reported a data race.
func (r *Rig) Down() error {
	if r.node != nil {
		r.node.Close()
		r.node = nil
	}
	if out, err := r.Command(context.Background(), "down").CombinedOutput(); err != nil {
		return fmt.Errorf("airlock down: %w: %s", err, out)
	}
	if reports, _ := filepath.Glob(r.raceLog() + ".*"); len(reports) > 0 {
		return errors.New(Read(reports[0]))
	}
	return nil
}

// Node is the operator's connection, for what the CLI would be too slow or cannot do.
func (r *Rig) Node() *node.Node { return r.node }

func (r *Rig) showLog(t testing.TB) {
	logs, _ := filepath.Glob(filepath.Join(r.Home, "*.log"))
	for _, path := range logs {
		if data, err := os.ReadFile(path); err == nil && t.Failed() {
			t.Logf("the end of %s:\n%s", filepath.Base(path), data[max(len(data)-3000, 0):])
		}
	}
}

// UseAllSafeModel loads a model that calls every command safe.
func (r *Rig) UseAllSafeModel(t testing.TB) {
	t.Helper()
	build := exec.Command("go", "run", "./classifier/internal/allsafe")
	build.Dir, build.Stderr = runtimes.SourceDir(), os.Stderr
	model, err := build.Output()
	Check(t, err)
	Check(t, r.node.Registry.SetModel(t.Context(), "all-safe", model))
	answer, err := r.node.Bus.Core.Request(bus.ReloadModel, nil, Patience)
	Check(t, err)
	if len(answer.Data) > 0 {
		t.Fatalf("the model was refused: %s", answer.Data)
	}
}

var shared struct {
	sync.Mutex
	rigs map[bool]*Rig
}

// Shared returns the test program's stack with the shipped model. Each test
// brings its own agents and workspaces. TestMain must call Main.
func Shared(t testing.TB) *Rig { return share(t, false) }

// AllSafe is Shared with a model that calls everything safe, in which Lanes can pick either lane.
func AllSafe(t testing.TB) *Rig { return share(t, true) }

func share(t testing.TB, allSafe bool) *Rig {
	t.Helper()
	shared.Lock()
	defer shared.Unlock()
	r := shared.rigs[allSafe]
	if r == nil {
		dir, err := os.MkdirTemp("", "airlock-rig-")
		Check(t, err)
		// Tests trip harm checks on purpose; the breaker has a test of its own.
		r = New(t, dir, "AIRLOCK_BREAKER_TRIPS=100000")
		shared.rigs[allSafe] = r
		r.Up(t)
		if allSafe {
			r.UseAllSafeModel(t)
		}
	}
	t.Cleanup(func() { r.showLog(t) })
	return r
}

// Main runs a package's tests, and then stops its shared stacks.
func Main(m *testing.M) {
	shared.rigs = map[bool]*Rig{}
	code := m.Run()
	for _, r := range shared.rigs {
		if err := errors.Join(r.Down(), os.RemoveAll(filepath.Dir(r.Home))); err != nil {
			fmt.Fprintln(os.Stderr, err)
			code = 1
		}
	}
	os.Exit(code)
}

// Check ends the test at an error.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Eventually waits until the condition holds, for what gives no signal.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !holds(); time.Sleep(25 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("it never came to pass that %s", what)
		}
	}
}

// Output is how a command of the CLI ended.
type Output struct {
	Stdout, Stderr string
	Code           int
}

// JSON decodes the standard output.
func (o Output) JSON(t testing.TB, into any) {
	t.Helper()
	if err := json.Unmarshal([]byte(o.Stdout), into); err != nil {
		t.Fatalf("%v in %+v", err, o)
	}
}

// Command prepares `airlock args...` as the home's owner.
func (r *Rig) Command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, r.binary, args...)
	cmd.Env, cmd.Dir, cmd.WaitDelay = slices.Clone(r.Env), r.UserHome, time.Second
	return cmd
}

// CLI runs `airlock args...` as the home's owner.
func (r *Rig) CLI(t testing.TB, args ...string) Output { return r.With(t, nil, args...) }

// With is CLI after a change to the command, such as its directory, input or environment.
func (r *Rig) With(t testing.TB, change func(*exec.Cmd), args ...string) Output {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := r.Command(ctx, args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if change != nil {
		change(cmd)
	}
	if err := cmd.Run(); cmd.ProcessState == nil || ctx.Err() != nil {
		t.Fatalf("airlock %q: %v\n%s", args, err, stderr.Bytes())
	}
	return Output{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// Must is CLI for a command that has to succeed.
func (r *Rig) Must(t testing.TB, args ...string) Output {
	t.Helper()
	out := r.CLI(t, args...)
	if out.Code != 0 {
		t.Fatalf("airlock %q: %+v", args, out)
	}
	return out
}
