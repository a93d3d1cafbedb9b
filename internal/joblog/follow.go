package joblog

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/airlock/airlock/internal/routine"
)

// Follow feeds the view from the given event on, until ctx ends. It returns
// once the view has caught up.
func (l *Log) Follow(ctx context.Context, first uint64) error {
	l.mu.Lock()
	l.position = max(first, 1) - 1
	l.mu.Unlock()
	caughtUp := make(chan struct{}, 1)
	go func() {
		var warned time.Time
		for ctx.Err() == nil {
			if err := l.follow(ctx, caughtUp); ctx.Err() == nil {
				if time.Since(warned) > 10*time.Second { // an outage must not fill the disk with this
					warned = time.Now()
					l.log.Warn("lost the event log; following it again", "error", err)
				}
				routine.Sleep(ctx, 250*time.Millisecond)
			}
		}
	}()
	select {
	case <-caughtUp:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// follow reads from the view's position until something goes wrong. Starting
// afresh on every fault is what keeps the view free of gaps.
func (l *Log) follow(ctx context.Context, caughtUp chan<- struct{}) error {
	l.mu.Lock()
	start := l.position + 1
	l.mu.Unlock()
	create, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	consumer, err := l.stream.CreateConsumer(create, jetstream.ConsumerConfig{
		FilterSubject: jobSubject + "*", DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: start,
		AckPolicy: jetstream.AckNonePolicy, MemoryStorage: true, Replicas: 1, InactiveThreshold: 15 * time.Second,
	})
	if err != nil {
		return err
	}
	if consumer.CachedInfo().NumPending == 0 {
		routine.Wake(caughtUp)
	}
	messages, err := consumer.Messages(jetstream.PullMaxBytes(16<<20), jetstream.PullHeartbeat(2*time.Second), jetstream.PullExpiry(10*time.Second))
	if err != nil {
		return err
	}
	defer messages.Stop()
	defer context.AfterFunc(ctx, messages.Stop)()
	for expected := uint64(1); ; expected++ {
		msg, err := messages.Next()
		if err != nil {
			return err
		}
		meta, err := msg.Metadata()
		if err != nil {
			return err
		}
		if meta.Sequence.Consumer != expected {
			return errors.New("an event went missing on the way")
		}
		if job, err := decodeJob(msg.Data(), meta.Sequence.Stream); err != nil {
			l.log.Error("skipped an event", "sequence", meta.Sequence.Stream, "error", err)
		} else {
			l.apply(job, true)
		}
		if meta.NumPending == 0 {
			routine.Wake(caughtUp)
		}
	}
}

// Trim removes events that are older than the cutoff, and that neither an
// open job nor the named consumer still needs.
func (l *Log) Trim(ctx context.Context, cutoff time.Time, consumer string) error {
	reader, err := l.stream.Consumer(ctx, consumer)
	if err != nil {
		return fmt.Errorf("find how far %s has read: %w", consumer, err)
	}
	probe, err := l.stream.CreateConsumer(ctx, jetstream.ConsumerConfig{
		DeliverPolicy: jetstream.DeliverByStartTimePolicy, OptStartTime: &cutoff,
		AckPolicy: jetstream.AckNonePolicy, MemoryStorage: true, Replicas: 1,
	})
	if err != nil {
		return fmt.Errorf("find the events to keep: %w", err)
	}
	keep := min(l.ReplayStart(), reader.CachedInfo().AckFloor.Stream+1, probe.CachedInfo().Delivered.Stream+1)
	if keep <= 1 {
		return nil
	}
	return l.stream.Purge(ctx, jetstream.WithPurgeSequence(keep))
}
