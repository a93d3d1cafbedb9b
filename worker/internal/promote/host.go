//go:build linux

package promote

import (
	"fmt"

	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/worker/internal/changeset"
	"github.com/airlock/airlock/worker/internal/changeset/tree"
)

// meanwhile records what other programs have changed in a root since the job started.
type meanwhile struct {
	writers writers
	globs   func(root, path string) bool
	// loose has the paths that cannot conflict, because only disposable changes lie at or below them.
	loose map[string]bool
	// left has the disposable files that stay as they are, because a program is writing to them.
	left []string
}

// Check returns the [*ConflictError] that a set which was just sealed would
// meet, if it can be seen already. It changes nothing. With overHeld, the job
// ran over held changes, which the host need not have yet.
//
// It also returns the disposable files that an apply would leave as they are, because they are open for writing.
func (p *Promoter) Check(set *changeset.Set, name string, overHeld bool) (left []string, err error) {
	// Another job may be half applied.
	unlock, err := p.lockRecovered(rootsOf(set), name)
	if err != nil {
		return nil, err
	}
	defer unlock()
	if err := checkBranches(set, overHeld); err != nil {
		return nil, err
	}
	return p.foresee(set, name, overHeld)
}

// foresee is the part of Check that looks at the paths. The caller has the locks.
func (p *Promoter) foresee(set *changeset.Set, name string, overHeld bool) (left []string, err error) {
	t := &transaction{Promoter: p, journal: &journal{Name: name}, set: set}
	for i, part := range set.Parts() {
		r := &root{t: t, index: i, part: part}
		if err := r.foresee(overHeld); err != nil {
			return nil, err
		}
		for _, p := range r.left {
			left = append(left, part.Abs(p))
		}
	}
	return left, nil
}

func (r *root) foresee(overHeld bool) (err error) {
	if r.host, err = tree.Open(r.part.Real); err != nil {
		return err
	}
	defer r.host.Close()
	if err := r.guardPaths(); err != nil {
		return err
	}
	for _, rec := range r.part.Records {
		if r.loose[rec.Path] || r.onlyRefreshed(rec) {
			continue
		}
		if rec.Stale && !rec.Quiet {
			return r.conflict(r.innermostStale(rec), wasRaced)
		}
		if rec.Old.Ino == 0 && overHeld {
			continue
		}
		// After an error, the apply may be able to open the directory up. A directory
		// that stays, or that another job made too, has no state of its own to compare.
		have, err := r.lstat(rec.Path)
		if err != nil || rec.New.Kind == tree.Dir {
			continue
		}
		reason, _ := differs(&rec.Old, have, func() (string, error) { return changeset.HashFile(r.host, rec.Path, have.Size) })
		if reason != "" {
			return r.conflict(rec.Path, reason)
		}
	}
	return nil
}

// onlyRefreshed reports whether the host has replaced the git index that the job found by one with the same
// entries. Editors run `git status` all the time, which does that.
func (r *root) onlyRefreshed(rec *changeset.Record) bool {
	if r.t.Undoing || !isGitIndex(rec) {
		return false
	}
	have, err := r.host.Lstat(rec.Path)
	replaced := err == nil && (rec.Stale || have.CTime != rec.Old.CTime)
	return replaced && refreshedIndex(r.t.set, rec, &rec.Old, r.host, have)
}

func checkBranches(set *changeset.Set, skipHeld bool) error {
	for _, c := range set.Checkouts() {
		if c.Held && skipHeld {
			continue
		}
		if now := c.Current(); now != c.Branch && now != "" {
			reason := fmt.Sprintf("was switched from %s to %s in the meantime", text.Line(c.Branch), text.Line(now))
			return &ConflictError{Path: text.Path(c.Top), Reason: reason}
		}
	}
	return nil
}

// guard runs before planning. It finds the conflicts that a path's content and metadata do not show.
func (r *root) guard() error {
	if r.index == 0 && !r.t.Undoing {
		if err := checkBranches(r.t.set, false); err != nil {
			return err
		}
	}
	return r.guardPaths()
}

func (r *root) guardPaths() error {
	if !r.t.Undoing {
		r.fitDisposable()
	}
	var replaced []string
	for _, rec := range r.part.Records {
		from, _ := r.ends(rec)
		if rec.Lost() && !r.t.Undoing {
			return r.conflict(rec.Path, wasLost)
		}
		if from.Kind == tree.File && !rec.Quiet && !r.probed(rec.Path) {
			replaced = append(replaced, rec.Path)
		}
	}
	if open := r.writers.among(r.host, replaced); open != "" {
		return r.conflict(open, r.writers.reason(r.host, open))
	}
	return nil
}

// probed reports whether fitDisposable has looked for writers of p. It does not look inside a directory that is being
// removed and is not disposable.
func (r *root) probed(p string) bool {
	if !r.loose[p] {
		return false
	}
	for r.loose[p] {
		p = tree.Parent(p)
	}
	above := r.part.Record(p)
	return above.Old.Kind == above.New.Kind
}

// checkClosed looks for writers of what a step has moved out to a slot, where no program can open it any more.
func (r *root) checkClosed(sw *swap, slot string) error {
	r.writers.pids = nil
	if open := r.writers.below(r.work, slot); open != "" {
		return r.conflict(string(sw.Path)+open[len(slot):], r.writers.reason(r.work, open))
	}
	return nil
}
