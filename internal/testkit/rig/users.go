package rig

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/airlock/airlock/internal/policy"
	"github.com/airlock/airlock/internal/registry"
	"github.com/airlock/airlock/producer/client"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// User is an added user with a connection.
type User struct {
	*client.Client
	Name, URL string
}

var users atomic.Int64

// User adds a user with a fresh name.
func (r *Rig) User(t testing.TB, role string) *User {
	t.Helper()
	name := fmt.Sprintf("%s-%d", role, users.Add(1))
	token, err := r.node.Registry.AddUser(t.Context(), name, role)
	Check(t, err)
	u := &User{Name: name, URL: strings.Replace(r.Config.NATS.URL, "://", "://"+name+":"+token+"@", 1)}
	u.Client, err = client.Connect(u.URL)
	Check(t, err)
	t.Cleanup(u.Close)
	return u
}

// Reviewer adds a reviewer.
func (r *Rig) Reviewer(t testing.TB) *User { return r.User(t, registry.Reviewer) }

// As makes a command of the CLI act as the user; pass it to With.
func (u *User) As(cmd *exec.Cmd) { cmd.Env = append(cmd.Env, "AIRLOCK_URL="+u.URL) }

// Policy is a policy as nested maps, by dotted key: {"limits.memory": "64MiB"}.
type Policy map[string]any

// Agent is an agent with a policy and a workspace.
type Agent struct {
	*User
	Workspace string
	// Lane is the lane that its jobs must run in, or "".
	Lane string
	rig  *Rig
}

// Agent adds an agent that may write to a new workspace, and use the host's
// toolchains. The workspace is a git repository with a.txt and d/old. In the
// policy's strings, $W stands for the workspace. A lane other than "" needs a
// all-safe rig, and then holds for every job.
func (r *Rig) Agent(t testing.TB, lane string, changes Policy) *Agent {
	t.Helper()
	a := &Agent{User: r.User(t, registry.Agent), Workspace: Repository(t), Lane: lane, rig: r}
	a.SetPolicy(t, changes)
	return a
}

// SetPolicy replaces the agent's policy.
func (a *Agent) SetPolicy(t testing.TB, changes Policy) {
	t.Helper()
	keys := Policy{"agent": a.Name, "sandbox.filesystem.write": []string{"$W"}, "sandbox.filesystem.toolchains": true}
	switch a.Lane {
	case pb.LaneNamespace:
		keys["sandbox.isolation"] = policy.IsolationTrustClassifier
	case pb.LaneGVisor:
		keys["sandbox.isolation"] = policy.IsolationGVisor
	}
	maps.Copy(keys, changes)
	tree := map[string]any{}
	for key, value := range keys {
		parts, at := strings.Split(key, "."), tree
		for _, part := range parts[:len(parts)-1] {
			if at[part] == nil {
				at[part] = map[string]any{}
			}
			at = at[part].(map[string]any)
		}
		at[parts[len(parts)-1]] = value
	}
	data, err := json.Marshal(tree)
	Check(t, err)
	p, err := policy.Parse("test policy", bytes.ReplaceAll(data, []byte("$W"), []byte(a.Workspace)))
	Check(t, err)
	Check(t, a.rig.node.Registry.SetPolicy(t.Context(), p))
}

// Send runs a request until it is final or held.
func (a *Agent) Send(t testing.TB, request *pb.Request) *pb.Result {
	t.Helper()
	request.Wait = Patience.String()
	r, err := a.Run(t.Context(), request)
	Check(t, err)
	if r.Active() || a.Lane != "" && r.ExitCode != nil && r.Lane != a.Lane {
		t.Fatalf("expected it to settle in the lane %q: %v", a.Lane, r)
	}
	return r
}

// Sh runs a script until it is final or held.
func (a *Agent) Sh(t testing.TB, script string) *pb.Result {
	t.Helper()
	return a.Send(t, &pb.Request{Command: script})
}

// Path returns a path in the workspace.
func (a *Agent) Path(name string) string { return filepath.Join(a.Workspace, name) }

// Lanes runs a test in both lanes, on the all-safe rig. The agent has first
// shown, with a harmless write, that its sandbox holds.
func Lanes(t *testing.T, changes Policy, test func(t *testing.T, r *Rig, a *Agent)) {
	for _, lane := range []string{pb.LaneNamespace, pb.LaneGVisor} {
		t.Run(lane, func(t *testing.T) {
			r := AllSafe(t)
			a := r.Agent(t, lane, changes)
			a.Probe(t)
			test(t, r, a)
		})
	}
}

// Probe shows that the agent's writes stay in the sandbox, before a test does anything destructive.
func (a *Agent) Probe(t testing.TB) {
	t.Helper()
	r := a.Send(t, &pb.Request{Argv: []string{"touch", "probe"}, DryRun: true})
	if _, err := os.Lstat(a.Path("probe")); err == nil || r.Status != pb.StatusCompleted {
		t.Fatalf("the sandbox does not hold: %v", r)
	}
}

// Want ends the test unless a result has the status and the change status.
func Want(t testing.TB, r *pb.Result, status, changes string) *pb.Result {
	t.Helper()
	if r.GetStatus() != status || r.GetChangeStatus() != changes {
		t.Fatalf("want %s with changes %s, got %v", status, changes, r)
	}
	return r
}

// Finding returns a result's finding of that check, or nil.
func Finding(r *pb.Result, check string) *pb.Finding {
	for _, f := range r.Findings {
		if f.Check == check {
			return f
		}
	}
	return nil
}
