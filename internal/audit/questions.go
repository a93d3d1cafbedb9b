package audit

import (
	"cmp"
	"context"
	"embed"
	"fmt"
	"math"
	"strings"
	"sync"
	"text/template"

	"github.com/airlock/airlock/internal/tabular"
)

//go:embed questions/*.sql
var questionFiles embed.FS

// The files are templates of a Question. Its text reaches the SQL only through quote.
var questions = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("").Funcs(template.FuncMap{"quote": quote}).ParseFS(questionFiles, "questions/*.sql"))
})

// Question is a named query, one of the files in questions/, with its parameters.
type Question struct {
	Name string
	// Subject is the path, the job's id or the session, for the questions that have one.
	Subject string
	Span
	Whose
	// Limit bounds the rows; 0 is no bound.
	Limit int
}

// Ask answers a question.
func (s *Store) Ask(ctx context.Context, q Question, sink tabular.Sink) error {
	q.Limit = cmp.Or(q.Limit, math.MaxInt32)
	var sql strings.Builder
	if err := questions().ExecuteTemplate(&sql, q.Name+".sql", q); err != nil {
		return fmt.Errorf("there is no question %q: %w", q.Name, err)
	}
	return s.Query(ctx, sql.String(), nil, sink)
}

// JobID returns the one id that starts with whose.Job.
func (s *Store) JobID(ctx context.Context, whose Whose) (string, error) {
	prefix := whose.Job
	ids, err := s.column(ctx, "SELECT DISTINCT id FROM airlock.jobs_stored WHERE "+whose.Owns("id")+" ORDER BY id LIMIT 2")
	switch {
	case err != nil:
		return "", err
	case len(ids) == 0:
		return "", fmt.Errorf("the audit has no job %.80q", prefix)
	case len(ids) > 1:
		return "", fmt.Errorf("several jobs' ids start with %.80q, such as %s and %s; give more of it", prefix, ids[0], ids[1])
	}
	return ids[0], nil
}

// Policy returns the text of the one policy whose version starts with the prefix, or "" if there is none.
func (s *Store) Policy(ctx context.Context, prefix string) (string, error) {
	texts, err := s.column(ctx, "SELECT text FROM airlock.policies WHERE startsWith(version, "+quote(strings.ToLower(prefix))+") LIMIT 2")
	if len(texts) > 1 {
		return "", fmt.Errorf("several policies' versions start with %.80q; give more of it", prefix)
	}
	return strings.Join(texts, ""), err
}
