//go:build linux

// Package promote applies sealed change sets to the real files, and undoes them.
//
// Both are one transaction: check each touched path, prepare what is new beside
// the undo data, write a journal, rename the old out and the new in, and commit
// by writing a receipt.
//
// Several sets can commit as one: see batch.
//
// Invariants:
//   - A transaction is whole or nothing. Without its receipt it is rolled back,
//     at once or by the next process that takes its lock.
//   - The real files change only by rename, and by the mode and time of
//     directories. Nothing is written in place, so no hard link carries a write
//     out of a root, and no link is ever followed.
//   - What the host wrote is never lost: it is a conflict, or it stays.
//   - A set is applied at most once, even after its undo.
//   - Undo data that is not replaceable stays until it expires, unless a person waived it.
//
// Lock order: a transaction takes all its locks in one sorted pass, and holds none while it waits to recover another.
// The ledger's lock comes last.
package promote

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/airlock/airlock/internal/memo"
	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/worker/internal/changeset"
	"github.com/airlock/airlock/worker/internal/changeset/tree"
)

// Errors that callers tell apart, beside [*ConflictError] and those of changeset.
var (
	ErrDigest     = errors.New("the stored change set is not the one that was approved")
	ErrUndone     = errors.New("it was applied and then undone; run the job again")
	ErrNotApplied = errors.New("it was never applied")
	ErrCollected  = errors.New("its undo data is no longer kept")

	ErrUntouched     = errors.New("the job did not change that path")
	ErrNoneDisplaced = errors.New("no undo of it has set that aside, or it is no longer kept")
	ErrNoFileBefore  = errors.New("there was no regular file at that path before the job")
	ErrBeforeGone    = errors.New("what the file held before the job is neither kept nor on the host any more")
)

// RollbackError says that a transaction failed, and that the files are not all as they were before it.
type RollbackError struct {
	// Cause is why the transaction failed. Failure is why its rollback did, or nil if the host has used paths that were to be put back.
	Cause, Failure error
	// Roots are where the files are, and Kept the directories that have what was moved out of them.
	Roots, Kept []string
}

func (e *RollbackError) Error() string {
	roots, kept := text.Line(strings.Join(e.Roots, ", ")), text.Line(strings.Join(e.Kept, ", "))
	if e.Failure == nil {
		return fmt.Sprintf("%v. The files in %s are as before, except those that something else wrote meanwhile: "+
			"these stay, and their earlier content is in %s", e.Cause, roots, kept)
	}
	return fmt.Sprintf("%v. Putting the files back failed too: %v. Some files in %s may be changed and others not. "+
		"Nothing is lost: what was moved out is in %s. Remove the cause, and Airlock puts them back within minutes, "+
		"and before it changes anything else there", e.Cause, e.Failure, roots, kept)
}

// Unwrap returns the cause.
func (e *RollbackError) Unwrap() error { return e.Cause }

// ConflictError says that the host has changed a touched path. Nothing was applied or undone.
type ConflictError struct {
	// Path is absolute, and escaped as in a Change.
	Path string
	// Reason completes a sentence that starts with the path, such as "was changed".
	Reason string
}

func (e *ConflictError) Error() string { return text.Line(e.Path) + " " + e.Reason }

// The directories that a Promoter keeps in the store.
const (
	journalDir = "journal"
	receiptDir = "receipts"
	undoDir    = "undo"
	outlineDir = "outlines"
)

// Promoter applies the sets of one store. Any number of goroutines and processes may share a store.
type Promoter struct {
	// Budget bounds, in bytes, what is kept of applied and undone sets. Set it before the first use.
	Budget int64

	store *changeset.Store
	// outlines has the records of reversals, and of applied sets whose content has been evicted.
	outlines *changeset.Store
	ledger   ledger
	hashes   memo.Map[tree.Node, string]
	// checkpoint is called between any two effects. Tests fail or die in it.
	checkpoint func(point string) error
}

// New prepares store for promotion. Call [Promoter.Recover] once at start.
func New(store *changeset.Store) (*Promoter, error) {
	p := &Promoter{Budget: math.MaxInt64, store: store, checkpoint: func(string) error { return nil }}
	for _, dir := range []string{journalDir, receiptDir, undoDir} {
		if err := os.MkdirAll(p.path(dir), 0o700); err != nil {
			return nil, fmt.Errorf("prepare the store for promotion: %w", err)
		}
	}
	var err error
	if p.outlines, err = changeset.Open(p.path(outlineDir)); err != nil {
		return nil, err
	}
	return p, nil
}

func (p *Promoter) path(parts ...string) string {
	return filepath.Join(p.store.Dir(), filepath.Join(parts...))
}

// Approved names a set that may be applied.
type Approved struct {
	Name, Digest string
	// Waived says that a person approved it knowing that its undo data has no room. It is then kept only while there is some.
	Waived bool
}

// Apply makes the real files what the jobs left, in that order, if each set has its digest. It reports whether an
// earlier call had done so already. After an error nothing has changed, unless it is a [*RollbackError]. The others
// are a [*ConflictError], [ErrDigest], [ErrUndone], an error of changeset.Load, and the filesystem's.
// One that a set caused is also a [*MemberError].
func (p *Promoter) Apply(approved ...Approved) (already bool, err error) {
	var names []string
	for _, a := range approved {
		names = append(names, a.Name)
	}
	b, err := p.begin(names, p.store.Load)
	if err != nil {
		return false, err
	}
	defer b.close()
	var due []int
	for i, a := range approved {
		applied, err := p.isApplied(a, b.sets[i])
		// Where it can be, a later set's conflict is found before an earlier one touches the files.
		// After a rollback only the transaction itself can tell.
		if err == nil && !applied && len(due) > 0 && fileUsage(p.rollbackMark(a.Name)) == 0 {
			_, err = p.foresee(b.sets[i], a.Name, true)
		}
		if err != nil {
			return false, &MemberError{i, err}
		}
		if !applied {
			due = append(due, i)
		}
	}
	for _, i := range due {
		a := approved[i]
		err := p.discard(p.path(undoDir), a.Name)
		if err == nil {
			err = b.run(&transaction{journal: &journal{Name: a.Name, Digest: a.Digest, Waived: a.Waived}, set: b.sets[i]})
		}
		if err != nil {
			return false, b.end(&MemberError{i, blameEarlier(err, b.sets[:i])})
		}
	}
	return len(due) == 0, b.end(nil)
}

// isApplied reports whether a set has been applied, or says why it cannot be.
func (p *Promoter) isApplied(a Approved, set *changeset.Set) (bool, error) {
	switch receipt, err := p.read(receiptDir, a.Name); {
	case err != nil:
		return false, err
	case receipt != nil && receipt.Digest != a.Digest, set != nil && set.Digest() != a.Digest:
		return false, ErrDigest
	case receipt != nil && receipt.Undoing:
		return false, ErrUndone
	case receipt == nil && set == nil:
		return false, changeset.ErrNotFound
	default:
		return receipt != nil, nil
	}
}

// blameEarlier gives a conflict its true reason, if it was an earlier set of the batch that changed the path.
func blameEarlier(err error, earlier []*changeset.Set) error {
	conflict, ok := errors.AsType[*ConflictError](err)
	if ok && slices.ContainsFunc(earlier, func(set *changeset.Set) bool { return set != nil && changes(set, conflict.Path) }) {
		conflict.Reason = "is also changed by an earlier job of the batch, which this one did not build on"
	}
	return err
}

func changes(set *changeset.Set, path string) bool {
	_, rec := set.Lookup(path)
	return rec != nil && !rec.Quiet
}

// rootsOf returns the roots of a set, which may be nil.
func rootsOf(set *changeset.Set) (roots []string) {
	if set != nil {
		for _, part := range set.Parts() {
			roots = append(roots, part.Real)
		}
	}
	return roots
}

// slotDirs returns where a transaction under way has put the files that it moved out.
func (p *Promoter) slotDirs(j *journal) (dirs []string) {
	for _, log := range j.Roots {
		dir := p.path(undoDir, j.Name)
		if log.Beside {
			dir = filepath.Join(string(log.Path), j.besideName())
		}
		dirs = append(dirs, dir)
	}
	return slices.Compact(dirs)
}
