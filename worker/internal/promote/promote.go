//go:build linux

// Package promote applies sealed change sets to the real files, and undoes them.
//
// Both are one transaction: check each touched path, stage what is new beside
// the undo data, write a journal, rename the old out and the new in, and commit
// by writing a receipt.
//
// Invariants:
//   - A transaction is whole or nothing. Without its receipt it is rolled back,
//     at once or by the next process that takes its lock.
//   - The real files change only by rename, and by the mode and time of
//     directories. Nothing is written in place, so no hard link carries a write
//     out of a root, and no link is ever followed.
//   - What the host wrote is never lost: it is a conflict, or it stays.
//   - A set is applied at most once, even after its undo.
//
// Lock order: a transaction takes all its locks in one sorted pass, and holds none while it waits to recover another.
package promote

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/worker/internal/changeset"
)

// Errors that callers tell apart, beside [*ConflictError] and those of changeset.
var (
	ErrDigest     = errors.New("the stored change set is not the one that was approved")
	ErrUndone     = errors.New("it was applied and then undone; run the job again")
	ErrNotApplied = errors.New("it was never applied")
	ErrCollected  = errors.New("its undo data is no longer kept")
)

// ConflictError says that the host has changed a touched path. Nothing was applied or undone.
type ConflictError struct {
	// Path is absolute, and escaped as in a Change.
	Path string
	// Reason goes on from the path: "was changed".
	Reason string
}

func (e *ConflictError) Error() string { return text.Line(e.Path) + " " + e.Reason }

// The directories that a Promoter keeps in the store.
const (
	journalDir = "journal"
	receiptDir = "receipts"
	undoDir    = "undo"
)

// Promoter applies the sets of one store. Any number of goroutines and processes may share a store.
type Promoter struct {
	store *changeset.Store
	// checkpoint is called between any two effects. Tests fail or die in it.
	checkpoint func(stage string) error
}

// New prepares store for promotion. Call [Promoter.Recover] once at start.
func New(store *changeset.Store) (*Promoter, error) {
	p := &Promoter{store: store, checkpoint: func(string) error { return nil }}
	for _, dir := range []string{journalDir, receiptDir, undoDir} {
		if err := os.MkdirAll(p.path(dir), 0o700); err != nil {
			return nil, fmt.Errorf("prepare the store for promotion: %w", err)
		}
	}
	return p, nil
}

func (p *Promoter) path(parts ...string) string {
	return filepath.Join(p.store.Dir(), filepath.Join(parts...))
}

// Apply makes the real files what the job left, if the set has that digest. It
// reports whether an earlier call had done so already. After an error nothing
// has changed: it is a [*ConflictError], [ErrDigest], [ErrUndone], an error of
// changeset.Load, or the filesystem's.
func (p *Promoter) Apply(name, digest string) (already bool, err error) {
	already, err = p.transact(name, func(receipt *journal, set *changeset.Set) (*journal, error) {
		switch {
		case receipt != nil && receipt.Digest != digest, set != nil && set.Digest() != digest:
			return nil, ErrDigest
		case receipt != nil && receipt.Undoing:
			return nil, ErrUndone
		case receipt != nil:
			return nil, nil
		case set == nil:
			return nil, changeset.ErrNotFound
		}
		return &journal{Name: name, Digest: digest}, p.discard(p.path(undoDir), name)
	})
	if err != nil {
		return false, fmt.Errorf("apply the changes: %w", err)
	}
	return already, nil
}

// Undo puts back what an applied set replaced. It reports whether an earlier
// call had done so already. After an error nothing has changed: it is a
// [*ConflictError], [ErrNotApplied], [ErrCollected], or the filesystem's.
func (p *Promoter) Undo(name string) (already bool, err error) {
	already, err = p.transact(name, func(receipt *journal, set *changeset.Set) (*journal, error) {
		_, missing := os.Stat(p.path(undoDir, name))
		switch {
		case receipt != nil && receipt.Undoing:
			return nil, nil
		case receipt == nil && set != nil:
			return nil, ErrNotApplied
		case set == nil || errors.Is(missing, os.ErrNotExist):
			return nil, ErrCollected
		case set.Digest() != receipt.Digest:
			return nil, ErrDigest
		}
		return &journal{Name: name, Digest: receipt.Digest, Undoing: true}, nil
	})
	if err != nil {
		return false, fmt.Errorf("undo the changes: %w", err)
	}
	return already, nil
}

// transact takes the locks and runs the transaction that decide returns. Each
// of decide's arguments is nil if the store lacks it, and so is its result if
// the work is done already.
func (p *Promoter) transact(name string, decide func(receipt *journal, set *changeset.Set) (*journal, error)) (already bool, err error) {
	var roots []string
	set, err := p.store.Load(name)
	if err == nil {
		defer set.Close()
		for _, part := range set.Parts() {
			roots = append(roots, part.Real)
		}
	} else if !errors.Is(err, changeset.ErrNotFound) {
		return false, err
	}
	unlock, err := p.lockRecovered(name, roots)
	if err != nil {
		return false, err
	}
	defer unlock()
	receipt, err := p.read(receiptDir, name)
	if err != nil {
		return false, err
	}
	j, err := decide(receipt, set)
	if err != nil || j == nil {
		return err == nil, err
	}
	t := transaction{Promoter: p, journal: j, set: set, applied: receipt}
	cause := t.run()
	// An error can come after the receipt is in place, so the receipt decides.
	committed, err := p.finish(j)
	if committed {
		return false, nil
	}
	if err != nil {
		err = fmt.Errorf("the rollback failed, and the next promotion will finish it: %w", err)
	}
	return false, errors.Join(cause, err)
}
