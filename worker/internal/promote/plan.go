//go:build linux

package promote

import (
	"fmt"
	"os"
	"path"
	"strings"

	"github.com/airlock/airlock/internal/fspath"
	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/worker/internal/changeset"
	"github.com/airlock/airlock/worker/internal/changeset/tree"
)

// root is a transaction's work on one root.
type root struct {
	*rootLog
	t     *transaction
	index int
	part  *changeset.Part
	host  *tree.Tree
	// work is the directory of slots.
	work  *tree.Tree
	swaps []*swap
	// vacant is the last path that lstat found missing, with a slash.
	vacant string
	meanwhile
}

// swap is a step with what the plan knew of it.
type swap struct {
	*step
	// checked is what was at the path, and incoming the records of what replaces it.
	checked  tree.Node
	incoming []*changeset.Record
}

func (r *root) conflict(p, reason string) error {
	return &ConflictError{Path: text.Path(r.part.Abs(p)), Reason: reason}
}

// lstat is for one depth-first pass. It does not ask the host about what lies below a missing path.
func (r *root) lstat(p string) (tree.Node, error) {
	if r.vacant != "" && strings.HasPrefix(p, r.vacant) {
		return tree.Node{}, nil
	}
	n, err := r.host.Lstat(p)
	if err == nil && n.Kind == tree.None {
		r.vacant = p + "/"
	}
	return n, err
}

// ends returns the states that a record goes from and to in this transaction.
func (r *root) ends(rec *changeset.Record) (from, to *changeset.State) {
	if r.t.Undoing {
		return &rec.New, &rec.Old
	}
	return &rec.Old, &rec.New
}

// open opens the root, and makes it if the job found it missing.
func (r *root) open() (err error) {
	dir, store := r.part.Real, r.t.store.Dir()
	inner := strings.TrimPrefix(strings.TrimPrefix(store, dir), "/")
	if fspath.Within(dir, store) || fspath.Within(store, dir) && r.part.Record(inner) != nil {
		return fmt.Errorf("the change set touches Airlock's own state in %s: %w", store, os.ErrPermission)
	}
	if r.host, err = tree.Open(dir); err != nil || r.host.Exists() {
		return err
	}
	if r.t.Undoing || r.part.Records[0].Old.Kind != tree.None {
		return r.conflict(".", wasDeleted)
	}
	if err := r.makeDir(dir); err != nil {
		return err
	}
	r.host, err = tree.Open(dir)
	return err
}

func (r *root) makeDir(dir string) error {
	parent, err := tree.Open(path.Dir(dir))
	if err == nil && !parent.Exists() {
		if err = r.makeDir(path.Dir(dir)); err == nil {
			parent, err = tree.Open(path.Dir(dir))
		}
	}
	if err != nil {
		return err
	}
	defer parent.Close()
	if n, err := parent.Lstat(path.Base(dir)); err != nil {
		return err
	} else if n.Kind != tree.None {
		return r.conflict(".", wasCreated)
	}
	n, err := parent.Lstat(".")
	if err != nil {
		return err
	}
	r.Made = append(r.Made, rawPath(dir))
	if err := r.t.save(); err != nil {
		return err
	}
	if err := parent.Make(path.Base(dir), n, nil); err != nil {
		return err
	}
	n.Mode, n.MTime = r.part.Records[0].New.Mode|0o700, r.part.Records[0].New.MTime
	if err := parent.SetAttrs(path.Base(dir), n); err != nil {
		return err
	}
	return parent.Sync([]string{"."}, parent)
}

// plan checks every record against the host, and works out the steps.
func (r *root) plan() error {
	merged, slots := paths{}, map[rawPath]string{}
	if r.t.Undoing {
		applied := r.t.applied.Roots[r.index]
		r.Made, merged = applied.Made, pathSet(applied.Merged)
		for _, s := range applied.Steps {
			slots[s.Path] = s.Slot
		}
	}
	var current *swap
	for _, rec := range r.part.Records {
		from, to := r.ends(rec)
		if current != nil && !fspath.Within(rec.Path, string(current.Path)) {
			current = nil
		}
		have, err := r.lstat(rec.Path)
		if err != nil {
			return err
		}
		// Two jobs may each make the same directory for files of their own.
		if !r.t.Undoing && current == nil && from.Kind == tree.None && to.Kind == tree.Dir && have.Kind == tree.Dir &&
			!have.Mount && (have.Mode == to.Mode || rec.Path == ".") {
			merged[rec.Path], r.Merged = true, append(r.Merged, rawPath(rec.Path))
		}
		stays := merged[rec.Path] || from.Kind == tree.Dir && to.Kind == tree.Dir
		quiet := rec.Quiet || merged[rec.Path]
		if err := r.check(rec, have, stays, quiet); err != nil {
			return err
		}
		if current == nil && !stays && !quiet {
			slot := fmt.Sprintf("%d-%d", r.index, len(r.swaps))
			if r.t.Undoing {
				slot = slots[rawPath(rec.Path)]
			}
			current = &swap{step: &step{Path: rawPath(rec.Path), Slot: slot, Out: from.Kind != tree.None}, checked: have}
			r.swaps = append(r.swaps, current)
		}
		if current != nil && to.Kind != tree.None {
			current.incoming = append(current.incoming, rec)
		}
		if current != nil && from.Kind != tree.None {
			r.t.Bytes += from.Size + 512
		}
		if err := r.noteDir(rec, have, stays, quiet); err != nil {
			return err
		}
		if have.Kind == tree.Dir && (!stays || rec.Emptied && !r.t.Undoing) {
			if err := r.checkGains(rec.Path); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *root) check(rec *changeset.Record, have tree.Node, stays, quiet bool) error {
	from, _ := r.ends(rec)
	switch {
	case r.loose[rec.Path], quiet && stays && have.Kind == tree.Dir && !have.Mount, quiet && !stays && r.t.Undoing:
		return nil
	case r.onlyRefreshed(rec):
		return nil
	case rec.Stale && !quiet && !r.t.Undoing:
		return r.conflict(r.innermostStale(rec), wasRaced)
	}
	if have.CTime <= r.t.rolledBack && from.Hash == "" {
		have.CTime = from.CTime
	}
	reason, err := differs(from, have, func() (string, error) { return changeset.HashFile(r.host, rec.Path, have.Size) })
	if reason == "" && quiet && stays {
		reason = wasDeleted
	}
	if err == nil && reason != "" {
		return r.conflict(rec.Path, reason)
	}
	return err
}

// innermostStale names the changed file behind a directory's conflict, if there is one.
func (r *root) innermostStale(rec *changeset.Record) string {
	found := rec.Path
	for _, other := range r.part.Below(rec.Path) {
		if other.Stale && fspath.Within(other.Path, found) {
			found = other.Path
		}
	}
	return found
}

// noteDir logs the attributes of a directory that stays, or that its owner must open up to move it.
func (r *root) noteDir(rec *changeset.Record, have tree.Node, stays, quiet bool) error {
	from, to := r.ends(rec)
	d := &dirLog{Path: rawPath(rec.Path)}
	if stays || locked(have) {
		d.Before = &attrs{Mode: have.Mode, MTime: &have.MTime}
	}
	if stays {
		if d.After = (&attrs{Mode: to.Mode}); quiet {
			d.After.Mode = have.Mode
		}
		// If others have changed its entries since, setting the job's time would move the directory's time backwards.
		if from.Kind == to.Kind && sameTime(from.MTime, have.MTime) {
			d.After.MTime = &to.MTime
		}
	} else if to.Kind == tree.Dir && to.Mode&0o700 != 0o700 {
		d.After = &attrs{Mode: to.Mode}
	}
	if d.Before == nil && d.After == nil {
		return nil
	}
	if r.Dirs = append(r.Dirs, d); !locked(have) || have.Mode&0o500 == 0o500 {
		return nil
	}
	// The check itself cannot go on without it.
	if err := r.t.save(); err != nil {
		return err
	}
	return r.host.Chmod(rec.Path, have.Mode|0o700)
}

// locked reports whether n is a directory of this user's that it must chmod to work in.
func locked(n tree.Node) bool {
	user, _ := tree.Self()
	return n.Kind == tree.Dir && n.Mode&0o700 != 0o700 && n.UID == user && !tree.Privileged()
}

func (r *root) checkGains(dir string) error {
	gained := ""
	err := r.host.Each(dir, func(name string, _ bool) bool {
		if p := tree.Join(dir, name); r.part.Record(p) == nil && !r.mayGain(p) {
			gained = p
		}
		return gained == ""
	})
	if gained != "" {
		return r.conflict(gained, wasGained)
	}
	return err
}
