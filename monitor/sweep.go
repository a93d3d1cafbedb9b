package monitor

import (
	"context"
	"time"

	"github.com/airlock/airlock/internal/fleet"
	"github.com/airlock/airlock/internal/jobs"
	"github.com/airlock/airlock/internal/queue"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/monitor/internal/gate"
)

// overdue is how long a step may take before the sweep looks into it.
const overdue = 2 * time.Second

// sweepRuns takes jobs from workers that are gone. It is apart from sweep, so
// that neither a long backlog nor a silent Redis delays it.
func (m *monitor) sweepRuns(ctx context.Context) {
	for _, job := range m.Jobs.Select((*record.Job).Executing) {
		m.checkWorker(ctx, job)
	}
}

// sweep compares the other open jobs with the queue and the clock, and repeats
// whichever step a failure has dropped. The usual path never waits for it.
func (m *monitor) sweep(ctx context.Context) {
	taken, lines := map[string]time.Time{}, map[string]map[string]bool{}
	// One look at an agent's line settles most of a backlog.
	inLine := func(job jobs.Seen) bool {
		if lines[job.Agent()] == nil {
			lines[job.Agent()], _ = m.Queue.Waiting(ctx, job.Agent()) // restore meets the same error
		}
		return job.Worker == "" && lines[job.Agent()][job.Run()]
	}
	queueUp := m.sweepTurns(ctx) == nil // a dead Redis must not slow the rest down
	for _, job := range m.Jobs.Select(func(job *record.Job) bool { return !job.Executing() }) {
		late := queueUp && time.Since(job.Since) > overdue
		switch {
		case job.Queued() && late:
			queueUp = inLine(job) || m.restore(ctx, job, taken) || m.Queue.Ping(ctx) == nil
		case gate.Due(job.Job, time.Now()):
			m.expire(ctx, job.ID())
		case job.After != "" && job.Unapplied() && !m.Jobs.Peek(job.After).Unapplied():
			m.advance(ctx, job.ID())
		case late:
			m.warn(ctx, "enqueue a promotion", job.ID(), m.promote(ctx, job.Job))
		}
	}
	m.taken = taken
}

func (m *monitor) checkWorker(ctx context.Context, seen jobs.Seen) {
	if !m.Fleet.Dead(seen.Worker, seen.Since) && !m.Fleet.Dropped(seen.Worker, seen.Run(), seen.Since) {
		return
	}
	m.Log.Warn("a job has lost its worker", "job", seen.ID(), "worker", seen.Worker)
	m.amend(ctx, seen.ID(), func(job *record.Job, _ *record.Event) bool {
		if job.Revision != seen.Revision {
			return false
		}
		gate.Orphan(job)
		return true
	})
}

// restore puts a queued job back into the queue if it is missing there. It
// returns false if the queue gave an error.
func (m *monitor) restore(ctx context.Context, seen jobs.Seen, taken map[string]time.Time) bool {
	if seen.Worker != "" && m.Fleet.Dead(seen.Worker, seen.Since) {
		m.amend(ctx, seen.ID(), func(job *record.Job, _ *record.Event) bool {
			current := job.Revision == seen.Revision
			job.Requeue() // for any worker of its pool
			return current
		})
		return true
	}
	rules, err := m.Policies.Parse(seen.Policy)
	if err != nil {
		m.warn(ctx, "restore a queued job", seen.ID(), err)
		return true
	}
	since, known := m.taken[seen.Run()]
	if !known {
		since = time.Now()
	}
	isTaken, err := m.Queue.Restore(ctx, seen.Job, rules.Limits.Jobs, time.Since(since) > fleet.DeadAfter/2)
	if isTaken {
		taken[seen.Run()] = since
	}
	m.warn(ctx, "restore a queued job", seen.ID(), err)
	return err == nil
}

// sweepTurns ends the turns of runs that are over, whose workers did not get to it.
func (m *monitor) sweepTurns(ctx context.Context) error {
	turns, err := m.Queue.Turns(ctx)
	if err != nil {
		return err
	}
	over := map[string]bool{}
	defer func() { m.over = over }()
	holds := func(job *record.Job, run string) bool { return job.Run() == run && job.GetResult().Active() }
	for agent, runs := range turns {
		for _, run := range runs {
			id := queue.JobOf(run)
			if holds(m.Jobs.Peek(id), run) {
				continue
			}
			// A worker keeps the turn a little longer than the job, while it stores the session's state.
			if over[run] = true; !m.over[run] || m.Fleet.Running(run) {
				continue
			}
			job, err := m.Jobs.Get(ctx, id)
			if jobs.IsNotFound(err) || err == nil && !holds(job, run) {
				m.warn(ctx, "end a turn", id, m.Queue.Leave(ctx, agent, run))
			}
		}
	}
	return nil
}

// saveFloor spares the next process that starts from reading the whole log.
func (m *monitor) saveFloor(ctx context.Context) {
	m.forgetIdleSessions()
	if floor := m.Jobs.Floor(); floor != m.floor && m.Registry.RaiseFloor(ctx, floor) == nil {
		m.floor = floor
	}
}
