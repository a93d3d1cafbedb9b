// Package audit is the record in ClickHouse: its schema, how events become
// rows, and how it is queried, verified, exported, expired and restored.
//
// Invariants:
//   - An event's rows follow from that event alone. Writing it twice, from any
//     monitor and in any order, leaves the same record.
//   - Every row has a seal, a keyed hash of its columns. Every event has a link
//     in the chain, which counts its rows and is written after them.
//   - Free text is redacted. Output, standard input, the environment and the
//     content of files are never stored.
package audit

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2"
	"github.com/pressly/goose/v3"

	"github.com/airlock/airlock/internal/bus"
)

//go:embed migrations/*.sql
var migrations embed.FS

// Store is one login's connection to the audit.
type Store struct {
	conn    clickhouse.Conn
	options clickhouse.Options
	key     []byte
}

// Open prepares a connection, which is made on first use. The key is needed to write and to verify.
func Open(url, key string) (*Store, error) {
	options, err := clickhouse.ParseDSN(url)
	if err != nil {
		// The cause would quote the URL, and so its password.
		return nil, errors.New("the ClickHouse URL is not valid; use the form clickhouse://USER:PASSWORD@HOST:PORT/airlock")
	}
	options.Auth.Database = "airlock"
	if options.DialTimeout == 0 {
		options.DialTimeout = 5 * time.Second
	}
	if options.ReadTimeout == 0 {
		options.ReadTimeout = 24 * time.Hour // a large backup is silent for long; callers' contexts set the limits
	}
	s := &Store{options: *options, key: []byte(key)}
	if s.conn, err = clickhouse.Open(options); err != nil {
		return nil, fmt.Errorf("connect to ClickHouse: %w", err)
	}
	return s, nil
}

// Close disconnects.
func (s *Store) Close() { _ = s.conn.Close() } // nothing is buffered

// Ping reports whether ClickHouse answers and accepts the login.
func (s *Store) Ping(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	if err := s.conn.Ping(ctx); err != nil {
		return fmt.Errorf("cannot reach the audit: %w", err)
	}
	return nil
}

// Migrate brings the schema up to this release's, and refuses a newer one.
func (s *Store) Migrate(ctx context.Context) error {
	if err := s.Ping(ctx); err != nil {
		return err
	}
	options := s.options
	db := clickhouse.OpenDB(&options)
	defer func() { _ = db.Close() }()
	files, err := fs.Sub(migrations, "migrations")
	if err != nil {
		return err
	}
	provider, err := goose.NewProvider(goose.DialectClickHouse, db, files, goose.WithDisableGlobalRegistry(true))
	if err != nil {
		return fmt.Errorf("read the audit's migrations: %w", err)
	}
	current, target, err := provider.GetVersions(ctx)
	switch {
	case err != nil:
		return fmt.Errorf("read the audit's schema version: %w", err)
	case current > target:
		return fmt.Errorf("the audit has schema %d and this release writes %d: upgrade Airlock", current, target)
	case current < target:
		if _, err := provider.Up(ctx); err != nil {
			return fmt.Errorf("migrate the audit: %w", err)
		}
	}
	return nil
}

// AwaitSchema waits until a monitor has made this release's tables.
func (s *Store) AwaitSchema(ctx context.Context) error {
	files, err := migrations.ReadDir("migrations")
	if err != nil {
		return err
	}
	for {
		var version int64
		err := s.conn.QueryRow(ctx, "SELECT max(version_id) FROM airlock.goose_db_version").Scan(&version)
		if err == nil && version >= int64(len(files)) {
			return nil
		}
		if !bus.Sleep(ctx, 50*time.Millisecond) {
			return errors.New("the audit lacks this release's tables; a monitor makes them when it starts, so see its log")
		}
	}
}
