// Package registry holds what every node must agree on besides jobs: users,
// policies, agents' standing, idempotency keys and the model in use.
//
// Entries live in NATS and are read from their stream's leader each time, so a
// change is in force everywhere by the time the write returns.
package registry

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/airlock/airlock/internal/bus"
	"github.com/airlock/airlock/internal/config"
	"github.com/airlock/airlock/internal/joblog"
	"github.com/airlock/airlock/internal/record"
)

const (
	formatVersion = 1
	prefix        = "airlock.registry."
	timeout       = 3 * time.Second
)

// Registry reads and writes the entries.
type Registry struct {
	bus    *bus.Bus
	cfg    *config.Config
	stream jetstream.Stream
	keys   jetstream.Stream
	events *joblog.Log

	failedLogins atomic.Uint64
}

// Open opens the registry, which records in events what people change.
func Open(ctx context.Context, b *bus.Bus, cfg *config.Config, events *joblog.Log) (*Registry, error) {
	r := &Registry{bus: b, cfg: cfg, events: events}
	var err error
	r.stream, err = b.Stream(ctx, b.CoreJS, jetstream.StreamConfig{Name: "AIRLOCK_REGISTRY", Subjects: []string{prefix + ">"}, MaxMsgsPerSubject: 1})
	if err != nil {
		return nil, err
	}
	r.keys, err = b.Stream(ctx, b.CoreJS, jetstream.StreamConfig{Name: "AIRLOCK_KEYS", Subjects: []string{keyPrefix + ">"}, MaxAge: r.keyAge()})
	return r, err
}

// envelope gives every entry its format's version.
type envelope[T any] struct {
	Version int `json:"version"`
	Value   T   `json:"value"`
}

func decode[T any](subject string, data []byte) (T, error) {
	var e envelope[T]
	if err := json.Unmarshal(data, &e); err != nil {
		return e.Value, fmt.Errorf("read %s: %w", subject, err)
	}
	if e.Version != formatVersion {
		return e.Value, fmt.Errorf("%s has format %d and this release reads %d: upgrade Airlock", subject, e.Version, formatVersion)
	}
	return e.Value, nil
}

// read returns an entry and its revision, or zeros if there is none.
func read[T any](ctx context.Context, stream jetstream.Stream, subject string) (value T, revision uint64, err error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	msg, err := stream.GetLastMsgForSubject(ctx, subject)
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return value, 0, nil
	}
	if err != nil {
		return value, 0, fmt.Errorf("read %s: %w", subject, err)
	}
	value, err = decode[T](subject, msg.Data)
	return value, msg.Sequence, err
}

// errKeep, from update's function, leaves the entry as it is.
var errKeep = errors.New("keep the entry")

// update changes an entry by compare-and-set and returns it.
func update[T any](ctx context.Context, r *Registry, stream jetstream.Stream, subject string, change func(*T) error) (T, error) {
	for {
		value, revision, err := read[T](ctx, stream, subject)
		if err == nil {
			err = change(&value)
		}
		if errors.Is(err, errKeep) {
			return value, nil
		}
		if err != nil {
			return value, err
		}
		data, err := json.Marshal(envelope[T]{formatVersion, value})
		if err != nil {
			return value, err
		}
		write, cancel := context.WithTimeout(ctx, timeout)
		_, err = r.bus.CoreJS.Publish(write, subject, data, jetstream.WithExpectLastSequencePerSubject(revision))
		cancel()
		if err == nil {
			return value, nil
		}
		if !bus.Stale(err) {
			return value, fmt.Errorf("write %s: %w", subject, err)
		}
	}
}

// ReplayStart returns the event from which a view of the open jobs must start.
func (r *Registry) ReplayStart(ctx context.Context) (uint64, error) {
	first, _, err := read[uint64](ctx, r.stream, prefix+"floor")
	return first, err
}

// AdvanceReplayStart notes that no open job's state lies before the given event.
func (r *Registry) AdvanceReplayStart(ctx context.Context, first uint64) error {
	_, err := update(ctx, r, r.stream, prefix+"floor", func(stored *uint64) error {
		if first <= *stored {
			return errKeep
		}
		*stored = first
		return nil
	})
	return err
}

// TryWrite stores an entry that nobody reads. It fills several blocks, so the odd free one does not hide a full disk.
func (r *Registry) TryWrite(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if _, err := r.bus.CoreJS.Publish(ctx, prefix+"probe", make([]byte, 16<<10)); err != nil {
		return fmt.Errorf("write to NATS: %w", err)
	}
	return nil
}

// namesUnder returns the names that have an entry under a prefix.
func (r *Registry) namesUnder(ctx context.Context, prefix string) (names []string, err error) {
	stream, err := r.bus.CoreJS.Stream(ctx, r.stream.CachedInfo().Config.Name) // Info is not safe on a shared handle
	if err != nil {
		return nil, err
	}
	info, err := stream.Info(ctx, jetstream.WithSubjectFilter(prefix+"*"))
	if err != nil {
		return nil, err
	}
	for subject := range info.State.Subjects {
		names = append(names, strings.TrimPrefix(subject, prefix))
	}
	return names, nil
}

// updateRecorded is update for a change that returns its event, or nil if it needs none. The event is on disk before the
// change is. If the change fails after that, a second event says so.
func updateRecorded[T any](ctx context.Context, r *Registry, subject string, change func(*T) (*record.Admin, error)) (T, error) {
	var noted *record.Admin // once, though a compare-and-set may be repeated
	value, err := update(ctx, r, r.stream, subject, func(stored *T) error {
		event, err := change(stored)
		if err == nil && event != nil && noted == nil {
			if err = r.events.RecordAdmin(ctx, event); err == nil {
				noted = event
			}
		}
		return err
	})
	if err != nil && noted != nil {
		failure := &record.Admin{Actor: noted.Actor, Action: noted.Action + "_failed", Subject: noted.Subject, Detail: err.Error()}
		_ = r.events.RecordAdmin(context.WithoutCancel(ctx), failure) // the caller reports the first error
	}
	return value, err
}

// entriesUnder returns what get reads for each name under a prefix, in the order of the names.
func entriesUnder[T any](ctx context.Context, r *Registry, prefix string, get func(context.Context, string) (T, error)) ([]T, error) {
	names, err := r.namesUnder(ctx, prefix)
	if err != nil {
		return nil, fmt.Errorf("list %s*: %w", prefix, err)
	}
	entries := make([]T, len(names))
	for i, name := range slices.Sorted(slices.Values(names)) {
		if entries[i], err = get(ctx, name); err != nil {
			return nil, err
		}
	}
	return entries, nil
}
