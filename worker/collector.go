//go:build linux

package worker

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/airlock/airlock/internal/fspath"
	"github.com/airlock/airlock/worker/internal/changeset"
	"github.com/airlock/airlock/worker/internal/dirindex"
)

// maxChanges bounds the paths of one change set, and with them a worker's memory.
const maxChanges = 1_000_000

// collector takes what a job wrote: changes to real files as a draft, and its private state as spools.
type collector struct {
	store  *changeset.Store
	plan   plan
	limits changeset.Limits
	// started is when the job's view of the files was current.
	started time.Time

	draft    *changeset.Draft
	spools   map[string]string // by mount point
	overflow bool              // it wrote more than can be kept
	// endFrugality is set while the draft is large, and what is made of it may be in memory.
	endFrugality func()
}

func newCollector(store *changeset.Store, p plan, started time.Time, census *changeset.Census) *collector {
	c := &collector{store: store, plan: p, started: started, spools: map[string]string{}}
	c.limits = changeset.Limits{Bytes: p.rules.Limits.Disk, Entries: maxChanges}
	c.draft = store.Begin(p.job.Run(), started, c.limits)
	c.draft.Watch(census)
	return c
}

// takeCensus passes over what the job cannot change, and over what tools fill and the policy calls disposable.
func (p plan) takeCensus() *changeset.Census {
	return changeset.TakeCensus(p.roots, func(root, dir string) bool {
		return fspath.WithinAny(dir, p.denied) || dirindex.Installed(root, dir) && p.rules.Disposable(p.home, root, dir)
	})
}

func (c *collector) collect(mount string, upper io.Reader) error {
	err := c.take(mount, upper)
	if c.endFrugality == nil && c.draft.Size() >= largeSet {
		c.endFrugality = beFrugal()
	}
	if errors.Is(err, changeset.ErrLimit) {
		c.overflow = true
		_, err = io.Copy(io.Discard, upper)
	}
	return err
}

func (c *collector) take(mount string, upper io.Reader) error {
	switch {
	case slices.Contains(c.plan.roots, mount):
		return c.draft.Read(c.plan.root(mount), upper)
	case c.plan.inCache(mount) && mount != c.plan.cacheMount():
		return c.spoolNested(mount, upper)
	case !c.plan.scratch() || mount != c.plan.workspace():
		return c.spool(mount, upper)
	case c.plan.session == nil:
		return c.draft.Read(changeset.Root{Path: mount}, upper)
	}
	// A session's scratch directory goes into the draft, so that its files can be fetched, and into a spool, so that
	// they stay. Wherever jobs see it, the draft has it at scratchDir, where the host has nothing to compare it with.
	copied, copying := io.Pipe()
	spooled := make(chan error, 1)
	go func() {
		err := c.spool(mount, copied)
		_, _ = io.Copy(io.Discard, copied) // the draft must get to the end either way
		spooled <- err
	}()
	err := c.draft.Read(changeset.Root{Path: scratchDir, Delta: c.plan.session.Scratch()}, io.TeeReader(upper, copying))
	_ = copying.Close() // it cannot fail
	return errors.Join(err, <-spooled)
}

func (c *collector) spool(mount string, upper io.Reader) error {
	name := fmt.Sprint(c.plan.job.Run(), "-", len(c.spools))
	changed, err := c.store.Spool(name, upper, c.limits)
	if changed && err == nil {
		c.spools[mount] = name
	}
	return err
}

// show makes roots visible in a draft, each under the session's held changes.
func (p plan) show(draft *changeset.Draft, roots []string) *changeset.Draft {
	for _, root := range roots {
		draft.Show(p.root(root))
	}
	return draft
}

// discard drops all that has not been sealed or kept.
func (c *collector) discard() (err error) {
	c.draft.Discard()
	if c.endFrugality != nil {
		c.endFrugality()
	}
	for _, spool := range c.spools {
		err = errors.Join(err, c.store.DropSpool(spool))
	}
	return err
}
