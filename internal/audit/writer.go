package audit

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/airlock/airlock/internal/routine"
)

const (
	// An insert costs about the same for one row as for a thousand, so writes
	// keep this far apart. It leaves half of the 2 s that the audit may lag.
	spacing = time.Second
	// After a quiet spell, linger lets a short job's events share one write.
	linger = 100 * time.Millisecond

	pullSize     = 64 // times the largest event, it fits the client's buffer
	batchEvents  = 10_000
	batchBytes   = 16 << 20
	batchRows    = 15_000 // a row takes ten times the memory of its part of an event
	writeTimeout = 30 * time.Second
	retryAfter   = 500 * time.Millisecond
)

// Writer is one monitor's part in carrying the event log into ClickHouse.
//
// All monitors pull from one durable consumer. An event is acknowledged only
// after its rows are on disk, and writing it twice changes nothing, so any
// monitor may stop at any point. While ClickHouse is down, events wait in the log.
type Writer struct {
	Store *Store
	JS    jetstream.JetStream
	Log   *slog.Logger
	// KeepOutput stores what results hold of their output, redacted.
	KeepOutput bool

	feed    *Feed
	failing bool
	// The event last seen, which is nearly always the one that the next links to.
	lastSequence uint64
	lastData     []byte
}

// Run writes until ctx ends. It outlasts any failure of NATS or ClickHouse.
// It calls tried after each attempt to set up, whatever came of it.
func (w *Writer) Run(ctx context.Context, tried func()) {
	for {
		err := w.setUp(ctx)
		tried()
		if err == nil {
			err = w.follow(ctx)
		}
		if ctx.Err() != nil {
			return
		}
		if !w.failing {
			w.Log.Warn("cannot write the audit; events wait in the event log", "error", err)
		}
		w.failing = true
		routine.Sleep(ctx, retryAfter)
	}
}

func (w *Writer) setUp(ctx context.Context) (err error) {
	open, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	if w.feed, err = OpenFeed(open, w.JS); err != nil {
		return err
	}
	// No event is taken before this succeeds, so a monitor that is cut off leaves them to the others.
	migrate, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	return w.Store.Migrate(migrate)
}

func (w *Writer) follow(ctx context.Context) error {
	w.lastSequence, w.lastData = 0, nil
	hurry := make(chan struct{}, 1)
	readers, err := w.JS.Conn().Subscribe(hurrySubject, func(*nats.Msg) { routine.Wake(hurry) })
	if err != nil {
		return err
	}
	defer func() { _ = readers.Unsubscribe() }()
	for next := time.Now(); ctx.Err() == nil; {
		first, err := w.feed.Next(ctx)
		if err != nil {
			return err
		}
		select {
		case <-time.After(max(linger, time.Until(next))):
		case <-hurry:
		case <-ctx.Done():
		}
		next = time.Now().Add(spacing)
		full, err := w.write(ctx, first)
		if err != nil {
			return err
		}
		if full {
			next = time.Now()
		}
		if w.failing {
			w.Log.Info("writing the audit again")
		}
		w.failing = false
	}
	return ctx.Err()
}

// write stores the first event and those that wait behind it. It reports whether it left any.
func (w *Writer) write(ctx context.Context, first jetstream.Msg) (full bool, err error) {
	// A monitor that is stopping gets a moment to finish.
	work, cancel := context.WithTimeout(context.WithoutCancel(ctx), writeTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(2*time.Second, cancel) })()

	msgs, full := w.gather(first)
	batch, readable := w.Store.NewBatch(), make([]jetstream.Msg, 0, len(msgs))
	batch.keepOutput = w.KeepOutput
	for i, msg := range msgs {
		var entry Entry
		if len(batch.changes)+len(batch.activity) >= batchRows {
			err, batch = batch.Write(work), w.Store.NewBatch()
			batch.keepOutput = w.KeepOutput
		}
		if err == nil {
			entry, err = w.entry(work, msg)
		}
		if err != nil {
			readable = append(readable, msgs[i:]...)
			break
		}
		if err := batch.Add(entry); err != nil {
			// It stays unacknowledged, and so in the log, for a release that can read it.
			w.Log.Error("cannot write an event to the audit", "sequence", entry.Sequence, "error", err)
			_ = msg.NakWithDelay(time.Minute)
			continue
		}
		readable = append(readable, msg)
	}
	if err == nil {
		err = batch.Write(work)
	}
	answer := jetstream.Msg.Ack
	if err != nil {
		answer = jetstream.Msg.Nak
	}
	for _, msg := range readable {
		_ = answer(msg) // without an answer the event comes again
	}
	return full, err
}

// gather takes the available events without waiting, so that each monitor gets consecutive events.
func (w *Writer) gather(first jetstream.Msg) (msgs []jetstream.Msg, full bool) {
	msgs = append(msgs, first)
	for size := len(first.Data()); len(msgs) < batchEvents && size < batchBytes; {
		pulled, err := w.feed.Consumer.FetchNoWait(pullSize)
		if err != nil {
			return msgs, false // the next wait reports it
		}
		before := len(msgs)
		for msg := range pulled.Messages() {
			msgs, size = append(msgs, msg), size+len(msg.Data())
		}
		if len(msgs)-before < pullSize {
			return msgs, false
		}
	}
	return msgs, true
}

func (w *Writer) entry(ctx context.Context, msg jetstream.Msg) (Entry, error) {
	meta, err := msg.Metadata()
	if err != nil {
		return Entry{}, fmt.Errorf("read an event's place in the log: %w", err)
	}
	entry := Entry{Log: w.feed.Log, Sequence: meta.Sequence.Stream, Time: meta.Timestamp, Data: msg.Data()}
	if entry.Sequence == 1 {
		w.lastSequence, w.lastData = 0, nil
	}
	if entry.Sequence == w.lastSequence+1 {
		entry.Previous = w.lastData
	} else if previous, err := w.feed.Stream.GetMsg(ctx, entry.Sequence-1); err == nil {
		entry.Previous = previous.Data
	} else if !errors.Is(err, jetstream.ErrMsgNotFound) {
		return entry, fmt.Errorf("read event %d: %w", entry.Sequence-1, err)
	}
	w.lastSequence, w.lastData = entry.Sequence, entry.Data
	return entry, nil
}
