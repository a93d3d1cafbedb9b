// Package monitor is where a run becomes an answer. It checks each run for
// harm, gives it a tier, keeps the gate, serves the verbs with which agents and
// reviewers follow a job, and puts right what a failure left undone.
//
// Any number of monitors may run. They share nothing but the event log, whose
// compare-and-set lets one of them win wherever two act on a job.
package monitor

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/airlock/airlock/internal/audit"
	"github.com/airlock/airlock/internal/bus"
	"github.com/airlock/airlock/internal/job"
	"github.com/airlock/airlock/internal/memo"
	"github.com/airlock/airlock/internal/node"
	"github.com/airlock/airlock/internal/otlp"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/queue"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/routine"
	"github.com/airlock/airlock/monitor/internal/console"
)

const monitors = "monitors" // the queue group

type monitor struct {
	*node.Node
	group *routine.Group
	// record is the audit, or nil without one.
	record *audit.Store

	mu       sync.Mutex
	sessions map[session]time.Time // when each last sent a job
	calls    map[string]int        // verbs in progress, by user

	watchers memo.Map[string, time.Time]    // when a reviewer last watched each agent
	reading  memo.Map[[3]string, time.Time] // when the reading of each file was put on record

	// Only the periodic chores use these.
	repair      queue.Repair
	unserved    map[string]time.Time // queued runs, and since when no worker could take them
	absent      map[string]time.Time // attached jobs, and since when their callers have been away
	replayStart uint64
}

// Start runs a monitor until stop is called. The console runs drills with drill.
func Start(ctx context.Context, n *node.Node, drill console.Drill) (stop func(), err error) {
	m := &monitor{Node: n, group: routine.NewGroup(ctx), sessions: map[session]time.Time{}, calls: map[string]int{}}
	m.repair.Queue = n.Queue
	m.group.OnStop(m.Jobs.Listen(m.followChain))
	m.group.OnStop(m.Jobs.Listen(m.stopCanceled))
	for _, step := range []func() error{
		// Monitors answer logins too, so that agents can submit while no producer runs.
		func() error { return m.Registry.ServeLogins(m.group, m.Log) },
		func() error { return m.Registry.RetainKeys(m.group.Context) },
		m.startWebhook,
		m.startAudit,
		func() error { return otlp.Start(m.group, m.Bus.CoreJS, m.Config.OTLP, m.Log) },
		func() error { return m.startConsole(drill) },
		m.startWork,
	} {
		if err := step(); err != nil {
			m.group.Stop()
			return nil, fmt.Errorf("start the monitor: %w", err)
		}
	}
	return m.group.Stop, nil
}

// startWork starts the chores, and then answers workers and users.
func (m *monitor) startWork() error {
	m.startDesktop()
	m.group.Every(time.Second, m.sweepRuns)
	m.group.Every(time.Second, m.sweepJobs)
	m.group.Every(time.Second, m.sweepQueue)
	m.group.Every(time.Second, m.sweepUnwanted)
	m.group.Every(10*time.Second, m.saveReplayStart)
	return errors.Join(
		bus.Subscribe(m.group, m.Bus.Core, watchingSubject, "", func(msg *nats.Msg) { m.noteWatcher(string(msg.Data)) }),
		m.serveWorkers(),
		bus.Serve(m.group, m.Bus.Core, bus.Retry, monitors, m.Log, bus.Answer("_INBOX", m.retry)),
		bus.Subscribe(m.group, m.Bus.Front, protocol.Job+"*.*", monitors, m.onVerb),
	)
}

// onHeld calls tell now, whenever a job is held, and each second in between.
func (m *monitor) onHeld(tell func(context.Context)) {
	held := make(chan struct{}, 1)
	m.group.OnStop(m.Jobs.Listen(func(j *record.Job) {
		if job.PhaseOf(j) == job.Held {
			routine.Wake(held)
		}
	}))
	m.group.Go(func() {
		for ctx := m.group.Context; ctx.Err() == nil; {
			tell(ctx)
			select {
			case <-held:
			case <-time.After(time.Second):
			case <-ctx.Done():
			}
		}
	})
}
