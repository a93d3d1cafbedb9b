//go:build linux

// Package share accounts for what one agent keeps on the pool's disk: change
// sets that were not applied, output and sessions.
//
// A job only reads and adds to an estimate, which is never too low. The files
// are measured when that passes the agent's bound. Nothing here is synced: what
// a crash leaves unaccounted is removed by its age.
package share

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/airlock/airlock/internal/lockfile"
)

// Item is something that an agent keeps.
type Item struct {
	Bytes int64
	Used  time.Time
	// Session is set for a session, which goes after all change sets and output.
	Session bool
	// Remove is nil while the item is needed.
	Remove func() error
}

// Surplus returns the items to remove so that the rest take at most target
// bytes, or as little as they can, and the size of that rest.
func Surplus(items []Item, target int64) (surplus []Item, rest int64) {
	for _, item := range items {
		rest += item.Bytes
	}
	rank := map[bool]int{true: 1}
	items = slices.SortedFunc(slices.Values(items), func(a, b Item) int {
		return cmp.Or(rank[a.Session]-rank[b.Session], a.Used.Compare(b.Used))
	})
	for _, item := range items {
		if rest > target && item.Remove != nil {
			surplus = append(surplus, item)
			rest -= item.Bytes
		}
	}
	return surplus, rest
}

// Bound is what an agent that keeps so many bytes may keep in all: the setting,
// but no more than it leaves to the others of a disk with that much room.
func Bound(setting, kept, room int64) int64 {
	const least = 8 << 20
	return min(setting, max((kept+room)/2, least))
}

// Ledger is one agent's account. The pool's workers share it.
type Ledger struct{ dir string }

// Of returns an agent's ledger in the directory of all ledgers.
func Of(dir, agent string) Ledger { return Ledger{filepath.Join(dir, agent)} }

func (l Ledger) runs() string     { return filepath.Join(l.dir, "runs") }
func (l Ledger) estimate() string { return filepath.Join(l.dir, "estimate") }

// Estimate returns at least what the agent keeps. known is false until its files have been measured.
func (l Ledger) Estimate() (bytes int64, known bool) {
	data, _ := os.ReadFile(l.estimate())
	_, err := fmt.Sscanf(string(data), "v1 %d\n", &bytes)
	return bytes, err == nil
}

// update replaces the estimate under its lock. It writes in place, which needs no new space.
func (l Ledger) update(ctx context.Context, next func() (bytes int64, known bool)) error {
	if err := os.MkdirAll(l.runs(), 0o700); err != nil {
		return err
	}
	file, err := lockfile.Wait(ctx, l.estimate())
	if err != nil {
		return err
	}
	if bytes, known := next(); known {
		_, err = file.WriteAt(fmt.Appendf(nil, "v1 %20d\n", bytes), 0)
	}
	return errors.Join(err, file.Close())
}

// Add counts what a job has left. run is its name if it left a change set or output, and otherwise "".
func (l Ledger) Add(ctx context.Context, run string, bytes int64) error {
	var noteErr error
	err := l.update(ctx, func() (int64, bool) {
		if run != "" {
			noteErr = os.WriteFile(filepath.Join(l.runs(), run), nil, 0o600)
		}
		before, known := l.Estimate()
		return before + bytes, known
	})
	return errors.Join(err, noteErr)
}

// Trim measures the agent's items, removes the surplus over target, and returns
// what is left. target is given what the agent keeps now.
func (l Ledger) Trim(ctx context.Context, list func() []Item, target func(kept int64) int64) (before, after int64, err error) {
	updateErr := l.update(ctx, func() (int64, bool) {
		items := list()
		for _, item := range items {
			before += item.Bytes
		}
		var surplus []Item
		surplus, after = Surplus(items, target(before))
		for _, item := range surplus {
			if removeErr := item.Remove(); removeErr != nil {
				err = errors.Join(err, removeErr)
				after += item.Bytes
			}
		}
		return after, true
	})
	return before, after, errors.Join(err, updateErr)
}

// Runs lists the runs that may still have something stored.
func (l Ledger) Runs() (names []string) {
	names, _ = fs.Glob(os.DirFS(l.runs()), "*") // missing until the first is added
	return names
}

// Forget takes a run off the list.
func (l Ledger) Forget(run string) { _ = os.Remove(filepath.Join(l.runs(), run)) }
