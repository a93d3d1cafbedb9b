// Package monitor is where a run becomes an answer. It checks each run for
// harm, gives it a tier, keeps the gate, serves the verbs with which agents and
// reviewers follow a job, and puts right what a failure left undone.
//
// Any number of monitors may run. They share nothing but the event log, whose
// compare-and-set lets one of them win wherever two act on a job.
package monitor

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/airlock/airlock/internal/bus"
	"github.com/airlock/airlock/internal/node"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/monitor/internal/console"
)

const monitors = "monitors" // the queue group

type monitor struct {
	*node.Node
	group *node.Group

	mu       sync.Mutex
	sessions map[session]time.Time // when each last sent a job
	calls    map[string]int        // verbs in progress, by user

	// Only the periodic chores use these.
	taken    map[string]time.Time // runs whose task a worker took while the job stayed queued
	over     map[string]bool      // runs that still had their turn after they ended
	unserved map[string]time.Time // queued runs, and since when no worker could take them
	floor    uint64
}

// Start runs a monitor until stop is called. The console runs drills with drill.
func Start(ctx context.Context, n *node.Node, drill console.Drill) (stop func(), err error) {
	m := &monitor{Node: n, group: node.NewGroup(ctx), sessions: map[session]time.Time{}, calls: map[string]int{}}
	if err := m.start(drill); err != nil {
		m.group.Stop()
		return nil, fmt.Errorf("start the monitor: %w", err)
	}
	return m.group.Stop, nil
}

func (m *monitor) start(drill console.Drill) error {
	// Monitors answer logins too, so that agents can submit while no producer runs.
	stopLogins, err := m.Registry.ServeLogins(m.group.Context, m.Log)
	if err != nil {
		return err
	}
	m.group.OnStop(stopLogins)
	if err := m.Registry.RetainKeys(m.group.Context); err != nil {
		return err
	}
	m.group.OnStop(m.Jobs.Listen(m.onChange))
	if err := m.startWebhook(); err != nil {
		return err
	}
	if err := m.startAudit(); err != nil {
		return err
	}
	if err := m.startConsole(drill); err != nil {
		return err
	}
	m.group.Every(time.Second, m.sweepRuns)
	m.group.Every(time.Second, m.sweep)
	m.group.Every(time.Second, m.sweepStalled)
	m.group.Every(10*time.Second, m.saveFloor)
	if err := m.group.Subscribe(m.Bus.Core, bus.Report, monitors, m.onReport); err != nil {
		return err
	}
	return m.group.Subscribe(m.Bus.Front, protocol.Job+"*.*", monitors, m.onVerb)
}
