package session

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/worker/internal/changeset"
)

// cacheBudget is the size past which an agent's caches start afresh.
const cacheBudget = 20 << 30

// Cache is the directory that an agent's jobs see as HOME.
//
// A held job's additions go in at once, so that the agent's next build is warm.
// The job is noted, and if its changes are then not applied the whole cache is
// emptied: nothing of a rejected job stays.
type Cache struct{ agentDir string }

// CacheOf returns the cache in an agent's directory.
func CacheOf(agentDir string) Cache { return Cache{agentDir} }

// Dir is the cache's directory.
func (c Cache) Dir() string { return filepath.Join(c.agentDir, "home") }

func (c Cache) notes() string { return filepath.Join(c.agentDir, "undecided") }

// Keep merges what a job left in HOME, from the named spool.
func (c Cache) Keep(store *changeset.Store, spool string, job *record.Job) error {
	if job.Unapplied() {
		if err := os.WriteFile(filepath.Join(c.notes(), job.ID()), nil, 0o600); err != nil {
			return err
		}
	}
	return store.Merge(spool, c.Dir(), cacheBudget)
}

// Prepare makes the cache on first use, and empties it if a noted job has been discarded.
func (c Cache) Prepare(lookup Lookup) error {
	notes, err := os.ReadDir(c.notes())
	if errors.Is(err, fs.ErrNotExist) {
		return errors.Join(os.MkdirAll(c.Dir(), 0o700), os.MkdirAll(c.Empty(), 0o755), os.MkdirAll(c.notes(), 0o700))
	}
	for _, note := range notes {
		job, err := lookup(Link{Job: note.Name()})
		if err == nil && job.Unapplied() {
			continue
		}
		if err == nil && job.GetAppliedAt() == nil {
			err = c.empty()
		}
		if err != nil {
			return err
		}
		_ = os.Remove(filepath.Join(c.notes(), note.Name())) // another job may have been first
	}
	return err
}

func (c Cache) empty() error {
	entries, err := os.ReadDir(c.Dir())
	for _, entry := range entries {
		err = errors.Join(err, changeset.RemoveAll(filepath.Join(c.Dir(), entry.Name())))
	}
	return err
}

// Empty is a directory of the agent's that stays empty.
func (c Cache) Empty() string { return filepath.Join(c.agentDir, "empty") }
