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
	name string
	// used is when it was last sealed, applied or undone.
	used    time.Time
	setSize int64
	// promoted is when its receipt was written, if it has one.
	promoted time.Time
}

// Collect frees the store. It spares every name for which keep is true, as it
// must be for a held set. Of the rest it removes all that was last sealed,
// applied or undone over maxAge ago, spools too, and then the oldest applied
// sets with their undo data until those fit in undoBudgetBytes.
func (p *Promoter) Collect(keep func(name string) bool, maxAge time.Duration, undoBudgetBytes int64) error {
	cutoff := time.Now().Add(-maxAge)
	holdings, err := p.holdings()
	errs := []error{err, p.store.Sweep(func(info os.FileInfo) bool {
		// A younger one may still be being written.
		return info.ModTime().Before(cutoff) && time.Since(info.ModTime()) > time.Hour && !keep(info.Name())
	})}
	for _, h := range holdings {
		expired, over := h.used.Before(cutoff), false
		if !expired && h.setSize > 0 && !h.promoted.IsZero() {
			receipt, err := p.read(receiptDir, h.name)
			if errs = append(errs, err); receipt != nil && !receipt.Undoing {
				// A set that is too large to keep must not take the older ones with it.
				if over = receipt.Bytes+h.setSize > undoBudgetBytes; !over {
					undoBudgetBytes -= receipt.Bytes + h.setSize
				}
			}
		}
		if (expired || over) && !keep(h.name) {
			errs = append(errs, p.remove(h, expired))
		}
	}
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("remove old change sets: %w", err)
	}
	return nil
}

// holdings lists the store, the most recently used first.
func (p *Promoter) holdings() ([]*holding, error) {
	var all []*holding
	byName := map[string]*holding{}
	note := func(name string, at time.Time) *holding {
		if byName[name] == nil {
			byName[name] = &holding{name: name}
			all = append(all, byName[name])
		}
		if at.After(byName[name].used) {
			byName[name].used = at
		}
		return byName[name]
	}
	sets, err := p.store.Sets()
	for _, info := range sets {
		note(info.Name(), info.ModTime()).setSize = info.Size()
	}
	receipts, receiptsErr := p.names(receiptDir)
	for _, name := range receipts {
		if at := p.promotedAt(name); !at.IsZero() {
			note(name, at).promoted = at
		}
	}
	// What a killed apply or removal left behind.
	slots, slotsErr := os.ReadDir(p.path(undoDir))
	for _, entry := range slots {
		if name := strings.TrimPrefix(entry.Name(), gonePrefix); !strings.HasPrefix(name, ".") {
			note(name, time.Time{})
		}
	}
	slices.SortFunc(all, func(a, b *holding) int { return b.used.Compare(a.used) })
	if err = errors.Join(err, receiptsErr, slotsErr); err != nil {
		// With part of the list, live undo data would seem abandoned.
		return nil, err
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
func (p *Promoter) remove(h *holding, receiptToo bool) error {
	unlock, err := p.lockRecovered(h.name, nil)
	if err != nil {
		return err
	}
	defer unlock()
	if !p.promotedAt(h.name).Equal(h.promoted) {
		return nil // It has been applied or undone since it was listed.
	}
	if err := p.discard(p.path(undoDir), h.name); err != nil {
		return err
	}
	if err := p.store.Remove(h.name); err != nil || !receiptToo {
		return err
	}
	return removeFiles(p.rollbackMark(h.name), p.path(receiptDir, h.name))
}
