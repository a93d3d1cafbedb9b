//go:build linux

package promote

import (
	"errors"
	"io/fs"
	"path"
	"slices"

	"github.com/airlock/airlock/internal/fspath"
	"github.com/airlock/airlock/internal/work"
	"github.com/airlock/airlock/worker/internal/changeset"
	"github.com/airlock/airlock/worker/internal/changeset/tree"
)

// Disposable paths do not conflict. Before an apply is planned, their records
// are fitted to what the host has now. Each such file is then replaced whole.

// fitting is the state of that pass over one root.
type fitting struct {
	*root
	marked map[*changeset.Record]bool
	// soft has the paths with a disposable change at or below them, and firm those with a change that is not disposable.
	soft, firm map[string]bool
	// swapped is the path that goes out or comes in with all below it, if the pass is within one.
	swapped string
}

// matches reports whether the policy's globs call a path disposable. It serves for paths that have no marks.
func (r *root) matches(p string) bool {
	if r.globs == nil && r.t.store.Disposable != nil {
		r.globs = r.t.store.Disposable(r.t.Name)
	}
	return r.globs != nil && p != "." && r.globs(r.part.Path, r.part.Abs(p))
}

// mayGain reports whether a path that the host has added to a directory is disposable, so that it is no conflict
// when the set removes that directory.
func (r *root) mayGain(p string) bool {
	// If people's files lie in a directory that the globs cover, a new one there may be theirs too.
	if dir := tree.Parent(p); !r.matches(p) || r.matches(dir) && !r.loose[dir] {
		return false
	}
	repository, err := r.host.Find(p, func(p string, _ tree.Node) bool { return path.Base(p) == ".git" })
	return repository == "" && err == nil
}

// fitDisposable replaces the root's records, and notes in r.loose the paths that need no check.
func (r *root) fitDisposable() {
	f := fitting{root: r, marked: r.part.WithMark(work.MarkDisposable), soft: map[string]bool{}, firm: map[string]bool{}}
	if len(f.marked) == 0 && !slices.ContainsFunc(r.part.Records, (*changeset.Record).Lost) {
		return
	}
	f.classify()
	if !f.soft["."] {
		return
	}
	r.loose = map[string]bool{}
	fitted := []*changeset.Record{r.part.Records[0]}
	dropped := ""
	for _, rec := range r.part.Records[1:] {
		if dropped != "" && fspath.Within(rec.Path, dropped) {
			continue
		}
		if fit := f.fit(rec); fit != nil {
			fitted = append(fitted, fit)
		} else {
			dropped = rec.Path
		}
	}
	r.part = &changeset.Part{Path: r.part.Path, Real: r.part.Real, Records: fitted}
}

func (f *fitting) classify() {
	for _, rec := range slices.Backward(f.part.Records[1:]) {
		p := rec.Path
		switch {
		case f.marked[rec], rec.Lost() && rec.New.Kind == tree.None && f.matches(p):
			f.soft[p] = true
		case rec.Quiet, rec.Lost() && f.soft[p]:
			// This directory only leads to the changed paths below it.
		default:
			f.firm[p] = true
		}
		if f.soft[p] {
			f.soft[tree.Parent(p)] = true
		}
		if f.firm[p] {
			f.firm[tree.Parent(p)] = true
		}
	}
}

// fit returns the record to plan with, or nil to leave the path and all below it as they are.
func (f *fitting) fit(rec *changeset.Record) *changeset.Record {
	p := rec.Path
	if f.swapped != "" && !fspath.Within(p, f.swapped) {
		f.swapped = ""
	}
	inSwap := f.swapped != ""
	fit := rec
	switch {
	case f.firm[p] || !f.soft[p] && !f.loose[tree.Parent(p)]:
	case !f.soft[p] && !f.matches(p):
	default:
		have, err := f.host.Lstat(p)
		if err != nil || have.Mount {
			break // the plan says what is wrong
		}
		fit = f.refit(*rec, f.marked[rec], have, inSwap)
		f.loose[p] = fit != nil
	}
	if fit != nil && !inSwap && !fit.Quiet && (fit.Old.Kind != tree.Dir || fit.New.Kind != tree.Dir) {
		f.swapped = p
	}
	return fit
}

func (f *fitting) refit(rec changeset.Record, marked bool, have tree.Node, inSwap bool) *changeset.Record {
	switch {
	case have.Kind == tree.None && rec.New.Kind == tree.None:
		return nil
	case have.Kind == tree.Dir && rec.New.Kind == tree.Dir:
		if rec.Old.Kind != tree.Dir {
			// The plan merges a new directory with one of the same mode.
			rec.Old, rec.New.Mode = changeset.State{}, have.Mode
		}
		rec.Stale = false
		return &rec
	case rec.Quiet && have.Kind == rec.Old.Kind && have.Ino == rec.Old.Ino && have.CTime == rec.Old.CTime:
		return &rec
	case !marked && (rec.New.Kind != tree.Dir || have.Kind != tree.None || !f.matches(rec.Path)):
		// The host has changed what the job did not: a file that stays, or a directory around disposable ones.
		return nil
	}
	if !inSwap && have.Kind != tree.None {
		if open := f.writers.below(f.host, rec.Path); open != "" {
			if !slices.Contains(f.left, open) {
				f.left = append(f.left, open)
			}
			if have.Kind == tree.Dir && rec.New.Kind == tree.None {
				stays := changeset.State{Node: have}
				return &changeset.Record{Path: rec.Path, Old: stays, New: stays, Quiet: true}
			}
			return nil
		}
	}
	rec.Old, rec.Quiet, rec.Stale = changeset.State{Node: have}, false, false
	return &rec
}

// yield gives up a disposable step if the host made or removed its path after the plan, and returns any other error.
func (r *root) yield(sw *swap, err error) error {
	if !r.loose[string(sw.Path)] || !errors.Is(err, fs.ErrExist) && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	in, out := r.t.slots(sw.step)
	if gone, statErr := r.work.Lstat(out); statErr != nil || gone.Kind != tree.None {
		return err
	}
	sw.In, sw.Out = 0, false
	return r.work.RemoveAll(in)
}
