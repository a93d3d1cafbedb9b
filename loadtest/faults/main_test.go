//go:build linux

package main

import (
	"context"
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/airlock/airlock/internal/job"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/routine"
	"github.com/airlock/airlock/internal/testkit/rig"
	"github.com/airlock/airlock/loadtest/internal/lab"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func TestMain(m *testing.M) {
	lab.Enter()
	_ = flag.Set("test.parallel", "100") // a flag on the command line still wins
	os.Exit(m.Run())
}

// sites bounds the clusters that run beside the fault run. Their tests mostly
// wait for a silence to be noticed, so there can be more than cores. Go's own
// bound would do, but it could leave the fault run, the longest, for last.
var sites = make(chan struct{}, 4)

const (
	namespaceLane = "isolation: trust_classifier"
	autoApproved  = "approvals: {medium: auto, high: auto}"
)

// site is a test's own cluster, with an agent whose changes need no reviewer.
type site struct {
	*lab.Cluster
	t     *testing.T
	ctx   context.Context
	agent *lab.Agent
}

// start starts a cluster with at least one of each process, ClickHouse aside.
func start(t *testing.T, shape lab.Shape) *site {
	t.Helper()
	t.Parallel()
	sites <- struct{}{}
	t.Cleanup(func() { <-sites })
	ctx, cancel := context.WithTimeout(context.Background(), 3*rig.Patience)
	t.Cleanup(cancel)
	shape.NATS, shape.Producers, shape.Workers, shape.Monitors = max(shape.NATS, 1), max(shape.Producers, 1), max(shape.Workers, 1), max(shape.Monitors, 1)
	shape.Settings = append([]string{"worker.drain=1s"}, shape.Settings...)
	c, err := lab.Start(ctx, shape)
	rig.Check(t, err)
	t.Cleanup(func() {
		for _, p := range c.Processes {
			if t.Failed() {
				t.Logf("%s:\n%s", p.Name, p.Tail())
			}
		}
		rig.Check(t, c.Close())
	})
	s := &site{Cluster: c, t: t, ctx: ctx}
	s.agent, err = c.Agent(ctx, "bot", namespaceLane, autoApproved)
	rig.Check(t, err)
	t.Cleanup(s.agent.Close)
	return s
}

func (s *site) first(kind string) *lab.Process { return s.Of(kind)[0] }

// accept sends a request, which has a key, until it is a job.
func (s *site) accept(request *pb.Request) (r *pb.Result) {
	s.t.Helper()
	rig.Eventually(s.t, "the job is accepted", func() bool {
		r, _ = s.agent.Run(s.ctx, request)
		return r.GetId() != ""
	})
	return r
}

// send starts a job that appends a line to the file named key, and then runs more.
func (s *site) send(key, more string) (id string) {
	s.t.Helper()
	return s.accept(&pb.Request{Command: "echo once >> " + key + "; " + more, IdempotencyKey: key, Wait: "0s"}).Id
}

// end waits for a job to be final.
func (s *site) end(id string) *pb.Result {
	s.t.Helper()
	r, err := s.agent.Wait(s.ctx, id, rig.Patience)
	rig.Check(s.t, err)
	return r
}

func (s *site) file(key string) string { return rig.Read(filepath.Join(s.agent.Workspace, key)) }

func (s *site) appliedOnce(id, key string) {
	s.t.Helper()
	rig.Want(s.t, s.end(id), pb.StatusCompleted, pb.ChangeApplied)
	if got := s.file(key); got != "once\n" {
		s.t.Fatalf("%s holds %q", key, got)
	}
}

// running waits until a live worker runs the job, in that attempt or a later one.
func (s *site) running(id string, attempt uint32) (j *record.Job, worker *lab.Process) {
	s.t.Helper()
	rig.Eventually(s.t, "a worker runs the job", func() bool {
		if j, _ = s.Node.Jobs.Get(s.ctx, id); job.PhaseOf(j) != job.Running || j.Attempt < attempt {
			return false
		}
		workers := s.Of(lab.Worker)
		at := slices.IndexFunc(workers, func(p *lab.Process) bool { return p.Alive() && p.WorkerID() == j.Worker })
		if at >= 0 {
			worker = workers[at]
		}
		return at >= 0
	})
	return j, worker
}

// operator runs the CLI, and returns what it printed.
func (s *site) operator(args ...string) string {
	s.t.Helper()
	var stderr strings.Builder
	cmd := s.Command(s.ctx, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		s.t.Fatalf("airlock %q: %v\n%s", args, err, &stderr)
	}
	return string(out)
}

// answers sends a request until the reply is the one wanted.
func (s *site) answers(what string, request *pb.Request, wanted func(*pb.Result) bool) {
	s.t.Helper()
	rig.Eventually(s.t, what, func() bool {
		r, err := s.agent.Run(s.ctx, request)
		return err == nil && wanted(r) || !routine.Sleep(s.ctx, 100*time.Millisecond)
	})
	rig.Check(s.t, s.ctx.Err())
}
