//go:build linux

package worker

import (
	"cmp"
	"context"
	"errors"

	"github.com/airlock/airlock/internal/job"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/work"
	pb "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/session"
)

// beginSettling makes the agent's next jobs wait until this job's changes to HOME and /tmp, and its session's move, are stored.
func (w *worker) beginSettling(r *run, p plan, e execution) {
	moved := p.session != nil && p.state.Workspace != p.mounts.Workspace
	if e.written == nil || len(e.written.spools) == 0 && !moved {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	r.settling = make(chan struct{})
}

// conclude acts on the monitor's decision, and returns the job's new state.
func (w *worker) conclude(r *run, p plan, e execution, receipt *work.Receipt) *record.Job {
	j := receipt.Job
	if job.PhaseOf(j) == job.Applying {
		j = cmp.Or(w.promoteJobs(j), j)
	}
	p.cache.Close()
	if p.session != nil {
		err := w.settleFiles(r.ctx, *p.session, p.rules, j)
		w.warn(err, "could not keep all of a job's files for its session", "job", j.ID())
	}
	// A job that waits for the network will start over from the same state.
	if e.written != nil && !p.job.Request.DryRun && j.Result.GetApproval().GetKind() != pb.ApprovalNetwork {
		var err error
		wanted := (keepsCache(j) || work.TimeLimit(e.Limit)) && !receipt.Tainted
		if wanted {
			err = w.keepCache(r.ctx, p, e.written, j)
		}
		if p.session != nil && p.session.Exists() { // it may have been dropped
			err = errors.Join(err, w.leaveRoot(r.ctx, p, e.written, j, wanted), w.leaveSession(r.ctx, p, e))
		}
		w.warn(err, "could not keep all of a job's state for the next", "job", j.ID())
	}
	e.Release(!receipt.Tainted)
	return j
}

// keepsCache reports whether a job's changes are applied, may yet be, or were none.
func keepsCache(j *record.Job) bool {
	return job.Pending(j) || j.AppliedAt != nil || j.Result.Status == pb.StatusCompleted && j.Result.ChangeStatus == pb.ChangeNone
}

// leaveSession stores the shell's state, and readies the held delta for the next job.
func (w *worker) leaveSession(ctx context.Context, p plan, e execution) error {
	var err error
	for mount := range p.shared() {
		if spool := e.written.spools[mount]; spool != "" {
			err = errors.Join(err, p.merge(ctx, mount, w.store.SpoolFile(spool)))
		}
	}
	if p.background || e.exitCode == nil {
		return err
	}
	_, updateErr := p.session.Update(ctx, func(st *session.State) error {
		if st.Workspace != p.mounts.Workspace {
			st.Workspace, st.Cwd = p.mounts.Workspace, nil
		}
		if e.Cwd != "" {
			p.remember(st, e.ShellState)
			noteMasked(st, e.recorder.masking.current())
		}
		if p.job.Request.ShellStateOnly {
			return nil
		}
		// The next job does this again, so the shell's state is saved even if it fails here.
		held, deltaErr := w.prune(ctx, st)
		if deltaErr == nil {
			_, deltaErr = p.session.Flatten(w.store, st, held)
		}
		err = errors.Join(err, deltaErr)
		return nil
	})
	return errors.Join(err, updateErr)
}

// release frees what the run still holds. Each step does nothing if it was done before.
func (w *worker) release(p plan, e execution) {
	e.Release(false)
	p.cache.Close()
	if e.written != nil {
		w.warn(e.written.discard(), "could not clean up after a job", "job", p.job.ID())
	}
}
