// Package audit is the record in ClickHouse: its schema, how events become
// rows, and how it is queried, verified, exported, expired and restored.
//
// Invariants:
//   - An event's rows follow from that event alone. Writing it twice, from any
//     monitor and in any order, leaves the same record.
//   - Every row has a seal, a keyed hash of its columns. Every event has a link
//     in the chain, which counts its rows and is written after them.
//   - Free text is redacted. Standard input, the environment and the content
//     of files are never stored, and output only if the Writer is told to.
package audit

import (
	"cmp"
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2"
	"github.com/pressly/goose/v3"

	"github.com/airlock/airlock/internal/routine"
)

//go:embed migrations/*.sql
var migrations embed.FS

const (
	pingTimeout  = 10 * time.Second
	versionTable = "airlock.goose_db_version"
)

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
	options.DialTimeout = cmp.Or(options.DialTimeout, 5*time.Second)
	options.ReadTimeout = cmp.Or(options.ReadTimeout, 24*time.Hour) // a large backup is silent for long; callers' contexts set the limits
	s := &Store{options: *options, key: []byte(key)}
	if s.conn, err = clickhouse.Open(options); err != nil {
		return nil, fmt.Errorf("connect to ClickHouse: %w", err)
	}
	return s, nil
}

// failed adds what was being done to an error, if there is one.
func failed(what string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", what, err)
}

// Close disconnects.
func (s *Store) Close() { _ = s.conn.Close() } // nothing is buffered

// Ping reports whether ClickHouse answers and accepts the login.
func (s *Store) Ping(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	return failed("cannot reach the audit", s.conn.Ping(ctx))
}

// createDatabase makes the database if it is missing; otherwise it needs no right to create one.
// It opens its own connection, since a login that names a missing database is refused.
func (s *Store) createDatabase(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	options := s.options
	options.Auth.Database = "system"
	conn, err := clickhouse.Open(&options)
	if err != nil {
		return fmt.Errorf("connect to ClickHouse: %w", err)
	}
	defer func() { _ = conn.Close() }()
	var exists uint8
	if err := conn.QueryRow(ctx, "EXISTS DATABASE airlock").Scan(&exists); err != nil || exists == 1 {
		return failed("cannot reach the audit", err)
	}
	return failed("create the database airlock", conn.Exec(ctx, "CREATE DATABASE IF NOT EXISTS airlock ENGINE = Atomic"))
}

// Migrate makes the database and brings its schema up to this release's. It refuses a newer one.
func (s *Store) Migrate(ctx context.Context) error {
	if err := s.createDatabase(ctx); err != nil {
		return err
	}
	options := s.options
	db := clickhouse.OpenDB(&options)
	defer func() { _ = db.Close() }()
	files, _ := fs.Sub(migrations, "migrations") // it fails only for a malformed name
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
		_, err = provider.Up(ctx)
	}
	return failed("migrate the audit", err)
}

// ownSchema returns the version that this release writes. Migrations count from 1, without gaps.
func ownSchema() int64 {
	files, _ := migrations.ReadDir("migrations") // they are embedded
	return int64(len(files))
}

// schemaIn returns the version in goose's table, or in a copy of it.
func (s *Store) schemaIn(ctx context.Context, table string) (version int64, err error) {
	err = s.conn.QueryRow(ctx, "SELECT max(version_id) FROM "+table).Scan(&version)
	return version, err
}

// AwaitSchema waits until a monitor has made this release's tables.
func (s *Store) AwaitSchema(ctx context.Context) error {
	for {
		if version, err := s.schemaIn(ctx, versionTable); err == nil && version >= ownSchema() {
			return nil
		}
		if !routine.Sleep(ctx, 50*time.Millisecond) {
			return errors.New("the audit lacks this release's tables; a monitor makes them when it starts, so see its log")
		}
	}
}
