package monitor

import (
	"context"
	"crypto/rand"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/airlock/airlock/internal/job"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// decideAll serves approve and undo, which can take several jobs. If one of them would be refused, none is decided.
func (m *monitor) decideAll(ctx context.Context, c call) (proto.Message, error) {
	if len(c.Ids) == 0 {
		return onJob((*monitor).decide)(m, ctx, c)
	}
	named, digests, err := m.findAll(ctx, c)
	if err != nil {
		return nil, err
	}
	undo := c.verb == protocol.VerbUndo
	var batches [][]*record.Job
	if undo {
		newestFirst := func(a, b *record.Job) int { return b.AppliedAt.AsTime().Compare(a.AppliedAt.AsTime()) }
		batches = append(batches, slices.SortedFunc(slices.Values(named), newestFirst))
	} else {
		batches = job.Batches(named, m.Jobs.Peek)
	}
	joins := map[string]job.Transition{}
	for _, members := range batches {
		batch := newBatch(members, undo, len(named))
		for _, j := range members {
			if joins[j.ID()], err = m.transition(ctx, c, j, digests[j.ID()], batch); err != nil {
				return nil, err
			}
			if _, err := job.Apply(j, joins[j.ID()], job.Reviewer, time.Now()); err != nil {
				return nil, err
			}
			if j.Pool != members[0].Pool {
				return nil, protocol.Refusal(pb.CodeInvalidRequest,
					"jobs %s and %s ran in different pools, so they cannot be one transaction", members[0].ID(), j.ID())
			}
		}
	}
	for _, members := range batches {
		if err := m.join(ctx, members, joins); err != nil {
			return nil, err
		}
	}
	if err := m.remember(ctx, c, named...); err != nil {
		return nil, err
	}
	deadline := time.Now().Add(c.wait)
	for i, j := range named {
		if j, err = m.Jobs.Get(ctx, j.ID()); err != nil {
			return nil, err
		}
		named[i] = m.Jobs.Wait(ctx, j, time.Until(deadline), m.decided)
	}
	return listOf(named, 0), nil
}

// findAll returns the jobs that a call names, and by id the digests that it gives.
func (m *monitor) findAll(ctx context.Context, c call) (named []*record.Job, digests map[string]string, err error) {
	invalid := func(why string) error { return protocol.Refusal(pb.CodeInvalidRequest, "%s", why) }
	switch {
	case len(c.Ids) > protocol.MaxBatch:
		return nil, nil, protocol.Refusal(pb.CodeTooLarge, "a batch has at most %d jobs, and this one has %d", protocol.MaxBatch, len(c.Ids))
	case c.Id != "" || c.Digest != "":
		return nil, nil, invalid("give id and digest for one job, or ids and digests for several, but not both")
	case len(c.Digests) > 0 && len(c.Digests) != len(c.Ids):
		return nil, nil, invalid("digests must have one entry for each of ids")
	case len(c.Ids) > 1 && (c.Path != "" || c.Displaced):
		return nil, nil, invalid("an undo of one path, or of what was set aside, takes one job")
	}
	digests = map[string]string{}
	for i, id := range c.Ids {
		j, err := m.find(ctx, c, id)
		if err != nil {
			return nil, nil, err
		}
		if _, twice := digests[j.ID()]; twice {
			return nil, nil, invalid("job " + j.ID() + " is named twice")
		}
		if digests[j.ID()] = ""; len(c.Digests) > 0 {
			digests[j.ID()] = c.Digests[i]
		}
		named = append(named, m.lapse(ctx, j))
	}
	return named, digests, nil
}

// newBatch returns nil for a job that stands alone. The time to join allows for all the writes of the call.
func newBatch(members []*record.Job, undo bool, writes int) *record.Batch {
	if len(members) == 1 {
		return nil
	}
	joinBy := time.Now().Add(10*time.Second + time.Duration(writes)*100*time.Millisecond)
	batch := &record.Batch{Id: rand.Text(), Undo: undo, JoinBy: timestamppb.New(joinBy)}
	for _, j := range members {
		batch.Jobs = append(batch.Jobs, j.ID())
	}
	return batch
}

// join writes each member's decision. If one has moved on meanwhile, it takes the others out again.
func (m *monitor) join(ctx context.Context, members []*record.Job, joins map[string]job.Transition) error {
	var joined []*record.Job
	for _, j := range members {
		next, err := m.Jobs.Apply(ctx, j.ID(), job.Reviewer, joins[j.ID()])
		if err != nil {
			for _, j := range joined {
				m.chore(ctx, j, job.Leave{Batch: j.Batch.Id, Why: "of a refusal: " + protocol.AsRefusal(err).Message})
			}
			return err
		}
		joined = append(joined, next)
	}
	m.advance(ctx, joined[0], m.facts(joined[0]))
	return nil
}

// gather does what is due for the whole of a job's batch.
func (m *monitor) gather(ctx context.Context, j *record.Job) (err error) {
	jobs := make([]*record.Job, len(j.Batch.Jobs))
	for i, id := range j.Batch.Jobs {
		// The view may lag, so it is believed only while it shows a member.
		if jobs[i] = m.Jobs.Peek(id); !job.Member(jobs[i], j.Batch) {
			if jobs[i], err = m.lookUpExactly(ctx, id); err != nil {
				return err
			}
		}
	}
	due := job.ForMembers(j, jobs, time.Now())
	members := slices.DeleteFunc(jobs, func(other *record.Job) bool { return !job.Member(other, j.Batch) })
	switch due.(type) {
	case job.Leave:
		for _, member := range members {
			m.chore(ctx, member, due)
		}
	case job.Start:
		for _, member := range slices.DeleteFunc(members, func(member *record.Job) bool { return member.Batch.Started }) {
			if _, err := m.Jobs.Apply(ctx, member.ID(), job.Monitor, due); err != nil && !job.Moot(err) {
				return err
			}
		}
		return m.Queue.Promote(ctx, j)
	}
	return nil
}
