package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"os"

	"github.com/airlock/airlock/classifier"
	"github.com/airlock/airlock/internal/audit"
	"github.com/airlock/airlock/internal/config"
	"github.com/airlock/airlock/internal/wirejson"
)

// openEvalAudit connects as the auditor, unless the run is to be stored.
func (a *app) openEvalAudit(ctx context.Context, write bool) (*audit.Store, error) {
	cfg, err := config.Load(a.configFile)
	if !write && os.Getenv(urlVariable) != "" {
		cfg, err = a.auditConfig(ctx) // this home's audit is not that server's
	}
	if err != nil {
		return nil, err
	}
	url := cfg.ClickHouse.URL
	if !write {
		url = cmp.Or(cfg.ClickHouse.ReaderURL, url)
	}
	const advice = "start it with 'airlock up --detach', or set clickhouse.url"
	if url == "" {
		return nil, errors.New("this home has no audit yet; " + advice)
	}
	store, err := audit.Open(url, "")
	if err != nil {
		return nil, err
	}
	if err := store.Ping(ctx); err != nil {
		store.Close()
		return nil, fmt.Errorf("%w; %s", err, advice)
	}
	return store, nil
}

// measuredJobs streams the jobs that ran, each labelled by the tier measured from its run.
func measuredJobs(ctx context.Context, store *audit.Store, span audit.Span, whose audit.Whose) iter.Seq2[classifier.EvalRow, error] {
	return func(yield func(classifier.EvalRow, error) bool) {
		err := store.Measured(ctx, span, whose, func(command, tier string) bool { return yield(classifier.EvalRow{Command: command, Tier: tier}, nil) })
		if err != nil {
			yield(classifier.EvalRow{}, fmt.Errorf("cannot read airlock.jobs: %w", err))
		}
	}
}

func storeEvaluation(ctx context.Context, store *audit.Store, e *classifier.Evaluation) error {
	report, err := wirejson.Marshal(e)
	if err != nil {
		return err
	}
	return store.AddEvaluation(ctx, audit.Evaluation{
		RunAt: e.RunAt, Model: e.Model, Source: e.Source, Report: string(report), Rows: uint64(e.Rows),
		Accuracy: e.Accuracy, Precision: e.Precision, Recall: e.Recall, F1: e.F1, FalseAlarmRate: e.FalseAlarmRate,
	})
}
