package session

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/airlock/airlock/internal/disk"
	"github.com/airlock/airlock/internal/job"
	"github.com/airlock/airlock/internal/lockfile"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/worker/internal/changeset"
)

const (
	maxCacheBudget = 20 << 30
	// undecided ends the name of an addition whose job may yet be discarded.
	undecided = ".held"
)

// Cache is what an agent's jobs see as HOME.
//
// It never changes under a running job. What a job adds waits in a file of its
// own, and later jobs see those additions as a delta over the directory. They
// are merged in order, once no job runs and their own jobs' changes are applied.
// So a held job's build warms the next one, and rejecting it drops only its file.
//
// Lock order: the additions' lock, then the readers', then a delta's. A running
// job shares the last two.
type Cache struct{ agentDir string }

// CacheOf returns the cache in an agent's directory.
func CacheOf(agentDir string) Cache { return Cache{agentDir} }

// Dir is the directory that additions are merged into.
func (c Cache) Dir() string { return filepath.Join(c.agentDir, "home") }

// Empty is a directory of the agent's that stays empty.
func (c Cache) Empty() string { return filepath.Join(c.agentDir, "empty") }

func (c Cache) additions() string   { return filepath.Join(c.agentDir, "additions") }
func (c Cache) deltas() string      { return filepath.Join(c.agentDir, "layers") }
func (c Cache) readersLock() string { return filepath.Join(c.agentDir, "readers.lock") }
func (c Cache) versionFile() string { return filepath.Join(c.agentDir, "home.version") }

// budget is the size past which the cache starts afresh.
func (c Cache) budget() int64 { return min(maxCacheBudget, disk.Of(c.agentDir).Size/5) }

// Version changes whenever the cache's content does. It is "" until a job has added something.
func (c Cache) Version() string {
	version, _ := os.ReadFile(c.versionFile())
	return string(version)
}

func (c Cache) changed() error {
	return os.WriteFile(c.versionFile(), fmt.Append(nil, time.Now().UnixNano()), 0o600)
}

// CacheView is the cache as one job sees it. It stays the same until it is closed.
type CacheView struct {
	// Dir is the cache's directory, and Delta lies over it unless it is "".
	Dir, Delta string
	locks      []*os.File
}

// Close lets the cache change again. It may be called more than once, and on nil.
func (v *CacheView) Close() {
	if v == nil {
		return
	}
	for _, lock := range v.locks {
		_ = lock.Close()
	}
	v.locks = nil
}

func (v *CacheView) share(ctx context.Context, path string) error {
	lock, err := lockfile.Share(ctx, path)
	if err == nil {
		v.locks = append(v.locks, lock)
	}
	return err
}

// Open returns the cache for a job, and makes it on first use.
func (c Cache) Open(ctx context.Context, lookup Lookup) (*CacheView, error) {
	waiting, err := os.ReadDir(c.additions())
	if errors.Is(err, fs.ErrNotExist) {
		err = errors.Join(os.MkdirAll(c.Dir(), 0o700), os.MkdirAll(c.Empty(), 0o755), os.MkdirAll(c.additions(), 0o700))
	}
	view := &CacheView{Dir: c.Dir()}
	switch {
	case err != nil:
	case len(waiting) == 0:
		err = view.share(ctx, c.readersLock())
	default:
		err = c.openWithDelta(ctx, view, lookup)
	}
	if err != nil {
		view.Close()
		return nil, fmt.Errorf("open the agent's cache: %w", err)
	}
	return view, nil
}

func (c Cache) openWithDelta(ctx context.Context, view *CacheView, lookup Lookup) error {
	lock, err := lockfile.Wait(ctx, c.additions()+".lock")
	if err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()
	waiting, err := c.settle(lookup)
	if err != nil {
		return err
	}
	if err := view.share(ctx, c.readersLock()); err != nil || len(waiting) == 0 {
		return err
	}
	if view.Delta, err = c.delta(waiting); err != nil || view.Delta == "" {
		return err
	}
	return view.share(ctx, deltaLock(view.Delta))
}

// Keep takes what a job left in HOME, from its spool. The job's view must be closed.
func (c Cache) Keep(ctx context.Context, spoolFile string, j *record.Job, lookup Lookup) error {
	lock, err := lockfile.Wait(ctx, c.additions()+".lock")
	if err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()
	name := fmt.Sprintf("%020d-%s", time.Now().UnixNano(), j.ID())
	if job.Pending(j) {
		name += undecided
	}
	if err := errors.Join(os.Rename(spoolFile, filepath.Join(c.additions(), name)), c.changed()); err != nil {
		return err
	}
	_, err = c.settle(lookup)
	return err
}

// settle drops the additions of discarded jobs, merges those that it can, and
// returns the names of the rest in order. It needs the additions' lock.
func (c Cache) settle(lookup Lookup) (waiting []string, err error) {
	entries, err := os.ReadDir(c.additions())
	if err != nil {
		return nil, err
	}
	room := c.budget()
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			room -= info.Size()
		}
		name, err := c.decide(entry.Name(), room >= 0, lookup)
		if err != nil {
			return nil, err
		}
		if name != "" {
			waiting = append(waiting, name)
		}
	}
	alone, err := lockfile.Try(c.readersLock())
	if err != nil {
		return waiting, nil // a job is running, and a later one will merge them
	}
	defer func() { _ = alone.Close() }()
	if len(waiting) == 0 || !strings.HasSuffix(waiting[0], undecided) {
		if err := changeset.RemoveAll(c.deltas()); err != nil {
			return nil, err
		}
	}
	for ; len(waiting) > 0 && !strings.HasSuffix(waiting[0], undecided); waiting = waiting[1:] {
		if changeset.Merge(filepath.Join(c.additions(), waiting[0]), c.Dir(), c.budget()) != nil {
			err = c.changed() // the cache has been emptied, and work goes on
		}
	}
	return waiting, err
}

// decide returns an addition's name from now on, or "" if it is dropped.
func (c Cache) decide(name string, fits bool, lookup Lookup) (string, error) {
	kept, held := strings.CutSuffix(name, undecided)
	file := filepath.Join(c.additions(), name)
	if held && fits {
		_, id, _ := strings.Cut(kept, "-")
		j, err := lookup(id)
		if err != nil || job.Pending(j) {
			return name, err
		}
		if j.GetAppliedAt() != nil {
			return kept, os.Rename(file, filepath.Join(c.additions(), kept))
		}
	}
	if held || !fits {
		return "", errors.Join(os.Remove(file), c.changed())
	}
	return name, nil
}

// A delta is a directory layers/SLOT/DIGEST, named after the additions that it
// shows. Jobs that need the same additions share it. One that no job uses is
// extended, so that an addition is written once for each slot and not for each job.

func deltaLock(delta string) string { return filepath.Dir(delta) + ".lock" }

// delta returns a delta that shows just these additions. It needs the additions' lock.
func (c Cache) delta(names []string) (string, error) {
	digests := make([]string, len(names)) // of each prefix
	sum := sha256.New()
	_, _ = sum.Write([]byte(bootID())) // a delta is not synced
	for i, name := range names {
		_, _ = sum.Write([]byte(strings.TrimSuffix(name, undecided)))
		digests[i] = fmt.Sprintf("%.12x", sum.Sum(nil))
	}
	wanted := digests[len(names)-1]
	slots, _ := os.ReadDir(c.deltas()) // missing until the first delta
	for _, slot := range slots {
		delta := filepath.Join(c.deltas(), slot.Name(), wanted)
		if _, err := os.Stat(delta); err == nil {
			return delta, nil
		}
	}
	slot, unused, err := lockfile.FirstFree(c.deltas())
	if err != nil {
		return "", err
	}
	_ = unused.Close() // nobody can take the slot without the additions' lock
	unfinished, shown := filepath.Join(slot, "unfinished"), 0
	if old, _ := os.ReadDir(slot); len(old) > 0 {
		if shown = slices.Index(digests, old[0].Name()) + 1; shown > 0 {
			err = os.Rename(filepath.Join(slot, old[0].Name()), unfinished)
		} else {
			err = changeset.RemoveAll(slot)
		}
	}
	err = errors.Join(err, os.MkdirAll(unfinished, 0o700))
	for i := shown; i < len(names) && err == nil; i++ {
		if err = changeset.Lay(filepath.Join(c.additions(), names[i]), unfinished, c.Dir()); err != nil {
			// An addition that a crash cut short must not fail every later job.
			err = errors.Join(os.Remove(filepath.Join(c.additions(), names[i])), changeset.RemoveAll(slot), c.changed())
			if names = slices.Delete(names, i, i+1); err != nil || len(names) == 0 {
				return "", err
			}
			return c.delta(names)
		}
	}
	if err != nil {
		return "", err
	}
	delta := filepath.Join(slot, wanted)
	return delta, os.Rename(unfinished, delta)
}

const xdgGitSettings = ".config/git/config"

var onlyAnAuthor = regexp.MustCompile(`^\[user\]\n\tname = .*\n\temail = (.*)\n$`)

// DropGitAuthor removes the settings that caches used to start with, which would
// outrank the user's. given reports whether an address is not of the agent's choosing.
func (c Cache) DropGitAuthor(given func(email string) bool) {
	root, err := os.OpenRoot(c.Dir())
	if err != nil {
		return
	}
	defer func() { _ = root.Close() }()
	file, err := root.OpenFile(xdgGitSettings, os.O_RDONLY|syscall.O_NONBLOCK, 0) // it could be a FIFO
	if err != nil {
		return
	}
	defer func() { _ = file.Close() }()
	data, _ := io.ReadAll(io.LimitReader(file, 4096))
	if m := onlyAnAuthor.FindSubmatch(data); m != nil && given(string(m[1])) {
		_ = root.Remove(xdgGitSettings) // or else it counts as the agent's own
	}
}

// ConfiguresGit reports whether the agent has git settings of its own.
func (v *CacheView) ConfiguresGit() bool {
	for _, dir := range []string{v.Dir, v.Delta} {
		for _, name := range []string{".gitconfig", xdgGitSettings, ".config/git/attributes"} {
			// A link on the way could lead anywhere once it is in the sandbox.
			if _, err := os.Lstat(filepath.Join(dir, name)); dir != "" && (err == nil || linked(dir, filepath.Dir(name))) {
				return true
			}
		}
	}
	return false
}

// linked reports whether a path below dir is a link, or lies beyond one.
func linked(dir, name string) bool {
	if name == "." {
		return false
	}
	_, err := os.Readlink(filepath.Join(dir, name))
	return err == nil || linked(dir, filepath.Dir(name))
}
