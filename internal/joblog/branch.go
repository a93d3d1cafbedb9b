package joblog

import (
	"context"

	"github.com/airlock/airlock/internal/job"
	"github.com/airlock/airlock/internal/record"
)

// Branch records a job that comes of a running one. It returns ErrStale if the id is taken.
func (l *Log) Branch(ctx context.Context, t job.Branch) (*record.Job, error) {
	return l.write(ctx, nil, job.Worker, t)
}
