//go:build linux

package worker

import (
	"errors"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/oklog/ulid/v2"
	"google.golang.org/protobuf/proto"

	"github.com/airlock/airlock/internal/job"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/internal/work"
	pb "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/changeset"
	"github.com/airlock/airlock/worker/internal/sandbox"
	"github.com/airlock/airlock/worker/internal/survey"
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
func (w *worker) admit(s *segment, asked *work.Branch) error {
	asked.Run, asked.Id = s.parent.name, s.plan.job.ID()
	if err := w.callRetrying(s.parent.command, work.OnBranch, asked, &work.Progress{}); err != nil {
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
		l.pull()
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
				s.written = newCollector(w.store, s.plan, f.since, f.census)
				s.written.draft.Excuse(f.knows)
				collect = w.boundChanges(s.run, s.plan, s.written.collect)
			}
			return collect(root, stream)
		})
		// If the job has just ended, its own result has this root's changes. The roots already read still need the checkpoint.
		if !errors.Is(errRoot, sandbox.ErrEnded) {
			err = errors.Join(err, errRoot)
		}
	}
	if s.written == nil {
		l.looking = time.Since(l.tried)
		return
	}
	defer func() { _ = s.written.discard() }() // only a spool can fail, and a root has none
	l.dropLockFiles(s.written.draft)
	f.settleRaces(s)
	if err == nil && s.written.draft.Empty() && !s.written.overflow {
		return
	}
	var paths []string
	for _, c := range s.written.draft.Changes() {
		paths = append(paths, text.RawPath(c.Path), text.RawPath(c.OldPath))
	}
	if err := w.admit(s, &work.Branch{Checkpoint: true}); err != nil {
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
	l.pull()
}

// lastCheckpoint saves the work of a background job whose agent is about to end its session.
func (w *worker) lastCheckpoint(f *work.Forward) {
	for _, l := range w.sessionRuns(&run{agent: f.Agent, session: f.Request.GetSession()}) {
		if record.JobOf(l.segment.run.name) == f.Request.GetId() {
			l.save()
		}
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

// keepBuildOutput lets a build that ran out of time go on from where it was. The job's own changes are discarded, as
// after any limit, so they are handed to a checkpoint, which meets the gate. It returns what the agent should know.
//
// It keeps all or nothing: objects that were built from a discarded edit would pass for up to date.
func (w *worker) keepBuildOutput(s *segment) (notes []string) {
	p, own := s.plan, s.written
	if !work.TimeLimit(s.Limit) || s.Canceled || len(s.asks) > 0 || p.job.Request.DryRun || p.scratch() || !onlyBuildOutput(p, p.show(own.draft, p.roots)) {
		return nil
	}
	kept := w.branch(s.run, p)
	defer w.retire(kept.run)
	if w.admit(kept, &work.Branch{Checkpoint: true, OutOfTime: true}) != nil {
		return nil
	}
	for _, c := range own.draft.Changes() {
		if c.Op != pb.OpDeleted && c.Kind == pb.KindFile && c.Size == 0 {
			own.draft.Drop(c.Path) // a compiler had only opened it
		}
	}
	own.draft.Rename(kept.run.name)
	kept.plan.cache = unlocked(p.cache)
	kept.written = &collector{store: w.store, plan: kept.plan, draft: own.draft}
	own.draft = w.store.Begin(s.run.name, own.started, own.limits)
	activity, _, _ := s.recorder.activity.Close()
	kept.recorder = w.newRecorder(kept.run, kept.plan)
	kept.before = slices.DeleteFunc(activity, func(a *pb.Activity) bool { return a.Kind == "limit" })
	w.finish(kept, nil)
	return []string{"its build output so far went to the gate as job " + kept.plan.job.ID() + ", so that the build can go on"}
}

// onlyBuildOutput reports whether a draft has changes, and only such as a build tool checks before it trusts them.
// Installers do not: they take half a package for a whole one.
func onlyBuildOutput(p plan, draft *changeset.Draft) bool {
	var changes []*pb.Change
	for _, c := range draft.Changes() {
		path := c.Path + "/"
		if strings.Contains(path, "/site-packages/") && !strings.Contains(path, "/__pycache__/") ||
			strings.Contains(path, "/node_modules/") && !strings.Contains(path, "/node_modules/.cache/") {
			return false
		}
		if c.Kind != pb.KindDirectory || c.Op != pb.OpCreated {
			changes = append(changes, proto.CloneOf(c))
		}
	}
	survey.Mark(survey.Job{
		Before: draft.Before(), After: draft.After(), Roots: p.roots, Changes: changes,
		Disposable: func(root, path string) bool { return p.rules.Disposable(p.home, root, path) },
	})
	return len(changes) > 0 && !slices.ContainsFunc(changes, func(c *pb.Change) bool { return !slices.Contains(c.Marks, work.MarkDisposable) })
}
