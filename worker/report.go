//go:build linux

package worker

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/airlock/airlock/internal/jobs"
	"github.com/airlock/airlock/internal/record"
	pb "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/changeset"
	"github.com/airlock/airlock/worker/internal/session"
)

// joinChain puts the job at the end of its session's chain. That comes before
// the report, so that no held job is ever missing from it; a link to a job that
// is not held is dropped on the next look.
func (r *run) joinChain() error {
	if r.session == nil || r.job.Request.ShellStateOnly {
		return nil
	}
	_, err := r.session.Update(r.ctx, func(st *session.State) error {
		held, err := st.Prune(r.lookup)
		// A background job may have been overtaken. It goes after the others, unless what it built on is gone.
		builtOn := r.job.After == "" || slices.ContainsFunc(held, func(l session.Link) bool { return l.Job == r.job.After })
		if builtOn && len(held) > 0 {
			r.job.After = held[len(held)-1].Job
		}
		st.Chain = append(st.Chain, session.Link{Job: r.job.ID(), Set: r.name})
		return err
	})
	return err
}

// send hands the run to a monitor. It returns nil if none took it.
func (r *run) send() *record.Receipt {
	var dropped int64
	r.report.Activity, r.report.Recorded, dropped = r.activity.Close()
	if usage := r.job.Result.Usage; usage != nil {
		usage.ActivityDropped = dropped + r.outcome.Dropped
	}
	if len(r.spools) > 0 {
		r.mu.Lock()
		r.settling = make(chan struct{})
		r.mu.Unlock()
	}
	return r.deliver()
}

// conclude does what follows from the monitor's word.
func (r *run) conclude(receipt *record.Receipt) {
	job := receipt.Job
	if job.Applicable() {
		job = cmp.Or(r.promoteJob(job), job) // the queue would bring it back here
	}
	r.stored.applied = job.AppliedAt != nil
	// A job that waits for the network will start over from the same state.
	counts := !r.job.Request.DryRun && job.Result.GetApproval().GetKind() != pb.ApprovalNetwork
	kept := job.Unapplied() || job.AppliedAt != nil || job.Result.Status == pb.StatusCompleted && job.Result.ChangeStatus == pb.ChangeNone
	var err error
	r.homeView.Close()
	if spool := r.spools[r.cacheMount()]; spool != "" && counts && kept && !receipt.Tainted {
		err = r.cache.Keep(r.ctx, r.store.SpoolFile(spool), job, r.lookup)
	}
	if r.session != nil && counts {
		err = errors.Join(err, r.leaveSession())
	}
	if err != nil {
		r.Log.Warn("could not keep all of a job's state for the next", "job", job.ID(), "error", err)
	}
	r.outcome.Release(!receipt.Tainted)
}

// leaveSession stores the shell's state, and readies the held layer for the next job.
func (r *run) leaveSession() error {
	var err error
	for mount, dir := range map[string]string{"/tmp": r.session.Tmp(), scratchDir: r.session.Scratch()} {
		if spool := r.spools[mount]; spool != "" {
			err = errors.Join(err, changeset.Merge(r.store.SpoolFile(spool), dir, r.rules.Limits.Disk))
		}
	}
	if r.job.Request.Background || r.job.Result.ExitCode == nil {
		return err
	}
	_, updateErr := r.session.Update(r.ctx, func(st *session.State) error {
		if st.Workspace != r.mounts.Workspace {
			st.Workspace, st.Cwd = r.mounts.Workspace, nil
		}
		if r.outcome.Cwd != "" {
			st.Cwd = []byte(r.outcome.Cwd)
			st.Remember(r.env, r.outcome.Env)
		}
		if r.job.Request.ShellStateOnly {
			return nil
		}
		// The next job does this again, so a failure here must not cost the shell's state.
		held, layerErr := st.Prune(r.lookup)
		if layerErr == nil {
			_, layerErr = r.session.Flatten(r.store, st, held)
		}
		err = errors.Join(err, layerErr)
		return nil
	})
	return errors.Join(err, updateErr)
}

// handBack gives up a job because the worker is stopping. If that cannot be
// recorded, a monitor does the same once the worker is gone.
func (r *run) handBack() {
	r.countSpend()
	ctx, cancel := context.WithTimeout(r.group.Context, 5*time.Second)
	defer cancel()
	job, err := r.Jobs.Update(ctx, r.job.ID(), func(job *record.Job, details *record.Event) error {
		if job.Run() != r.name || !job.Executing() {
			return jobs.ErrUnchanged
		}
		activity, recorded, _ := r.activity.Close()
		details.Attempt, details.Activity = job.Attempt, activity[recorded:]
		job.Abandon()
		return nil
	})
	if err == nil && job.Queued() {
		r.Enqueue(ctx, job)
	}
}

func (r *run) cleanUp() {
	if r.meter != nil {
		r.meter.reported()
	}
	r.release()
	r.homeView.Close()
	r.enterInLedger()
}

// release frees what the run holds on disk. Each step does nothing if it was done before.
func (r *run) release() {
	r.outcome.Release(false)
	if r.draft != nil {
		r.draft.Discard()
	}
	var err error
	for _, spool := range r.spools {
		err = errors.Join(err, r.store.DropSpool(spool))
	}
	if r.layer != "" && r.job.Request.Background {
		err = errors.Join(err, changeset.RemoveAll(r.layer))
	}
	if err != nil {
		r.Log.Warn("could not clean up after a job", "job", r.job.ID(), "error", err)
	}
}
