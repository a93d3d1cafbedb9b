package monitor

import (
	"context"
	"time"

	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/monitor/internal/gate"
)

// sweepStalled expires the jobs that have been queued for too long. The time
// without a worker is counted by this monitor alone, so that a stack which starts
// again gives its workers time to come.
func (m *monitor) sweepStalled(ctx context.Context) {
	settings, now := m.Config.Producer, time.Now()
	unserved := map[string]time.Time{}
	for _, seen := range m.Jobs.Select((*record.Job).Queued) {
		wait := gate.Wait{Expiry: settings.QueueExpiry, UnservedExpiry: settings.UnservedExpiry, Now: now}
		if m.Bus.Core.IsConnected() && m.Fleet.Unserved(seen.Job) != "" {
			since, known := m.unserved[seen.Run()]
			if !known {
				since = now
			}
			unserved[seen.Run()], wait.Unserved = since, now.Sub(since)
		}
		if gate.Stalled(seen.Job, wait) == nil {
			continue
		}
		m.amend(ctx, seen.ID(), func(job *record.Job, _ *record.Event) bool {
			return job.Run() == seen.Run() && gate.ExpireQueued(job, wait)
		})
		if m.Jobs.Peek(seen.ID()) == nil {
			m.warn(ctx, "withdraw an expired job", seen.ID(), m.Queue.Withdraw(ctx, seen.Job))
		}
	}
	m.unserved = unserved
}
