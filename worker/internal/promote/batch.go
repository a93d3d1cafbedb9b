//go:build linux

package promote

import (
	"crypto/rand"
	"errors"
	"log/slog"
	"slices"

	"github.com/airlock/airlock/internal/atomicfile"
	"github.com/airlock/airlock/worker/internal/changeset"
)

// MemberError says which of the sets in one call caused an error.
type MemberError struct {
	Index int
	error
}

// Unwrap returns the error.
func (e *MemberError) Unwrap() error { return e.error }

// batch is transactions that commit together. They run in turn under one set of locks, each with its own journal
// and undo data. The first receipt commits them all. Without it they are rolled back, the last one first.
type batch struct {
	*Promoter
	// id is empty if there is only one set.
	id string
	// sets has those that the batch was opened with, each nil if the store lacks it, and then any reversals.
	sets   []*changeset.Set
	unlock func()
	ran    []*transaction
	// tidy is what is left to do after the commit.
	tidy []func()
}

// begin loads and locks the named sets.
func (p *Promoter) begin(names []string, load func(name string) (*changeset.Set, error)) (b *batch, err error) {
	b = &batch{Promoter: p, unlock: func() {}}
	if len(names) > 1 {
		b.id = rand.Text()
	}
	var roots []string
	for i, name := range names {
		set, err := load(name)
		if err != nil && !errors.Is(err, changeset.ErrNotFound) {
			b.close()
			return nil, &MemberError{i, err}
		}
		b.sets, roots = append(b.sets, set), append(roots, rootsOf(set)...)
	}
	unlock, err := p.lockRecovered(roots, names...)
	if err != nil {
		b.close()
		return nil, err
	}
	b.unlock = unlock
	return b, nil
}

func (b *batch) close() {
	b.unlock()
	for _, set := range b.sets {
		set.Close()
	}
}

// run takes a transaction up to its commit. Whatever it returns, the batch must be ended.
func (b *batch) run(t *transaction) error {
	t.Promoter, t.Batch, t.Place = b.Promoter, b.id, len(b.ran)
	b.ran = append(b.ran, t)
	return t.run()
}

// takeBack rolls back the last transaction alone, and reports whether the batch can go on as if it had never run.
func (b *batch) takeBack() bool {
	last := b.ran[len(b.ran)-1]
	if b.finish(last.journal, false) != nil || len(last.rescued) > 0 {
		return false
	}
	b.ran = b.ran[:len(b.ran)-1]
	return true
}

// commit drafts every other receipt first, so that what follows the first one needs no space.
func (b *batch) commit() error {
	if len(b.ran) > 1 {
		for _, t := range b.ran[1:] {
			if err := b.draft(receiptDir, t.journal); err != nil {
				return err
			}
		}
		if err := atomicfile.SyncDir(b.path(receiptDir)); err != nil {
			return err
		}
	}
	return b.write(receiptDir, b.ran[0].journal)
}

// end commits the batch or, if there is a cause, rolls it back.
func (b *batch) end(cause error) error {
	if cause == nil && len(b.ran) > 0 {
		cause = b.commit()
	}
	var journals []*journal
	for _, t := range b.ran {
		journals = append(journals, t.journal)
	}
	// An error can come after the receipt is in place, so the receipt decides.
	committed, err := b.finishAll(journals)
	if cause != nil && !committed {
		return b.failure(cause, err)
	}
	for _, t := range b.ran {
		if err := b.enter(t.Name, t.set, t.journal); err != nil {
			slog.Warn("could not count a set against the undo budget yet", "set", t.Name, "error", err)
		}
	}
	for _, tidy := range b.tidy {
		tidy()
	}
	return nil
}

// failure returns the error of a batch that did not commit, given that of its rollback.
func (b *batch) failure(cause, rollback error) error {
	failed := &RollbackError{Cause: cause, Failure: rollback}
	for _, t := range b.ran {
		failed.Roots, failed.Kept = append(failed.Roots, t.rootPaths()...), append(failed.Kept, t.rescued...)
		// Until it has prepared everything, a transaction moves no file.
		if rollback != nil && t.PreparedAt != 0 {
			failed.Kept = append(failed.Kept, b.slotDirs(t.journal)...)
		}
		if t.Reverses != nil {
			_ = b.outlines.Remove(t.Name) // or else it is collected
		}
	}
	if len(failed.Kept) == 0 {
		return errors.Join(cause, rollback)
	}
	failed.Roots = slices.Compact(slices.Sorted(slices.Values(failed.Roots)))
	return failed
}
