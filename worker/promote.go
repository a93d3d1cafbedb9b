//go:build linux

package worker

import (
	"errors"
	"fmt"
	"strings"

	"github.com/airlock/airlock/internal/job"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/internal/work"
	pb "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/changeset"
	"github.com/airlock/airlock/worker/internal/promote"
)

// promote takes a task from the pool's queue.
func (w *worker) promote(id string) {
	jobs, err := job.Promotable(id, w.lookUpExactly)
	if err != nil {
		w.Log.Warn("could not read a job to promote; a monitor will ask again", "job", id, "error", err)
	} else if len(jobs) > 0 {
		w.promoteJobs(jobs...)
	}
}

// promoteJobs applies or undoes jobs' changes as one transaction, as their phase asks. It returns the
// last one's new state, if that was recorded. A failure is reported for the job that caused it alone.
func (w *worker) promoteJobs(jobs ...*record.Job) *record.Job {
	carryOut := w.apply
	if job.PhaseOf(jobs[0]) == job.Undoing {
		carryOut = w.undo
	}
	stored := &record.Job{}
	for _, outcome := range carryOut(jobs) {
		outcome.Batch = jobs[0].GetBatch().GetId()
		if err := w.call(w.group.Context, work.OnPromotion, outcome, stored); err != nil {
			w.Log.Warn("could not record a promotion; a monitor will ask again", "job", outcome.JobId, "error", err)
			return nil
		}
	}
	w.trimUndo(jobs[0])
	return stored
}

func (w *worker) apply(jobs []*record.Job) (outcomes []*work.Promotion) {
	var approved []promote.Approved
	for _, j := range jobs {
		approved = append(approved, promote.Approved{Name: j.ChangeSet, Digest: j.Result.GetApproval().GetDigest(), Waived: j.Result.GetNoUndo()})
		outcomes = append(outcomes, &work.Promotion{JobId: j.ID()})
	}
	if _, err := w.promoter.Apply(approved...); err != nil {
		return []*work.Promotion{{JobId: jobs[culprit(err)].ID(), Error: applyRefusal(err)}}
	}
	return outcomes
}

// culprit returns the index of the job that a transaction failed at, or else of the first.
func culprit(err error) int {
	if member, ok := errors.AsType[*promote.MemberError](err); ok {
		return member.Index
	}
	return 0
}

func applyRefusal(err error) *pb.Error {
	var conflict *promote.ConflictError
	switch {
	case errors.As(err, new(*promote.RollbackError)):
		return protocol.Refusal(pb.CodeApplyFailed, "applying its changes failed midway: %v", err)
	case errors.As(err, &conflict):
		return protocol.Refusal(pb.CodeConflict, "%s %s", conflict.Path, conflict.Reason)
	}
	return protocol.Refusal(pb.CodeApplyFailed, "its changes could not be applied, and none was: %v", err)
}

// reserveUndo sets room aside for a run's undo data. Where there is none, the gate asks a person.
func (w *worker) reserveUndo(set *changeset.Set) (noUndo bool, note string, err error) {
	allFits, err := w.promoter.Reserve(set, w.isCurrentRun)
	var noRoom *promote.NoRoomError
	switch {
	case errors.As(err, &noRoom):
		return true, "there is no room to undo it, so only a person can let it be applied: " + noRoom.Error(), nil
	case err != nil:
		return false, "", fmt.Errorf("reserve room for the undo data: %w", err)
	case !allFits:
		note = "the build output or the files from git that it replaces are too large to keep, so an undo will not restore those"
	}
	return false, note, nil
}

// trimUndo evicts replaceable undo data, once a job's promotion is on record.
func (w *worker) trimUndo(promoted *record.Job) {
	keep := func(name string) bool { return name != promoted.ChangeSet && w.isCurrentRun(name) }
	w.warn(w.promoter.Trim(keep), "could not bring the undo data within its budget yet")
}

// undo carries out the jobs' requests.
func (w *worker) undo(jobs []*record.Job) (done []*work.Promotion) {
	var requests []promote.Request
	for _, j := range jobs {
		requests = append(requests, w.undoRequest(j))
		done = append(done, &work.Promotion{JobId: j.ID(), Undo: &record.Undo{Round: j.GetUndo().GetRound()}})
	}
	outcomes, err := w.promoter.UndoAll(requests)
	if err != nil {
		i := culprit(err)
		done[i].Error = undoRefusal(done[i].JobId, requests[i], err)
		return done[i : i+1]
	}
	for i, outcome := range outcomes {
		done[i].Undo.Outcome = describeUndo(done[i].JobId, requests[i], outcome)
	}
	return done
}

// undoRequest is the job's latest request for an undo.
func (w *worker) undoRequest(j *record.Job) promote.Request {
	asked := j.GetUndo()
	q := promote.Request{Name: j.GetChangeSet(), Round: int(asked.GetRound()), Path: asked.GetPath(), Force: asked.GetForce(), Displaced: asked.GetDisplaced()}
	if rules, err := w.Policies.Parse(j.GetPolicy()); err == nil {
		q.Disposable = func(root, path string) bool { return rules.Disposable(w.home, root, path) }
	}
	return q
}

func undoRefusal(id string, q promote.Request, err error) *pb.Error {
	const unchanged = "the undo failed, and changed nothing: "
	var conflict *promote.ConflictError
	switch {
	case errors.As(err, new(*promote.RollbackError)):
		return protocol.Refusal(pb.CodeUndoFailed, "the undo failed midway: %v", err)
	case errors.As(err, &conflict) && q.Force:
		return protocol.Refusal(pb.CodeConflict, unchanged+"%v. Try again once nothing uses that path", conflict)
	case errors.As(err, &conflict) && q.Displaced:
		return protocol.Refusal(pb.CodeConflict, unchanged+"%v. Add --force to set that change aside in turn", conflict)
	case errors.As(err, &conflict):
		return protocol.Refusal(pb.CodeConflict, unchanged+"%v. Undo later jobs first, or add --force to set later changes aside; "+
			"'airlock fetch --before %s PATH' prints an old file", conflict, id)
	case errors.Is(err, promote.ErrCollected):
		return protocol.Refusal(pb.CodeUndoFailed, unchanged+"%v. Build output and what git has go first when retention.undo_bytes "+
			"is full, so rebuild those or take them from git; the rest goes after retention.undo", err)
	case errors.Is(err, promote.ErrUntouched):
		return protocol.Refusal(pb.CodeNotFound, unchanged+"%v. 'airlock diff %s' shows its paths", err, id)
	case errors.Is(err, promote.ErrNoneDisplaced):
		return protocol.Refusal(pb.CodeNotFound, unchanged+"%v", err)
	}
	return protocol.Refusal(pb.CodeUndoFailed, unchanged+"%v. Remove the cause, and try again", err)
}

func describeUndo(id string, q promote.Request, o promote.Outcome) (sentences []string) {
	switch {
	case q.Displaced:
		sentences = append(sentences, "what an undo had set aside is back")
	case q.Path != "":
		sentences = append(sentences, "its change to "+text.Line(q.Path)+" was undone")
	}
	if len(o.Missing) > 0 {
		sentences = append(sentences, "not restored, because the old content is no longer kept: "+somePaths(o.Missing))
	}
	if len(o.Left) > 0 {
		sentences = append(sentences, "build output that changed since was left as it is: "+somePaths(o.Left))
	}
	if len(o.Displaced) > 0 {
		sentences = append(sentences, fmt.Sprintf("what was at %s is set aside, and 'airlock undo --displaced %s' brings it back", somePaths(o.Displaced), id))
	}
	return sentences
}

func somePaths(paths []string) string {
	const most = 3
	list := text.Line(strings.Join(paths[:min(len(paths), most)], ", "))
	if len(paths) > most {
		list += " and " + text.Count(int64(len(paths)-most), "more path")
	}
	return list
}

// openFetched opens the file that a fetch asks for: as the job left it, or as it was before.
func (w *worker) openFetched(read *work.Read) (*changeset.File, error) {
	last := len(read.Names) - 1
	if !read.Request.GetBefore() {
		return w.store.OpenFile(read.Names[last], read.Request.GetPath())
	}
	file, err := w.promoter.OpenBefore(read.Names[last], read.Request.GetPath(), int(read.UndoRound), read.Names[:last])
	for _, known := range []error{promote.ErrCollected, promote.ErrUntouched, promote.ErrNoFileBefore, promote.ErrBeforeGone} {
		if errors.Is(err, known) {
			return nil, protocol.Refusal(pb.CodeNotFound, "%v", err)
		}
	}
	return file, err
}
