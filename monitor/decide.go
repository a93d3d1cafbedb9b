package monitor

import (
	"cmp"
	"context"
	"slices"

	"google.golang.org/protobuf/proto"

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
		m.lastCheckpoint(ctx, seen) // what was typed cannot be run again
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

// decided reports whether all that a decision set in motion has happened to a job.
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
