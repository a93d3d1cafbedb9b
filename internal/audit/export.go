package audit

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
)

// Export returns the query for a table's rows that last changed within a span of time.
func Export(table string, span Span, whose Whose) (string, error) {
	var owned string
	switch table {
	case "jobs":
		owned = whose.Owns("id")
	case "activity", "changes", "findings", "approvals":
		owned = whose.Owns("job_id")
	case "admin_events":
		owned = whose.Concerns()
	default:
		return "", fmt.Errorf("there is no table %.40q; export jobs, activity, changes, findings, approvals or admin_events", table)
	}
	return "SELECT * FROM airlock." + table + " WHERE " + span.Covers("recorded_at") + " AND " + owned, nil
}

// Parquet has ClickHouse write a query's answer as a Parquet file, which only its HTTP interface does.
func Parquet(ctx context.Context, httpURL, query string, w io.Writer) error {
	address, err := url.Parse(httpURL)
	if err != nil || address.Host == "" {
		return errors.New("exporting Parquet needs clickhouse.http_url or AIRLOCK_CLICKHOUSE_HTTP_URL, in the form http://USER:PASSWORD@HOST:PORT")
	}
	// The answer is complete before its first byte is sent, so an error cannot end up inside the file.
	address.RawQuery = "wait_end_of_query=1"
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address.String(), strings.NewReader(query+" FORMAT Parquet"))
	if err != nil {
		return fmt.Errorf("export Parquet: %w", err)
	}
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return fmt.Errorf("export Parquet: %w", err)
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		cause, _ := io.ReadAll(io.LimitReader(response.Body, 2000)) // if the body cannot be read, the HTTP status is reported alone
		return fmt.Errorf("ClickHouse refused the export: %s: %s", response.Status, strings.TrimSpace(string(cause)))
	}
	_, err = io.Copy(w, response.Body)
	return failed("export Parquet", err)
}
