// Package jobs is the event log, which is also the one home of every job's state.
//
// Each event on a job's subject holds the whole job, so the last one is its
// state and the write that changes a job is the write that records the change.
// Every such write is a compare-and-set on that subject: of two stages that
// act on the same state, exactly one succeeds.
package jobs

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/airlock/airlock/internal/bus"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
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

var (
	// ErrStale says that the job changed since it was read, or exists already.
	ErrStale = errors.New("the job has changed in the meantime")
	// ErrUnchanged, from Update's function, leaves the job as it is.
	ErrUnchanged = errors.New("the job needs no change")
)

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
}

// Open opens the event log.
func Open(ctx context.Context, b *bus.Bus, log *slog.Logger) (*Log, error) {
	stream, err := b.Stream(ctx, b.CoreJS, jetstream.StreamConfig{Name: Stream, Subjects: []string{"airlock.events.>"}})
	if err != nil {
		return nil, err
	}
	return &Log{View: newView(), bus: b, stream: stream, log: log}, nil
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

// Put stores the job if it still has the revision it was read with (0 for a
// new one), together with any details, and then announces its result.
func (l *Log) Put(ctx context.Context, job *record.Job, details *record.Event) error {
	stamp(job)
	event := &record.Event{Attempt: job.Attempt}
	if details != nil {
		if err := l.attach(ctx, job, event, details); err != nil {
			return err
		}
	}
	event.Job = job.Clone()
	event.Job.Revision = 0
	revision, err := l.append(ctx, jobSubject, job, event, jetstream.WithExpectLastSequencePerSubject(job.Revision))
	if bus.Stale(err) {
		return ErrStale
	}
	if err != nil {
		return err
	}
	job.Revision, event.Job.Revision = revision, revision
	l.apply(event.Job, false)
	data, err := wirejson.Marshal(job.Result)
	if err == nil {
		err = l.bus.Front.Publish(protocol.Result+job.Agent()+"."+job.ID(), data)
	}
	if err != nil {
		l.log.Warn("could not announce a result", "job", job.ID(), "error", err)
	}
	return nil
}

// stamp fills in what follows from the job's state.
func stamp(job *record.Job) {
	if job.Queued() && job.QueuedAt == nil {
		job.QueuedAt = timestamppb.Now()
	}
	if job.Result.Final() && job.FinishedAt == nil {
		job.FinishedAt = timestamppb.Now()
	}
	job.Result.Message = Describe(job)
}

func (l *Log) append(ctx context.Context, prefix string, job *record.Job, event *record.Event, option jetstream.PublishOpt) (uint64, error) {
	event.Version, event.JobId, event.Agent, event.Time = formatVersion, job.ID(), job.Agent(), timestamppb.Now()
	data, err := proto.Marshal(event)
	if err != nil {
		return 0, fmt.Errorf("encode an event of job %s: %w", job.ID(), err)
	}
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	ack, err := l.bus.CoreJS.Publish(ctx, prefix+job.ID(), data, option)
	if err != nil {
		return 0, fmt.Errorf("record job %s in the event log: %w", job.ID(), err)
	}
	return ack.Sequence, nil
}

// Update changes a job by compare-and-set, and returns it as stored. The
// function may run several times, each with a fresh state and empty details.
// If it fails, Update returns its error with the latest state.
func (l *Log) Update(ctx context.Context, id string, change func(job *record.Job, details *record.Event) error) (*record.Job, error) {
	// The view saves a read. It may lag, so only a stored write trusts it.
	if job := l.whole(id); job != nil {
		if details := (&record.Event{}); change(job, details) == nil {
			if err := l.Put(ctx, job, details); !errors.Is(err, ErrStale) {
				return job, err
			}
		}
	}
	for {
		stored, err := l.Get(ctx, id)
		if err != nil {
			return nil, err
		}
		job, details := stored.Clone(), &record.Event{}
		if err := change(job, details); err != nil {
			return stored, err
		}
		if err := l.Put(ctx, job, details); !errors.Is(err, ErrStale) {
			return job, err
		}
	}
}

// Wait returns the job once done accepts it, or as it stands after the wait.
// The caller passes the latest state that it knows, and must not change the result.
func (l *Log) Wait(ctx context.Context, job *record.Job, wait time.Duration, done func(*record.Job) bool) *record.Job {
	if wait <= 0 || done(job) {
		return job
	}
	updates, stop := l.watch(job.ID())
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	// An update may have slipped in before the watch, or the view may stall.
	recheck := time.NewTimer(2 * time.Second)
	defer recheck.Stop()
	if seen := l.Peek(job.ID()); seen.GetRevision() != job.Revision {
		recheck.Reset(0)
	}
	for !done(job) {
		var next *record.Job
		select {
		case next = <-updates:
		case <-recheck.C:
			next, _ = l.Get(ctx, job.ID()) // a failed read is tried again
			recheck.Reset(2 * time.Second)
		case <-ctx.Done():
			return job
		}
		if next.GetRevision() > job.Revision {
			job = next
		}
	}
	return job
}

// Settled reports whether the job is final or waits for approval.
func Settled(job *record.Job) bool { return !job.Result.Active() }
