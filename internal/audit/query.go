package audit

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"math"
	"math/big"
	"reflect"
	"slices"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2"

	"github.com/airlock/airlock/internal/tabular"
)

// Query runs SQL and streams its answer. Parameters fill placeholders such as {name:String}.
func (s *Store) Query(ctx context.Context, sql string, parameters map[string]string, sink tabular.Sink) error {
	if len(parameters) > 0 {
		ctx = clickhouse.Context(ctx, clickhouse.WithParameters(parameters))
	}
	rows, err := s.conn.Query(ctx, sql)
	if errors.Is(err, io.EOF) {
		return nil // the statement has no answer
	}
	if err != nil {
		return refusal(err)
	}
	defer func() { _ = rows.Close() }()
	if err := sink.Columns(rows.Columns()); err != nil {
		return err
	}
	types := rows.ColumnTypes()
	targets, values := make([]any, len(types)), make([]any, len(types))
	for rows.Next() {
		for i, column := range types {
			targets[i] = new(any)
			if column.ScanType() != nil {
				targets[i] = reflect.New(column.ScanType()).Interface()
			}
		}
		if err := rows.Scan(targets...); err != nil {
			return fmt.Errorf("read the answer: %w; convert that column with toString", err)
		}
		for i, target := range targets {
			values[i] = plain(reflect.ValueOf(target))
		}
		if err := sink.Row(values); err != nil {
			return err
		}
	}
	if err := rows.Err(); err != nil {
		return refusal(err)
	}
	return sink.Flush()
}

func refusal(err error) error {
	switch _, refused := errors.AsType[*clickhouse.Exception](err); {
	case !refused:
		return fmt.Errorf("query the audit: %w", err)
	case hasCode(err, readOnly, queryProhibited, accessDenied):
		return fmt.Errorf("this login is read-only, and reads only the database airlock: %w", err)
	}
	return fmt.Errorf("ClickHouse refused the query: %w", err)
}

// each runs a query, and calls visit with each of its rows in targets, until that returns false.
func (s *Store) each(ctx context.Context, targets []any, visit func() bool, sql string, args ...any) error {
	rows, err := s.conn.Query(ctx, sql, args...)
	if err != nil {
		return err
	}
	defer func() { _ = rows.Close() }()
	for rows.Next() {
		if err := rows.Scan(targets...); err != nil || !visit() {
			return err
		}
	}
	return rows.Err()
}

// column returns the answer of a query that has one column of text.
func (s *Store) column(ctx context.Context, sql string, args ...any) (values []string, err error) {
	var value string
	keep := func() bool { values = append(values, value); return true }
	if err := s.each(ctx, []any{&value}, keep, sql, args...); err != nil {
		return nil, refusal(err)
	}
	return values, nil
}

// Measured visits each job that ran, with the tier that was measured from its run, until visit returns false.
func (s *Store) Measured(ctx context.Context, span Span, whose Whose, visit func(command, tier string) bool) error {
	var command, tier string
	return s.each(ctx, []any{&command, &tier}, func() bool { return visit(command, tier) }, `SELECT command, toString(measured_tier) FROM airlock.jobs
		WHERE toString(measured_tier) != '' AND command != '' AND `+span.Covers("submitted_at")+" AND "+whose.Owns("id"))
}

// Evaluation is one run of `eval --store`. A metric that the run could not give is nil.
type Evaluation struct {
	RunAt                                           time.Time
	Model, Source, Report                           string
	Rows                                            uint64
	Accuracy, Precision, Recall, F1, FalseAlarmRate *float64
}

// AddEvaluation stores a missing metric as NaN, since zero would be a claim.
func (s *Store) AddEvaluation(ctx context.Context, e Evaluation) error {
	row := []any{e.RunAt, e.Model, e.Source, e.Rows, e.Report}
	for _, metric := range []*float64{e.Accuracy, e.Precision, e.Recall, e.F1, e.FalseAlarmRate} {
		row = append(row, *cmp.Or(metric, new(math.NaN())))
	}
	return failed("cannot store the run in airlock.evaluations, which the monitor creates when it starts",
		s.insert(ctx, "evaluations", "run_at, model, source, rows, report, accuracy, precision, recall, f1, false_alarm_rate", slices.Values([][]any{row})))
}

// insert returns once the rows are on disk.
func (s *Store) insert(ctx context.Context, table, columns string, rows iter.Seq[[]any]) error {
	// A server that buffers inserts would answer before the rows are synced, or late.
	ctx = clickhouse.Context(ctx, clickhouse.WithSettings(clickhouse.Settings{"async_insert": 0}))
	batch, err := s.conn.PrepareBatch(ctx, "INSERT INTO airlock."+table+" ("+columns+")")
	if err != nil {
		return err
	}
	defer func() { _ = batch.Close() }()
	for row := range rows {
		if err := batch.Append(row...); err != nil {
			return err
		}
	}
	return batch.Send()
}

// plain turns whatever the driver scanned into what JSON can hold: nil, a bool,
// a number, a string, a list or a map.
func plain(v reflect.Value) any {
	for v.Kind() == reflect.Pointer || v.Kind() == reflect.Interface {
		v = v.Elem()
	}
	if !v.IsValid() {
		return nil
	}
	switch x := v.Interface().(type) {
	case time.Time:
		return x.UTC().Format(time.RFC3339Nano)
	case big.Int:
		return json.Number(x.String())
	case interface{ InexactFloat64() float64 }: // a decimal
		return json.Number(fmt.Sprint(x))
	case interface{ Any() any }: // a variant
		return plain(reflect.ValueOf(x.Any()))
	case fmt.Stringer:
		return x.String()
	}
	switch {
	case v.CanFloat() && (math.IsNaN(v.Float()) || math.IsInf(v.Float(), 0)):
		return nil
	case v.Kind() == reflect.Slice || v.Kind() == reflect.Array:
		list := make([]any, v.Len())
		for i := range list {
			list[i] = plain(v.Index(i))
		}
		return list
	case v.Kind() == reflect.Map:
		object := map[string]any{}
		for key, value := range v.Seq2() {
			object[tabular.Text(plain(key))] = plain(value)
		}
		return object
	}
	return v.Interface()
}
