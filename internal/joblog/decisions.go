package joblog

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/airlock/airlock/internal/record"
)

// Decided is a decision with its time.
type Decided struct {
	*record.Decision
	Time time.Time
}

// Decisions returns those on a job that the log still has, oldest first.
func (l *Log) Decisions(ctx context.Context, id string) ([]Decided, error) {
	var all []Decided
	for sequence := uint64(1); ; {
		msg, err := l.stream.GetMsg(ctx, sequence, jetstream.WithGetMsgSubject(jobSubject+id))
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			return all, nil
		}
		if err != nil {
			return nil, fmt.Errorf("read the decisions on job %s: %w", id, err)
		}
		event, err := Decode(msg.Data)
		if err != nil {
			return nil, err
		}
		for _, d := range event.Decisions {
			all = append(all, Decided{d, event.Time.AsTime()})
		}
		sequence = msg.Sequence + 1
	}
}
