//go:build linux

package faults

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"sync"
	"time"

	"github.com/airlock/airlock/internal/routine"
	"github.com/airlock/airlock/internal/script"
	"github.com/airlock/airlock/loadtest/internal/lab"
)

const (
	// clients bounds the jobs in flight.
	clients = 48
	// recovery is how long the cluster may take over any one step before the run gives up.
	recovery = 3 * time.Minute
)

// Options describe a run. The seed fixes the jobs and the order of the faults, but not their timing.
type Options struct {
	Jobs int
	Seed uint64
	// Hold is how long each fault lasts.
	Hold time.Duration
	// Logs is a directory for the processes' logs, or "".
	Logs string
	// Progress gets a line for each fault.
	Progress io.Writer
}

// Run starts a cluster, sends the jobs through every fault, and checks the
// outcome. If ctx ends or the cluster does not recover, the report covers the
// jobs that were sent, and comes with an error. It needs [lab.Enter].
func Run(ctx context.Context, o Options) (_ *Report, err error) {
	defer script.Catch(&err)
	starting, cancel := context.WithTimeout(ctx, recovery)
	defer cancel()
	c := script.Must(lab.Start(starting, lab.Shape{
		NATS: 3, Producers: 2, Workers: 3, Monitors: 2, ClickHouse: true,
		DiskSize: 128<<20 + int64(o.Jobs)<<16, Logs: o.Logs, Settings: []string{"worker.drain=5s"},
	}))
	defer func() { err = errors.Join(err, c.Close()) }()
	random := rand.New(rand.NewPCG(o.Seed, 0))
	faults := planFaults(random)
	r := &run{Options: o, load: newLoad(starting, c, planJobs(random, o.Jobs)), began: time.Now(), slots: make(chan struct{}, clients)}
	var abandon context.CancelFunc
	r.driving, abandon = context.WithCancel(context.WithoutCancel(ctx))
	defer abandon()
	for i, f := range faults {
		if err = r.step(ctx, f, (i+1)*o.Jobs/len(faults)); err != nil {
			err = fmt.Errorf("stopped after %d of %d faults and %d of %d jobs: %w", len(r.steps), len(faults), r.sent, o.Jobs, err)
			break
		}
	}
	defer time.AfterFunc(recovery, abandon).Stop()
	r.inFlight.Wait()
	return r.conclude(context.WithoutCancel(ctx)), err
}

type run struct {
	Options
	*load
	began    time.Time
	driving  context.Context
	slots    chan struct{}
	inFlight sync.WaitGroup
	sent     int
	steps    []Step
}

// release starts the jobs up to an index, spread over at least the given time.
func (r *run) release(ctx context.Context, upTo int, over time.Duration) error {
	gap := over / time.Duration(max(upTo-r.sent, 1))
	for next := time.Now(); r.sent < upTo; r.sent++ {
		select {
		case r.slots <- struct{}{}:
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(recovery):
			return fmt.Errorf("no job has ended for %s", recovery)
		}
		j := r.jobs[r.sent]
		r.inFlight.Go(func() {
			r.drive(r.driving, j)
			<-r.slots
		})
		next = next.Add(gap)
		routine.Sleep(ctx, time.Until(next))
	}
	return nil
}

// step sends the jobs up to an index, and has the fault strike once a third of them are on their way.
func (r *run) step(ctx context.Context, f fault, upTo int) (err error) {
	defer script.Catch(&err)
	c := r.cluster
	waiting, cancel := context.WithTimeout(ctx, recovery)
	defer cancel()
	leader := c.Replicated(waiting)
	script.Check(r.release(ctx, r.sent+(upTo-r.sent)/3, 0))
	p, lasts := f.target(c, leader), f.lasts(r.Hold)
	step, finished := Step{Fault: f.action + " " + p.Name, At: time.Since(r.began).Seconds(), InFlight: len(r.slots)}, r.finished.Load()
	heal := script.Must(f.strike(c, p))
	released := make(chan error)
	go func() { released <- r.release(ctx, upTo, lasts) }()
	routine.Sleep(ctx, lasts)
	step.Ended = r.finished.Load() - finished
	healing, cancel := context.WithTimeout(context.WithoutCancel(ctx), recovery)
	defer cancel()
	script.Check(errors.Join(heal(healing), <-released))
	for _, p := range c.Processes {
		if !p.Alive() {
			return fmt.Errorf("%s died by itself; its log ends with:\n%s", p.Name, p.Tail())
		}
	}
	r.steps = append(r.steps, step)
	_, _ = fmt.Fprintf(r.Progress, "%5.0f s  %-38s %2d jobs in flight, %4d ended during its %s; %d ended so far\n",
		step.At, step.Fault, step.InFlight, step.Ended, lasts, r.finished.Load())
	return nil
}

// conclude collects the evidence and checks it.
func (r *run) conclude(ctx context.Context) *Report {
	report := &Report{Seed: r.Seed, Seconds: time.Since(r.began).Seconds(), Steps: r.steps, Retries: r.retries.Load(), NotFound: r.disowned.Load()}
	ctx, cancel := context.WithTimeout(ctx, recovery)
	defer cancel()
	verification := script.Must(r.cluster.Audited(ctx))
	e := Evidence{Files: map[string]string{}}
	for _, j := range r.jobs[:r.sent] {
		e.Stories = append(e.Stories, j.story())
	}
	const columns = "id, idempotency_key, status, change_status, error_code, message, lane, attempt"
	e.Rows = script.Must(lab.Query[Row](ctx, r.cluster, "SELECT "+columns+" FROM jobs", nil))
	e.Decisions = script.Must(lab.Query[Decision](ctx, r.cluster, "SELECT job_id, decision FROM approvals", nil))
	workspaces := os.DirFS(r.root)
	script.Check(fs.WalkDir(workspaces, ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			e.Files[path] = string(script.Must(fs.ReadFile(workspaces, path)))
		}
		return err
	}))
	report.sum(e)
	report.Events = verification.Events
	for _, problem := range verification.Problems {
		report.Violations = append(report.Violations, Violation{"audit " + problem.Kind, problem.JobID, problem.Detail})
	}
	return report
}
