package monitor

import (
	"context"
	"slices"
	"time"

	"github.com/airlock/airlock/internal/jobs"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/registry"
	"github.com/airlock/airlock/monitor/internal/gate"
)

// decide serves cancel, approve, reject and undo, and waits for the outcome.
func (m *monitor) decide(ctx context.Context, c call, seen *record.Job) (*record.Job, error) {
	if gate.Due(seen, time.Now()) {
		m.expire(ctx, seen.ID()) // the sweep may not have come by yet
	}
	vote := gate.Vote{Reviewer: c.user.Name, Digest: c.Digest, Comment: c.Comment}
	if vote.Digest == "" {
		// Without one, the vote is still for the wait that it found, not for a later run's.
		vote.Digest = seen.Result.GetApproval().GetDigest()
	}
	job, err := m.update(ctx, seen.ID(), func(job *record.Job, details *record.Event) (err error) {
		vote.Now, details.Attempt = time.Now(), job.Attempt
		switch c.verb {
		case "approve":
			if err = m.dropRevoked(ctx, job); err == nil {
				details.Decisions, err = gate.Approve(job, vote)
			}
		case "reject":
			details.Decisions, err = gate.Reject(job, vote)
		case "undo":
			asked := &record.Undo{Force: c.Force, Displaced: c.Displaced}
			if c.Path != "" {
				asked.Path = inWorkspace(job, c.Path)
			}
			details.Decisions, err = gate.Undo(job, vote, asked)
		default:
			details.Decisions, err = gate.Cancel(job, vote)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	m.warn(ctx, "enqueue a promotion", job.ID(), m.promote(ctx, job))
	m.discardLater(ctx, job)
	return m.Jobs.Wait(ctx, job, c.wait, func(j *record.Job) bool { return jobs.Settled(j) && j.UndoRequestedBy == "" && !m.nextInLine(j) }), nil
}

// dropRevoked takes back the first of two approvals if its reviewer has been revoked since.
func (m *monitor) dropRevoked(ctx context.Context, job *record.Job) (err error) {
	if job.Held() {
		job.Result.Approval.Approvers = slices.DeleteFunc(job.Result.Approval.Approvers, func(name string) bool {
			var account registry.Account
			if err == nil {
				account, err = m.Registry.Account(ctx, name)
			}
			return account.Revoked
		})
	}
	return err
}

// discardLater ends the rest of a discarded job's chain before the reviewer gets an answer.
func (m *monitor) discardLater(ctx context.Context, job *record.Job) {
	if !job.Result.Final() || job.AppliedAt != nil || !chained(job) {
		return
	}
	for _, later := range m.Jobs.Select(func(j *record.Job) bool { return j.After != "" && sessionOf(j) == sessionOf(job) }) {
		m.advance(ctx, later.ID())
	}
}

// nextInLine reports whether an approved job waits only for others that are approved too.
func (m *monitor) nextInLine(job *record.Job) bool {
	if job.Result.BlockedBy == nil {
		return false
	}
	for ; job != nil; job = m.Jobs.Peek(job.After) {
		if job.Held() {
			return false
		}
	}
	return true
}
