package monitor

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/airlock/airlock/internal/audit"
	"github.com/airlock/airlock/internal/routine"
)

// startAudit starts the writer and retention. It succeeds without ClickHouse.
func (m *monitor) startAudit() error {
	settings := m.Config.ClickHouse
	if settings.URL == "" {
		m.Log.Warn("clickhouse.url is not set, so this monitor writes no audit; events stay in the event log")
		return nil
	}
	if settings.ChainKey == "" {
		return errors.New("clickhouse.chain_key is not set; give every monitor the same secret, which seals the audit")
	}
	s, err := audit.Open(settings.URL, settings.ChainKey)
	if err != nil {
		return err
	}
	m.record = s
	writer := &audit.Writer{Store: s, JS: m.Bus.CoreJS, Log: m.Log, KeepOutput: m.Config.Audit.Output == "redacted"}
	tried := make(chan struct{})
	m.group.Go(func() {
		defer s.Close()
		writer.Run(m.group.Context, sync.OnceFunc(func() { close(tried) }))
	})
	select {
	case <-tried: // so that the tables are there by the time the monitor says it is ready
	case <-time.After(1500 * time.Millisecond):
	}
	m.group.Go(func() {
		// The first round comes early, for a stack that never stays up for an hour.
		period := min(time.Hour, max(m.Config.Retention.Jobs/4, time.Second))
		for wait := min(period, time.Minute); routine.Sleep(m.group.Context, wait); wait = period {
			m.retain(m.group.Context, s)
		}
	})
	return nil
}

// retain drops what the event log and the audit need no longer keep.
func (m *monitor) retain(ctx context.Context, s *audit.Store) {
	work, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	now, keep := time.Now(), m.Config.Retention
	err := errors.Join(m.Jobs.Trim(work, now.Add(-keep.Jobs), audit.ConsumerName), s.Expire(work, now.Add(-keep.Audit)))
	if err != nil && ctx.Err() == nil {
		m.Log.Warn("could not drop expired records yet", "error", err)
	}
}
