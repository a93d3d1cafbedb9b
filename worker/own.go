//go:build linux

package worker

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"slices"

	"github.com/airlock/airlock/internal/fspath"
	"github.com/airlock/airlock/internal/policy"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	pb "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/session"
)

// A session's own workspace is a directory of the pool. Its jobs write to overlays as all jobs do, and what they have
// written is merged into it without a gate: when they end, and while they run beside others.

// inOwnWorkspace reports whether the job's session was opened with a workspace, and the job asks for no other.
func (p plan) inOwnWorkspace() bool {
	named := cmp.Or(p.job.Request.Workspace, p.state.Workspace)
	return p.state.Own != "" && slices.Contains([]string{"", p.state.Own, scratchDir}, named)
}

// ownHome reports whether the job's HOME is its session's own workspace.
func (p plan) ownHome() bool { return p.scratch() && session.IsHome(p.state.Own) }

// pushed reports whether the job's own workspace may have copies of people's files. A home has only what a program put there.
func (p plan) pushed() bool { return p.scratch() && p.state.Own != "" && !p.ownHome() }

// noteHosted keeps a session that works on the host from being taken for one with a workspace of its own, which its
// state would tell only once a command has ended.
func (p plan) noteHosted(ctx context.Context) (err error) {
	if p.session != nil && !p.scratch() && !p.state.Hosted && !p.job.Request.DryRun {
		_, err = p.session.Update(ctx, func(st *session.State) error { st.Hosted = true; return nil })
	}
	return err
}

// resolveOwn is resolve for a job in its session's own workspace.
func resolveOwn(p plan) (policy.Mounts, error) {
	mounts, err := p.rules.ForOwnWorkspace().Resolve(p.home, "")
	if err != nil {
		return mounts, protocol.Refusal(pb.CodeBadWorkspace, "%v", err)
	}
	for mount := range p.session.Shared(p.state) {
		if mount != "/tmp" && fspath.WithinAny(mount, mounts.Read) {
			return mounts, protocol.Refusal(pb.CodeBadWorkspace, "the policy shows the host's %s, so the session cannot have its own there", mount)
		}
	}
	// What the policy denies in the host's workspace must not become readable by working elsewhere.
	if p.rules.Workspace != "" && len(mounts.Listed) > 0 {
		if usual, err := p.rules.Resolve(p.home, ""); err == nil { // or else there is no such workspace
			usual, err = denyBelow(p.rules, p.home, usual, "")
			mounts.Deny = append(mounts.Deny, usual.Deny...)
			return mounts, err
		}
	}
	return mounts, nil
}

// leaveFiles hands what a job wrote in its session's own directories over to the session, for settleFiles.
func (w *worker) leaveFiles(r *run, p plan, e execution) (err error) {
	if !p.scratch() || p.session == nil || e.written == nil || p.job.Request.DryRun {
		return nil
	}
	for mount, dir := range p.session.Shared(p.state) {
		if spool := e.written.spools[mount]; spool != "" {
			delete(e.written.spools, mount)
			if leaveErr := p.session.Leave(r.name, w.store.SpoolFile(spool), dir); !errors.Is(leaveErr, fs.ErrNotExist) { // the session was dropped
				err = errors.Join(err, leaveErr)
			}
		}
	}
	return err
}

// settleFiles brings a session's own directories up to its jobs that have ended. known is one of them as it is now, or nil.
func (w *worker) settleFiles(ctx context.Context, s session.Session, rules *policy.Policy, known *record.Job) error {
	return s.Settle(ctx, rules.Limits.Disk, func(id string) (*record.Job, error) {
		if known != nil && known.ID() == id {
			return known, nil
		}
		return w.lookupNow(ctx)(id)
	})
}

// lookupNow finds jobs as the event log has them, where lookup may be behind.
func (w *worker) lookupNow(ctx context.Context) func(id string) (*record.Job, error) {
	return func(id string) (*record.Job, error) {
		return queryJob(ctx, w.callRetrying, id, true)
	}
}

// exchange has a session's running jobs hand over what they have written or, with show, see what others have.
func (w *worker) exchange(agent, name string, show bool) {
	for _, l := range w.sessionRuns(&run{agent: agent, session: name}) {
		l.mu.Lock()
		switch {
		case l.ended:
		case show:
			l.pull()
		default:
			l.warn("share a job's files", l.sharePrivate())
			l.follower.watchShared() // a watch that starts later cannot know what was deleted
		}
		l.mu.Unlock()
	}
}
