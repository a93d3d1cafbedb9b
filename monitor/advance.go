package monitor

import (
	"context"
	"maps"
	"time"

	"github.com/airlock/airlock/internal/job"
	"github.com/airlock/airlock/internal/record"
)

// apply makes a transition, and then does what is due next. After a refusal it returns the job as it stands.
func (m *monitor) apply(ctx context.Context, id string, by job.Actor, t job.Transition) (*record.Job, error) {
	j, err := m.Jobs.Apply(ctx, id, by, t)
	if err != nil {
		return j, err
	}
	facts := m.facts(j)
	if by == job.Worker && job.Due(j, facts) == job.Promote {
		return j, nil // the worker that reported it applies it, which saves a trip through the queue
	}
	return m.advance(ctx, j, facts), nil
}

// chore applies a transition as the monitor, and only logs a failure, since the sweep tries again.
func (m *monitor) chore(ctx context.Context, j *record.Job, t job.Transition) *record.Job {
	next, err := m.apply(ctx, j.ID(), job.Monitor, t)
	m.warn(ctx, "update a job", j.ID(), err)
	if next == nil {
		return j
	}
	return next
}

func (m *monitor) warn(ctx context.Context, what, id string, err error) {
	if err != nil && !job.Moot(err) && ctx.Err() == nil {
		m.Log.Warn("could not "+what+" yet", "job", id, "error", err)
	}
}

// facts returns what is known just after a write. The sweep adds timeouts and lost workers.
func (m *monitor) facts(j *record.Job) job.Facts {
	return job.Facts{
		Now: time.Now(), EarlierPending: job.Pending(m.Jobs.Peek(j.After)),
		QueueExpiry: m.Config.Producer.QueueExpiry, UnservedExpiry: m.Config.Producer.UnservedExpiry,
	}
}

// advance does what is due for a job, and returns its latest state.
func (m *monitor) advance(ctx context.Context, j *record.Job, facts job.Facts) *record.Job {
	switch job.Due(j, facts) {
	case job.Enqueue:
		m.Enqueue(ctx, j)
	case job.Promote:
		m.warn(ctx, "enqueue a promotion", j.ID(), m.Queue.Promote(ctx, j))
	case job.Gather:
		m.warn(ctx, "advance a batch", j.ID(), m.gather(ctx, j))
	case job.TimeOut:
		next := m.chore(ctx, j, job.Refuse{Run: j.Run(), Cause: job.Stalled(j, facts)})
		if job.PhaseOf(next) == job.Ended {
			m.warn(ctx, "withdraw an expired job", j.ID(), m.Queue.Withdraw(ctx, j))
		}
		return next
	case job.Recover:
		if job.PhaseOf(j) == job.Queued {
			return m.chore(ctx, j, job.Reassign{Run: j.Run()})
		}
		m.Log.Warn("a job has lost its worker", "job", j.ID(), "worker", j.Worker)
		return m.chore(ctx, j, job.LoseWorker{Run: j.Run()})
	case job.Lapse:
		return m.chore(ctx, j, job.Expire{KeepUntil: m.keptUntil(j)})
	case job.Advance:
		earlier, err := m.lookUp(ctx, j.After, job.Pending)
		if err == nil {
			return m.chore(ctx, j, job.Follow{After: j.After, Earlier: earlier})
		}
		m.warn(ctx, "advance a job in its chain", j.ID(), err)
	}
	return j
}

// lookUp returns a job, or nil if there is none. The view may lag, so it is believed only while it shows what is expected.
func (m *monitor) lookUp(ctx context.Context, id string, expected func(*record.Job) bool) (*record.Job, error) {
	if j := m.Jobs.Peek(id); expected(j) {
		return j, nil
	}
	return m.Jobs.Find(ctx, id)
}

// session identifies a session. Two agents may use the same name for different ones.
type session struct{ agent, name string }

func sessionOf(j *record.Job) session { return session{j.Agent(), j.Request.GetSession()} }

// followChain is called with each new state of any job, and advances the jobs that waited for that one.
func (m *monitor) followChain(j *record.Job) {
	if !job.Chained(j) {
		return
	}
	m.mu.Lock()
	if sent := j.Result.GetSubmittedAt().AsTime(); sent.After(m.sessions[sessionOf(j)]) {
		m.sessions[sessionOf(j)] = sent
	}
	m.mu.Unlock()
	if j.Result.Final() && j.ChangeDigest != "" {
		m.group.Go(func() { m.advanceAll(m.group.Context, func(next *record.Job) bool { return next.After == j.ID() }) })
	}
}

// advanceAll moves on the waiting jobs with changes that match, oldest first.
func (m *monitor) advanceAll(ctx context.Context, match func(*record.Job) bool) {
	for _, seen := range m.Jobs.Select(func(j *record.Job) bool { return job.Pending(j) && job.Settled(j) && match(j) }) {
		m.advance(ctx, seen.Job, m.facts(seen.Job))
	}
}

// keptUntil returns the time until which a held job must not expire, because its session is in use.
func (m *monitor) keptUntil(j *record.Job) time.Time {
	if !job.Chained(j) {
		return time.Time{}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	used := m.sessions[sessionOf(j)]
	for _, other := range m.Jobs.Select(func(other *record.Job) bool { return sessionOf(other) == sessionOf(j) }) {
		if sent := other.Result.GetSubmittedAt().AsTime(); sent.After(used) {
			used = sent
		}
		if other.Result.Active() {
			used = time.Now()
		}
	}
	return used.Add(m.Config.Review.SessionIdle)
}

func (m *monitor) forgetIdleSessions() {
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.DeleteFunc(m.sessions, func(_ session, used time.Time) bool { return time.Since(used) > m.Config.Review.SessionIdle })
}
