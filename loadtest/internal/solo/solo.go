// Package solo runs `airlock up` in a temporary home, for the demo and the benchmarks. It fails by [script.Check].
package solo

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/airlock/airlock/internal/script"
	"github.com/airlock/airlock/producer/client"
)

// Stack is a home, and a directory beside it for decoys.
type Stack struct {
	Dir     string
	binary  string
	env     []string
	clients []*client.Client
}

// Start starts a stack. Settings are variables such as AIRLOCK_WORKER_CAPACITY=8.
func Start(ctx context.Context, binary string, settings ...string) *Stack {
	s := &Stack{binary: script.Must(filepath.Abs(binary)), Dir: script.Must(os.MkdirTemp("", "airlock-"))}
	s.env = slices.DeleteFunc(os.Environ(), func(v string) bool {
		return strings.HasPrefix(v, "AIRLOCK_") && !strings.HasPrefix(v, "AIRLOCK_RUNTIMES_")
	})
	s.env = append(append(s.env, "AIRLOCK_HOME="+filepath.Join(s.Dir, "home")), settings...)
	if _, err := s.Run(ctx, "up", "--detach"); err != nil {
		script.Check(errors.Join(err, s.Stop()))
	}
	return s
}

// Stop stops the stack and removes its directory.
func (s *Stack) Stop() error {
	for _, c := range s.clients {
		c.Close()
	}
	_, err := s.Run(context.Background(), "down")
	return errors.Join(err, os.RemoveAll(s.Dir))
}

// Command prepares `airlock args...` as the home's owner.
func (s *Stack) Command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, s.binary, args...)
	cmd.Env = s.env
	return cmd
}

// Run returns what a command printed.
func (s *Stack) Run(ctx context.Context, args ...string) (string, error) {
	out, err := s.Command(ctx, args...).Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		err = fmt.Errorf("airlock %s: %s", args[0], exit.Stderr)
	}
	return string(out), err
}

// JSON decodes what a command prints with --json.
func (s *Stack) JSON(ctx context.Context, into any, args ...string) {
	out := script.Must(s.Run(ctx, append(args, "--json")...))
	script.Check(json.Unmarshal([]byte(out), into))
}

// User adds a user and connects it.
func (s *Stack) User(ctx context.Context, name, role string) *client.Client {
	var user struct {
		URL string `json:"nats_url"`
	}
	s.JSON(ctx, &user, "user", "add", name, "--role", role)
	c := script.Must(client.Connect(user.URL))
	s.clients = append(s.clients, c)
	return c
}

// Agent adds an agent under a policy, given as YAML without its first line.
func (s *Stack) Agent(ctx context.Context, name, policy string) *client.Client {
	file := filepath.Join(s.Dir, name+".yaml")
	script.Check(os.WriteFile(file, []byte("agent: "+name+"\n"+policy), 0o600))
	script.Must(s.Run(ctx, "policy", "add", file))
	return s.User(ctx, name, "agent")
}
