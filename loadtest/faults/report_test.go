//go:build linux

package main

import (
	"strings"
	"testing"

	"github.com/airlock/airlock/internal/testkit/rig"
	"github.com/airlock/airlock/loadtest/internal/lab"
)

func TestRunThatIsHandedBackIsPaidFor(t *testing.T) {
	s := start(t, lab.Shape{Settings: []string{"worker.drain=1ms", "prices.gib_second=1000", "prices.cpu_second=1000"}})
	l := s.latch(t)
	s.send("long", l.read())
	l.reached(t, 1)
	rig.Check(t, s.first(lab.Worker).Stop(s.ctx))
	if account, err := s.Node.Registry.Account(s.ctx, "bot"); account.Spent <= 0 {
		t.Fatalf("%+v, %v", account, err)
	}
}

func TestWorkerKeepsItsReportForABoundedTime(t *testing.T) {
	for expiry, attempts := range map[string]uint32{"1h": 1, "1s": 2} {
		t.Run(expiry, func(t *testing.T) {
			s := start(t, lab.Shape{Settings: []string{"worker.report_expiry=" + expiry}})
			l, monitor := s.latch(t), s.first(lab.Monitor)
			id := s.send("count", l.read())
			l.reached(t, 1)
			rig.Check(t, monitor.Stop(s.ctx))
			l.open()
			awaited := map[uint32]string{1: "no monitor has answered yet", 2: "gave up on a report"}[attempts]
			rig.Eventually(t, "the worker misses the monitor", func() bool { return strings.Contains(s.first(lab.Worker).Log(), awaited) })
			rig.Check(t, monitor.Start(s.ctx))
			s.appliedOnce(id, "count")
			if j, err := s.Node.Jobs.Get(s.ctx, id); j.GetAttempt() != attempts {
				t.Fatalf("%v, %v", j, err)
			}
		})
	}
}

func TestWriteToTheNetworkWaitsForAMonitor(t *testing.T) {
	s := start(t, lab.Shape{})
	l, monitor := s.latch(t), s.first(lab.Monitor)
	id := s.send("count", l.read()+" && "+l.write())
	l.reached(t, 1)
	rig.Check(t, monitor.Stop(s.ctx))
	l.open()
	rig.Eventually(t, "the worker misses the monitor", func() bool { return strings.Contains(s.first(lab.Worker).Log(), "no monitor has answered yet") })
	early := l.writes.Load()
	rig.Check(t, monitor.Start(s.ctx))
	s.appliedOnce(id, "count")
	if writes := l.writes.Load(); early != 0 || writes != 1 {
		t.Fatalf("%d writes before the monitor was back, and %d in all", early, writes)
	}
}
