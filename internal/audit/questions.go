package audit

import (
	"context"
	"embed"
	"encoding/hex"
	"fmt"
	"math"
	"strconv"
	"time"
)

//go:embed questions/*.sql
var questions embed.FS

// Question is a named query, one of the files in questions/, with its parameters.
type Question struct {
	Name string
	// Subject is the path or the job's id, for the questions that have one.
	Subject string
	Span
	// Limit bounds the rows; 0 is no bound.
	Limit int
}

// Ask answers a question.
func (s *Store) Ask(ctx context.Context, q Question, sink Sink) error {
	sql, err := questions.ReadFile("questions/" + q.Name + ".sql")
	if err != nil {
		return fmt.Errorf("there is no question %q: %w", q.Name, err)
	}
	if q.Until.IsZero() {
		q.Until = time.Now().AddDate(1, 0, 0)
	}
	if q.Limit == 0 {
		q.Limit = math.MaxInt32
	}
	const layout = "2006-01-02 15:04:05.000000"
	return s.Query(ctx, string(sql), map[string]string{
		// ClickHouse reads escapes in a parameter. In hex, any text arrives as it is.
		"subject": hex.EncodeToString([]byte(q.Subject)),
		"since":   storable(q.Since).Format(layout),
		"until":   storable(q.Until).Format(layout),
		"limit":   strconv.Itoa(q.Limit),
	}, sink)
}
