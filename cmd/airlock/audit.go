package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/airlock/airlock/internal/audit"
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
		return a.readAudit(cmd.Context(), func(s *audit.Client) error { return s.Query(cmd.Context(), args[0], nil, a.sink()) })
	}
	return cmd
}

func (a *app) sink() tabular.Sink {
	if a.json {
		return tabular.JSONLines(a.stdout)
	}
	return tabular.Table(a.stdout)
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
func (a *app) auditing(cmd *cobra.Command, run func(context.Context, *audit.Client) error) *cobra.Command {
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return a.readAudit(cmd.Context(), func(s *audit.Client) error { return run(cmd.Context(), s) })
	}
	return cmd
}

// readAudit runs f with the read-only login.
func (a *app) readAudit(ctx context.Context, f func(*audit.Client) error) error {
	cfg, err := a.auditConfig(ctx)
	if err != nil {
		return err
	}
	if cfg.ClickHouse.ReaderURL == "" {
		return errors.New("clickhouse.reader_url is not set; it names the audit's read-only login")
	}
	return audit.Use(ctx, cfg, cfg.ClickHouse.ReaderURL, a.note, f)
}
