package joblog

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"google.golang.org/protobuf/proto"

	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/secrets"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

const (
	// inlineDetails is the size up to which details are stored in the same event as the job's state, which saves a
	// write.
	inlineDetails = 64 << 10
	detailBatch   = 512 << 10
)

// detachLarge records large details in events of their own, before the event with the job's state.
func (l *Log) detachLarge(ctx context.Context, event *record.Event) error {
	changes, activity := event.Changes, event.Activity
	if proto.Size(&record.Event{Changes: changes, Activity: activity}) <= inlineDetails {
		return nil
	}
	event.Changes, event.Activity = nil, nil
	err := inBatches(changes, func(from int, batch []*pb.Change) error {
		return l.detail(ctx, event.Job, &record.Event{Attempt: event.Attempt, Changes: batch}, fmt.Sprint("changes", from))
	})
	if err != nil {
		return err
	}
	return inBatches(activity, func(from int, batch []*pb.Activity) error {
		return l.detail(ctx, event.Job, &record.Event{Attempt: event.Attempt, Activity: batch}, fmt.Sprint("rest", from))
	})
}

// RecordActivity records activity of a run that is still going, which starts
// at the given index of all its activity. It returns how much it recorded.
func (l *Log) RecordActivity(ctx context.Context, job *record.Job, index int, activity []*pb.Activity) (int, error) {
	recorded := 0
	err := inBatches(activity, func(from int, batch []*pb.Activity) error {
		err := l.detail(ctx, job, &record.Event{Attempt: job.Attempt, Activity: batch}, fmt.Sprint("live", index+from, "+", len(batch)))
		if err == nil {
			recorded += len(batch)
		}
		return err
	})
	return recorded, err
}

// detail records an event without state. The key makes a repeat harmless.
func (l *Log) detail(ctx context.Context, job *record.Job, event *record.Event, key string) error {
	_, err := l.append(ctx, detailSubject, job, event, jetstream.WithMsgID(fmt.Sprintf("%s/%d/%s", job.ID(), event.Attempt, key)))
	return err
}

func inBatches[M proto.Message](items []M, send func(from int, batch []M) error) error {
	for from := 0; from < len(items); {
		to, size := from, 0
		for ; to < len(items) && size < detailBatch; to++ {
			size += proto.Size(items[to]) + 4
		}
		if err := send(from, items[from:to]); err != nil {
			return err
		}
		from = to
	}
	return nil
}

// Activity returns the start of a job's recorded activity: what fits in one reply.
func (l *Log) Activity(ctx context.Context, id string) ([]*pb.Activity, error) {
	const replyBudget = 120 << 10 // escaping for JSON can grow it sixfold
	var all []*pb.Activity
	size := 0
	for event, err := range l.events(ctx, "airlock.events.*."+id) {
		if err != nil {
			return nil, fmt.Errorf("read the activity of job %s: %w", id, err)
		}
		for _, activity := range event.Activity {
			size += proto.Size(activity)
			if size > replyBudget {
				return all, nil
			}
			all = append(all, secrets.RedactActivity(activity))
		}
	}
	return all, nil
}

// Decided is a decision with its time.
type Decided struct {
	*record.Decision
	Time time.Time
}

// Decisions returns those on a job that the log still has, oldest first.
func (l *Log) Decisions(ctx context.Context, id string) ([]Decided, error) {
	var all []Decided
	for event, err := range l.events(ctx, jobSubject+id) {
		if err != nil {
			return nil, fmt.Errorf("read the decisions on job %s: %w", id, err)
		}
		for _, d := range event.Decisions {
			all = append(all, Decided{d, event.Time.AsTime()})
		}
	}
	return all, nil
}

// events yields those on a subject, oldest first. An error ends the sequence.
func (l *Log) events(ctx context.Context, subject string) iter.Seq2[*record.Event, error] {
	return func(yield func(*record.Event, error) bool) {
		for sequence := uint64(1); ; {
			msg, err := l.stream.GetMsg(ctx, sequence, jetstream.WithGetMsgSubject(subject))
			if errors.Is(err, jetstream.ErrMsgNotFound) {
				return
			}
			var event *record.Event
			if err == nil {
				event, err = Decode(msg.Data)
			}
			if !yield(event, err) || err != nil {
				return
			}
			sequence = msg.Sequence + 1
		}
	}
}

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
		input = append(input, event.Input...)
		if int64(len(input)) >= enough {
			break
		}
	}
	return input, nil
}
