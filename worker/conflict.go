//go:build linux

package worker

import (
	"errors"
	"fmt"
	"path"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/text"
	pb "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/changeset"
	"github.com/airlock/airlock/worker/internal/promote"
	"github.com/airlock/airlock/worker/internal/survey"
)

// dropRefreshedIndexes leaves out each git index that the job only refreshed,
// as `git status` does, but that the host has replaced since. Beside the
// host's new one it would look like a change, and conflict.
func dropRefreshedIndexes(draft *changeset.Draft, roots []string) {
	var indexes []*pb.Change
	for _, c := range draft.Changes() {
		if c.Op == pb.OpModified && path.Base(c.Path) == "index" && draft.Raced(c.Path) {
			indexes = append(indexes, proto.CloneOf(c))
		}
	}
	found := survey.Mark(survey.Job{
		Before: draft.AtStart(), After: draft.After(), Roots: roots, Changes: indexes,
		Disposable: func(string, string) bool { return false },
	})
	for _, refreshed := range found.Drop {
		draft.Drop(refreshed)
	}
}

// checkHost refuses a job whose sealed set already conflicts. That comes before the harm checks,
// which would take the host's own work for something that the job destroys. It returns notes for the agent.
func (w *worker) checkHost(p plan, set *changeset.Set) ([]string, error) {
	left, err := w.promoter.Check(set, p.job.Run(), p.delta != "")
	if conflict, ok := errors.AsType[*promote.ConflictError](err); ok {
		return nil, applyRefusal(conflict)
	}
	w.warn(err, "could not look for conflicts yet; applying will", "job", p.job.ID())
	return slices.Concat(
		noteOn(left, "a program on the host has %s open for writing, so the job's change to that disposable file is left out"),
		noteOn(set.Parted(), "other hard links to %s keep the old file, because Airlock never writes in place; to join them again, use ln -f"),
	), nil
}

// noteOn returns a note that names the first of the paths, if there are any.
func noteOn(paths []string, format string) []string {
	if len(paths) == 0 {
		return nil
	}
	named := text.Line(text.Path(paths[0]))
	if len(paths) > 1 {
		named += " and " + text.Count(int64(len(paths)-1), "other file")
	}
	return []string{fmt.Sprintf(format, named)}
}

// disposableFor returns the test for disposable paths of a set's job, or nil if its policy cannot be had.
func (w *worker) disposableFor(set string) func(root, path string) bool {
	job, err := w.lookUpExactly(record.JobOf(set))
	if job == nil || err != nil {
		return nil
	}
	rules, err := w.Policies.Parse(job.Policy)
	if err != nil {
		return nil
	}
	return func(root, path string) bool { return rules.Disposable(w.home, root, path) }
}
