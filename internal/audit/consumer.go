package audit

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/airlock/airlock/internal/joblog"
	"github.com/airlock/airlock/internal/routine"
)

// ConsumerName names the durable consumer that all monitors share.
const ConsumerName = "audit"

const (
	logKey = "airlock.log"
	// hurrySubject tells the writers that a reader waits for them.
	hurrySubject = "airlock.audit.hurry"
)

// Feed reads the event log through the audit's durable consumer.
type Feed struct {
	Stream   jetstream.Stream
	Consumer jetstream.Consumer
	// Log is the value for Entry.Log.
	Log uint64

	conn *nats.Conn
}

// OpenFeed opens the consumer, and creates it on first use.
func OpenFeed(ctx context.Context, js jetstream.JetStream) (*Feed, error) {
	stream, err := js.Stream(ctx, joblog.Stream)
	if err != nil {
		return nil, fmt.Errorf("open the event log: %w", err)
	}
	f := &Feed{Stream: stream, conn: js.Conn()}
	if f.Consumer, err = stream.Consumer(ctx, ConsumerName); errors.Is(err, jetstream.ErrConsumerNotFound) {
		f.Consumer, err = stream.CreateConsumer(ctx, jetstream.ConsumerConfig{
			Durable: ConsumerName, AckPolicy: jetstream.AckExplicitPolicy, AckWait: 10 * time.Second, MaxAckPending: 100_000,
			Metadata: map[string]string{logKey: strconv.FormatInt(stream.CachedInfo().Created.UnixMilli(), 10)},
		})
	}
	if err == nil {
		f.Log, err = strconv.ParseUint(f.Consumer.CachedInfo().Config.Metadata[logKey], 10, 64)
	}
	if err != nil {
		return nil, fmt.Errorf("open the audit's consumer: %w", err)
	}
	return f, nil
}

// Next blocks until the consumer has an event.
func (f *Feed) Next(ctx context.Context) (jetstream.Msg, error) {
	for ctx.Err() == nil {
		// A pull can die unnoticed with its server, which costs at most this long.
		pull, cancel := context.WithTimeout(ctx, 3*time.Second)
		msg, err := f.Consumer.Next(jetstream.FetchContext(pull))
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, nats.ErrTimeout) {
			return msg, err
		}
	}
	return nil, ctx.Err()
}

// Position says that the events of Log up to Sequence have been written.
type Position struct{ Log, Sequence uint64 }

// Written returns how far monitors have acknowledged the log.
func (f *Feed) Written(ctx context.Context) (Position, error) {
	info, err := f.Consumer.Info(ctx)
	if err != nil {
		return Position{}, fmt.Errorf("find how far the audit has read: %w", err)
	}
	return Position{f.Log, info.AckFloor.Stream}, nil
}

// CatchUp waits until the audit has every event that the log has now.
func (f *Feed) CatchUp(ctx context.Context) error {
	info, err := f.Stream.Info(ctx)
	if err != nil {
		return fmt.Errorf("find the end of the event log: %w", err)
	}
	for info.State.Msgs > 0 {
		written, err := f.Written(ctx)
		if err != nil || written.Sequence >= info.State.LastSeq {
			return err
		}
		_ = f.conn.Publish(hurrySubject, nil) // without it, the wait is only longer
		if !routine.Sleep(ctx, 25*time.Millisecond) {
			return fmt.Errorf("the audit is %d events behind: %w", info.State.LastSeq-written.Sequence, ctx.Err())
		}
	}
	return nil
}

// Rewind has the monitors write again every event that the log still holds.
func (f *Feed) Rewind(ctx context.Context) error {
	config := f.Consumer.CachedInfo().Config
	err := f.Stream.DeleteConsumer(ctx, ConsumerName)
	if err == nil {
		f.Consumer, err = f.Stream.CreateOrUpdateConsumer(ctx, config)
	}
	return failed("rewind the audit's consumer", err)
}
