//go:build linux

package promote

import (
	"maps"
	"path"
	"slices"

	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/internal/work"
	"github.com/airlock/airlock/worker/internal/changeset"
	"github.com/airlock/airlock/worker/internal/changeset/tree"
)

// Forecast is what [Promoter.UndoAll] would do. Running it and rolling it back would touch the real files, so it is
// worked out from the sets' records: what undoing one set leaves at a path is that record's old state.
type Forecast struct {
	// Changes are net, and in the order of their paths.
	Changes   []NetChange
	Conflicts []*ConflictError
	// Left is as in an Outcome.
	Left []string
	// Incomplete and Collected have the indexes of the sets that have lost some of their undo data, or all. The forecast
	// is for an undo without the collected ones.
	Incomplete, Collected []int
}

// NetChange is a path as it is now, and as it would be.
type NetChange struct {
	// Path is absolute, and escaped as in a Change.
	Path     string
	From, To tree.Node
}

// foreseen is a path that an undo so far would have changed.
type foreseen struct {
	now tree.Node
	to  *changeset.State
	// undo and slot say where the content of `to` is kept.
	undo, slot string
}

type forecaster struct {
	Forecast
	// paths and children are by absolute path.
	paths    map[string]*foreseen
	children map[string][]string
	blocked  paths
}

// ForecastUndo tells what undoing whole sets in that order would do, and changes nothing. Its errors are those of UndoAll,
// apart from conflicts and [ErrCollected].
func (p *Promoter) ForecastUndo(requests []Request) (Forecast, error) {
	var names []string
	for _, q := range requests {
		names = append(names, q.Name)
	}
	b, err := p.begin(names, p.load)
	if err != nil {
		return Forecast{}, err
	}
	defer b.close()
	f := &forecaster{paths: map[string]*foreseen{}, children: map[string][]string{}, blocked: paths{}}
	for i, q := range requests {
		if err := f.set(p, i, q, b.sets[i]); err != nil {
			return Forecast{}, &MemberError{i, err}
		}
	}
	for _, abs := range slices.Sorted(maps.Keys(f.paths)) {
		if at := f.paths[abs]; !sameNode(at.now, at.to.Node) {
			f.Changes = append(f.Changes, NetChange{text.Path(abs), at.now, at.to.Node})
		}
	}
	return f.Forecast, nil
}

func sameNode(a, b tree.Node) bool {
	return a.Kind == b.Kind && (a.Kind == tree.None || a.Mode == b.Mode && (a.Kind == tree.Dir || a.Size == b.Size && a.MTime == b.MTime))
}

func (f *forecaster) set(p *Promoter, index int, q Request, set *changeset.Set) error {
	receipt, err := p.read(receiptDir, q.Name)
	switch {
	case err != nil || receipt != nil && receipt.Undoing:
		return err
	case receipt == nil && set != nil:
		return ErrNotApplied
	case set == nil || fileUsage(p.path(undoDir, q.Name)) == 0:
		f.Collected = append(f.Collected, index)
		return nil
	}
	// Passed over are the paths that earlier undos restored, and the new files in object directories that git may need.
	rounds, err := p.rounds(q.Name, q.Round-1)
	if err != nil {
		return err
	}
	done := paths{}
	for _, round := range rounds {
		if round.Reverses.Of == q.Name {
			maps.Copy(done, pathSet(round.Reverses.Only))
		}
	}
	inUse, err := objectsInUse(set, receipt)
	if err != nil {
		return err
	}
	kept, err := tree.Open(p.path(undoDir, q.Name))
	if err != nil {
		return err
	}
	defer kept.Close()
	if !intact(set, receipt, kept) {
		if !undoesAny(receipt, kept) {
			f.Collected = append(f.Collected, index)
			return nil
		}
		f.Incomplete = append(f.Incomplete, index)
	}
	for i, part := range set.Parts() {
		r := rootForecast{forecaster: f, Request: q, set: set, part: part, undo: kept.Path(".")}
		skip := func(rec *changeset.Record) bool {
			return done.covers(part.Abs(rec.Path)) || rec.Old.Kind == tree.None && inUse.covers(part.Abs(rec.Path))
		}
		if err := r.run(receipt.Roots[i], skip); err != nil {
			return err
		}
	}
	return nil
}

// undoesAny reports whether an undo could still take back one of a transaction's steps.
func undoesAny(receipt *journal, kept *tree.Tree) bool {
	for _, log := range receipt.Roots {
		for _, s := range log.Steps {
			_, out := receipt.slots(s)
			if old, err := kept.Lstat(out); !s.Out || err != nil || old.Kind != tree.None {
				return true
			}
		}
	}
	return false
}

// rootForecast is the forecast for one root of one set.
type rootForecast struct {
	*forecaster
	Request
	set  *changeset.Set
	part *changeset.Part
	undo string
	host *tree.Tree
}

func (r *rootForecast) run(log *rootLog, skip func(*changeset.Record) bool) (err error) {
	if r.host, err = tree.Open(r.part.Real); err != nil {
		return err
	}
	defer r.host.Close()
	slots, merged, disposable := slotsOf(log), pathSet(log.Merged), r.part.WithMark(work.MarkDisposable)
	for _, rec := range r.part.Records {
		abs, slot := r.part.Abs(rec.Path), slots.find(rec.Path)
		// Without a slot, the apply passed over the path, or it is a directory that stayed.
		if rec.Quiet || merged[rec.Path] || skip(rec) || slot == "" && (rec.Old.Kind != tree.Dir || rec.New.Kind != tree.Dir) {
			continue
		}
		have, reason, err := r.compare(rec)
		if err == nil && have.Kind == tree.Dir && rec.Old.Kind != tree.Dir {
			err = r.checkGains(rec.Path)
		}
		switch {
		case err != nil:
			return err
		case reason != "" && disposable[rec] && !r.Force:
			if rec.Old.Kind != tree.None || have.Kind != tree.None {
				r.Left = append(r.Left, text.Path(abs))
			}
			continue
		case reason != "":
			r.conflict(abs, reason)
		}
		if r.paths[abs] == nil {
			r.paths[abs], r.children[path.Dir(abs)] = &foreseen{now: have}, append(r.children[path.Dir(abs)], path.Base(abs))
		}
		r.paths[abs].to, r.paths[abs].undo, r.paths[abs].slot = &rec.Old, r.undo, slot
	}
	return nil
}

// conflict names a path once, and none below it.
func (f *forecaster) conflict(abs, reason string) {
	if !f.blocked.covers(abs) {
		f.blocked[abs], f.Conflicts = true, append(f.Conflicts, &ConflictError{Path: text.Path(abs), Reason: reason})
	}
}

// compare returns what a record's path will have when its set's turn comes, and why that is not what the job left.
func (r *rootForecast) compare(rec *changeset.Record) (have tree.Node, reason string, err error) {
	later := r.paths[r.part.Abs(rec.Path)]
	hash := func() (string, error) { return changeset.HashFile(r.host, rec.Path, have.Size) }
	if later == nil {
		if have, err = r.host.Lstat(rec.Path); err != nil {
			return have, "", err
		}
	} else if have, hash = later.to.Node, func() (string, error) { return later.to.Hash, nil }; later.to.Hash == "" {
		hash = func() (string, error) { return rec.New.Hash, nil } // it was not read, so its size and time must do
	}
	switch reason, err = differs(&rec.New, have, hash); {
	case reason == "" || err != nil || reason == wasCreated:
		return have, reason, err
	case have.Kind == tree.None:
		return have, deletedSince, nil
	case later == nil && refreshedIndex(r.set, rec, &rec.New, r.host, have), later != nil && isGitIndex(rec) && later.sameIndex(r.set.Bytes(&rec.New)):
		return have, "", nil
	}
	return have, changedSince, nil
}

// sameIndex reports whether the kept file is that git index, with only its cached stat data renewed.
func (at *foreseen) sameIndex(index []byte) bool {
	kept, err := tree.Open(at.undo)
	if err != nil {
		return false
	}
	defer kept.Close()
	return holdsIndex(kept, at.slot, 4*int64(len(index))+1<<20, index)
}

// checkGains finds what a directory that the job made will have beyond the job's own entries.
func (r *rootForecast) checkGains(dir string) error {
	names := r.children[r.part.Abs(dir)]
	if now, err := r.host.Lstat(dir); err != nil {
		return err
	} else if now.Kind == tree.Dir {
		onHost, err := r.host.List(dir)
		if err != nil {
			return err
		}
		names = append(onHost, names...)
	}
	for _, name := range names {
		rel := tree.Join(dir, name)
		abs := r.part.Abs(rel)
		switch later := r.paths[abs]; {
		case r.part.Record(rel) != nil, later != nil && later.to.Kind == tree.None:
		case r.Disposable == nil || !r.Disposable(r.part.Path, abs) || name == ".git":
			r.conflict(abs, wasGained)
		}
	}
	return nil
}
