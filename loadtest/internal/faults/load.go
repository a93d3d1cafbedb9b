//go:build linux

package faults

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/airlock/airlock/internal/registry"
	"github.com/airlock/airlock/internal/routine"
	"github.com/airlock/airlock/internal/script"
	"github.com/airlock/airlock/loadtest/internal/lab"
	"github.com/airlock/airlock/producer/client"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

const (
	// turn is how long a request asks Airlock to wait, and patience how long its client does.
	turn     = 2 * time.Second
	patience = turn + 2*time.Second
)

// agents have these shares of the jobs, in per cent.
var agents = []struct {
	name, isolation string
	reviewed        bool
	share           int
}{
	{"auto-1", "trust_classifier", false, 35},
	{"auto-2", "trust_classifier", false, 35},
	{"reviewed", "trust_classifier", true, 25},
	{"gvisor", "gvisor", false, 5},
}

// job is what the seed decides about one job, and what became of it.
type job struct {
	submit, repeat, slow bool

	mu sync.Mutex
	Story
}

func planJobs(random *rand.Rand, n int) []*job {
	jobs := make([]*job, n)
	for i := range jobs {
		j := &job{submit: random.IntN(4) == 0, repeat: random.IntN(10) == 0, slow: random.IntN(10) == 0}
		j.Key, j.Review = fmt.Sprintf("job%05d", i), Auto
		draw := random.IntN(100)
		for _, a := range agents {
			draw -= a.share
			if draw < 0 {
				j.Agent = a.name
				if a.reviewed {
					j.Review = []string{Approve, Approve, Reject}[random.IntN(3)]
				}
				break
			}
		}
		jobs[i] = j
	}
	return jobs
}

func (j *job) request() *pb.Request {
	command := fmt.Sprintf("echo %s >> ledger/%[1]s; echo %[1]s >> copy/%[1]s", j.Key)
	if j.slow {
		command += "; sleep 0.5"
	}
	return &pb.Request{Command: command, IdempotencyKey: j.Key, Wait: turn.String()}
}

// hear records the id and the outcome of a result that a client received.
func (j *job) hear(r *pb.Result) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.Accepted = true
	if !slices.Contains(j.IDs, r.Id) {
		j.IDs = append(j.IDs, r.Id)
	}
	if end := (Outcome{r.Status, r.ChangeStatus}); r.Final() && !slices.Contains(j.Finals, end) {
		j.Finals = append(j.Finals, end)
	}
}

func (j *job) change(f func()) {
	j.mu.Lock()
	defer j.mu.Unlock()
	f()
}

func (j *job) story() (s Story) {
	j.change(func() { s = j.Story })
	return s
}

// load is the clients of a run.
type load struct {
	cluster  *lab.Cluster
	jobs     []*job
	agents   map[string]*lab.Agent
	reviewer *client.Client
	root     string // of the workspaces

	finished, retries, disowned atomic.Int64
}

func newLoad(ctx context.Context, c *lab.Cluster, jobs []*job) *load {
	l := &load{cluster: c, jobs: jobs, agents: map[string]*lab.Agent{}}
	byKey := map[string]*job{}
	for _, j := range jobs {
		byKey[j.Key] = j
	}
	for _, spec := range agents {
		gate := "auto"
		if spec.reviewed {
			gate = "one"
		}
		a := script.Must(c.Agent(ctx, spec.name, "isolation: "+spec.isolation, "approvals: {medium: "+gate+"}"))
		l.agents[spec.name], l.root = a, filepath.Dir(a.Workspace)
		script.Must(a.Results(spec.name, func(r *pb.Result) {
			if j := byKey[r.GetIdempotencyKey()]; j != nil {
				j.hear(r)
			}
		}))
		script.Check(os.Mkdir(filepath.Join(a.Workspace, "ledger"), 0o755))
		script.Check(os.Mkdir(filepath.Join(a.Workspace, "copy"), 0o755))
	}
	l.reviewer = script.Must(c.User(ctx, "reviewer", registry.Reviewer))
	return l
}

// try repeats a request until it is answered or ctx ends.
func (l *load) try(ctx context.Context, request func(context.Context) bool) {
	for {
		attempt, cancel := context.WithTimeout(ctx, patience)
		answered := request(attempt)
		cancel()
		if answered {
			return
		}
		l.retries.Add(1)
		if !routine.Sleep(ctx, 250*time.Millisecond) {
			return
		}
	}
}

// send returns once the job is accepted, with its result if the reply has one.
func (l *load) send(ctx context.Context, j *job, submit bool) (r *pb.Result) {
	a := l.agents[j.Agent]
	l.try(ctx, func(ctx context.Context) bool {
		if submit {
			err := a.Submit(ctx, j.request())
			j.change(func() { j.Accepted = j.Accepted || err == nil })
			return err == nil
		}
		reply, err := a.Run(ctx, j.request())
		if err != nil || reply.Id == "" {
			return false
		}
		r = reply
		j.hear(r)
		return true
	})
	return r
}

// drive sees a job to its end. Once accepted it is never sent again, unless the
// plan says so, because that would hide its loss.
func (l *load) drive(ctx context.Context, j *job) {
	var repeating sync.WaitGroup
	defer repeating.Wait()
	if j.repeat {
		repeating.Go(func() { l.send(ctx, j, false) })
	}
	r := l.send(ctx, j, j.submit)
	id := l.identify(ctx, j)
	for ctx.Err() == nil && (r == nil || !r.Final()) {
		if r.GetStatus() == pb.StatusAwaitingApproval {
			l.decide(ctx, j, r)
		}
		l.try(ctx, func(ctx context.Context) bool {
			reply, err := l.agents[j.Agent].Settle(ctx, id, turn)
			if refusal, ok := errors.AsType[*pb.Error](err); ok && refusal.Code == pb.CodeNotFound {
				l.disowned.Add(1)
			}
			if err == nil {
				r = reply
				j.hear(r)
			}
			return err == nil
		})
	}
	if j.repeat {
		l.send(ctx, j, false)
	}
	if ctx.Err() == nil {
		l.finished.Add(1)
	}
}

// identify waits for the job's id. That of a submission is announced; a client
// that was away at the time finds it in the audit.
func (l *load) identify(ctx context.Context, j *job) string {
	const tick, ticksToAsk = 20 * time.Millisecond, 250
	for ticks := 1; ; ticks++ {
		if ids := j.story().IDs; len(ids) > 0 {
			return ids[0]
		}
		if ticks%ticksToAsk == 0 {
			ask, cancel := context.WithTimeout(ctx, patience)
			rows, _ := lab.Query[Row](ask, l.cluster, "SELECT id FROM jobs WHERE idempotency_key = {key:String}", map[string]string{"key": j.Key})
			cancel()
			if len(rows) > 0 {
				return rows[0].ID
			}
		}
		if !routine.Sleep(ctx, tick) {
			return ""
		}
	}
}

// decide sends the reviewer's decision once. The next read of the job shows whether it arrived.
func (l *load) decide(ctx context.Context, j *job, held *pb.Result) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	j.change(func() {
		_, err := os.Lstat(filepath.Join(l.root, j.files()[0]))
		j.Early = j.Early || err == nil && !j.Approved
		j.Approved = j.Review == Approve
	})
	var r *pb.Result
	var err error
	if j.Review == Approve {
		r, err = l.reviewer.Approve(ctx, held.Id, held.Approval.Digest, "")
	} else {
		r, err = l.reviewer.Reject(ctx, held.Id, "")
	}
	if err == nil {
		j.hear(r)
	} else {
		l.retries.Add(1)
		routine.Sleep(ctx, 250*time.Millisecond)
	}
}
