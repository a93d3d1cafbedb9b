package joblog

import (
	"context"
	"fmt"

	"github.com/airlock/airlock/internal/record"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// RecordInput records a piece of a run's live input, with the activity that tells of it. A repeat of an index counts once.
func (l *Log) RecordInput(ctx context.Context, job *record.Job, index int64, input []byte, activity []*pb.Activity) error {
	return l.detail(ctx, job, &record.Event{Attempt: job.Attempt, Input: input, Activity: activity}, fmt.Sprint("input", index))
}

// Input returns a job's live input from its first byte on, exactly, until it has at least that much.
func (l *Log) Input(ctx context.Context, id string, enough int64) (input []byte, err error) {
	for event, err := range l.events(ctx, detailSubject+id) {
		if err != nil {
			return nil, fmt.Errorf("read the input of job %s: %w", id, err)
		}
		if input = append(input, event.Input...); int64(len(input)) >= enough {
			break
		}
	}
	return input, nil
}
