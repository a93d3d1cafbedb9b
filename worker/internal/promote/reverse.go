//go:build linux

package promote

import (
	"io/fs"
	"maps"
	"path"
	"slices"
	"time"

	"github.com/airlock/airlock/internal/fspath"
	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/internal/work"
	"github.com/airlock/airlock/worker/internal/changeset"
	"github.com/airlock/airlock/worker/internal/changeset/tree"
)

// The reasons of a conflict in an undo, beside wasCreated and wasGained.
const (
	changedSince = "was changed since"
	deletedSince = "was deleted since"
)

// reversalPlan is the set that leads from the host's files to those that an applied set replaced.
type reversalPlan struct {
	*reversal
	parts   []*changeset.Part
	changes int
	// kept is the undo data, and sources says where in it each absolute path's new state lies.
	kept    *tree.Tree
	sources map[string]string
}

// reverser plans the reversal of one root.
type reverser struct {
	*reversalPlan
	Request
	set  *changeset.Set
	part *changeset.Part
	host *tree.Tree
	// only has the paths to undo, and toward their parent directories. done has the paths that earlier undos restored.
	only, toward, done paths
	slots              slotMap
	merged             paths
	disposable         map[*changeset.Record]bool
	records            map[string]*changeset.Record
	// applied is when the set was applied. In the directories of inUse, the undo keeps the files that the set created.
	applied int64
	inUse   paths
}

func planReversal(
	q Request, set *changeset.Set, receipt *journal, kept *tree.Tree, only []rawPath, rounds []*journal, inUse paths,
) (*reversalPlan, error) {
	plan := &reversalPlan{reversal: &reversal{Of: receipt.Name}, kept: kept, sources: map[string]string{}}
	r := reverser{reversalPlan: plan, Request: q, set: set, applied: receipt.PreparedAt, inUse: inUse}
	r.only, r.toward, r.done = paths{}, paths{}, paths{}
	for _, p := range only {
		r.ask(string(p))
	}
	for _, round := range rounds {
		for _, p := range round.Reverses.Only {
			// A path that is asked for again is taken back again.
			if round.Reverses.Of == receipt.Name && !q.Displaced && !r.only[string(p)] && !r.toward[string(p)] {
				r.done[string(p)] = true
			}
		}
	}
	for i, part := range set.Parts() {
		r.askOldNames(part)
		if err := r.root(part, receipt.Roots[i]); err != nil {
			return nil, err
		}
	}
	return plan, nil
}

// ask adds an absolute path to those that the undo is limited to.
func (r *reverser) ask(abs string) {
	r.Only, r.only[abs] = append(r.Only, rawPath(abs)), true
	for abs != "/" {
		abs = path.Dir(abs)
		r.toward[abs] = true
	}
}

// askOldNames takes a rename back whole. With its new name alone, the file would be gone from both.
func (r *reverser) askOldNames(part *changeset.Part) {
	for _, rec := range part.Records {
		if rec.From == "" || !r.only.covers(part.Abs(rec.Path)) {
			continue
		}
		if old := part.Abs(rec.From); !r.only.covers(old) && !r.done.covers(old) {
			r.ask(old)
		}
	}
}

func (r *reverser) root(part *changeset.Part, log *rootLog) (err error) {
	if r.host, err = tree.Open(part.Real); err != nil {
		return err
	}
	defer r.host.Close()
	r.part, r.slots, r.disposable = part, slotsOf(log), part.WithMark(work.MarkDisposable)
	r.records, r.merged = map[string]*changeset.Record{}, pathSet(log.Merged)
	r.merged["."] = true
	if !r.host.Exists() {
		return r.conflict(".", deletedSince)
	}
	for rest := part.Records; len(rest) > 0; {
		records := part.Below(rest[0].Path)
		enter, err := r.visit(records)
		if err != nil {
			return err
		}
		if enter {
			records = records[:1]
		}
		rest = rest[len(records):]
	}
	r.parts = append(r.parts, &changeset.Part{Path: part.Path, Real: part.Real, Records: slices.Collect(maps.Values(r.records))})
	return nil
}

func (r *reverser) conflict(rel, reason string) error {
	return &ConflictError{Path: text.Path(r.part.Abs(rel)), Reason: reason}
}

// asked reports whether a path is to be taken back, and onTheWay whether one below it is.
func (r *reverser) asked(rel string) bool {
	abs := r.part.Abs(rel)
	return (len(r.only) == 0 || r.only.covers(abs)) && !r.done.covers(abs)
}

func (r *reverser) onTheWay(rel string) bool { return r.toward[r.part.Abs(rel)] }

// at returns the reversal's record of a path.
func (r *reverser) at(rel string) *changeset.Record {
	if r.records[rel] == nil {
		r.records[rel] = &changeset.Record{Path: rel}
	}
	return r.records[rel]
}

// visit plans the first of records, which has the others below it. It reports whether those are still to be visited.
func (r *reverser) visit(records []*changeset.Record) (enter bool, err error) {
	rec := records[0]
	asked := r.asked(rec.Path)
	if !asked && !r.onTheWay(rec.Path) || rec.Quiet && rec.Old.Kind != tree.Dir {
		return false, nil
	}
	if rec.Old.Kind == tree.None && r.inUse.covers(r.part.Abs(rec.Path)) {
		return false, nil
	}
	have, err := r.host.Lstat(rec.Path)
	if err != nil {
		return false, err
	}
	stays := r.merged[rec.Path] || rec.Old.Kind == tree.Dir && rec.New.Kind == tree.Dir
	refill := rec.Old.Kind == tree.Dir && (r.Force || len(r.done) > 0 || len(r.only) > 0)
	switch {
	case have.Kind == tree.Dir && (stays || refill || !asked):
		return true, r.keepDir(rec, have, asked && stays && !rec.Quiet && rec.Old.Kind == tree.Dir)
	case !stays && r.slots.find(rec.Path) == "":
		return false, nil // The apply passed over it.
	case !stays:
		return false, r.replace(records)
	case !r.Force && r.allDisposable(records):
		r.Left = append(r.Left, rawPath(r.part.Abs(rec.Path)))
		return false, nil
	case !r.Force:
		return false, r.conflict(rec.Path, deletedSince)
	}
	dir := rec.New.Node
	if rec.Old.Kind == tree.Dir {
		dir = rec.Old.Node
	}
	r.at(rec.Path).Old.Node, r.at(rec.Path).New.Node = have, restored(dir)
	r.displace(r.part.Abs(rec.Path))
	r.changes++
	return true, nil
}

// displace notes a path whose present state must be kept, unless it lies in the last such one.
func (r *reversal) displace(abs string) {
	if n := len(r.Displaced); n == 0 || !fspath.Within(abs, string(r.Displaced[n-1])) {
		r.Displaced = append(r.Displaced, rawPath(abs))
	}
}

// restored is a node as a set's new state has it: not on the host yet.
func restored(n tree.Node) tree.Node {
	n.Ino, n.CTime = 0, 0
	return n
}

// keepDir plans a directory that stays, and with reset takes back the job's change to its mode or time.
func (r *reverser) keepDir(rec *changeset.Record, have tree.Node, reset bool) error {
	if reset && !r.Force && have.Mode != rec.New.Mode && have.Mode != rec.Old.Mode {
		return r.conflict(rec.Path, changedSince)
	}
	dir := r.at(rec.Path)
	dir.Old.Node, dir.New.Node, dir.Quiet = have, restored(have), !reset
	if dir.New.MTime = time.Now().UnixNano(); reset {
		dir.New.Mode, dir.New.MTime = rec.Old.Mode, rec.Old.MTime
		r.changes++
	}
	return nil
}

// allDisposable reports whether the records change nothing but build output.
func (r *reverser) allDisposable(records []*changeset.Record) bool {
	return slices.ContainsFunc(records, func(rec *changeset.Record) bool { return r.disposable[rec] }) &&
		!slices.ContainsFunc(records, func(rec *changeset.Record) bool {
			return !rec.Quiet && !r.disposable[rec] && (isLeaf(rec.Old.Kind) || isLeaf(rec.New.Kind))
		})
}

// replace plans the swap of the first of records, with all below it, for its old state.
func (r *reverser) replace(records []*changeset.Record) error {
	top, abs := records[0].Path, rawPath(r.part.Abs(records[0].Path))
	old, missing, err := r.oldTree(records)
	if err != nil {
		return err
	}
	if len(old) == 0 && len(missing) > 0 {
		r.Missing = append(r.Missing, abs)
		return nil
	}
	now := map[string]tree.Node{}
	if err := r.host.Walk(top, func(p string, n tree.Node) error { now[p] = n; return nil }); err != nil {
		return err
	}
	later, conflict, err := r.compare(records, now)
	switch {
	case err != nil:
		return err
	case later && !r.Force && r.allDisposable(records):
		r.Left = append(r.Left, abs)
		return nil
	case conflict != nil && !r.Force:
		return conflict
	case len(now) == 0 && len(old) == 0:
		return nil
	case later || r.Displaced:
		// The file that undo --displaced replaces may be the only copy from before the job.
		r.displace(string(abs))
	}
	r.Missing = append(r.Missing, missing...)
	r.changes++
	for p, n := range now {
		r.at(p).Old.Node = n
	}
	for p, n := range old {
		r.at(p).New.Node, r.sources[r.part.Abs(p)] = restored(n), r.slots.find(p)
		if was := r.part.Record(p); was != nil && was.Old.Size == n.Size && was.Old.MTime == n.MTime {
			r.at(p).New.Hash = was.Old.Hash
		}
	}
	return nil
}

// oldTree returns what the undo data has of the paths asked for, and the files that it has lost.
func (r *reverser) oldTree(records []*changeset.Record) (old map[string]tree.Node, missing []rawPath, err error) {
	old = map[string]tree.Node{}
	top, slot := records[0].Path, r.slots.find(records[0].Path)
	err = r.kept.Walk(slot, func(p string, n tree.Node) error {
		// A socket is dead in any case.
		if p = top + p[len(slot):]; n.Kind == tree.Other || !r.asked(p) && !r.onTheWay(p) {
			return fs.SkipDir
		}
		// A directory may have been opened up to be moved.
		if rec := r.part.Record(p); rec != nil && n.Kind == tree.Dir && rec.Old.Kind == tree.Dir {
			n.Mode = rec.Old.Mode
		}
		old[p] = n
		return nil
	})
	files := 0
	for _, rec := range records {
		if _, ok := old[rec.Path]; ok && isLeaf(rec.Old.Kind) {
			files++
		} else if !ok && isLeaf(rec.Old.Kind) && rec.Old.Kind != tree.Other && r.asked(rec.Path) {
			missing = append(missing, rawPath(r.part.Abs(rec.Path)))
		}
	}
	if files == 0 && len(missing) > 0 {
		clear(old) // Empty directories are no use.
	}
	return old, missing, err
}

// compare reports whether the host's nodes differ from what the job left. Unless only build output does, that is a conflict too.
func (r *reverser) compare(records []*changeset.Record, now map[string]tree.Node) (later bool, conflict, err error) {
	left := map[string]bool{}
	note := func(rel, reason string, disposable bool) {
		if later = true; conflict == nil && !disposable {
			conflict = r.conflict(rel, reason)
		}
	}
	for _, rec := range records {
		if rec.New.Kind == tree.None || r.done.covers(r.part.Abs(rec.Path)) {
			continue
		}
		left[rec.Path] = true
		have := now[rec.Path]
		reason, err := differs(&rec.New, have, func() (string, error) { return changeset.HashFile(r.host, rec.Path, have.Size) })
		switch {
		case err != nil:
			return false, nil, err
		case reason == "":
		case refreshedIndex(r.set, rec, &rec.New, r.host, have) && !anyNewer(r.host, r.applied, tree.Parent(rec.Path), "logs/HEAD", "reftable"):
			// A commit leaves the entries the same too, but moves HEAD.
		case have.Kind == tree.None:
			note(rec.Path, deletedSince, r.disposable[rec])
		default:
			note(rec.Path, changedSince, r.disposable[rec])
		}
	}
	for _, p := range slices.Sorted(maps.Keys(now)) {
		if p == records[0].Path && !left[p] {
			note(p, wasCreated, false)
		} else if !left[p] {
			note(p, wasGained, r.Disposable != nil && r.Disposable(r.part.Path, r.part.Abs(p)) && path.Base(p) != ".git")
		}
	}
	return later, conflict, nil
}

// prepare makes a file, a link or a FIFO of the reversal in its slot. An undo that ends the set's undo data links to it,
// which takes no room. Any other copies, so that later edits cannot reach the undo data.
func (plan *reversalPlan) prepare(abs string, copier *tree.Copier, to string) error {
	if len(plan.Only) == 0 && plan.kept.Link(plan.sources[abs], copier.To, to) == nil {
		return nil
	}
	return copier.Copy(plan.sources[abs], to)
}
