//go:build linux

package main

import (
	"errors"
	"testing"

	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/proto"

	"github.com/airlock/airlock/internal/bus"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/testkit/rig"
	"github.com/airlock/airlock/loadtest/internal/lab"
	pb "github.com/airlock/airlock/proto/airlock/v1"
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

func TestJobWhoseReportIsNeverTakenEnds(t *testing.T) {
	for name, c := range map[string]struct {
		expiry string
		refuse bool
	}{"no monitor": {"1s", false}, "a monitor that refuses it": {"1h", true}} {
		t.Run(name, func(t *testing.T) {
			s := start(t, lab.Shape{Settings: []string{"worker.report_expiry=" + c.expiry}})
			rig.Check(t, s.first(lab.Monitor).Stop(s.ctx))
			if c.refuse {
				_, err := s.Node.Bus.Core.Subscribe(bus.Report, func(m *nats.Msg) {
					_ = s.Node.Bus.Answer(s.ctx, m, &record.Report{}, func() (proto.Message, error) { return nil, errors.New("unreadable") })
				})
				rig.Check(t, err)
			}
			id := s.send("count", "")
			var job *record.Job
			rig.Eventually(t, "the job ends", func() bool {
				job, _ = s.Node.Jobs.Get(s.ctx, id)
				return job.GetResult().Final()
			})
			if job.Result.Error.GetCode() != pb.CodeReportFailed || s.file("count") != "<missing>" {
				t.Fatal(job.Result)
			}
		})
	}
}
