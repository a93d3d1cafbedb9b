//go:build linux

package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/airlock/airlock/internal/registry"
	"github.com/airlock/airlock/internal/runtimes"
	"github.com/airlock/airlock/internal/testkit/rig"
	"github.com/airlock/airlock/loadtest/internal/faults"
	"github.com/airlock/airlock/loadtest/internal/lab"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func TestSubmissionWaitsForAProducerAndRunsOnceHoweverLong(t *testing.T) {
	s := start(t, lab.Shape{})
	producer := s.first(lab.Producer)
	rig.Check(t, producer.Stop(s.ctx))
	late, err := s.Agent(s.ctx, "late", namespaceLane, autoApproved) // a monitor answers its login
	rig.Check(t, err)
	defer late.Close()
	s.agent = late
	ids := make(chan string, 16)
	_, err = late.Results("late", func(r *pb.Result) { ids <- r.Id })
	rig.Check(t, err)
	// It outlasts every timer after which NATS, the queue or a monitor would hand work out again.
	request := &pb.Request{Command: "echo once >> count; sleep 45", IdempotencyKey: "count", Wait: "0s"}
	if r, err := late.Run(s.ctx, request); err == nil {
		t.Fatalf("with no producer, run gave %v", r)
	}
	rig.Check(t, late.Submit(s.ctx, request))
	rig.Check(t, producer.Start(s.ctx))
	var id string
	select {
	case id = <-ids:
	case <-s.ctx.Done():
		t.Fatal("the submission never became a job")
	}
	s.running(id, 1)
	rig.Check(t, late.Submit(s.ctx, request))
	if again := s.accept(request).Id; again != id {
		t.Errorf("the key of job %s made job %s", id, again)
	}
	s.appliedOnce(id, "count")
	if job, err := s.Node.Jobs.Get(s.ctx, id); job.GetAttempt() != 1 || s.accept(request).Id != id {
		t.Errorf("it ran again: %v, %v", job, err)
	}
}

func TestUsersPoliciesModelsAndKeysReachEveryProducer(t *testing.T) {
	s := start(t, lab.Shape{Producers: 2})
	build := exec.Command("go", "run", "./classifier/internal/allsafe")
	build.Dir, build.Stderr = runtimes.SourceDir(), os.Stderr
	model, err := build.Output()
	rig.Check(t, err)
	file := filepath.Join(t.TempDir(), "all-safe.onnx")
	rig.Write(t, file, string(model))
	shipped := s.accept(&pb.Request{Command: "true", IdempotencyKey: "shipped"}).Verdict.Model
	id := s.send("count", "")
	s.appliedOnce(id, "count")

	s.operator("model", "load", file)
	rig.Check(t, s.SetPolicy(s.ctx, s.agent, namespaceLane, "rules: [{match: 'echo forbidden', deny: true}]"))
	// Each in turn is the only producer: first one that was running at the time, then one that started later.
	producers := s.Of(lab.Producer)
	for i, alone := range []*lab.Process{producers[0], producers[1]} {
		if !alone.Alive() {
			rig.Check(t, alone.Start(s.ctx))
		}
		rig.Check(t, producers[1-i].Stop(s.ctx))
		r := s.accept(&pb.Request{Command: "echo forbidden"})
		if r.Error.GetCode() != pb.CodePolicyDenied || r.Verdict.Model == shipped {
			t.Errorf("%s has the old policy or model: %v", alone.Name, r)
		}
		if again := s.send("count", ""); again != id {
			t.Errorf("%s made job %s for the key of job %s", alone.Name, again, id)
		}
	}
	s.appliedOnce(id, "count")
}

func TestHostThatFallsSilentStopsGettingRequests(t *testing.T) {
	s := start(t, lab.Shape{Producers: 2, Monitors: 2})
	rig.Check(t, s.first(lab.Producer).Cut())
	rig.Check(t, s.first(lab.Monitor).Cut())
	// While NATS counts on both of each, three requests in four lose their way.
	const enough = 12
	inARow := 0
	rig.Eventually(t, "every request is answered", func() bool {
		ctx, cancel := context.WithTimeout(s.ctx, 4*time.Second)
		defer cancel()
		if r, _ := s.agent.Run(ctx, &pb.Request{Command: "true"}); r.GetStatus() != pb.StatusCompleted {
			inARow = -1
		}
		inARow++
		return inARow == enough
	})
}

func TestOpenJobsAreQueuedAgainAfterRedisLosesItsData(t *testing.T) {
	s := start(t, lab.Shape{})
	worker, redis := s.first(lab.Worker), s.first(lab.Redis)
	rig.Check(t, worker.Stop(s.ctx))
	ids := map[string]string{}
	for i := range 10 { // more than the agent has turns, so that some wait in its line
		key := fmt.Sprint("count", i)
		ids[key] = s.send(key, "")
	}
	redis.Kill()
	if r, err := s.agent.Run(s.ctx, &pb.Request{Command: "true"}); r.GetId() != "" || r.GetError().GetCode() != pb.CodeUnavailable {
		t.Fatalf("without Redis: %v, %v", r, err)
	}
	rig.Check(t, redis.Wipe())
	rig.Check(t, redis.Start(s.ctx))
	rig.Check(t, worker.Start(s.ctx))
	for key, id := range ids {
		s.appliedOnce(id, key)
	}
}

func TestWorkGoesOnWithoutClickHouseAndTheAuditCatchesUp(t *testing.T) {
	s := start(t, lab.Shape{ClickHouse: true, Monitors: 2})
	s.appliedOnce(s.send("before", ""), "before")
	s.first(lab.ClickHouse).Kill()
	s.appliedOnce(s.send("during", ""), "during")
	monitor := s.first(lab.Monitor)
	rig.Check(t, monitor.Stop(s.ctx))
	rig.Check(t, monitor.Start(s.ctx))
	s.appliedOnce(s.send("restarted", ""), "restarted")

	rig.Check(t, s.first(lab.ClickHouse).Start(s.ctx))
	verification, err := s.Audited(s.ctx)
	rig.Check(t, err)
	rows, err := lab.Query[faults.Row](s.ctx, s.Cluster, "SELECT idempotency_key FROM jobs WHERE change_status = 'applied' ORDER BY 1", nil)
	if err != nil || !verification.OK || len(rows) != 3 || rows[0].Key != "before" || rows[1].Key != "during" || rows[2].Key != "restarted" {
		t.Fatalf("%v, %+v, %v", rows, verification, err)
	}
}

// refusedThenServed checks that nothing is taken or applied between a failure and its repair.
func (s *site) refusedThenServed(fail, repair func()) {
	t := s.t
	reviewer, err := s.User(s.ctx, "reviewer", registry.Reviewer)
	rig.Check(t, err)
	defer reviewer.Close()
	rig.Check(t, s.SetPolicy(s.ctx, s.agent, namespaceLane, ""))
	held, err := s.agent.Settle(s.ctx, s.send("held", ""), rig.Patience)
	rig.Check(t, err)
	rig.Want(t, held, pb.StatusAwaitingApproval, pb.ChangeHeld)
	rig.Check(t, s.SetPolicy(s.ctx, s.agent, namespaceLane, autoApproved))

	fail()
	// It is larger than what is left of a block that the log has already.
	request := &pb.Request{Command: "echo once >> new", Stdin: strings.Repeat("x", 64<<10), IdempotencyKey: "new"}
	s.answers("new work is refused", request, func(r *pb.Result) bool {
		if r.Id != "" {
			t.Fatalf("it was accepted: %v", r)
		}
		return r.Error.GetCode() == pb.CodeUnavailable && r.Error.GetRetryAfter() > 0
	})
	if r, err := reviewer.Approve(s.ctx, held.Id, "", ""); err == nil {
		t.Fatalf("an approval was taken: %v", r)
	}
	if s.file("held") != "<missing>" || s.file("new") != "<missing>" {
		t.Fatal("the workspace changed without a record")
	}

	repair()
	s.appliedOnce(s.accept(request).Id, "new")
	rig.Eventually(t, "the held job is approved", func() bool {
		_, _ = reviewer.Approve(s.ctx, held.Id, "", "") // the file shows whether it arrived
		return s.file("held") != "<missing>"
	})
	s.appliedOnce(held.Id, "held")
}

func TestWorkIsRefusedWhileTheEventLogsDiskIsFull(t *testing.T) {
	s := start(t, lab.Shape{})
	s.refusedThenServed(func() { rig.Check(t, s.Store.Fill()) }, func() {
		s.first(lab.NATS).Kill()
		rig.Check(t, s.Store.Free())
		rig.Check(t, s.first(lab.NATS).Start(s.ctx))
	})
}

func TestWorkIsRefusedWhileNATSHasNoMajority(t *testing.T) {
	// The clients stay on the server that is left, since no login can be checked without a majority.
	s := start(t, lab.Shape{NATS: 3, Pinned: true})
	lost := s.Of(lab.NATS)[1:]
	s.refusedThenServed(func() {
		lost[0].Kill()
		lost[1].Kill()
	}, func() {
		rig.Check(t, lost[0].Start(s.ctx))
		rig.Check(t, lost[1].Start(s.ctx))
	})
}
