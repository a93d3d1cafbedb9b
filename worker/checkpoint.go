//go:build linux

package worker

import (
	"errors"
	"io"
	"slices"
	"time"

	"github.com/oklog/ulid/v2"

	"github.com/airlock/airlock/internal/job"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/internal/work"
	pb "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/changeset"
	"github.com/airlock/airlock/worker/internal/sandbox"
	"github.com/airlock/airlock/worker/internal/upper"
)

// branch returns a segment for a new job that comes of a running one, on the same plan. It is not on record yet.
func (w *worker) branch(parent *run, p plan) *segment {
	p.job = p.job.Clone()
	p.job.Result.Id, p.job.Attempt, p.job.GitDirs, p.background, p.withheld = ulid.Make().String(), 1, nil, true, nil
	p.job.Request.Background, p.job.Request.BackgroundAfter, p.job.Request.Timeout = true, "", ""
	p.job.Request.Tty, p.job.Request.OpenStdin, p.job.Request.Pid = false, false, 0
	r := w.newRun(parent.agent, p.job.Run())
	r.session, r.stored.room = parent.session, parent.stored.room
	return &segment{run: r, parent: parent, plan: p, began: time.Now()}
}

// admit puts a branch on record, as running on this worker.
func (w *worker) admit(parent *run, s *segment, checkpoint bool) error {
	asked := &work.Branch{Run: parent.name, Id: s.plan.job.ID(), Checkpoint: checkpoint}
	if err := w.callRetrying(parent.command, work.OnBranch, asked, &work.Progress{}); err != nil {
		return err
	}
	w.register(s.run)
	return nil
}

// checkpoint puts what the job has changed since the last one through the gate, as a job of its own. It needs l.mu.
func (l *live) checkpoint() {
	w, f, parent := l.w, l.follower, l.segment.run
	if l.tried = time.Now(); f.plan.job.Request.DryRun {
		return
	}
	if f.plan.scratch() { // its changes need no gate
		l.warn("share a job's files", l.sharePrivate())
		l.looking = time.Since(l.tried)
		return
	}
	w.enterGate(parent)
	defer w.leaveGate(parent)
	if len(f.unseen()) > 0 {
		l.warn("show a job what has changed", f.pull(true))
	}
	s := w.branch(parent, f.plan)
	defer w.retire(s.run)
	s.plan.cache = unlocked(s.plan.cache)
	// Most find nothing, and need no collector.
	var collect collectFunc
	var err error
	for _, root := range s.plan.roots {
		errRoot := l.sandbox.Checkpoint(root, func(root string, stream io.Reader) error {
			if collect == nil {
				s.written = newCollector(w.store, s.plan, f.since)
				s.written.draft.Excuse(f.wasShown)
				collect = w.boundChanges(s.run, s.plan, s.written.collect)
			}
			return collect(root, stream)
		})
		// A job that has just ended brings this root's changes itself, but not those that were read already.
		if !errors.Is(errRoot, sandbox.ErrEnded) {
			err = errors.Join(err, errRoot)
		}
	}
	if s.written == nil {
		l.looking = time.Since(l.tried)
		return
	}
	defer s.written.draft.Discard()
	l.dropLockFiles(s.written.draft)
	if f.settleRaces(s); err == nil && s.written.draft.Empty() && !s.written.overflow {
		return
	}
	var paths []string
	for _, c := range s.written.draft.Changes() {
		paths = append(paths, text.RawPath(c.Path), text.RawPath(c.OldPath))
	}
	if err := w.admit(parent, s, true); err != nil {
		// The sandbox will not send these changes again, so the job cannot go on.
		l.stop("its changes could not be recorded: " + err.Error())
		return
	}
	l.pause = min(2*l.pause, checkpointAtLeast)
	s.recorder, s.before = w.newRecorder(s.run, s.plan), l.unchecked()
	if s.written.overflow {
		err = errors.Join(protocol.Refusal(pb.CodeTooLarge, "it changed more than limits.disk allows"), err)
	}
	ended := w.finish(s, err)
	f.sent(s.run.name, paths)
	l.noteOutcome(s.plan.job.ID(), ended)
	if err != nil {
		// Which paths the job sees otherwise than its session is no longer known.
		l.stop("its changes could not be read; see job " + s.plan.job.ID())
	}
	l.warn("show a job what has changed", f.pull(true))
}

// lastCheckpoint saves the work of a background job whose agent is about to end its session.
func (w *worker) lastCheckpoint(f *work.Forward) {
	for _, l := range w.sessionRuns(&run{agent: f.Agent, session: f.Request.GetSession()}) {
		if record.JobOf(l.segment.run.name) != f.Request.GetId() {
			continue
		}
		l.mu.Lock()
		if !l.ended && l.background.Load() {
			l.warn("show a job what has changed", l.follower.pull(true))
			l.checkpoint()
		}
		l.mu.Unlock()
	}
}

// unchecked returns what the job has done since its last checkpoint, for the harm checks. It is on record as the job's own.
func (l *live) unchecked() []*pb.Activity {
	all, _, _ := l.segment.recorder.activity.Close()
	all = slices.DeleteFunc(all, func(a *pb.Activity) bool { return !a.Time.AsTime().After(l.checked) })
	for _, a := range all {
		if at := a.Time.AsTime(); at.After(l.checked) {
			l.checked = at
		}
	}
	return all
}

// noteOutcome tells the session's next command of a checkpoint whose changes it will not see.
func (l *live) noteOutcome(id string, ended *record.Job) {
	what := "the latest changes of background job " + l.segment.plan.job.ID()
	switch {
	case job.Pending(ended) && !job.Chained(ended):
		l.notes = append(l.notes, what+" wait for approval as job "+id+", so later commands do not see them")
	case ended != nil && !keepsCache(ended):
		l.notes = append(l.notes, what+" were not applied; job "+id+" says why")
	}
	l.notes = l.notes[max(len(l.notes)-3, 0):]
}

// sharePrivate stores what the job has changed in the session's own directories, which need no gate.
func (l *live) sharePrivate() (err error) {
	w, r, p := l.w, l.segment.run, l.follower.plan
	if p.job.Request.DryRun {
		return nil
	}
	began := time.Now()
	defer func() { l.shareDue = began.Add(20 * time.Since(began)) }() // a compiler may keep /tmp busy
	for mount := range p.shared() {
		if slices.Contains(p.roots, mount) {
			continue
		}
		err = errors.Join(err, l.sandbox.Share(mount, l.boundShared(mount, func(_ string, stream io.Reader) error {
			name := r.name + "-shared"
			if _, err := w.store.Spool(name, stream, changeset.Limits{Bytes: p.rules.Limits.Disk, Entries: maxChanges}); errors.Is(err, upper.ErrGuest) {
				return nil // the job was changing them
			} else if err != nil {
				return err
			}
			return p.merge(r.ctx, mount, w.store.SpoolFile(name))
		})))
	}
	return err
}

// shared maps the mounts that a session's jobs share directly to their directories.
func (p plan) shared() map[string]string {
	shared := p.privateMounts()
	delete(shared, p.cacheMount())
	return shared
}
