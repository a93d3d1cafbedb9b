//go:build linux

package promote

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/airlock/airlock/internal/disk"
	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/worker/internal/changeset"
	"github.com/airlock/airlock/worker/internal/changeset/tree"
)

// NoRoomError says that there is no room to keep a set's undo data until it expires.
type NoRoomError struct {
	Need, Left int64
	// Disk says that the disk is short of room. Otherwise the budget is.
	Disk bool
}

func (e *NoRoomError) Error() string {
	where := "retention.undo_bytes"
	if e.Disk {
		where = "the disk of worker.data_dir"
	}
	return fmt.Sprintf("keeping it undoable takes %s, and %s has %s left", text.Bytes(e.Need), where, text.Bytes(max(e.Left, 0)))
}

// Reserve sets room aside for a sealed set's undo data, or fails with a [*NoRoomError]. A set that changes only
// what is replaceable needs none. It reports whether the replaceable part fits as well, for now.
//
// The room is the set's for as long as pending is true of its name, and once it is applied until it expires.
func (p *Promoter) Reserve(set *changeset.Set, pending func(name string) bool) (allFits bool, err error) {
	name := set.Name()
	c, diskNeed, err := p.forecast(set)
	if err != nil {
		return false, err
	}
	if err := p.freeDisk(diskNeed, pending); err != nil && c.promise {
		return false, err
	}
	try := func(l *ledger) error {
		left := p.Budget - l.promised + l.entries[name].Promised
		allFits = c.spare == 0 || c.records+c.only+c.spare <= left
		if !c.promise {
			return nil
		}
		if c.promised() > left {
			return &NoRoomError{Need: c.promised(), Left: left}
		}
		return l.put(entry{Name: name, Promised: c.promised(), Total: c.promised()})
	}
	if err = p.withLedger(try); errors.As(err, new(*NoRoomError)) {
		if err = p.review(func(e entry) bool { return e.At == 0 && !pending(e.Name) }); err == nil {
			err = p.withLedger(try)
		}
	}
	if isFull(err) {
		return false, &NoRoomError{Need: c.promised(), Disk: true}
	}
	return allFits, err
}

func isFull(err error) bool { return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) }

// forecast returns the cost of a set that is not applied yet, and what applying it must write to the store's disk.
func (p *Promoter) forecast(set *changeset.Set) (c cost, diskNeed int64, err error) {
	store, err := tree.Open(p.path(undoDir))
	if err != nil {
		return c, 0, err
	}
	defer store.Close()
	hosts, copies := make([]*tree.Tree, len(set.Parts())), false
	for i, part := range set.Parts() {
		if hosts[i], err = tree.Open(part.Real); err != nil {
			return c, 0, err
		}
		defer hosts[i].Close()
		copies = copies || hosts[i].Exists() && !hosts[i].SameMount(store)
	}
	c = costOf(set, nil, func(part int, rel string) int64 {
		// A held job's file is not the host's yet.
		if set.Parts()[part].Record(rel).Old.Ino == 0 {
			return 0
		}
		used, _ := hosts[part].Usage(rel)
		return used
	})
	if copies {
		return c, c.records + c.only, nil
	}
	// The old data only moves. The new data is prepared, and takes no more than it does in the set.
	return c, c.records + min(c.written, p.setUsage(set.Name())), nil
}

// freeDisk makes room on the store's disk by removing replaceable undo data.
func (p *Promoter) freeDisk(need int64, keep func(name string) bool) error {
	for evicted := false; ; evicted = true {
		free := disk.Of(p.store.Dir()).Free
		if free >= need {
			return nil
		} else if evicted {
			return &NoRoomError{Need: need, Left: free, Disk: true}
		}
		if err := p.evict(keep, func(l *ledger) int64 { return l.total - (need - free) }); err != nil {
			slog.Warn("could not free the disk of replaceable undo data", "error", err)
		}
	}
}

// Trim brings the store back within its budget, but removes no undo data that must stay until it expires. It spares
// every name for which keep is true. Within the budget, it costs one look at the ledger.
func (p *Promoter) Trim(keep func(name string) bool) error {
	return p.evict(keep, func(*ledger) int64 { return p.Budget })
}

// evict removes what is not promised until the total is at most what limit returns.
func (p *Promoter) evict(keep func(name string) bool, limit func(*ledger) int64) error {
	var victims []entry
	var target, over int64
	err := p.withLedger(func(l *ledger) error {
		target = limit(l)
		if over = l.total - target; over <= 0 {
			return nil
		}
		for _, e := range l.entries {
			if e.Total > e.Promised && !keep(e.Name) {
				victims = append(victims, e)
			}
		}
		victims = evictionOrder(victims, target-l.promised)
		return nil
	})
	for _, e := range victims {
		if over <= 0 {
			break
		}
		err = errors.Join(err, p.shrink(e))
		if ledgerErr := p.withLedger(func(l *ledger) error { over = l.total - target; return nil }); ledgerErr != nil {
			return errors.Join(err, ledgerErr)
		}
	}
	return err
}

// evictionOrder lists the steps that free the store. room is the part of the budget that is not promised. First come the
// entries that are too large for it even alone, so that they do not push the others out. Then comes replaceable data,
// oldest first, and last what a reviewer waived.
// A waived entry is listed twice: with Waived set it loses its replaceable part, and without it the rest.
func evictionOrder(entries []entry, room int64) []entry {
	slices.SortFunc(entries, func(a, b entry) int { return cmp.Compare(a.At, b.At) })
	var hopeless, spare, waived []entry
	for _, e := range entries {
		fits := e.Total-e.Promised <= room
		if fits {
			spare = append(spare, e)
		} else {
			hopeless = append(hopeless, e)
		}
		if !e.Waived {
			continue
		}
		if e.Waived = false; fits {
			waived = append(waived, e)
		} else {
			hopeless = append(hopeless, e)
		}
	}
	return slices.Concat(hopeless, spare, waived)
}

// shrink removes the replaceable part of an entry's data, or all of it if none is promised or waived.
func (p *Promoter) shrink(e entry) error {
	unlock, err := p.lockRecovered(nil, e.Name)
	if err != nil {
		return err
	}
	defer unlock()
	receipt, err := p.read(receiptDir, e.Name)
	if err != nil {
		return err
	}
	set, err := p.load(e.Name)
	if err != nil {
		return err
	}
	defer set.Close()
	switch {
	case receipt == nil || p.promotedAt(e.Name).UnixNano() != e.At:
		// The entry is out of date.
	case set == nil || e.Promised == 0 && !e.Waived:
		err = p.drop(e.Name)
	default:
		err = p.thin(set, receipt)
	}
	return errors.Join(err, p.account(e.Name))
}

// drop removes all of a name but its receipt.
func (p *Promoter) drop(name string) error {
	if err := p.discard(p.path(undoDir), name); err != nil {
		return err
	}
	return errors.Join(p.store.Remove(name), p.outlines.Remove(name))
}

// review measures again the entries that stale picks.
func (p *Promoter) review(stale func(entry) bool) error {
	var names []string
	err := p.withLedger(func(l *ledger) error {
		for name, e := range l.entries {
			if stale(e) {
				names = append(names, name)
			}
		}
		return nil
	})
	return errors.Join(err, p.accountEach(names))
}

func (p *Promoter) accountEach(names []string) error {
	var errs []error
	for _, name := range names {
		unlock, err := p.lock(nil, name)
		if err == nil {
			err = p.account(name)
			unlock()
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// account enters what the store has under a name in the ledger. The caller has its lock.
func (p *Promoter) account(name string) error {
	receipt, err := p.read(receiptDir, name)
	if err != nil {
		return err
	}
	if receipt == nil {
		return p.enter(name, nil, nil)
	}
	set, err := p.load(name)
	if err != nil {
		return err
	}
	defer set.Close()
	return p.enter(name, set, receipt)
}

// enter does the same as account, with a set and a receipt that are already loaded. Each is nil if the store lacks it.
func (p *Promoter) enter(name string, set *changeset.Set, receipt *journal) error {
	e := entry{Name: name}
	if receipt != nil {
		e.At = p.promotedAt(name).UnixNano()
	}
	if receipt != nil && set != nil {
		kept, err := tree.Open(p.path(undoDir, name))
		if err != nil {
			return err
		}
		defer kept.Close()
		if e.Total, err = kept.Usage("."); err != nil {
			return err
		}
		e.Total += p.setUsage(name) + fileUsage(p.path(receiptDir, name))
		e.Waived = receipt.Waived
		if !receipt.Undoing && !receipt.Waived {
			e.Promised = min(keptCost(set, receipt, kept).promised(), e.Total)
		}
		if e.Promised > 0 && fileUsage(p.store.File(name)) == 0 {
			e.Promised = e.Total // It has been thinned.
		}
	}
	return p.withLedger(func(l *ledger) error { return l.put(e) })
}

func keptCost(set *changeset.Set, receipt *journal, kept *tree.Tree) cost {
	slots := map[int]slotMap{}
	return costOf(set, receipt, func(part int, rel string) int64 {
		if slots[part] == nil {
			slots[part] = slotsOf(receipt.Roots[part])
		}
		used, _ := kept.Usage(slots[part].find(rel))
		return used
	})
}

func (p *Promoter) setUsage(name string) int64 {
	return fileUsage(p.store.File(name)) + fileUsage(p.outlines.File(name))
}

// fileUsage returns the disk that a file takes, or zero if it is missing.
func fileUsage(file string) int64 {
	var st unix.Stat_t
	if unix.Stat(file, &st) != nil {
		return 0
	}
	return max(st.Blocks, 1) * 512
}
