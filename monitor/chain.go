package monitor

import (
	"context"
	"maps"
	"time"

	"github.com/airlock/airlock/internal/job"
	"github.com/airlock/airlock/internal/record"
)

// session names a session: each agent has its own.
type session struct{ agent, name string }

func sessionOf(j *record.Job) session { return session{j.Agent(), j.Request.GetSession()} }

// followChain sees every new state of every job.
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
