//go:build linux

package worker

import (
	"context"
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/airlock/airlock/internal/job"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/internal/work"
	pb "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/changeset"
	"github.com/airlock/airlock/worker/internal/promote"
	"github.com/airlock/airlock/worker/internal/session"
	"github.com/airlock/airlock/worker/internal/survey"
)

// listedFiles bounds, in bytes, the names that a result lists of a scratch directory.
const listedFiles = 16 << 10

// measurement is what a job's changes come to.
type measurement struct {
	// sealed says that the run has a change set. It has a digest only if it could be applied.
	sealed  bool
	digest  string
	changes []*pb.Change
	impact  *pb.Impact
	losses  []*work.Loss
	wiped   []string
	// files are those that a job without a workspace wrote.
	files  []string
	noUndo bool
	notes  []string
	// after is the job before this one in its session's chain.
	after string
	// fingerprint binds a network approval to what the job saw.
	fingerprint string
}

// measure turns the draft into a sealed change set and its impact.
func (w *worker) measure(r *run, p plan, e execution) (m measurement, err error) {
	draft := e.written.draft
	m.impact = &pb.Impact{}
	if e.written.overflow {
		return m, nil
	}
	if len(e.asks) > 0 {
		m.fingerprint, err = w.fingerprint(r.command, p)
	}
	if err != nil || draft.Empty() {
		return m, err
	}
	if err := checkDenied(p, e); err != nil {
		return m, err
	}
	p.show(draft, p.roots)
	if !p.scratch() || p.pushed() {
		if err := checkWriteBack(e.recorder.masking.current(), draft); err != nil {
			if p.pushed() {
				err = errors.Join(err, e.written.discard()) // or they would be merged
			}
			return m, err
		}
	}
	found := w.survey(r, p, draft)
	if refusal := w.lackOfRoom(r, p, ""); refusal != nil { // for its baselines
		return m, refusal
	}
	if draft.Empty() {
		return m, nil
	}
	notes := p.gitNotes(draft)
	wiped := wipedRoots(p, draft)
	digest, err := draft.Seal()
	if err != nil {
		return m, fmt.Errorf("keep the change set: %w", err)
	}
	changes, impact := draft.Changes(), draft.Impact()
	draft.Discard()
	m.sealed = true // what it wrote can be fetched even after a conflict
	set, err := w.store.Load(r.name)
	if err != nil {
		return m, err
	}
	defer set.Close()
	if discarded := p.job.Request.DryRun || e.Canceled || e.Limit != "" || len(e.asks) > 0; !discarded && !p.scratch() {
		if m.notes, err = w.checkHost(p, set); err != nil {
			return m, err
		}
	}
	m.changes, m.impact, m.losses, m.wiped = changes, impact, found.Losses, wiped
	m.impact.BytesReplaced = found.Replaced
	m.notes = append(m.notes, notes...)
	if p.scratch() {
		m.files = writtenFiles(m.changes)
		return m, nil
	}
	m.digest = digest
	var note string
	if m.noUndo, note, err = w.reserveUndo(set); err != nil {
		return m, err
	}
	if note != "" {
		m.notes = append(m.notes, note)
	}
	m.after, err = w.joinChain(r.ctx, p)
	return m, err
}

func checkDenied(p plan, e execution) error {
	path := e.written.draft.Covers(p.denied)
	if path == "" {
		return nil
	}
	e.recorder.observe(&pb.Activity{
		Kind: "write", Layer: pb.LayerFilesystem, Blocked: true, Target: text.Path(path),
		Rule: string(work.RuleDeny), Detail: "deny " + text.Path(path),
	})
	return protocol.Refusal(pb.CodePolicyDenied,
		"it changed, moved or removed %s, which the policy denies, so none of its changes can be applied", text.Line(path))
}

// changedRoots are the directories whose changes are in the job's set.
func (p plan) changedRoots() []string {
	if p.scratch() {
		return []string{scratchDir}
	}
	return p.roots
}

// survey adds to the draft's changes what only their content, git and this host can tell.
func (w *worker) survey(r *run, p plan, draft *changeset.Draft) survey.Result {
	dropRefreshedIndexes(draft, p.roots)
	protected := func(path string) bool {
		path = text.RawPath(path)
		return path != "" && (slices.Contains(w.programs, path) || p.mounts.Protected(path))
	}
	for _, c := range draft.Changes() {
		if protected(c.Path) || protected(c.OldPath) {
			c.Marks = append(c.Marks, work.MarkProtected)
		}
	}
	memory := memoryOf(p, w.lookup(r.ctx))
	memory.Reserve = func(bytes int) error {
		r.stored.remembered.Add(int64(bytes))
		return w.take(r, &r.stored.changes, bytes)
	}
	found := survey.Mark(survey.Job{
		Before: draft.Before(), After: draft.After(), Roots: p.changedRoots(), Changes: draft.Changes(),
		Disposable: func(root, path string) bool { return p.rules.Disposable(p.home, root, path) },
		Home:       p.home, Memory: memory,
	})
	for _, path := range found.Drop {
		draft.Drop(path)
	}
	return found
}

// memoryOf returns what the survey may know of the agent's earlier jobs.
func memoryOf(p plan, lookup session.Lookup) survey.Memory {
	if p.scratch() {
		return survey.Memory{}
	}
	m := survey.Memory{Approvals: filepath.Join(p.agentDir, approvalsDir)}
	// An earlier run counts only if this job could see its changes: they were applied, or are held earlier in its
	// session.
	m.Stands = func(run survey.Run) bool {
		earlier, err := lookup(run.Job)
		if err != nil || earlier.GetChangeSet() != run.Name {
			return false
		}
		chained := p.after != "" && job.Chained(earlier) && earlier.Request.GetSession() == p.job.Request.Session
		return earlier.Result.ChangeStatus == pb.ChangeApplied || chained && job.Pending(earlier)
	}
	if p.session != nil {
		m.Baselines = p.session.Baselines()
	}
	if !p.job.Request.DryRun {
		m.Run = survey.Run{Job: p.job.ID(), Name: p.job.Run()}
	}
	return m
}

func wipedRoots(p plan, draft *changeset.Draft) (wiped []string) {
	for _, root := range p.changedRoots() {
		if slices.Contains(draft.Wiped(), root) || leftOnlyGit(draft, root) {
			wiped = append(wiped, text.Path(root))
		}
	}
	return wiped
}

// leftOnlyGit reports whether the job removed all of a root but its git directory, as `rm -rf *` does.
func leftOnlyGit(draft *changeset.Draft, root string) bool {
	const fewest = 3 // below this, listing the root is not worth its cost
	if draft.Impact().FilesDeleted < fewest {
		return false
	}
	left, err := draft.After().ReadDir(strings.TrimPrefix(root, "/"))
	return err == nil && len(left) == 1 && left[0].Name() == ".git"
}

func writtenFiles(changes []*pb.Change) (names []string) {
	size := 0
	for _, change := range changes {
		if change.Kind != pb.KindFile || change.Op == pb.OpDeleted {
			continue
		}
		if size += len(change.Path); size > listedFiles {
			break
		}
		names = append(names, strings.TrimPrefix(change.Path, scratchDir+"/"))
	}
	return names
}

// joinChain puts the job at the end of its session's chain, and returns the job
// before it. That comes before the report, so that no held job is ever missing
// from the chain; a link to a job that is not held is dropped on the next look.
func (w *worker) joinChain(ctx context.Context, p plan) (after string, err error) {
	if !job.Chained(p.job) {
		return "", nil
	}
	_, err = p.session.Update(ctx, func(st *session.State) error {
		held, err := w.prune(ctx, st)
		// A background job may have been overtaken. It goes after the others, unless what it built on is gone.
		builtOn := p.after == "" || slices.ContainsFunc(held, func(l session.Link) bool { return l.Job == p.after })
		if builtOn && len(held) > 0 {
			after = held[len(held)-1].Job
		}
		st.Chain = append(st.Chain, session.Link{Job: p.job.ID(), Set: p.job.Run()})
		return err
	})
	return after, err
}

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
