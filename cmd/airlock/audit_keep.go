package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/airlock/airlock/internal/atomicfile"
	"github.com/airlock/airlock/internal/audit"
	"github.com/airlock/airlock/internal/tabular"
	"github.com/airlock/airlock/internal/text"
)

func (a *app) verifyAudit(ctx context.Context, s *audit.Client) error {
	v, err := s.Verify(ctx)
	if err != nil {
		return err
	}
	if !v.TailChecked {
		a.note("without the event log, a cut-off end of the chain cannot be seen")
	}
	checked := text.Count(v.Events, "event") + " and " + text.Count(v.Rows, "row")
	if v.OK {
		return a.report(v, "The audit is intact: %s.", checked)
	}
	err = render(a, v, func(v *audit.Verification) {
		for _, p := range v.Problems {
			a.say("%-8s  %-9s  %-26s  event %d: %s", p.Kind, p.Table, text.Line(p.JobID), p.Sequence, p.Detail)
		}
	})
	return cmp.Or(err, fmt.Errorf("the audit is not as it was written: %s in %s", text.Count(v.ProblemCount, "problem"), checked))
}

func newAuditExportCommand(a *app) *cobra.Command {
	cmd := command("export TABLE", "Write a table as CSV, JSON Lines or Parquet",
		"airlock audit export jobs --since 30d --out jobs.csv", "airlock audit export changes --format parquet > changes.parquet")
	var whose audit.Whose
	whoseFlags(cmd, &whose)
	span := spanFlags(cmd, "")
	format := cmd.Flags().String("format", "", "csv, jsonl or parquet (default: by the file's name, else jsonl)")
	out := cmd.Flags().StringP("out", "o", "", "the `file` to write (default: standard output)")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		within, err := span()
		if err != nil {
			return err
		}
		query, err := audit.Export(args[0], within, whose)
		if err != nil {
			return err
		}
		ctx, kind := cmd.Context(), strings.ToLower(cmp.Or(*format, strings.TrimPrefix(filepath.Ext(*out), "."), "jsonl"))
		write, known := map[string]func(*audit.Client, io.Writer) error{
			"csv":     func(s *audit.Client, w io.Writer) error { return s.Query(ctx, query, nil, tabular.CSV(w, ',')) },
			"jsonl":   func(s *audit.Client, w io.Writer) error { return s.Query(ctx, query, nil, tabular.JSONLines(w)) },
			"parquet": func(s *audit.Client, w io.Writer) error { return audit.Parquet(ctx, s.HTTPURL, query, w) },
		}[kind]
		switch {
		case !known:
			return fmt.Errorf("there is no format %.40q; give --format csv, jsonl or parquet", kind)
		case a.json && *out == "" && kind != "jsonl":
			return fmt.Errorf("--json prints only JSON; give --out for the format %s", kind)
		}
		return a.readAudit(ctx, func(s *audit.Client) error {
			if *out == "" {
				return write(s, a.stdout)
			}
			if err := writeExport(*out, func(w io.Writer) error { return write(s, w) }); err != nil || !a.json {
				return err
			}
			return a.print(map[string]string{"file": *out, "format": kind})
		})
	}
	return cmd
}

// writeExport replaces a file only once all of the new one is written.
func writeExport(path string, write func(io.Writer) error) error {
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file; leave out --out to write to standard output", path)
	}
	return atomicfile.Write(path, func(f *os.File) error { return write(f) })
}

// writeAudit runs f with the writer's login, and prints the backup's name.
func (a *app) writeAudit(ctx context.Context, name, done string, f func(*audit.Client, context.Context, string) error) error {
	cfg, err := a.operatorConfig(ctx)
	if err != nil {
		return err
	}
	if err := audit.Use(ctx, cfg, cfg.ClickHouse.URL, a.note, func(s *audit.Client) error { return f(s, ctx, name) }); err != nil {
		return err
	}
	backup := map[string]string{"name": name}
	if !cfg.Chosen("clickhouse.url") {
		backup["path"] = filepath.Join(cfg.Home, "backups", name)
	}
	return a.report(backup, "%s %s.", done, cmp.Or(backup["path"], name+", among the ClickHouse server's backups"))
}

func newAuditBackupCommand(a *app) *cobra.Command {
	cmd := command("backup [NAME]", "Copy the audit to a directory among ClickHouse's backups", "airlock audit backup before-upgrade")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		name := append(args, time.Now().UTC().Format("20060102-150405"))[0]
		return a.writeAudit(cmd.Context(), name, "Backed up to", (*audit.Client).Backup)
	}
	return cmd
}

func newAuditRestoreCommand(a *app) *cobra.Command {
	cmd := command("restore NAME", "Add a backup's rows to the audit, then all that the event log still holds",
		"airlock audit restore before-upgrade")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return a.writeAudit(cmd.Context(), args[0], "Restored from", (*audit.Client).Restore)
	}
	return cmd
}
