package session

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/airlock/airlock/internal/job"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/worker/internal/changeset"
)

// Root is the directory of a delta with what a session's jobs have changed in an image. It lies at roots/NAME/HASH,
// where the hash is that of the image's archive.
//
// A held job's changes go into it at once, since later jobs build on them. Until that job is decided, its merge
// and all later ones can be taken back.
type Root string

func (s Session) roots() string { return filepath.Join(s.dir, "roots") }

// undos has a directory for each merge that can be taken back, named TIME-JOB, and without the job unless that is held.
func (r Root) undos() string { return string(r) + ".undo" }

// dropped names the last job whose changes were not kept, until the next is told.
func (r Root) dropped() string { return string(r) + ".dropped" }

// Root returns the session's delta over an image, and makes it on first use.
// replaced says that it is new because the name stood for another image before.
func (s Session) Root(image *record.Image) (_ Root, replaced bool, err error) {
	dir := filepath.Join(s.roots(), image.Name, image.ArchiveSha256)
	if _, err := os.Lstat(dir); !errors.Is(err, fs.ErrNotExist) {
		return Root(dir), false, err
	}
	earlier, _ := os.ReadDir(filepath.Dir(dir)) // missing until the first
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", false, err
	}
	return Root(dir), len(earlier) > 0, os.Chmod(dir, 0o755) // jobs see this as the mode of /, whatever the worker's umask is
}

// Keep merges the spool of a job that has ended. image is the unpacked image's directory.
func (r Root) Keep(ctx context.Context, spoolFile, image string, j *record.Job) error {
	undo := filepath.Join(r.undos(), fmt.Sprintf("%020d-", time.Now().UnixNano()))
	if earlier, _ := os.ReadDir(r.undos()); job.Pending(j) { // missing until the first
		undo += j.ID()
	} else if len(earlier) == 0 {
		undo = ""
	}
	return changeset.MergeOver(ctx, spoolFile, string(r), image, undo)
}

// Drop is Keep for a job whose changes must not last.
func (r Root) Drop(spoolFile string, j *record.Job) error {
	return errors.Join(os.Remove(spoolFile), os.WriteFile(r.dropped(), []byte(j.ID()), 0o600))
}

// Settle takes back the changes of the first held job that was discarded, and of those after it. It returns that
// job as undone, and as dropped any whose changes were never kept. lookup returns a job as the event log has it now.
func (r Root) Settle(ctx context.Context, lookup func(id string) (*record.Job, error)) (undone, dropped string, err error) {
	merges, _ := os.ReadDir(r.undos()) // missing until the first
	needed, stand := len(merges), 0    // the first that may yet be taken back, and how many are not now
	for ; stand < len(merges); stand++ {
		_, id, _ := strings.Cut(merges[stand].Name(), "-")
		if id == "" {
			continue
		}
		j, err := lookup(id)
		if err != nil {
			return "", "", err
		}
		if job.Pending(j) {
			needed = min(needed, stand)
		} else if j.GetAppliedAt() == nil {
			undone = id
			break
		}
	}
	for _, merge := range slices.Backward(merges[stand:]) {
		if err := changeset.Unmerge(ctx, string(r), filepath.Join(r.undos(), merge.Name())); err != nil {
			return "", "", err
		}
	}
	for _, merge := range merges[:min(needed, stand)] {
		_ = changeset.RemoveAll(filepath.Join(r.undos(), merge.Name())) // the next job tries again
	}
	id, err := os.ReadFile(r.dropped())
	if err != nil {
		return undone, "", nil
	}
	_ = os.Remove(r.dropped()) // or the next job is told too
	return undone, string(id), nil
}

// Images returns the names of the images in which the session's jobs have run.
func (s Session) Images() (names []string) {
	entries, _ := os.ReadDir(s.roots()) // missing until the first
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

// CollectRoots removes the deltas of an agent's sessions over all images but those that were there at a time, unless
// inUse says that a job may have one mounted. A delta's lock file stays, and so tells that its image was replaced.
func CollectRoots(agentDir string, archives []string, at time.Time, inUse func(session string) bool) (err error) {
	sessions, _ := os.ReadDir(filepath.Join(agentDir, "sessions")) // missing until the first
	for _, entry := range sessions {
		s := Of(agentDir, entry.Name())
		for _, name := range s.Images() {
			deltas, _ := os.ReadDir(filepath.Join(s.roots(), name))
			for _, delta := range deltas {
				hash, _, _ := strings.Cut(delta.Name(), ".")
				info, statErr := delta.Info()
				if statErr == nil && info.IsDir() && !slices.Contains(archives, hash) && info.ModTime().Before(at) && !inUse(entry.Name()) {
					err = errors.Join(err, changeset.RemoveAll(filepath.Join(s.roots(), name, delta.Name())))
				}
			}
		}
	}
	return err
}
