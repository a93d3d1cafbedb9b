package monitor

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/airlock/airlock/internal/fspath"
	"github.com/airlock/airlock/internal/job"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/registry"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// decide serves cancel, approve, reject and undo, and waits for the outcome.
func (m *monitor) decide(ctx context.Context, c call, seen *record.Job) (proto.Message, error) {
	m.lapse(ctx, seen)
	t, err := m.transition(ctx, c, seen, c.Digest, nil)
	if err != nil {
		return nil, err
	}
	by := job.Agent
	if c.user.Role == registry.Reviewer {
		by = job.Reviewer
	}
	if c.verb == protocol.VerbCancel && job.PhaseOf(seen) == job.Running && protocol.Interactive(seen.Request) {
		m.lastCheckpoint(ctx, seen) // a job with live input cannot be run again
	}
	j, err := m.apply(ctx, seen.ID(), by, t)
	if err != nil {
		return nil, err
	}
	if err := m.remember(ctx, c, seen); err != nil {
		return nil, err
	}
	if job.PhaseOf(j) == job.Ended && job.Chained(j) {
		// The rest of its chain ends before the reviewer gets an answer.
		m.advanceAll(ctx, func(later *record.Job) bool { return later.After != "" && sessionOf(later) == sessionOf(j) })
	}
	return m.Fleet.Present(m.Jobs.Wait(ctx, j, c.wait, m.decided)), nil
}

// lapse expires a held job whose approval is overdue, without waiting for the next sweep.
func (m *monitor) lapse(ctx context.Context, j *record.Job) *record.Job {
	if facts := m.facts(j); job.Due(j, facts) == job.Lapse {
		return m.advance(ctx, j, facts)
	}
	return j
}

// decided reports whether a decision on a job has taken its full effect, so that the caller can be answered.
func (m *monitor) decided(j *record.Job) bool {
	return job.Asking(j) || job.Settled(j) && job.PhaseOf(j) != job.Undoing && !m.nextInLine(j) && job.Due(j, m.facts(j)) != job.Advance
}

func (m *monitor) transition(ctx context.Context, c call, seen *record.Job, digest string, batch *record.Batch) (job.Transition, error) {
	// Even without a digest, the decision is only for the attempt that waits now, never for a later one.
	approval := seen.Result.GetApproval()
	vote := job.Vote{User: c.user.Name, Digest: cmp.Or(digest, approval.GetDigest()), Comment: c.Comment}
	switch c.verb {
	case protocol.VerbApprove:
		if err := checkRemember(c.Remember, seen); err != nil {
			return nil, err
		}
		approve := job.Approve{Vote: vote, Batch: batch, Confirm: c.Confirm}
		for _, name := range approval.GetApprovers() {
			account, err := m.Registry.Account(ctx, name)
			if err != nil {
				return nil, err
			}
			if account.Revoked {
				approve.Revoked = append(approve.Revoked, name)
			}
		}
		if job.Asking(seen) {
			return job.ApproveRequest{Approve: approve}, nil
		}
		return approve, nil
	case protocol.VerbReject:
		if job.Asking(seen) {
			return job.RejectRequest{Vote: vote}, nil
		}
		return job.Reject{Vote: vote}, nil
	case protocol.VerbUndo:
		asked := &record.Undo{Force: c.Force, Displaced: c.Displaced}
		if c.Path != "" {
			asked.Path = fspath.Resolve(seen.Result.Workspace, c.Path)
		}
		return job.Undo{Vote: vote, Request: asked, Batch: batch}, nil
	}
	return job.Cancel{Vote: vote}, nil
}

// nextInLine reports whether an approved job waits only for others that are approved too.
func (m *monitor) nextInLine(j *record.Job) bool {
	if job.PhaseOf(j) != job.Approved {
		return false
	}
	held := func(id string) bool { return job.PhaseOf(m.Jobs.Peek(id)) == job.Held }
	for batch := ""; j != nil; batch, j = j.GetBatch().GetId(), m.Jobs.Peek(j.After) {
		if job.PhaseOf(j) == job.Held || j.GetBatch().GetId() != batch && slices.ContainsFunc(j.GetBatch().GetJobs(), held) {
			return false
		}
	}
	return true
}

// retry queues a dead letter again, for an operator.
func (m *monitor) retry(ctx context.Context, q *record.Admin) (*pb.Result, error) {
	j, err := m.apply(ctx, q.Subject, job.Operator, job.Retry{Operator: q.Actor})
	if job.Moot(err) {
		err = protocol.Refusal(pb.CodeWrongState, "job %s is not a dead letter: its status is %s", j.ID(), j.Result.Status)
	}
	return j.GetResult(), err
}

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
		digests[j.ID()] = ""
		if len(c.Digests) > 0 {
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
		if jobs[i], err = m.lookUp(ctx, id, func(other *record.Job) bool { return job.Member(other, j.Batch) }); err != nil {
			return err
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
