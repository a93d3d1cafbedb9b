//go:build linux

package promote

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"
)

// holding is what the store has under one name.
type holding struct {
	// used is when it was last sealed, applied or undone.
	used time.Time
	// promoted is when its receipt was written, if it has one.
	promoted time.Time
}

// Collect ends dead transactions, and frees the store. It spares every name for which keep is true, as it must be
// for a held set. Of the rest it removes all that was last sealed, applied or undone over maxAge ago, spools too.
// Then it trims the store to its budget.
func (p *Promoter) Collect(keep func(name string) bool, maxAge time.Duration) error {
	cutoff := time.Now().Add(-maxAge)
	stale := func(info os.FileInfo) bool {
		// A younger one may still be being written.
		return info.ModTime().Before(cutoff) && time.Since(info.ModTime()) > time.Hour && !keep(info.Name())
	}
	errs := []error{p.Recover(), p.store.Sweep(stale), p.outlines.Sweep(stale)}
	holdings, err := p.holdings()
	errs = append(errs, err)
	for name, h := range holdings {
		if h.used.Before(cutoff) && !keep(name) {
			errs = append(errs, p.remove(name, h.promoted))
		}
	}
	unclaimed := func(e entry) bool { return e.At == 0 && !keep(e.Name) }
	errs = append(errs, p.review(unclaimed), p.Trim(keep), p.withLedger((*ledger).compact))
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("remove old change sets: %w", err)
	}
	return nil
}

// reconcile corrects the ledger by the receipts: it may be new, or have missed something in a crash or on a full disk.
func (p *Promoter) reconcile() error {
	names, err := p.names(receiptDir)
	if err != nil {
		return err
	}
	written := map[string]int64{}
	for _, name := range names {
		written[name] = p.promotedAt(name).UnixNano()
	}
	var wrong []string
	err = p.withLedger(func(l *ledger) error {
		wrong = slices.DeleteFunc(names, func(name string) bool { return l.entries[name].At == written[name] })
		for name, e := range l.entries {
			if e.At != 0 && written[name] == 0 {
				wrong = append(wrong, name)
			}
		}
		return nil
	})
	return errors.Join(err, p.accountEach(wrong))
}

// holdings lists the store by name.
func (p *Promoter) holdings() (map[string]holding, error) {
	sets, setsErr := p.store.Sets()
	outlines, outlinesErr := p.outlines.Sets()
	receipts, receiptsErr := p.names(receiptDir)
	slots, slotsErr := os.ReadDir(p.path(undoDir))
	if err := errors.Join(setsErr, outlinesErr, receiptsErr, slotsErr); err != nil {
		// An incomplete list would make undo data that is in use look abandoned.
		return nil, err
	}
	all := map[string]holding{}
	// What a killed apply or removal left behind.
	for _, entry := range slots {
		if name := strings.TrimPrefix(entry.Name(), gonePrefix); !strings.HasPrefix(name, ".") {
			all[name] = holding{}
		}
	}
	// An outline expires with its receipt.
	for _, info := range outlines {
		all[info.Name()] = holding{}
	}
	for _, info := range sets {
		all[info.Name()] = holding{used: info.ModTime()}
	}
	for _, name := range receipts {
		if at := p.promotedAt(name); !at.IsZero() {
			all[name] = holding{slices.MaxFunc([]time.Time{at, all[name].used}, time.Time.Compare), at}
		}
	}
	return all, nil
}

func (p *Promoter) promotedAt(name string) time.Time {
	if info, err := os.Stat(p.path(receiptDir, name)); err == nil {
		return info.ModTime()
	}
	return time.Time{}
}

// remove takes the receipt last, so that no set that was applied can be applied again.
func (p *Promoter) remove(name string, promoted time.Time) error {
	unlock, err := p.lockRecovered(nil, name)
	if err != nil {
		return err
	}
	defer unlock()
	if !p.promotedAt(name).Equal(promoted) {
		return nil // It has been applied or undone since it was listed.
	}
	if err := p.drop(name); err != nil {
		return err
	}
	return errors.Join(removeFiles(p.rollbackMark(name), p.path(receiptDir, name)), p.account(name))
}
