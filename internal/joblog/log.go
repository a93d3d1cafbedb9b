// Package joblog is the event log, which is also the one home of every job's state.
//
// Each event on a job's subject holds the whole job, so the last one is its
// state and the write that changes a job is the write that records the change.
// Every such write is a compare-and-set on that subject: of two roles that
// act on the same state, exactly one succeeds. The only write of a job's state
// is a transition of package job.
package joblog

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/airlock/airlock/internal/bus"
	"github.com/airlock/airlock/internal/job"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/review"
	"github.com/airlock/airlock/internal/wirejson"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

const (
	// Stream is the event log's name in the core account.
	Stream = "AIRLOCK_EVENTS"

	formatVersion = 1
	jobSubject    = "airlock.events.job."
	detailSubject = "airlock.events.detail."
	writeTimeout  = 3 * time.Second
)

// ErrStale says that the job changed since it was read, or exists already.
var ErrStale = errors.New("the job has changed in the meantime")

// NotFound is the refusal for an id that is unknown, or another agent's.
func NotFound(id string) *pb.Error {
	return protocol.Refusal(pb.CodeNotFound, "there is no job %.80q; older jobs are only in the audit", id)
}

// IsNotFound reports whether err came from NotFound.
func IsNotFound(err error) bool { return protocol.AsRefusal(err).GetCode() == pb.CodeNotFound }

// Log reads and writes jobs.
type Log struct {
	// View has the open jobs, once Follow has been called.
	*View

	bus    *bus.Bus
	stream jetstream.Stream
	log    *slog.Logger

	counter counter
}

// Open opens the event log.
func Open(ctx context.Context, b *bus.Bus, log *slog.Logger) (*Log, error) {
	stream, err := b.Stream(ctx, b.CoreJS, jetstream.StreamConfig{Name: Stream, Subjects: []string{"airlock.events.>"}})
	if err != nil {
		return nil, err
	}
	l := &Log{View: newView(), bus: b, stream: stream, log: log}
	l.counter = counter{window: countWindow, record: l.recordCounted, open: map[string]map[countKey]*repeats{}}
	return l, nil
}

// Decode reads a stored event.
func Decode(data []byte) (*record.Event, error) {
	event := &record.Event{}
	if err := proto.Unmarshal(data, event); err != nil {
		return nil, fmt.Errorf("read an event: %w", err)
	}
	if event.Version != formatVersion {
		return nil, fmt.Errorf("an event has format %d and this release reads %d: upgrade Airlock", event.Version, formatVersion)
	}
	return event, nil
}

func decodeJob(data []byte, revision uint64) (*record.Job, error) {
	event, err := Decode(data)
	if err != nil {
		return nil, err
	}
	if event.GetJob().GetResult() == nil {
		return nil, fmt.Errorf("event %d holds no job", revision)
	}
	event.Job.Revision = revision
	return event.Job, nil
}

// Get returns a job's latest state, from the log's leader.
func (l *Log) Get(ctx context.Context, id string) (*record.Job, error) {
	if !protocol.ValidName(id) {
		return nil, NotFound(id)
	}
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	msg, err := l.stream.GetLastMsgForSubject(ctx, jobSubject+id)
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return nil, NotFound(id)
	}
	if err != nil {
		return nil, fmt.Errorf("read job %s from the event log: %w", id, err)
	}
	return decodeJob(msg.Data, msg.Sequence)
}

// Find is Get, but returns nil for a job that the log does not have.
func (l *Log) Find(ctx context.Context, id string) (*record.Job, error) {
	j, err := l.Get(ctx, id)
	if IsNotFound(err) {
		return nil, nil
	}
	return j, err
}

// Whole returns a job with all of its request. It may be a moment out of date.
func (l *Log) Whole(ctx context.Context, id string) (*record.Job, error) {
	if j := l.whole(id); j != nil {
		return j, nil
	}
	return l.Get(ctx, id)
}

// Admit records a new job. It returns ErrStale if the id is taken.
func (l *Log) Admit(ctx context.Context, t job.Admit) (*record.Job, error) {
	return l.write(ctx, nil, job.Producer, t)
}

// Apply makes a transition by compare-and-set, and returns the job as stored,
// which must not be changed. If the transition is refused, it returns the latest
// state with the refusal.
func (l *Log) Apply(ctx context.Context, id string, by job.Actor, t job.Transition) (*record.Job, error) {
	// Starting from the view avoids a read. It may lag, so a transition made from it counts only if the compare-and-set succeeds.
	if seen := l.whole(id); seen != nil {
		if next, err := l.write(ctx, seen, by, t); !errors.Is(err, ErrStale) && next != seen {
			return next, err
		}
	}
	for {
		stored, err := l.Get(ctx, id)
		if err != nil {
			return nil, err
		}
		if next, err := l.write(ctx, stored, by, t); !errors.Is(err, ErrStale) {
			return next, err
		}
	}
}

// write stores what a transition makes of a job, if the job still has that
// revision, and announces its result. With a refusal it returns the job itself.
func (l *Log) write(ctx context.Context, j *record.Job, by job.Actor, t job.Transition) (*record.Job, error) {
	event, err := job.Apply(j, t, by, time.Now())
	if err != nil {
		return j, err
	}
	next := event.Job
	next.Result.Message, next.Revision = review.Describe(next), 0
	if err := l.detachLarge(ctx, event); err != nil {
		return nil, err
	}
	revision, err := l.append(ctx, jobSubject, next, event, jetstream.WithExpectLastSequencePerSubject(j.GetRevision()))
	if bus.Stale(err) {
		return nil, ErrStale
	}
	if err != nil {
		return nil, err
	}
	next.Revision = revision
	l.apply(next, false)
	l.Announce(next.Result)
	return next, nil
}

// Announce publishes a result on its agent's result subject.
func (l *Log) Announce(result *pb.Result) {
	data, err := wirejson.Marshal(result)
	if err == nil {
		err = l.bus.Front.Publish(protocol.Result+result.Agent+"."+result.Id, data)
	}
	if err != nil {
		l.log.Warn("could not announce a result", "job", result.Id, "error", err)
	}
}

func (l *Log) append(ctx context.Context, prefix string, j *record.Job, event *record.Event, option jetstream.PublishOpt) (uint64, error) {
	event.Version, event.JobId, event.Agent, event.Time = formatVersion, j.ID(), j.Agent(), timestamppb.Now()
	data, err := proto.Marshal(event)
	if err != nil {
		return 0, fmt.Errorf("encode an event of job %s: %w", j.ID(), err)
	}
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	ack, err := l.bus.CoreJS.Publish(ctx, prefix+j.ID(), data, option)
	if errors.Is(err, nats.ErrMaxPayload) {
		return 0, protocol.Refusal(pb.CodeTooLarge, "an event of job %s has %d bytes, more than NATS takes", j.ID(), len(data))
	}
	if err != nil {
		return 0, fmt.Errorf("record job %s in the event log: %w", j.ID(), err)
	}
	return ack.Sequence, nil
}

// Wait returns the job once done accepts it, or as it stands after the wait.
// The caller passes the latest state that it knows, and must not change the result.
func (l *Log) Wait(ctx context.Context, j *record.Job, wait time.Duration, done func(*record.Job) bool) *record.Job {
	if wait <= 0 || done(j) {
		return j
	}
	updates, stop := l.watch(j.ID())
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	// An update may have slipped in before the watch, or the view may stall.
	recheck := time.NewTimer(2 * time.Second)
	defer recheck.Stop()
	if seen := l.Peek(j.ID()); seen.GetRevision() != j.Revision {
		recheck.Reset(0)
	}
	for !done(j) {
		var next *record.Job
		select {
		case next = <-updates:
		case <-recheck.C:
			next, _ = l.Get(ctx, j.ID()) // a failed read is tried again
			recheck.Reset(2 * time.Second)
		case <-ctx.Done():
			return j
		}
		if next.GetRevision() > j.Revision {
			j = next
		}
	}
	return j
}

// Branch records a new job that branches off a running one. It returns ErrStale if the id is taken.
func (l *Log) Branch(ctx context.Context, t job.Branch) (*record.Job, error) {
	return l.write(ctx, nil, job.Worker, t)
}
