package joblog

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/airlock/airlock/internal/record"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// RecordInput records a piece of a run's live input, with the activity that tells of it. A repeat of an index counts once.
func (l *Log) RecordInput(ctx context.Context, job *record.Job, index int64, input []byte, activity []*pb.Activity) error {
	return l.detail(ctx, job, &record.Event{Attempt: job.Attempt, Input: input, Activity: activity}, fmt.Sprint("input", index))
}

// Input returns a job's live input from its first byte on, exactly, until it has at least that much.
func (l *Log) Input(ctx context.Context, id string, enough int64) (input []byte, err error) {
	err = l.eachEvent(ctx, id, func(event *record.Event) bool {
		input = append(input, event.Input...)
		return int64(len(input)) < enough
	})
	return input, err
}

// eachEvent calls f with a job's events, oldest first, until it returns false.
func (l *Log) eachEvent(ctx context.Context, id string, f func(*record.Event) bool) error {
	for sequence := uint64(1); ; {
		msg, err := l.stream.GetMsg(ctx, sequence, jetstream.WithGetMsgSubject("airlock.events.*."+id))
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			return nil
		}
		if err != nil {
			return fmt.Errorf("read the events of job %s: %w", id, err)
		}
		event, err := Decode(msg.Data)
		if err != nil || !f(event) {
			return err
		}
		sequence = msg.Sequence + 1
	}
}
