//go:build linux

package worker

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/airlock/airlock/internal/bus"
	"github.com/airlock/airlock/internal/jobs"
	"github.com/airlock/airlock/internal/policy"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/text"
	pb "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/egress"
	"github.com/airlock/airlock/worker/internal/sandbox"
	"github.com/airlock/airlock/worker/internal/session"
)

const (
	// scratchDir is where a job without a workspace works. It exists only in sandboxes.
	scratchDir = "/sandbox/work"
	// spareHome holds the agent's caches where the policy shows the real home, read-only.
	spareHome = "/sandbox/home"
	caBundle  = sandbox.RunDir + "/ca.pem"
)

// setUp works out what the job will see: its mounts, its session, its directory and its lane.
func (r *run) setUp() (err error) {
	if r.rules, err = r.Policies.Parse(r.job.Policy); err != nil {
		return err
	}
	r.awaitSettling()
	r.cache = session.CacheOf(r.agentDir(r.agent))
	if r.homeView, err = r.cache.Open(r.ctx, r.lookup); err != nil {
		return err
	}
	r.cache.Introduce(r.committer())
	if err := r.enterSession(); err != nil {
		return err
	}
	if err := r.resolve(); err != nil {
		return err
	}
	r.cwd, r.env = r.directory(), r.environment()
	return r.confirmLane()
}

// committer is who git takes the agent for, unless a repository says otherwise.
func (r *run) committer() session.GitUser {
	if r.rules.Sandbox.Filesystem.Toolchains && r.gitUser.Name != "" && r.gitUser.Email != "" {
		return r.gitUser
	}
	return session.GitUser{Name: r.agent, Email: r.agent + "@airlock.invalid"}
}

// awaitSettling lets the agent's earlier jobs finish leaving their caches, which their replies did not wait for.
func (r *run) awaitSettling() {
	var earlier []chan struct{}
	r.mu.Lock()
	for _, other := range r.runs {
		if other.agent == r.agent && other.settling != nil {
			earlier = append(earlier, other.settling)
		}
	}
	r.mu.Unlock()
	for _, settled := range earlier {
		select {
		case <-settled:
		case <-r.command.Done():
		}
	}
}

// lookup finds a job of a chain. The view is believed only while it shows the job as held.
func (r *run) lookup(link session.Link) (*record.Job, error) {
	if job := r.Jobs.Peek(link.Job); job.Unapplied() {
		return job, nil
	}
	return bus.Persist(r.ctx, "look an earlier job up", func(ctx context.Context) (*record.Job, error) {
		job, err := r.Jobs.Get(ctx, link.Job)
		if jobs.IsNotFound(err) {
			return nil, nil
		}
		return job, err
	})
}

func (r *run) enterSession() (err error) {
	q := r.job.Request
	if q.Session == "" {
		return nil
	}
	s := session.Of(r.agentDir(r.agent), q.Session)
	r.session = &s
	r.state, err = s.Update(r.ctx, func(st *session.State) error {
		if q.ShellStateOnly {
			return nil
		}
		held, err := st.Prune(r.lookup)
		if err != nil {
			return err
		}
		if len(held) > 0 {
			r.job.After = held[len(held)-1].Job
		}
		if q.Background {
			r.layer, err = s.Snapshot(r.store, r.name, held)
		} else {
			r.layer, err = s.Flatten(r.store, st, held)
		}
		return err
	})
	return err
}

func (r *run) resolve() (err error) {
	q := r.job.Request
	requested := cmp.Or(q.Workspace, r.state.Workspace)
	optional := requested == "" && r.rules.Workspace == "" && q.DefaultWorkspace != ""
	if optional {
		requested = q.DefaultWorkspace
	}
	r.mounts, err = r.rules.Resolve(r.home, requested)
	if optional && errors.Is(err, policy.ErrWorkspaceOutside) {
		requested = ""
		r.mounts, err = r.rules.Resolve(r.home, requested)
	}
	if errors.Is(err, policy.ErrWorkspaceOutside) {
		return protocol.Refusal(pb.CodePolicyDenied, "%v", err)
	}
	if err != nil {
		return protocol.Refusal(pb.CodeBadWorkspace, "%v", err)
	}
	workspace := r.mounts.Workspace
	for _, own := range r.hidden {
		if within(workspace, own) {
			return protocol.Refusal(pb.CodePolicyDenied, "the workspace %s is Airlock's own state, which no job may see", workspace)
		}
	}
	if r.mounts, err = denyBelow(r.rules.Policy, r.home, r.mounts, requested); err != nil {
		return err
	}
	r.denied, r.roots = slices.Concat(r.mounts.Deny, r.hidden), sandbox.Roots(r.mounts.Write)
	r.job.Result.Workspace, r.report.Scratch = text.Path(cmp.Or(workspace, scratchDir)), workspace == ""
	return nil
}

func within(path, dir string) bool {
	return path == dir || strings.HasPrefix(path, strings.TrimSuffix(dir, "/")+"/")
}

func (r *run) workspace() string { return cmp.Or(r.mounts.Workspace, scratchDir) }

func (r *run) directory() string {
	q := r.job.Request
	switch {
	case q.Cwd == "" && r.state.Workspace == r.mounts.Workspace && len(r.state.Cwd) > 0:
		return string(r.state.Cwd)
	case !filepath.IsAbs(q.Cwd):
		return filepath.Join(r.workspace(), q.Cwd)
	case q.Workspace != "" && within(q.Cwd, q.Workspace): // which may be spelled through a link
		return filepath.Join(r.workspace(), strings.TrimPrefix(q.Cwd, q.Workspace))
	}
	return q.Cwd
}

// cacheMount is where the job finds the agent's cache.
func (r *run) cacheMount() string {
	if r.mounts.HomeReadOnly {
		return spareHome
	}
	return r.home
}

// cacheEnv points tools away from a home that they cannot write.
func (r *run) cacheEnv() []string {
	if !r.mounts.HomeReadOnly {
		return nil
	}
	env := []string{
		"XDG_CACHE_HOME=" + spareHome + "/.cache", "XDG_CONFIG_HOME=" + spareHome + "/.config",
		"XDG_STATE_HOME=" + spareHome + "/.local/state", "npm_config_cache=" + spareHome + "/.npm",
	}
	if r.mounts.HomeShut {
		env = append(env, "GIT_CONFIG_GLOBAL="+spareHome+"/.config/git/config")
	}
	if r.rules.Sandbox.Network.None() {
		return env // nothing can be downloaded, so the real home's modules are the only ones
	}
	return append(env, "GOPATH="+spareHome+"/go", "CARGO_HOME="+spareHome+"/.cargo")
}

func (r *run) environment() []string {
	env := slices.Concat(sandbox.Environment(r.home), r.mounts.Env, r.cacheEnv(), egress.Env(caBundle, r.rules.Sandbox.Network))
	for _, name := range slices.Sorted(maps.Keys(r.state.Env)) {
		env = append(env, name+"="+string(r.state.Env[name]))
	}
	for _, name := range slices.Sorted(maps.Keys(r.job.Request.Env)) {
		env = append(env, name+"="+r.job.Request.Env[name])
	}
	return env
}

func (r *run) spec() sandbox.Spec {
	box, limits := r.rules.Sandbox, r.rules.Limits
	links := map[string]string{}
	for _, link := range r.mounts.Links {
		links[link.Path] = link.Target
	}
	return sandbox.Spec{
		Lane: r.job.Result.Lane, Agent: r.agent, Read: r.mounts.Read, Write: r.mounts.Write, Deny: r.denied, Links: links,
		Home: r.home, StateDir: r.agentDir(r.agent), Shell: box.Shell, Subprocess: box.Subprocess,
		StrictSyscalls: box.Syscalls == policy.SyscallsStrict, Reuse: box.Reuse, TraceOpens: box.TraceOpens,
		Memory: limits.Memory, Disk: r.diskLimit(), Processes: int64(limits.Processes),
	}
}
