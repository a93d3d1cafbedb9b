//go:build linux

package changeset

import (
	"errors"
	"fmt"
	"os"

	"github.com/airlock/airlock/worker/internal/upper"
)

// Replay is [Merge] for a directory that must never be emptied. It keeps the spool, takes no lock and has no budget.
// One that failed or was cut off is finished by replaying the same spool again.
func Replay(spoolFile, dir string) error {
	spool, err := os.Open(spoolFile)
	if err != nil {
		return err
	}
	defer func() { _ = spool.Close() }()
	b, err := openBuilder(dir)
	if err == nil {
		spent := newBudget(Limits{Entries: 1 << 30})
		err = b.replay(upper.NewReader(spool), &spent, nil)
		err = errors.Join(err, b.finish())
	}
	if err != nil {
		return fmt.Errorf("update the session's files: %w", err)
	}
	return nil
}
