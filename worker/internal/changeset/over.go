//go:build linux

package changeset

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/airlock/airlock/internal/lockfile"
)

// MergeOver is [Merge] for a delta over a directory that never changes. The delta is someone's work and
// no cache, so it keeps what it has if the merge fails. Its own time says when it was last merged into.
func MergeOver(ctx context.Context, spoolFile, deltaDir, below string) error {
	if _, err := os.Stat(spoolFile); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	lock, err := lockfile.Wait(ctx, deltaDir+".lock")
	if err == nil {
		err = Lay(spoolFile, deltaDir, below)
		err = errors.Join(err, os.Chtimes(deltaDir, time.Time{}, time.Now()), lock.Close())
	}
	if err = errors.Join(err, os.Remove(spoolFile)); err != nil {
		return fmt.Errorf("update %s: %w", deltaDir, err)
	}
	return nil
}
