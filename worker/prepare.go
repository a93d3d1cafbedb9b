//go:build linux

package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/airlock/airlock/internal/fspath"
	"github.com/airlock/airlock/internal/job"
	"github.com/airlock/airlock/internal/policy"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/text"
	pb "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/dirindex"
	"github.com/airlock/airlock/worker/internal/sandbox"
	"github.com/airlock/airlock/worker/internal/session"
)

// prepare works out what the job will see: its cache, its session, its mounts and its lane.
func (w *worker) prepare(r *run, j *record.Job) (plan, error) {
	p := plan{job: j, background: j.Request.Background, home: w.home, agentDir: w.agentDir(r.agent)}
	rules, err := w.Policies.Parse(j.Policy)
	if err != nil {
		return p, err
	}
	p.rules = rules.ForCaller(j.Request.CallerEnv)
	diskLimit, err := w.checkRoom(r)
	if err != nil {
		return p, err
	}
	p.diskLimit = min(diskLimit, rules.Limits.Disk)

	w.awaitSettling(r.command, r.agent)
	cache := session.CacheOf(p.agentDir)
	if p.cache, err = cache.Open(r.ctx, w.lookup(r.ctx)); err != nil {
		return p, err
	}
	if j.Request.Session != "" {
		if p, err = w.enterSession(r, p); err != nil {
			return p, err
		}
	}
	if p.mounts, err = resolve(p, w.hidden); err != nil {
		return p, err
	}
	p.resolved, p.denied, p.roots = true, slices.Concat(p.mounts.Deny, w.hidden), sandbox.Roots(p.mounts.Write)
	if err := p.noteHosted(r.ctx); err != nil {
		return p, err
	}
	p = p.asLoginShell()
	// The producer has withheld the files that the policy denies by name. Here, links are resolved too.
	p.withheld = job.DeniedFiles(j.Request, func(path string) bool {
		_, denied := p.mounts.Denied(filepath.Clean(path))
		return denied
	})
	if p, err = w.enterImage(r, p); err != nil {
		return p, err
	}
	if p.settings, err = p.copySettings(); err != nil {
		return p, err
	}
	p.git, p.made = p.readGitSettings(), p.madeSecrets()
	cache.DropGitAuthor(func(email string) bool { return email == p.agentAddress() || p.git.HasAddress(email) })
	p.gvisorReason = w.reconsiderLane(p)
	if !slices.Contains(w.lanes, string(p.lane())) {
		return p, protocol.Refusal(pb.CodeLaneUnavailable, "this command needs gVisor, which does not work on its worker (%s)", w.laneProblem)
	}
	return p, w.checkFingerprint(r.command, p)
}

// awaitSettling waits until the agent's earlier jobs have stored their caches, which they do after their replies.
func (w *worker) awaitSettling(ctx context.Context, agent string) {
	var earlier []chan struct{}
	w.mu.Lock()
	for _, other := range w.runs {
		if other.agent == agent && other.settling != nil {
			earlier = append(earlier, other.settling)
		}
	}
	w.mu.Unlock()
	for _, settled := range earlier {
		select {
		case <-settled:
		case <-ctx.Done():
		}
	}
}

// enterSession adds the session's state and its held changes to the plan.
func (w *worker) enterSession(r *run, p plan) (_ plan, err error) {
	ctx, q := r.ctx, p.job.Request
	s := session.Of(p.agentDir, q.Session)
	p.session = &s
	if err := w.settleFiles(ctx, s, p.rules, nil); err != nil {
		return p, err
	}
	p.state, err = s.Update(ctx, func(st *session.State) error {
		if q.ShellStateOnly {
			return nil
		}
		held, err := w.prune(ctx, st)
		if err != nil {
			return err
		}
		if len(held) > 0 {
			p.after = held[len(held)-1].Job
		}
		if p.stacked = session.Sets(held); q.Background {
			r.deltas = append(r.deltas, s.DeltaFor(r.name))
			p.delta, err = s.Snapshot(w.store, r.name, held)
		} else {
			p.delta, err = s.Flatten(w.store, st, held)
			r.sharedDelta = p.delta
		}
		return err
	})
	return p, err
}

// resolve finds the job's workspace and mounts. hidden is Airlock's own state.
func resolve(p plan, hidden []string) (policy.Mounts, error) {
	if p.inOwnWorkspace() {
		return resolveOwn(p)
	}
	q := p.job.Request
	requested := cmp.Or(q.Workspace, p.state.Workspace)
	optional := requested == "" && p.rules.Workspace == "" && q.DefaultWorkspace != ""
	if optional {
		requested = q.DefaultWorkspace
	}
	mounts, err := p.rules.Resolve(p.home, requested)
	if optional && errors.Is(err, policy.ErrWorkspaceOutside) {
		requested = ""
		mounts, err = p.rules.Resolve(p.home, requested)
	}
	switch {
	case errors.Is(err, policy.ErrWorkspaceOutside):
		return mounts, protocol.Refusal(pb.CodePolicyDenied, "%v", err).Because(pb.CauseWorkspace)
	case err != nil:
		return mounts, protocol.Refusal(pb.CodeBadWorkspace, "%v", err)
	case fspath.WithinAny(mounts.Workspace, hidden):
		return mounts, protocol.Refusal(pb.CodePolicyDenied, "the workspace %s is Airlock's own state, which no job may see", mounts.Workspace)
	}
	return denyBelow(p.rules, p.home, mounts, requested)
}

// denyBelow applies relative paths of deny below the workspace too, so that an agent cannot escape them by naming a
// parent directory as its workspace.
func denyBelow(rules *policy.Policy, home string, m policy.Mounts, requested string) (policy.Mounts, error) {
	names := rules.DeniedNames()
	if len(names) == 0 || m.Workspace == "" {
		return m, nil
	}
	found, complete := dirindex.Find(m.Workspace, dirindex.Query{
		Enter: func(dir string) bool { return !dirindex.Installed(m.Workspace, dir) && !fspath.WithinAny(dir, m.Deny) },
		Key:   fmt.Sprintf("%q", names), Wants: func(name string) bool { return slices.Contains(names, name) },
	})
	if !complete {
		return m, protocol.Refusal(pb.CodePolicyDenied, "the workspace %s has over %d directories, too many to search for the relative paths of deny; "+
			"name a deeper one", text.Line(m.Workspace), dirindex.MaxDirectories)
	}
	for i, path := range found {
		found[i] = filepath.Dir(path)
	}
	return rules.Resolve(home, requested, slices.Compact(found)...)
}

// profiles are what a login shell looks for in its HOME. It reads the first that it finds.
var profiles = []string{".bash_profile", ".bash_login", ".profile"}

// systemProfile reads an image's /etc/profile. Many set PATH anew, so what that drops of the image's is put back in front.
const systemProfile = `if [ -r /etc/profile ]; then __rest=$PATH: __lost=; . /etc/profile
while [ -n "$__rest" ]; do case :$PATH: in *:"${__rest%%:*}":*) ;; *) __lost=$__lost${__rest%%:*}: ;; esac; __rest=${__rest#*:}; done
PATH=$__lost$PATH; unset __rest __lost; fi
`

// plainSudo stands in for sudo, which programs for hosted sandboxes count on. It runs the command with the job's own rights.
const plainSudo = `sudo() { while :; do case $1,${2-} in
-u,root | -u,user) shift 2 ;; --,*) shift; break ;; -[EHn],* | --preserve-env*) shift ;;
-*) echo "airlock: sudo has only -E, -H, -n, -u root and -u user here" >&2; return 1 ;; *) break ;; esac; done; env "$@"; }
`

var namesSudo = regexp.MustCompile(`\bsudo\s`)

// asLoginShell puts the reading of the profile in place of the session's shell state, if the request asks for that.
func (p plan) asLoginShell() plan {
	if !p.job.Request.LoginShell {
		return p
	}
	st := &p.state
	st.Cwd, st.Env, st.Unset, st.Variables, st.Definitions, st.Umask = nil, nil, nil, nil, nil, ""
	code := ""
	if p.job.Image != nil {
		code = systemProfile
	}
	if p.ownHome() && namesSudo.MatchString(p.job.Request.Command) {
		if p.job.Image != nil {
			code += "command -v sudo >/dev/null || "
		}
		code += plainSudo
	}
	// A profile is code that the command's text does not show, so one that is known to be missing saves the job gVisor.
	if !p.ownHome() || p.job.Request.Env["HOME"] != "" || slices.ContainsFunc(profiles, func(name string) bool {
		_, err := os.Lstat(filepath.Join(p.session.Scratch(), name))
		return err == nil
	}) {
		var tries []string
		for _, name := range profiles {
			tries = append(tries, "if [ -r ~/"+name+" ]; then . ~/"+name+"; ")
		}
		code += strings.Join(tries, "el") + "fi"
	}
	st.Definitions = []byte(code)
	return p
}
