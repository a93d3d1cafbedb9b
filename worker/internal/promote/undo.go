//go:build linux

package promote

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"time"

	"github.com/airlock/airlock/internal/fspath"
	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/worker/internal/changeset"
	"github.com/airlock/airlock/worker/internal/changeset/tree"
)

// An undo of a whole set, over files that are as it left them, is the set's transaction run backwards. Any other
// is a set of its own, a reversal: it leads from the host's files as they are to the old ones, and is applied like
// a job's. So what it displaces is its undo data, which is budgeted, expired and restored like any other.

// roundMark stands between a set's name and the round of one of its reversals.
const roundMark = "~"

func roundName(name string, round int) string { return fmt.Sprint(name, roundMark, round) }

// Request asks for an undo.
type Request struct {
	Name string
	// Round numbers the requests for one set, from 1. A round that is repeated changes nothing.
	Round int
	// Path, if set, limits the undo to that path and all below it. It is as a Change has it.
	Path string
	// Force goes over later changes, which are kept.
	Force bool
	// Displaced asks for what the latest round displaced, and not for what the job replaced.
	Displaced bool
	// Disposable, which may be nil, reports whether a path below a root is build output.
	Disposable func(root, path string) bool
}

// Outcome says what an undo did. Its paths are absolute, and escaped as in a Change.
type Outcome struct {
	// Already says that an earlier call did the work.
	Already bool
	// Displaced has the paths whose later state was replaced, and is kept.
	Displaced []string
	// Left has the disposable paths that stay, because they changed since.
	Left []string
	// Missing has the paths whose old state is no longer kept.
	Missing []string
}

// UndoAll puts back what applied sets replaced, in that order. After an error nothing has changed, unless it is a
// [*RollbackError]. The others are a [*ConflictError], [ErrNotApplied], [ErrCollected], [ErrUntouched],
// [ErrNoneDisplaced] and the filesystem's. One that a request caused is also a [*MemberError].
func (p *Promoter) UndoAll(requests []Request) (outcomes []Outcome, err error) {
	names, only := make([]string, len(requests)), make([][]rawPath, len(requests))
	for i, q := range requests {
		if names[i], only[i], err = p.subject(q); err != nil {
			return nil, &MemberError{i, err}
		}
	}
	b, err := p.begin(names, p.load)
	if err != nil {
		return nil, err
	}
	defer b.close()
	for i, q := range requests {
		outcome, err := b.undoOnce(q, names[i], b.sets[i], only[i])
		if err != nil {
			return nil, b.end(&MemberError{i, err})
		}
		outcomes = append(outcomes, outcome)
	}
	return outcomes, b.end(nil)
}

// undoOnce checks a request against the named set, and runs it unless an earlier call has.
func (b *batch) undoOnce(q Request, name string, set *changeset.Set, only []rawPath) (Outcome, error) {
	receipt, err := b.read(receiptDir, name)
	if err != nil {
		return Outcome{}, err
	}
	switch done, err := b.read(receiptDir, roundName(q.Name, q.Round)); {
	case err != nil:
		return Outcome{}, err
	case done != nil:
		b.conclude(done.Reverses, receipt)
		return done.Reverses.outcome(true), nil
	case receipt != nil && receipt.Undoing:
		return Outcome{Already: true}, nil
	case receipt == nil && set != nil:
		return Outcome{}, ErrNotApplied
	case set == nil || fileUsage(b.path(undoDir, name)) == 0:
		return Outcome{}, ErrCollected
	case set.Digest() != receipt.Digest && fileUsage(b.outlines.File(name)) == 0:
		return Outcome{}, ErrDigest
	}
	if q.Path != "" && !q.Displaced {
		part, rec := set.Lookup(q.Path)
		if rec == nil {
			return Outcome{}, fmt.Errorf("%w: %s", ErrUntouched, text.Line(q.Path))
		}
		only = []rawPath{rawPath(part.Abs(rec.Path))}
	}
	return b.undo(q, set, receipt, only)
}

// subject returns the set that a request reverses, and for a displacement its paths.
func (p *Promoter) subject(q Request) (name string, only []rawPath, err error) {
	if !q.Displaced {
		return q.Name, nil, nil
	}
	rounds, err := p.rounds(q.Name, q.Round-1)
	if err != nil {
		return "", nil, err
	}
	wanted := text.RawPath(q.Path)
	for _, round := range slices.Backward(rounds) {
		for _, displaced := range round.Reverses.Displaced {
			if wanted == "" || fspath.Within(string(displaced), wanted) {
				only = append(only, displaced)
			} else if fspath.Within(wanted, string(displaced)) {
				only = append(only, rawPath(wanted))
			}
		}
		if len(only) > 0 {
			return round.Name, only, nil
		}
	}
	return "", nil, ErrNoneDisplaced
}

// rounds returns the receipts of a set's reversals up to the given round, oldest first.
func (p *Promoter) rounds(name string, last int) (receipts []*journal, err error) {
	for round := 1; round <= last; round++ {
		receipt, err := p.read(receiptDir, roundName(name, round))
		if err != nil {
			return nil, err
		} else if receipt != nil {
			receipts = append(receipts, receipt)
		}
	}
	return receipts, nil
}

// undo runs the set backwards or, where that will not do, a reversal.
func (b *batch) undo(q Request, set *changeset.Set, receipt *journal, only []rawPath) (Outcome, error) {
	kept, err := tree.Open(b.path(undoDir, receipt.Name))
	if err != nil {
		return Outcome{}, err
	}
	defer kept.Close()
	rounds, err := b.rounds(q.Name, q.Round-1)
	if err != nil {
		return Outcome{}, err
	}
	inUse, err := objectsInUse(set, receipt)
	if err != nil {
		return Outcome{}, err
	}
	if len(only) == 0 && len(rounds) == 0 && len(inUse) == 0 && intact(set, receipt, kept) {
		backwards := &journal{Name: receipt.Name, Digest: receipt.Digest, Undoing: true}
		err := b.run(&transaction{journal: backwards, set: set, applied: receipt})
		if !errors.As(err, new(*ConflictError)) || !b.takeBack() {
			return Outcome{}, err
		}
	}
	plan, err := planReversal(q, set, receipt, kept, only, rounds, inUse)
	switch {
	case err != nil:
		return Outcome{}, err
	case plan.changes > 0:
		err = b.reverse(roundName(q.Name, q.Round), plan)
	case len(plan.Missing) > 0:
		err = ErrCollected
	case len(only) > 0 && len(plan.Left) > 0:
		err = &ConflictError{Path: text.Path(string(plan.Left[0])), Reason: changedSince}
	}
	if err != nil {
		return Outcome{}, err
	}
	b.tidy = append(b.tidy, func() { b.conclude(plan.reversal, receipt) })
	return plan.outcome(false), nil
}

// intact reports whether all of a set's undo data is there.
func intact(set *changeset.Set, receipt *journal, kept *tree.Tree) bool {
	spare := replaceable(set, receipt)
	for i, part := range set.Parts() {
		slots := slotsOf(receipt.Roots[i])
		for _, rec := range part.Records {
			slot := slots.find(rec.Path)
			if slot == "" && !rec.Quiet && (rec.New.Kind != tree.Dir || isLeaf(rec.Old.Kind)) {
				return false // The apply passed over it.
			}
			// Only replaceable files are ever removed from within a slot.
			if slot == "" || rec.Old.Kind == tree.None || rec.Old.Kind == tree.Other || !spare[rec] && slots[rec.Path] == "" {
				continue
			}
			if n, err := kept.Lstat(slot); err == nil && n.Kind == tree.None {
				return false
			}
		}
	}
	return true
}

// reverse applies a reversal, and keeps of its undo data only what it displaced.
func (b *batch) reverse(name string, plan *reversalPlan) error {
	if err := b.outlines.Outline(name, plan.parts, func(*changeset.Record) []byte { return nil }); err != nil {
		return err
	}
	set, err := b.outlines.Load(name)
	if err != nil {
		return err
	}
	b.sets = append(b.sets, set)
	if err := b.discard(b.path(undoDir), name); err != nil {
		return err
	}
	j := &journal{Name: name, Digest: set.Digest(), Reverses: plan.reversal}
	b.tidy = append(b.tidy, func() {
		var err error
		if len(plan.Displaced) == 0 {
			err = b.drop(name)
		} else {
			err = b.thin(set, j)
		}
		if err = errors.Join(err, b.account(name)); err != nil {
			slog.Warn("could not tidy up after an undo", "set", name, "error", err)
		}
	})
	return b.run(&transaction{journal: j, set: set, source: plan})
}

// conclude marks a set as undone, once a reversal has taken back all of it.
func (p *Promoter) conclude(r *reversal, receipt *journal) {
	if len(r.Only) > 0 || receipt == nil || receipt.Undoing {
		return
	}
	err := p.write(receiptDir, &journal{Name: receipt.Name, Digest: receipt.Digest, Undoing: true})
	if err == nil {
		// The restored files were linked to the undo data, so this moves their ctime. The receipt must be later than that.
		err = errors.Join(p.discard(p.path(undoDir), receipt.Name), os.Chtimes(p.path(receiptDir, receipt.Name), time.Time{}, time.Now()))
	}
	if err = errors.Join(err, p.account(receipt.Name)); err != nil {
		// The files are restored, and the reversal's own receipt says so.
		slog.Warn("could not tidy up after an undo", "set", receipt.Name, "error", err)
	}
}

func (r *reversal) outcome(already bool) Outcome {
	escape := func(raw []rawPath) (escaped []string) {
		for _, p := range raw {
			escaped = append(escaped, text.Path(string(p)))
		}
		return escaped
	}
	return Outcome{Already: already, Displaced: escape(r.Displaced), Left: escape(r.Left), Missing: escape(r.Missing)}
}
