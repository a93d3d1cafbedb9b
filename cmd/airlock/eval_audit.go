package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2"

	"github.com/airlock/airlock/classifier"
	"github.com/airlock/airlock/internal/audit"
	"github.com/airlock/airlock/internal/config"
	"github.com/airlock/airlock/internal/wirejson"
)

// dialEvalAudit connects as the auditor, unless the run is to be stored.
func (a *app) dialEvalAudit(ctx context.Context, write bool) (clickhouse.Conn, error) {
	cfg, err := config.Load(a.configFile)
	if err != nil {
		return nil, err
	}
	dsn := cfg.ClickHouse.URL
	if !write {
		dsn = cmp.Or(cfg.ClickHouse.ReaderURL, dsn)
	}
	const advice = "start it with 'airlock up --detach', or set clickhouse.url"
	if dsn == "" {
		return nil, errors.New("this home has no audit yet; " + advice)
	}
	options, err := clickhouse.ParseDSN(dsn)
	if err != nil {
		// The cause would quote the URL, and so its password.
		return nil, errors.New("the ClickHouse URL is not valid; use the form clickhouse://USER:PASSWORD@HOST:PORT/airlock")
	}
	conn, err := clickhouse.Open(options)
	if err != nil {
		return nil, fmt.Errorf("cannot reach the audit: %w; %s", err, advice)
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	if err := conn.Ping(ctx); err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("cannot reach the audit: %w; %s", err, advice)
	}
	return conn, nil
}

// measuredJobs streams the jobs that ran, each labelled by the tier measured from its run.
func measuredJobs(ctx context.Context, conn clickhouse.Conn, span audit.Span, whose audit.Whose) iter.Seq2[classifier.EvalRow, error] {
	return func(yield func(classifier.EvalRow, error) bool) {
		rows, err := conn.Query(ctx, `SELECT command, toString(measured_tier) FROM airlock.jobs
			WHERE toString(measured_tier) != '' AND command != '' AND `+span.Covers("submitted_at")+" AND "+whose.Owns("id"))
		if err == nil {
			defer func() { _ = rows.Close() }()
			for err == nil && rows.Next() {
				var row classifier.EvalRow
				if err = rows.Scan(&row.Command, &row.Tier); err == nil && !yield(row, nil) {
					return
				}
			}
			err = errors.Join(err, rows.Err())
		}
		if err != nil {
			yield(classifier.EvalRow{}, fmt.Errorf("cannot read airlock.jobs: %w", err))
		}
	}
}

// storeEvaluation adds one row. A metric that the run could not give is NaN, since zero would be a claim.
func storeEvaluation(ctx context.Context, conn clickhouse.Conn, e *classifier.Evaluation) error {
	report, err := wirejson.Marshal(e)
	if err != nil {
		return err
	}
	orNaN := func(metric *float64) float64 {
		if metric == nil {
			return math.NaN()
		}
		return *metric
	}
	batch, err := conn.PrepareBatch(ctx, `INSERT INTO airlock.evaluations
		(run_at, model, source, rows, accuracy, precision, recall, f1, false_alarm_rate, report)`)
	if err == nil {
		defer func() { _ = batch.Close() }()
		err = batch.Append(e.RunAt, e.Model, e.Source, uint64(e.Rows),
			orNaN(e.Accuracy), orNaN(e.Precision), orNaN(e.Recall), orNaN(e.F1), orNaN(e.FalseAlarmRate), string(report))
	}
	if err == nil {
		err = batch.Send()
	}
	if err != nil {
		return fmt.Errorf("cannot store the run in airlock.evaluations, which the monitor creates when it starts: %w", err)
	}
	return nil
}
