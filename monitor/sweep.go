package monitor

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/airlock/airlock/internal/job"
	"github.com/airlock/airlock/internal/joblog"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/routine"
	"github.com/airlock/airlock/internal/work"
)

// The sweeps repeat any step that a failure has dropped. The usual path never waits for them.
// Each runs by itself, so that an unresponsive Redis delays only the queue's sweep.

// overdue is how long the queue may take over a step before it is repeated.
const overdue = 2 * time.Second

func anyJob(*record.Job) bool { return true }

// sweepJobs expires overdue jobs, and recovers those of lost workers. The time without a worker is counted by this
// monitor alone, so that a stack which starts again gives its workers time to come.
func (m *monitor) sweepJobs(ctx context.Context) {
	unserved := map[string]time.Time{}
	for _, seen := range m.Jobs.Select(anyJob) {
		facts := m.facts(seen.Job)
		facts.WorkerLost = m.workerLost(seen)
		if job.PhaseOf(seen.Job) == job.Queued && m.Conn.IsConnected() && m.Fleet.Unserved(seen.Job) != "" {
			since := cmp.Or(m.unserved[seen.Run()], facts.Now)
			unserved[seen.Run()], facts.Unserved = since, facts.Now.Sub(since)
		}
		if due := job.Due(seen.Job, facts); due != job.Enqueue && due != job.Promote && due != job.Gather {
			m.advance(ctx, seen.Job, facts)
		}
	}
	m.unserved = unserved
}

func (m *monitor) workerLost(seen joblog.Seen) bool {
	switch job.PhaseOf(seen.Job) {
	case job.Queued:
		return seen.Worker != "" && m.Fleet.Dead(seen.Worker, seen.Since)
	case job.Running:
		return m.Fleet.Dead(seen.Worker, seen.Since) || m.Fleet.Dropped(seen.Worker, seen.Run(), seen.Since)
	}
	return false
}

// sweepQueue puts back what Redis has lost, and ends the turns of runs that are over.
func (m *monitor) sweepQueue(ctx context.Context) {
	holds := func(j *record.Job, run string) bool { return j.Run() == run && j.GetResult().Active() }
	active := func(run string) bool { return holds(m.Jobs.Peek(record.JobOf(run)), run) }
	over := func(run string) bool {
		j, err := m.Jobs.Find(ctx, record.JobOf(run))
		return err == nil && !holds(j, run) && !m.Fleet.Running(run)
	}
	if m.repair.EndTurns(ctx, active, over) != nil && m.Queue.Ping(ctx) != nil {
		return
	}
	var queued []*record.Job
	gathered := map[string]bool{}
	for _, seen := range m.Jobs.Select(anyJob) {
		switch facts := m.facts(seen.Job); {
		case time.Since(seen.Since) < overdue:
		case job.Due(seen.Job, facts) == job.Enqueue:
			queued = append(queued, seen.Job)
		case job.Due(seen.Job, facts) == job.Promote:
			m.advance(ctx, seen.Job, facts)
		case job.Due(seen.Job, facts) == job.Gather && !gathered[seen.Batch.Id]:
			gathered[seen.Batch.Id] = true
			m.advance(ctx, seen.Job, facts)
		}
	}
	m.warn(ctx, "restore the queue", "", m.repair.Restore(ctx, queued, m.AtOnce))
}

// stopCanceled is called with each new state of any job, and tells the worker to stop a canceled one.
func (m *monitor) stopCanceled(j *record.Job) {
	if j.CancelRequested && job.PhaseOf(j) == job.Running {
		m.stop(j.Run())
	}
}

func (m *monitor) stop(run string) {
	_ = m.Conn.Publish(work.Stop, []byte(run)) // sweepRuns repeats it
}

// sweepRuns stops the runs that workers have, though their jobs were canceled or have moved on.
func (m *monitor) sweepRuns(ctx context.Context) {
	for _, worker := range m.Fleet.Workers("") {
		for _, run := range worker.Running {
			wanted := func(j *record.Job) bool { return j.Run() == run && j.GetResult().Active() && !j.CancelRequested }
			if j, err := m.lookUp(ctx, record.JobOf(run), wanted); err == nil && !wanted(j) {
				m.stop(run)
			}
		}
	}
}

// saveReplayStart spares the next process that starts from reading the whole log.
func (m *monitor) saveReplayStart(ctx context.Context) {
	m.forgetIdleSessions()
	if first := m.Jobs.ReplayStart(); first != m.replayStart && m.Registry.AdvanceReplayStart(ctx, first) == nil {
		m.replayStart = first
	}
}

const (
	callerGone = "the program that sent it has exited"
	// callerPatience is how long a caller has to connect again, as it must after a server of NATS has gone.
	callerPatience = 2 * time.Second
	// runningPatience is callerPatience for a running job. It is longer, since canceling one by mistake loses its work.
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
	// A caller never answers this probe. If nobody listens, NATS says so before it acknowledges the flush.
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
			absent[seen.ID()] = since
			if time.Since(since) > runningPatience {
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
