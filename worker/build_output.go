//go:build linux

package worker

import (
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/airlock/airlock/internal/work"
	pb "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/changeset"
	"github.com/airlock/airlock/worker/internal/survey"
)

// keepBuildOutput lets a build that ran out of time go on from where it was. The job's own changes are discarded, as
// after any limit, so they are handed to a checkpoint, which meets the gate. It returns what the agent should know.
//
// It keeps all or nothing: objects that were built from a discarded edit would pass for up to date.
func (w *worker) keepBuildOutput(s *segment) (notes []string) {
	p, own := s.plan, s.written
	if !work.TimeLimit(s.Limit) || s.Canceled || len(s.asks) > 0 || p.job.Request.DryRun || p.scratch() || own.showAllRoots() != nil || !onlyBuildOutput(p, own.draft) {
		return nil
	}
	kept := w.branch(s.run, p)
	defer w.retire(kept.run)
	asked := &work.Branch{Run: s.run.name, Id: kept.plan.job.ID(), Checkpoint: true, OutOfTime: true}
	if w.callRetrying(s.run.command, work.OnBranch, asked, &work.Progress{}) != nil {
		return nil
	}
	w.register(kept.run)
	for _, c := range own.draft.Changes() {
		if c.Op != pb.OpDeleted && c.Kind == pb.KindFile && c.Size == 0 {
			own.draft.Drop(c.Path) // a compiler had only opened it
		}
	}
	own.draft.Rename(kept.run.name)
	kept.plan.cache = unlocked(p.cache)
	kept.written = &collector{store: w.store, plan: kept.plan, draft: own.draft, read: map[string]bool{}}
	for _, root := range p.roots {
		kept.written.read[root] = true
	}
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
