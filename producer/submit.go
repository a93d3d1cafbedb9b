package producer

import (
	"context"
	"encoding/binary"
	"errors"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/oklog/ulid/v2"

	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/routine"
)

// maxSubmitted is how many of one agent's submissions may wait for a producer.
const maxSubmitted = 10_000

// ackWait is how long a producer may keep a submission before another gets it.
const ackWait = 10 * time.Second

// serveSubmissions turns the durable intake's messages into jobs.
func (p *producer) serveSubmissions(ctx context.Context) error {
	stream, err := p.Bus.Stream(ctx, p.Bus.FrontJS, jetstream.StreamConfig{
		Name: "AIRLOCK_SUBMIT", Subjects: []string{protocol.Submit + "*"}, Retention: jetstream.WorkQueuePolicy,
		MaxMsgsPerSubject: maxSubmitted, Discard: jetstream.DiscardNew, DiscardNewPerSubject: true,
		// Message ids span the stream, so one agent's could suppress another's. So the duplicate window is as short as
		// NATS allows, and idempotency_key finds duplicates instead.
		Duplicates: 100 * time.Millisecond,
	})
	if err != nil {
		return err
	}
	p.submissions = stream
	consumer, err := routine.Retry(ctx, "read the submissions", func(ctx context.Context) (jetstream.Consumer, error) {
		return stream.CreateOrUpdateConsumer(ctx, jetstream.ConsumerConfig{Durable: "producers", AckWait: ackWait, MaxAckPending: -1})
	})
	if err != nil {
		return err
	}
	consuming, err := consumer.Consume(p.onSubmit, jetstream.PullMaxMessages(32), jetstream.PullExpiry(10*time.Second), jetstream.PullHeartbeat(2*time.Second))
	if err != nil {
		return err
	}
	p.group.OnStop(consuming.Stop)
	return nil
}

// onSubmit takes one submission at a time, which keeps an agent's in order.
// One that cannot be taken yet stays in the stream. A lost acknowledgement
// only brings it again, under the same id.
func (p *producer) onSubmit(m jetstream.Msg) {
	meta, err := m.Metadata()
	if err != nil {
		p.Log.Error("a submission has no position", "error", err)
		return
	}
	in := &arrival{id: submissionID(meta), agent: strings.TrimPrefix(m.Subject(), protocol.Submit), header: m.Headers(), body: m.Data(), at: time.Now()}
	sequence := meta.Sequence.Stream
	if wait := p.deferred.behind(in.agent, sequence, in.at, p.taken); wait > 0 {
		p.postpone(m, in.agent, sequence, wait)
		return
	}
	arrived, refusal := p.enter(in)
	var job *record.Job
	if refusal == nil {
		job, err = p.admit(p.group.Context, in)
		arrived()
		refusal = protocol.AsRefusal(err)
	}
	switch {
	case refusal.GetRetryAfter() > 0:
		p.postpone(m, in.agent, sequence, max(time.Duration(refusal.GetRetryAfter()*float64(time.Second)), time.Second))
		return
	case refusal != nil:
		result := turnedAway(in, refusal)
		result.Id = in.id
		p.Jobs.Announce(result)
	case job.ID() != in.id:
		p.Jobs.Announce(job.Result) // a repeated key changes no state, yet its sender awaits a result
	}
	_ = m.Ack()
}

// deferrals are the submissions that were put back, by agent and sequence, each
// with the time at which it comes again, to this producer or another.
type deferrals map[string]map[uint64]time.Time

func (p *producer) postpone(m jetstream.Msg, agent string, sequence uint64, wait time.Duration) {
	if p.deferred[agent] == nil {
		p.deferred[agent] = map[uint64]time.Time{}
	}
	p.deferred[agent][sequence] = time.Now().Add(wait)
	_ = m.NakWithDelay(wait) // or else it comes again when its time is up
}

// behind takes a submission off the list, and returns how long it must wait so as not to overtake an earlier one. It waits
// no longer than the earlier ones do, or a steady flow of submissions would keep the delay alive. taken reports whether a
// submission has left the stream.
func (d deferrals) behind(agent string, sequence uint64, now time.Time, taken func(uint64) bool) (wait time.Duration) {
	const soon = 20 * time.Millisecond
	delete(d[agent], sequence)
	for earlier, due := range d[agent] {
		switch {
		case now.After(due.Add(ackWait)):
			delete(d[agent], earlier)
		case earlier > sequence:
		case due.After(now):
			wait = max(wait, due.Sub(now))
		case wait > 0:
		case taken(earlier):
			delete(d[agent], earlier)
		default:
			wait = soon
		}
	}
	if len(d[agent]) == 0 {
		delete(d, agent)
	}
	return wait
}

func (p *producer) taken(sequence uint64) bool {
	ctx, cancel := context.WithTimeout(p.group.Context, time.Second)
	defer cancel()
	_, err := p.submissions.GetMsg(ctx, sequence)
	return errors.Is(err, jetstream.ErrMsgNotFound)
}

// submissionID derives a job's id from its place in the stream.
func submissionID(meta *jetstream.MsgMetadata) string {
	var id ulid.ULID
	binary.BigEndian.PutUint64(id[:], ulid.Timestamp(meta.Timestamp)<<16)
	binary.BigEndian.PutUint64(id[8:], meta.Sequence.Stream)
	return id.String()
}
