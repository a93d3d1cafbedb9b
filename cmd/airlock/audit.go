package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/airlock/airlock/internal/audit"
	"github.com/airlock/airlock/internal/bus"
	"github.com/airlock/airlock/internal/config"
	"github.com/airlock/airlock/internal/tabular"
)

func newAuditCommand(a *app) *cobra.Command {
	cmd := parent("audit", "Query, verify, export and back up the record", newAuditQueryCommand(a), newAuditTailCommand(a),
		a.auditing(command("verify", "Name every record that was changed, removed or inserted", "airlock audit verify"), a.verifyAudit),
		newAuditExportCommand(a), newAuditBackupCommand(a), newAuditRestoreCommand(a))
	cmd.Example = "  airlock audit query 'SELECT status, count() FROM jobs GROUP BY status'\n  airlock audit who ./go.mod\n  airlock audit verify"
	for _, q := range questions {
		cmd.AddCommand(q.command(a))
	}
	return cmd
}

func newAuditQueryCommand(a *app) *cobra.Command {
	cmd := command("query SQL", "Run a read-only query on jobs, activity, changes, findings, approvals, admin_events and policies",
		"airlock audit query 'SELECT id, status, command FROM jobs ORDER BY id DESC LIMIT 10'", "airlock audit query --json 'DESCRIBE jobs'")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if strings.TrimSpace(args[0]) == "" {
			return errors.New("the query is empty; see 'airlock audit query --help'")
		}
		return a.readAudit(cmd.Context(), func(s *auditSession) error { return s.Query(cmd.Context(), args[0], nil, a.sink()) })
	}
	return cmd
}

func (a *app) sink() tabular.Sink {
	if a.json {
		return tabular.JSONLines(a.stdout)
	}
	return tabular.Table(a.stdout)
}

// auditSession is a command's connection to the audit.
type auditSession struct {
	*audit.Store
	settings config.ClickHouse
	// bus and feed are nil without the services' own login to NATS, or while NATS is down.
	bus  *bus.Bus
	feed *audit.Feed
}

// auditConfig returns the settings that the caller may use. A user gets only
// what their own environment names, never the home's logins.
func (a *app) auditConfig(ctx context.Context) (*config.Config, error) {
	const readerVariable = "AIRLOCK_CLICKHOUSE_READER_URL"
	own := &config.Config{ClickHouse: config.ClickHouse{
		ReaderURL: os.Getenv(readerVariable), HTTPURL: os.Getenv("AIRLOCK_CLICKHOUSE_HTTP_URL"), ChainKey: os.Getenv("AIRLOCK_CLICKHOUSE_CHAIN_KEY"),
	}}
	if os.Getenv(urlVariable) != "" {
		if own.ClickHouse.ReaderURL == "" {
			return nil, fmt.Errorf("the audit is for auditors, and %s makes you a user; set %s to the clickhouse_url that 'airlock user add --role auditor' prints",
				urlVariable, readerVariable)
		}
		return own, nil
	}
	if cfg, err := config.Load(a.configFile); err != nil || cfg.Chosen("clickhouse.reader_url") {
		return cfg, err // it needs no stack here
	}
	return a.ensureStack(ctx)
}

// auditing makes a command that only reads the audit.
func (a *app) auditing(cmd *cobra.Command, run func(context.Context, *auditSession) error) *cobra.Command {
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return a.readAudit(cmd.Context(), func(s *auditSession) error { return run(cmd.Context(), s) })
	}
	return cmd
}

// readAudit runs f with the read-only login.
func (a *app) readAudit(ctx context.Context, f func(*auditSession) error) error {
	cfg, err := a.auditConfig(ctx)
	if err != nil {
		return err
	}
	if cfg.ClickHouse.ReaderURL == "" {
		return errors.New("clickhouse.reader_url is not set; it names the audit's read-only login")
	}
	return a.openAudit(ctx, cfg, cfg.ClickHouse.ReaderURL, f)
}

func (a *app) openAudit(ctx context.Context, cfg *config.Config, url string, f func(*auditSession) error) error {
	store, err := audit.Open(url, cfg.ClickHouse.ChainKey)
	if err != nil {
		return err
	}
	defer store.Close()
	if err := store.Ping(ctx); err != nil {
		return fmt.Errorf("%w; check the login, and that ClickHouse runs", err)
	}
	schema, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	if err := store.AwaitSchema(schema); err != nil {
		return err
	}
	s := &auditSession{Store: store, settings: cfg.ClickHouse}
	if cfg.NATS.CorePassword == "" {
		return f(s)
	}
	// Wait briefly, so that a job that has just ended appears. The audit can be read without NATS.
	if b, err := bus.Connect(cfg, nil, slog.New(slog.DiscardHandler)); err == nil {
		defer b.Close()
		s.bus = b
		wait, cancel := context.WithTimeout(ctx, 3*time.Second)
		defer cancel()
		if s.feed, err = audit.OpenFeed(wait, b.CoreJS); err == nil {
			err = s.feed.CatchUp(wait)
		}
		if err != nil {
			a.note("the latest events may be missing: %v", cmp.Or(ctx.Err(), err))
		}
	}
	return f(s)
}
