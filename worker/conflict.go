//go:build linux

package worker

import (
	"errors"
	"fmt"
	"path"

	"google.golang.org/protobuf/proto"

	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/queue"
	"github.com/airlock/airlock/internal/text"
	pb "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/promote"
	"github.com/airlock/airlock/worker/internal/survey"
)

// dropRefreshedIndexes leaves out each git index that the job only refreshed,
// as `git status` does, but that the host has replaced since. Beside the
// host's new one it would look like a change, and conflict.
func (r *run) dropRefreshedIndexes() {
	var indexes []*pb.Change
	for _, c := range r.draft.Changes() {
		if c.Op == pb.OpModified && path.Base(c.Path) == "index" && r.draft.Raced(c.Path) {
			indexes = append(indexes, proto.CloneOf(c))
		}
	}
	found := survey.Mark(survey.Job{
		Before: r.draft.AtStart(), After: r.draft.After(), Roots: r.roots, Changes: indexes,
		Disposable: func(string, string) bool { return false },
	})
	for _, refreshed := range found.Drop {
		r.draft.Drop(refreshed)
	}
}

// checkHost ends a job whose sealed set already conflicts. That comes before
// the harm checks, which would take the host's own work for something that the job destroys.
func (r *run) checkHost() error {
	discarded := r.job.Request.DryRun || r.outcome.Canceled || r.job.Result.Limit != nil || len(r.report.Asks) > 0
	if discarded || r.report.Scratch {
		return nil
	}
	set, err := r.store.Load(r.name)
	if err != nil {
		return err
	}
	defer set.Close()
	left, err := r.promoter.Check(set, r.name, r.layer != "")
	if conflict, ok := errors.AsType[*promote.ConflictError](err); ok {
		r.job.ChangeSet, r.report.WipedRoots = r.name, nil // what it wrote can still be fetched
		return protocol.Refusal(pb.CodeConflict, "%s %s", conflict.Path, conflict.Reason)
	}
	if err != nil {
		r.Log.Warn("could not look for conflicts yet; applying will", "job", r.job.ID(), "error", err)
	}
	r.notePaths(left, "a program on the host has %s open for writing, so the job's change to that disposable file is left out")
	r.notePaths(set.Parted(), "other hard links to %s keep the old file, because Airlock never writes in place; to join them again, use ln -f")
	return nil
}

// notePaths adds a note that names the first of the paths, if there are any.
func (r *run) notePaths(paths []string, format string) {
	if len(paths) == 0 {
		return
	}
	named := text.Line(text.Path(paths[0]))
	if len(paths) > 1 {
		named += " and " + text.Count(int64(len(paths)-1), "other file")
	}
	r.job.Notes = append(r.job.Notes, fmt.Sprintf(format, named))
}

// disposableFor returns the test for disposable paths of a set's job, or nil if its policy cannot be had.
func (w *worker) disposableFor(set string) func(root, path string) bool {
	job, err := w.Jobs.Get(w.group.Context, queue.JobOf(set))
	if err != nil {
		return nil
	}
	rules, err := w.Policies.Parse(job.Policy)
	if err != nil {
		return nil
	}
	return func(root, path string) bool { return rules.Disposable(w.home, root, path) }
}
