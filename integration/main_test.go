//go:build agents

// These tests run the real coding agents against a scripted model: ./task test:agents.
package integration_test

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/airlock/airlock/integration/internal/hook"
	"github.com/airlock/airlock/integration/internal/scripted"
	"github.com/airlock/airlock/internal/testkit/rig"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func TestMain(m *testing.M) {
	links, err := net.Interfaces()
	if err != nil || slices.ContainsFunc(links, func(l net.Interface) bool { return l.Flags&net.FlagUp != 0 && l.Flags&net.FlagLoopback == 0 }) {
		fmt.Fprintln(os.Stderr, "the agents must have no network but loopback; run ./task test:agents")
		os.Exit(1)
	}
	rig.Main(m)
}

type args = map[string]any

// user is a person with a home of their own, a project and one coding agent.
type user struct {
	t                         *testing.T
	r                         *rig.Rig
	kind, name, home, project string
	seen                      sync.Map
}

func newUser(t *testing.T, kind string) *user {
	if _, err := exec.LookPath(scripted.Program(kind)); err != nil {
		t.Fatalf("%v; run ./task test:agents", err)
	}
	r := rig.Shared(t)
	r.Agent(t, "", nil).Probe(t)
	u := &user{t: t, r: r, kind: kind, name: r.User(t, "agent").Name, home: t.TempDir(), project: rig.Repository(t)}
	_, err := r.Reviewer(t).Results(u.name, func(j *pb.Result) { u.seen.Store(j.Id, j) })
	rig.Check(t, err)
	return u
}

func eachAgent(t *testing.T, kinds []string, test func(t *testing.T, u *user)) {
	t.Parallel()
	for _, kind := range kinds {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			test(t, newUser(t, kind))
		})
	}
}

func (u *user) path(name string) string { return filepath.Join(u.project, name) }

func (u *user) setting(name string) string {
	return filepath.Join(hook.Hook{Kind: u.kind}.UsualDir(u.home), name)
}

// airlock runs the CLI in the project.
func (u *user) airlock(args ...string) rig.Output {
	u.t.Helper()
	return u.r.With(u.t, func(cmd *exec.Cmd) {
		cmd.Dir = u.project
		cmd.Env = append(cmd.Env, "HOME="+u.home, "CLAUDE_CONFIG_DIR=", "CODEX_HOME=", "XDG_CONFIG_HOME=", "CLAUDE_PROJECT_DIR=", hook.PrefixVariable+"=")
	}, args...)
}

func (u *user) must(args ...string) string {
	u.t.Helper()
	out := u.airlock(args...)
	if out.Code != 0 {
		u.t.Fatalf("airlock %q: %+v", args, out)
	}
	return out.Stdout
}

func (u *user) init(more ...string) string {
	u.t.Helper()
	return u.must(append([]string{"init", u.kind, "--agent", u.name, "--wait", "0s"}, more...)...)
}

// jobs lists the project's jobs as they now stand, oldest first.
func (u *user) jobs() (jobs []*pb.Result) {
	u.seen.Range(func(_, job any) bool {
		if j := job.(*pb.Result); j.Workspace == u.project {
			jobs = append(jobs, j)
		}
		return true
	})
	slices.SortFunc(jobs, func(a, b *pb.Result) int { return strings.Compare(a.Id, b.Id) })
	return jobs
}

// step is a call, and what the model must and must not be told of it.
type step struct {
	scripted.Step
	want, never []string
}

func (s step) says(parts ...string) step  { s.want = append(s.want, parts...); return s }
func (s step) hides(parts ...string) step { s.never = append(s.never, parts...); return s }
func (s step) after(f func()) step        { s.Before = f; return s }

const waiting = "waiting for approval"

func (s step) held() step { return s.says(waiting) }

func tool(name string, input any) step { return step{Step: scripted.Step{Tool: name, Input: input}} }

func (u *user) sh(command string) step { return step{Step: scripted.Shell(u.kind, command)} }

// with adds an argument to a call.
func (s step) with(name string, value any) step {
	s.Input.(args)[name] = value
	return s
}

// leaveRunning starts a command for which the agent soon stops waiting, without having said so.
func (u *user) leaveRunning(command string) step {
	if u.kind == hook.Codex {
		return u.sh(command).with("yield_time_ms", 500)
	}
	return u.sh(command).with("timeout", 1000)
}

func patch(body string) string { return "*** Begin Patch\n" + body + "*** End Patch" }

func (u *user) abs(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return u.path(name)
}

func (u *user) read(name string) step {
	switch u.kind {
	case hook.ClaudeCode:
		return tool("Read", args{"file_path": u.abs(name)})
	case hook.OpenCode:
		return tool("read", args{"filePath": u.abs(name)})
	}
	return u.sh("cat " + name)
}

// write takes whole lines.
func (u *user) write(name, content string) step {
	switch u.kind {
	case hook.ClaudeCode:
		return tool("Write", args{"file_path": u.abs(name), "content": content})
	case hook.OpenCode:
		return tool("write", args{"filePath": u.abs(name), "content": content})
	}
	return tool("apply_patch", patch("*** Add File: "+name+"\n+"+strings.ReplaceAll(strings.TrimSuffix(content, "\n"), "\n", "\n+")+"\n"))
}

// edit replaces one whole line.
func (u *user) edit(name, old, line string) step {
	switch u.kind {
	case hook.ClaudeCode:
		return tool("Edit", args{"file_path": u.abs(name), "old_string": old, "new_string": line})
	case hook.OpenCode:
		return tool("edit", args{"filePath": u.abs(name), "oldString": old, "newString": line})
	}
	return tool("apply_patch", patch("*** Update File: "+name+"\n@@\n-"+old+"\n+"+line+"\n"))
}

func (u *user) agent() scripted.Agent {
	program, _ := exec.LookPath(scripted.Program(u.kind))            // newUser has found it
	path := filepath.Dir(program) + ":/usr/bin:" + os.Getenv("PATH") // the system's tools start faster than a version manager's
	return scripted.Agent{Kind: u.kind, Home: u.home, Dir: u.project, Env: []string{"PATH=" + path, "HOST_ONLY=on the host"}}
}

// play runs the agent. Unless a step expects something of Airlock, the model must not hear of it.
func (u *user) play(a scripted.Agent, steps ...step) {
	u.t.Helper()
	ctx, cancel := context.WithTimeout(u.t.Context(), 6*time.Minute)
	defer cancel()
	var script []scripted.Step
	for _, s := range steps {
		script = append(script, s.Step)
	}
	results, err := a.Run(ctx, script...)
	rig.Check(u.t, err)
	for i, s := range steps {
		got := results[i]
		has := func(part string) bool { return strings.Contains(got, part) }
		if !slices.Contains(s.want, waiting) {
			s.never = append(s.never, waiting)
		}
		if len(s.want) == 0 {
			s.never = append(s.never, "irlock:", "tool_use_error", "Exit code 1", "with code 1")
		}
		if slices.ContainsFunc(s.want, func(part string) bool { return !has(part) }) || slices.ContainsFunc(s.never, has) {
			u.t.Errorf("step %d, %s %.200q: want %q and none of %q, got %.900q", i, s.Tool, fmt.Sprint(s.Input), s.want, s.never, got)
		}
	}
}

func (u *user) wantFiles(files map[string]string) {
	u.t.Helper()
	for name, want := range files {
		if got := rig.Read(u.abs(name)); got != want {
			u.t.Errorf("%s has %.200q, not %.200q", name, got, want)
		}
	}
}

func numbered(format string, n int) string {
	var b strings.Builder
	for i := range n {
		fmt.Fprintf(&b, format+"\n", i)
	}
	return b.String()
}
