package monitor

import (
	"context"
	"time"

	"github.com/airlock/airlock/internal/jobs"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/monitor/internal/gate"
)

// session names a session: each agent has its own.
type session struct{ agent, name string }

func sessionOf(job *record.Job) session { return session{job.Agent(), job.Request.GetSession()} }

// onChange sees every new state of every job.
func (m *monitor) onChange(job *record.Job) {
	if !chained(job) {
		return
	}
	m.mu.Lock()
	if sent := job.Result.GetSubmittedAt().AsTime(); sent.After(m.sessions[sessionOf(job)]) {
		m.sessions[sessionOf(job)] = sent
	}
	m.mu.Unlock()
	if job.Result.Final() && job.ChangeDigest != "" {
		m.group.Go(func() {
			for _, next := range m.Jobs.Select(func(j *record.Job) bool { return j.After == job.ID() }) {
				m.advance(m.group.Context, next.ID())
			}
		})
	}
}

// follow lets a job share the fate of the one before it in its chain.
func (m *monitor) follow(ctx context.Context, job *record.Job) (changed bool, err error) {
	// If the view lags here, its catching up or the next sweep advances the job.
	if job.After == "" || !job.Unapplied() || m.Jobs.Peek(job.After).Unapplied() {
		return false, nil
	}
	earlier, err := m.Jobs.Get(ctx, job.After)
	if err != nil && !jobs.IsNotFound(err) {
		return false, err
	}
	return gate.Follow(job, earlier), nil
}

// advance moves a job on after the one before it was applied or discarded.
func (m *monitor) advance(ctx context.Context, id string) {
	job, err := m.Jobs.Update(ctx, id, func(job *record.Job, _ *record.Event) error {
		changed, err := m.follow(ctx, job)
		if err == nil && !changed {
			return jobs.ErrUnchanged
		}
		return err
	})
	if err == nil {
		err = m.promote(ctx, job)
	}
	m.warn(ctx, "advance a job in its chain", id, err)
}

// promote asks the pool to apply or undo the job, if it is ready for that.
func (m *monitor) promote(ctx context.Context, job *record.Job) error {
	if !job.Applicable() && job.UndoRequestedBy == "" {
		return nil
	}
	return m.Queue.Promote(ctx, job)
}

// keptUntil returns how long a held job's session, by being in use, keeps it alive.
func (m *monitor) keptUntil(job *record.Job) time.Time {
	if !chained(job) {
		return time.Time{}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	used := m.sessions[sessionOf(job)]
	for _, other := range m.Jobs.Select(func(j *record.Job) bool { return sessionOf(j) == sessionOf(job) }) {
		if sent := other.Result.GetSubmittedAt().AsTime(); sent.After(used) {
			used = sent
		}
		if other.Result.Active() {
			used = time.Now()
		}
	}
	return used.Add(m.Config.Review.SessionIdle)
}

// expire ends a held job whose time is up.
func (m *monitor) expire(ctx context.Context, id string) {
	m.amend(ctx, id, func(job *record.Job, details *record.Event) bool {
		now := time.Now()
		if !gate.Due(job, now) {
			return false
		}
		details.Decisions = gate.Expire(job, m.keptUntil(job), now)
		return true
	})
}

func (m *monitor) forgetIdleSessions() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for s, used := range m.sessions {
		if time.Since(used) > m.Config.Review.SessionIdle {
			delete(m.sessions, s)
		}
	}
}
