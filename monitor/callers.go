package monitor

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/airlock/airlock/internal/job"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/routine"
)

const (
	callerGone = "the program that sent it has exited"
	// callerPatience is how long a caller has to connect again, as it must after a server of NATS has gone.
	callerPatience = 2 * time.Second
	// runningPatience is the same for a running job, which loses more by a mistake and costs less by the wait.
	runningPatience = 5 * time.Second
)

// callerAbsent reports whether nobody listens for an attached job. Once people have approved its network requests, it runs regardless.
func (m *monitor) callerAbsent(j *record.Job) bool {
	if j.Request.GetCaller() == "" || len(j.Opened()) > 0 {
		return false
	}
	nc := m.Bus.Front
	answers, err := nc.SubscribeSync(nc.NewInbox())
	if err != nil {
		return false
	}
	defer func() { _ = answers.Unsubscribe() }()
	// The caller never answers. NATS does if there is none, and before it acknowledges the flush.
	if nc.PublishRequest(protocol.Caller(j.Agent(), j.Request.Caller), answers.Subject, nil) != nil || nc.FlushTimeout(time.Second) != nil {
		return false
	}
	if waiting, _, _ := answers.Pending(); waiting == 0 {
		return false
	}
	_, err = answers.NextMsg(time.Second)
	return errors.Is(err, nats.ErrNoResponders)
}

// staysAway reports whether a job's caller is absent, and does not come back within callerPatience.
func (m *monitor) staysAway(ctx context.Context, j *record.Job) bool {
	for began := time.Now(); m.callerAbsent(j); {
		if time.Since(began) > callerPatience || !routine.Sleep(ctx, 100*time.Millisecond) {
			return true
		}
	}
	return false
}

// sweepUnwanted cancels the jobs whose callers have gone, and the background jobs of agents that are revoked or paused.
func (m *monitor) sweepUnwanted(ctx context.Context) {
	absent := map[string]time.Time{}
	for _, seen := range m.Jobs.Select(func(j *record.Job) bool {
		return (job.PhaseOf(j) == job.Queued || job.PhaseOf(j) == job.Running) && !j.CancelRequested
	}) {
		if m.callerAbsent(seen.Job) {
			since := cmp.Or(m.absent[seen.ID()], time.Now())
			if absent[seen.ID()] = since; time.Since(since) > runningPatience {
				m.chore(ctx, seen.Job, job.Abandon{Why: callerGone})
			}
		}
		if job.PhaseOf(seen.Job) == job.Running && job.Background(seen.Job) {
			if account, err := m.Registry.Account(ctx, seen.Agent()); err == nil && (account.Revoked || account.Paused != "") {
				m.chore(ctx, seen.Job, job.Abandon{Why: "its agent was revoked or paused"})
			}
		}
	}
	m.absent = absent
}
