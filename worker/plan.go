//go:build linux

package worker

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/airlock/airlock/internal/caller"
	"github.com/airlock/airlock/internal/fspath"
	"github.com/airlock/airlock/internal/job"
	"github.com/airlock/airlock/internal/lane"
	"github.com/airlock/airlock/internal/policy"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/queue"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/secrets"
	"github.com/airlock/airlock/internal/shell"
	pb "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/changeset"
	"github.com/airlock/airlock/worker/internal/egress"
	"github.com/airlock/airlock/worker/internal/sandbox"
	"github.com/airlock/airlock/worker/internal/secretfiles"
	"github.com/airlock/airlock/worker/internal/session"
	"github.com/airlock/airlock/worker/internal/survey/usergit"
)

const (
	// scratchDir is where a job without a workspace works. It exists only in sandboxes.
	scratchDir = session.DefaultMount
	// spareHome holds the agent's caches where the policy shows the real home, read-only.
	spareHome = "/sandbox/home"
	caBundle  = sandbox.CABundle
)

// plan is what a job will see. Its methods only derive from it.
type plan struct {
	job   *record.Job
	rules *policy.Policy
	// home is what ~ stands for, and agentDir holds the agent's cache and sessions.
	home, agentDir string

	// resolved says that the job's paths are known.
	resolved      bool
	mounts        policy.Mounts
	denied, roots []string

	image imageRoot
	git   usergit.Settings
	// settings is the directory with the copies of the user's other settings, or "".
	settings string
	cache    *session.CacheView
	// made is nil if the secret files that the job writes are not masked.
	made *secretfiles.Made
	// session is nil for a job without one.
	session *session.Session
	state   session.State
	// delta has the session's held changes, and after names the last of their jobs. Both may be "".
	delta, after string
	// stacked names the change sets in delta.
	stacked []string
	// background says that the session has gone on without the job, which therefore leaves it no shell state.
	background bool

	// gvisorReason says why a job that was routed to the namespace lane must leave it.
	gvisorReason string
	// told says where the job will differ from what its session has seen.
	told []string
	// withheld are the request's files that the policy keeps out.
	withheld  []string
	diskLimit int64
}

func (p plan) scratch() bool     { return p.resolved && p.mounts.Workspace == "" }
func (p plan) workspace() string { return cmp.Or(p.mounts.Workspace, p.state.Own, scratchDir) }

func (p plan) lane() lane.Lane {
	if p.gvisorReason != "" {
		return lane.GVisor
	}
	return lane.Lane(p.job.Result.Lane)
}

// root returns a writable root with the session's held changes over it.
func (p plan) root(path string) changeset.Root {
	if p.delta == "" {
		return changeset.Root{Path: path}
	}
	return changeset.Root{Path: path, Delta: changeset.DeltaOf(p.delta, path)}
}

func (p plan) directory() string {
	q := p.job.Request
	switch {
	case q.Cwd == "" && p.state.Workspace == p.mounts.Workspace && len(p.state.Cwd) > 0:
		return string(p.state.Cwd)
	case !filepath.IsAbs(q.Cwd):
		return filepath.Join(p.start(), q.Cwd)
	case q.Workspace != "" && fspath.Within(q.Cwd, q.Workspace): // which may be spelled through a link
		return filepath.Join(p.workspace(), strings.TrimPrefix(q.Cwd, q.Workspace))
	}
	return q.Cwd
}

// cacheMount is where the job finds the agent's cache.
func (p plan) cacheMount() string {
	if p.mounts.HomeReadOnly || p.image.used() || p.ownHome() {
		return spareHome
	}
	return p.home
}

// cacheEnv points tools away from a home that they cannot write.
func (p plan) cacheEnv() []string {
	if !p.mounts.HomeReadOnly {
		return nil
	}
	env := []string{
		"XDG_CACHE_HOME=" + spareHome + "/.cache", "XDG_CONFIG_HOME=" + spareHome + "/.config",
		"XDG_STATE_HOME=" + spareHome + "/.local/state", "npm_config_cache=" + spareHome + "/.npm",
	}
	if p.mounts.HomeShut || p.rules.Sandbox.Filesystem.Toolchains {
		env = append(env, "GIT_CONFIG_GLOBAL="+spareHome+"/.gitconfig")
	}
	if p.rules.Sandbox.Network.None() {
		return env // nothing can be downloaded, so the real home's modules are the only ones
	}
	return append(env, "GOPATH="+spareHome+"/go", "CARGO_HOME="+spareHome+"/.cargo")
}

// toolchainEnv leaves denied directories out of PATH. Each search for a program would count as an attempt to read them.
func (p plan) toolchainEnv() []string {
	env := slices.Clone(p.mounts.Env)
	for i, pair := range env {
		if list, ok := strings.CutPrefix(pair, "PATH="); ok {
			dirs := slices.DeleteFunc(filepath.SplitList(list), func(dir string) bool { return fspath.WithinAny(dir, p.denied) })
			env[i] = "PATH=" + strings.Join(dirs, ":")
		}
	}
	return env
}

// inherited lists the variables that the job starts from.
func (p plan) inherited() []string {
	if p.image.used() {
		return p.imageEnvironment()
	}
	env := sandbox.Environment(p.jobHome())
	for name, value := range p.job.Request.CallerEnv {
		if !policy.NamesToolchain(name) {
			env = append(env, name+"="+value)
		}
	}
	return env
}

// environment lists the job's variables. The last of a name wins.
func (p plan) environment() []string {
	env := slices.Concat(p.inherited(), p.toolchainEnv(), p.cacheEnv(), p.settingsEnv(), egress.Env(caBundle, p.rules.Sandbox.Network))
	env = append(env, "GIT_CONFIG_SYSTEM=/etc/gitconfig") // a git from conda or Homebrew would look elsewhere
	env = slices.DeleteFunc(env, func(pair string) bool {
		name, _, _ := strings.Cut(pair, "=")
		return slices.Contains(p.state.Unset, name)
	})
	for _, name := range slices.Sorted(maps.Keys(p.state.Env)) {
		env = append(env, name+"="+string(p.state.Env[name]))
	}
	for _, name := range slices.Sorted(maps.Keys(p.job.Request.Env)) {
		env = append(env, name+"="+p.job.Request.Env[name])
	}
	return env
}

// secretVariables finds the secrets among the request's variables.
func (p plan) secretVariables() []secrets.Value {
	listed := maps.Clone(p.job.Request.CallerEnv)
	maps.DeleteFunc(listed, caller.Harmless)
	return append(secrets.Variables(p.job.Request.Env), secrets.Variables(listed)...)
}

func (p plan) umask() string { return cmp.Or(p.state.Umask, p.job.Request.Umask, sandbox.DefaultUmask) }

// remember keeps what the job's shell left, for the session's next job.
func (p plan) remember(st *session.State, left sandbox.ShellState) {
	if st.Cwd = []byte(left.Cwd); p.image.used() && left.Cwd == p.start() {
		st.Cwd = nil // the next job may have another image, or a workspace
	}
	st.Remember(p.environment(), left.Env)
	st.Define(left.Variables, left.Definitions)
	if strings.TrimLeft(left.Umask, "0") != strings.TrimLeft(p.umask(), "0") {
		st.Umask = left.Umask
	}
}

func (p plan) spec() sandbox.Spec {
	allowed, limits := p.rules.Sandbox, p.rules.Limits
	links := map[string]string{}
	for _, link := range p.mounts.Links {
		links[link.Path] = link.Target
	}
	return sandbox.Spec{
		Lane: p.lane(), Agent: p.job.Agent(), Read: p.mounts.Read, Write: p.mounts.Write, Deny: p.denied, Links: links,
		Below: p.below(), System: allowed.Filesystem.Toolchains, Image: p.image.Image,
		Home: p.jobHome(), StateDir: p.agentDir, Shell: allowed.Shell, Subprocess: allowed.Subprocess,
		StrictSyscalls: allowed.Syscalls == policy.SyscallsStrict, Reuse: allowed.Reuse, TraceOpens: allowed.TraceOpens,
		Memory: limits.Memory, Disk: p.diskLimit, Processes: int64(limits.Processes),
	}
}

// command returns the job in the sandbox's terms, still without its callbacks.
func (p plan) command() (c sandbox.Job, err error) {
	q, limits := p.job.Request, p.rules.Limits
	timeout, _ := protocol.Duration("timeout", q.Timeout, limits.Timeout) // the producer has checked it
	c = sandbox.Job{
		Script: q.Command, Argv: q.Argv, Cwd: p.directory(), Env: p.environment(), Stdin: protocol.Bytes(q.Stdin, q.StdinBase64),
		Files: map[string][]byte{}, Timeout: min(timeout, limits.Timeout), CPU: limits.CPU, Output: limits.Output,
		Deltas: map[string]string{}, Private: p.privateMounts(), CaptureState: p.session != nil && !q.Background && !q.LoginShell,
		Urgent: q.Priority == queue.Priorities[0], Prelude: p.state.Prelude(q.Env), Umask: p.umask(), MergeOutput: q.MergeOutput,
	}
	if job.Untimed(q) {
		c.Timeout, _ = protocol.Duration("timeout", q.Timeout, 0)
	}
	if p.made != nil {
		c.Written = p.made
	}
	maps.Copy(c.Files, p.git.Files)
	for name, content := range q.Files {
		if !slices.Contains(p.withheld, name) {
			c.Files[filepath.Clean(name)] = []byte(content)
		}
	}
	if language, ok := shell.LanguageOf(q.Language); ok {
		file := filepath.Join(sandbox.RunDir, language.File)
		c.Files[file], c.Argv = []byte(q.Code), append(language.Argv, file)
	}
	if why := p.lacksShell(); q.Command != "" && why != "" {
		c.Script = ""
		if c.Argv, err = shell.Split(q.Command, p.jobHome()); err != nil {
			return c, protocol.Refusal(pb.CodePolicyDenied, "%s, and %v", why, err)
		}
	}
	for _, root := range p.roots {
		if delta := p.root(root).Delta; delta != "" {
			c.Deltas[root] = delta
		}
	}
	if p.cache.Delta != "" && !p.mounts.Writable(p.cacheMount()) {
		c.Deltas[p.cacheMount()] = p.cache.Delta
	}
	return c, nil
}

// privateMounts names what the job sees in the places that are the agent's own.
func (p plan) privateMounts() map[string]string {
	private := map[string]string{p.cacheMount(): p.cache.Dir}
	if p.image.used() { // its HOME is part of it
		private = map[string]string{}
	}
	if p.image.delta != "" {
		private[imageMount] = string(p.image.delta)
	}
	if p.session != nil {
		private["/tmp"] = p.session.Tmp()
	}
	switch {
	case !p.scratch():
	case p.session != nil:
		maps.Copy(private, p.session.Shared(p.state))
	default:
		private[scratchDir] = session.CacheOf(p.agentDir).Empty()
	}
	return private
}
