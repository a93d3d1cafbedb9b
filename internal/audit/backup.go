package audit

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/airlock/airlock/internal/protocol"
)

// Backup copies the audit to a new directory of that name among ClickHouse's backups. Monitors may go on writing.
func (s *Store) Backup(ctx context.Context, name string) error {
	return s.transfer(ctx, "back up the audit as", name, "BACKUP DATABASE airlock TO File(?)")
}

// Restore adds a backup's rows to the audit and removes nothing. A row that is
// there already stays one row, and a job keeps the later of its two states.
// It refuses the backup of a newer release, whose schema version would stop every monitor.
func (s *Store) Restore(ctx context.Context, name string) error {
	const what = "restore the audit from"
	peek := "airlock.restoring_" + rand.Text()
	if err := s.transfer(ctx, what, name, "RESTORE TABLE "+versionTable+" AS "+peek+" FROM File(?)"); err != nil {
		return err
	}
	version, err := s.schemaIn(ctx, peek)
	if err = errors.Join(err, s.conn.Exec(context.WithoutCancel(ctx), "DROP TABLE "+peek+" SYNC")); err != nil {
		return fmt.Errorf("read the schema version of the backup %s: %w", name, err)
	}
	if version > ownSchema() {
		return fmt.Errorf("the backup %s has schema %d and this release reads %d: upgrade Airlock", name, version, ownSchema())
	}
	return s.transfer(ctx, what, name,
		"RESTORE DATABASE airlock FROM File(?) SETTINGS allow_non_empty_tables = 1, allow_different_database_def = 1, allow_different_table_def = 1")
}

func (s *Store) transfer(ctx context.Context, what, name, statement string) error {
	if !protocol.ValidName(name) {
		return fmt.Errorf("%.80q cannot name a backup; use %s", name, protocol.NameRule)
	}
	return failed(what+" "+name, s.conn.Exec(ctx, statement, name))
}
