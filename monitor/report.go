package monitor

import (
	"context"

	"github.com/airlock/airlock/internal/job"
	"github.com/airlock/airlock/internal/joblog"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/work"
	"github.com/airlock/airlock/monitor/internal/harm"
)

// check assesses a run and puts it through the gate. The request and the policy
// are the event log's, never the worker's. A report that comes twice counts once.
func (m *monitor) check(ctx context.Context, report *work.Report) (*work.Receipt, error) {
	j, err := m.Jobs.Whole(ctx, record.JobOf(report.Run))
	if joblog.IsNotFound(err) {
		return &work.Receipt{}, nil
	}
	if err != nil {
		return nil, err
	}
	rules, err := m.Policies.Parse(j.Policy)
	if err != nil {
		return nil, err
	}
	if err := m.markMoves(ctx, j, report); err != nil {
		return nil, err
	}
	assessment := harm.Assess(j, report, rules.Policy)
	// Update the agent's spend and circuit breaker first, so that they apply to its next request.
	if err := m.count(ctx, j.Agent(), report, assessment.Tripped); err != nil {
		return nil, err
	}
	t := job.Report{
		Report: report, Policy: rules.Policy, Expiry: m.Config.Review.Expiry,
		Measured: assessment.Measured, Tier: assessment.Tier, Findings: assessment.Findings,
	}
	if job.Chained(j) {
		t.Expiry = m.Config.Review.SessionIdle
	}
	if t.Remembered, err = m.remembered(ctx, j, t, assessment); err != nil {
		return nil, err
	}
	if t.Earlier, err = m.lookUp(ctx, report.GetOutcome().GetAfter(), job.Pending); err != nil {
		return nil, err
	}
	if j, err = m.apply(ctx, j.ID(), job.Worker, t); err != nil && !job.Moot(err) {
		return nil, err
	}
	receipt := &work.Receipt{Tainted: assessment.Taints}
	if j.Run() == report.Run && j.CheckedAt != nil {
		receipt.Job = summary(j)
	}
	return receipt, nil
}

// takeBack queues a job again whose worker is stopping. What its run has spent still counts.
func (m *monitor) takeBack(ctx context.Context, report *work.Report) (*work.Receipt, error) {
	j, err := m.Jobs.Whole(ctx, record.JobOf(report.Run))
	if err == nil {
		err = m.count(ctx, j.Agent(), report, false)
	}
	if err == nil {
		_, err = m.apply(ctx, j.ID(), job.Worker, job.HandBack{Run: report.Run, Activity: report.Unrecorded()})
	}
	return &work.Receipt{}, err
}

// count adds a run to its agent's spend and circuit breaker.
func (m *monitor) count(ctx context.Context, agent string, report *work.Report, tripped bool) error {
	spend := max(report.GetOutcome().GetUsage().GetSpend(), 0)
	if spend == 0 && !tripped {
		return nil
	}
	account, err := m.Registry.Count(ctx, agent, report.Run, spend, tripped)
	if err != nil || account.Paused == "" {
		return err
	}
	m.Log.Warn("an agent is paused", "agent", agent, "job", record.JobOf(report.Run), "because", account.Paused)
	for _, queued := range m.Jobs.Select(func(j *record.Job) bool { return job.PhaseOf(j) == job.Queued && j.Agent() == agent }) {
		m.chore(ctx, queued.Job, job.Refuse{Run: queued.Run(), Cause: account.PausedRefusal()})
	}
	return nil
}
