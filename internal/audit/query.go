package audit

import (
	"context"
	"errors"
	"fmt"
	"io"
	"reflect"

	"github.com/ClickHouse/clickhouse-go/v2"
)

// Sink takes a query's answer. The row's slice is used again for the next row.
type Sink interface {
	Columns(names []string) error
	Row(values []any) error
	Flush() error
}

// Query runs SQL and streams its answer. Parameters fill placeholders such as {name:String}.
func (s *Store) Query(ctx context.Context, sql string, parameters map[string]string, sink Sink) error {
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
			if targets[i] = new(any); column.ScanType() != nil {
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

// column returns the answer of a query that has one column of text.
func (s *Store) column(ctx context.Context, sql string, args ...any) (values []string, err error) {
	rows, err := s.conn.Query(ctx, sql, args...)
	if err != nil {
		return nil, refusal(err)
	}
	defer func() { _ = rows.Close() }()
	for rows.Next() {
		var value string
		if err := rows.Scan(&value); err != nil {
			return nil, refusal(err)
		}
		values = append(values, value)
	}
	if err := rows.Err(); err != nil {
		return nil, refusal(err)
	}
	return values, nil
}
