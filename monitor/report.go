package monitor

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/proto"

	"github.com/airlock/airlock/internal/jobs"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/monitor/internal/gate"
	"github.com/airlock/airlock/monitor/internal/harm"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func (m *monitor) onReport(msg *nats.Msg) {
	m.group.Go(func() {
		report := &record.Report{}
		err := m.Bus.Answer(m.group.Context, msg, report, func() (proto.Message, error) { return m.check(m.group.Context, report) })
		if err != nil {
			m.Log.Warn("could not take a report; the worker will send it again", "job", report.GetJob().ID(), "error", err)
		}
	})
}

// check assesses a run and puts it through the gate. A report that comes twice counts once.
func (m *monitor) check(ctx context.Context, report *record.Report) (*record.Receipt, error) {
	ran := report.GetJob()
	rules, err := m.Policies.Parse(ran.GetPolicy())
	if err != nil {
		return nil, err
	}
	assessment := harm.Assess(report, rules.Policy)
	// The agent's standing comes first, so that its next request already meets it.
	if err := m.count(ctx, ran, assessment.Tripped); err != nil {
		return nil, err
	}
	expiry := m.Config.Review.Expiry
	if chained(ran) {
		expiry = m.Config.Review.SessionIdle
	}
	job, err := m.update(ctx, ran.ID(), func(job *record.Job, details *record.Event) error {
		if job.Attempt != ran.Attempt || !job.Executing() {
			return jobs.ErrUnchanged
		}
		adopt(job, ran)
		r, now := job.Result, time.Now()
		job.MeasuredTier, r.Tier, r.Findings = assessment.Measured, assessment.Tier, assessment.Findings
		r.Timings.MonitorMs = record.Milliseconds(now.Sub(job.RanAt.AsTime()))
		details.Attempt, details.Findings, details.Changes = ran.Attempt, r.Findings, report.Changes
		details.Activity = report.Activity[min(report.Recorded, int64(len(report.Activity))):]
		details.Decisions = gate.Judge(job, gate.Run{Policy: rules.Policy, Asks: report.Asks, Expiry: expiry, Now: now})
		return nil
	})
	if err != nil && !errors.Is(err, jobs.ErrUnchanged) && !jobs.IsNotFound(err) {
		return nil, err
	}
	accepted := job.GetAttempt() == ran.Attempt && job.GetCheckedAt() != nil
	return &record.Receipt{Job: job, Tainted: assessment.Taints, Accepted: accepted}, nil
}

// adopt takes over the worker's account of a run, but keeps what others have
// written to the job since the worker claimed it.
func adopt(job, ran *record.Job) {
	revision, canceled, wrote := job.Revision, job.CancelRequested, job.WroteNetwork
	proto.Reset(job)
	proto.Merge(job, ran)
	job.Revision, job.CancelRequested, job.WroteNetwork = revision, canceled, wrote
}

func chained(job *record.Job) bool {
	return job.Request.GetSession() != "" && !job.Request.GetShellStateOnly()
}

// count adds a run to its agent's spend and circuit breaker.
func (m *monitor) count(ctx context.Context, ran *record.Job, tripped bool) error {
	spend := ran.Result.GetUsage().GetSpend()
	if spend == 0 && !tripped {
		return nil
	}
	account, err := m.Registry.Count(ctx, ran.Agent(), ran.Run(), spend, tripped)
	if err != nil || account.Paused == "" {
		return err
	}
	m.Log.Warn("an agent is paused", "agent", account.Name, "job", ran.ID(), "because", account.Paused)
	for _, queued := range m.Jobs.Select(func(j *record.Job) bool { return j.Queued() && j.Agent() == account.Name }) {
		m.amend(ctx, queued.ID(), func(job *record.Job, _ *record.Event) bool {
			waiting := job.Queued()
			job.End(pb.StatusDenied, account.PausedRefusal())
			return waiting
		})
	}
	return nil
}

// update changes a job, lets it follow its chain in the same write, and
// enqueues it if it is to run again.
func (m *monitor) update(ctx context.Context, id string, change func(*record.Job, *record.Event) error) (*record.Job, error) {
	job, err := m.Jobs.Update(ctx, id, func(job *record.Job, details *record.Event) error {
		if err := change(job, details); err != nil {
			return err
		}
		_, err := m.follow(ctx, job)
		return err
	})
	if err == nil && job.Queued() {
		m.Enqueue(ctx, job)
	}
	return job, err
}

// amend is update for the monitor's own chores, which a later sweep repeats if they fail.
func (m *monitor) amend(ctx context.Context, id string, change func(*record.Job, *record.Event) bool) {
	_, err := m.update(ctx, id, func(job *record.Job, details *record.Event) error {
		if !change(job, details) {
			return jobs.ErrUnchanged
		}
		return nil
	})
	m.warn(ctx, "update a job", id, err)
}

func (m *monitor) warn(ctx context.Context, what, id string, err error) {
	if err != nil && !errors.Is(err, jobs.ErrUnchanged) && ctx.Err() == nil {
		m.Log.Warn("could not "+what+" yet", "job", id, "error", err)
	}
}
