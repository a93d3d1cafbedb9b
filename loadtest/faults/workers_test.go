//go:build linux

package main

import (
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/airlock/airlock/internal/job"
	"github.com/airlock/airlock/internal/testkit/rig"
	"github.com/airlock/airlock/internal/work"
	"github.com/airlock/airlock/loadtest/internal/lab"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func TestJobThatKeepsKillingWorkersIsADeadLetter(t *testing.T) {
	s := start(t, lab.Shape{ClickHouse: true})
	l := s.latch(t)
	id := s.send("count", l.read())
	for attempt := uint32(1); attempt <= 3; attempt++ {
		_, worker := s.running(id, attempt)
		worker.Kill()
		rig.Check(t, worker.Start(s.ctx))
	}
	if r := s.end(id); r.Status != pb.StatusFailed || r.Error.GetCode() != pb.CodeDeadLetter || s.file("count") != "<missing>" {
		t.Fatalf("%v", r)
	}
	rig.Eventually(t, "it is listed", func() bool { return strings.Contains(s.operator("dead", "list"), id) })
	l.open()
	s.operator("dead", "retry", id)
	s.appliedOnce(id, "count")
	rig.Eventually(t, "it is no longer listed", func() bool { return !strings.Contains(s.operator("dead", "list"), id) })
}

func TestDeadWorkersJobRunsAgainUnlessItWroteToTheNetwork(t *testing.T) {
	s := start(t, lab.Shape{})
	l := s.latch(t)
	reader, writer := s.send("read", l.read()), s.send("written", l.write())
	l.reached(t, 2)
	j, worker := s.running(reader, 1)
	spare, err := s.Add(lab.Worker)
	rig.Check(t, err)
	rig.Check(t, spare.Start(s.ctx))
	worker.Kill()
	killed := time.Now()
	again, _ := s.running(reader, j.Attempt+1)
	t.Logf("it ran again %s after its worker was killed", again.StartedAt.AsTime().Sub(killed).Round(time.Millisecond))
	l.open()
	s.appliedOnce(reader, "read")

	r := rig.Want(t, s.end(writer), pb.StatusInterrupted, pb.ChangeNone)
	if r.Error.GetCode() != pb.CodeWorkerLost || l.writes.Load() != 1 || s.file("written") != "<missing>" {
		t.Fatalf("after %d writes: %v", l.writes.Load(), r)
	}
	if !strings.Contains(s.first(lab.Monitor).Log(), `"job":"`+writer+`"`) {
		t.Error("the monitor's log does not name the job")
	}
}

func TestWorkerThatComesBackCannotApplyItsStaleRun(t *testing.T) {
	s := start(t, lab.Shape{Workers: 2})
	l := s.latch(t)
	id := s.send("count", l.read())
	l.reached(t, 1)
	j, worker := s.running(id, 1)
	rig.Check(t, worker.Cut())
	s.running(id, j.Attempt+1)
	l.open()
	s.appliedOnce(id, "count")
	rig.Check(t, worker.Join())
	rig.Eventually(t, "the worker is back, and has let go of its run", func() bool {
		return slices.ContainsFunc(s.Node.Fleet.Workers(""), func(n *work.Node) bool { return n.Id == j.Worker && len(n.Running) == 0 })
	})
	s.appliedOnce(id, "count")
}

func TestWorkerDrainsOnSIGTERM(t *testing.T) {
	s := start(t, lab.Shape{Settings: []string{"worker.drain=5m", "worker.capacity=7"}})
	l, worker := s.latch(t), s.first(lab.Worker)
	running := s.send("running", l.read())
	l.reached(t, 1)
	worker.Signal(syscall.SIGTERM)
	rig.Eventually(t, "the worker announces itself as draining", func() bool {
		return slices.ContainsFunc(s.Node.Fleet.Workers("default"), func(n *work.Node) bool { return n.Draining && n.Capacity == 7 && len(n.Lanes) == 2 })
	})
	later := s.send("later", "")
	l.open()
	rig.Check(t, worker.Wait(s.ctx))
	s.appliedOnce(running, "running")
	if r, err := s.agent.Show(s.ctx, later); r.GetStatus() != pb.StatusQueued {
		t.Fatalf("a draining worker took a new job: %v, %v", r, err)
	}

	// What outlasts the drain is handed back, and does not count as a crash.
	worker.Settings = []string{"worker.drain=1ms"}
	rig.Check(t, worker.Start(s.ctx))
	s.appliedOnce(later, "later")
	l = s.latch(t)
	long := s.send("long", l.read())
	l.reached(t, 1)
	rig.Check(t, worker.Stop(s.ctx))
	if j, err := s.Node.Jobs.Get(s.ctx, long); job.PhaseOf(j) != job.Queued || j.Crashes != 0 {
		t.Fatalf("%v, %v", j, err)
	}
	l.open()
	rig.Check(t, worker.Start(s.ctx))
	s.appliedOnce(long, "long")
}

func TestJobThatNoWorkerCanServeSaysSoAndWaits(t *testing.T) {
	s := start(t, lab.Shape{})
	rig.Check(t, s.SetPolicy(s.ctx, s.agent, namespaceLane, autoApproved+"\npool: far"))
	id := s.send("count", "")
	r, err := s.agent.Show(s.ctx, id)
	if r.GetStatus() != pb.StatusQueued || !strings.Contains(r.GetMessage(), `No worker in the pool "far"`) {
		t.Fatalf("%v, %v", r, err)
	}
	far, err := s.Add(lab.Worker)
	rig.Check(t, err)
	far.Settings = []string{"worker.pool=far"}
	rig.Check(t, far.Start(s.ctx))
	s.appliedOnce(id, "count")
	if j, err := s.Node.Jobs.Get(s.ctx, id); j.GetWorker() != far.WorkerID() {
		t.Fatalf("it ran outside its pool: %v, %v", j, err)
	}
}
