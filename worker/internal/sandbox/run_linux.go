package sandbox

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/airlock/airlock/internal/routine"
	"github.com/airlock/airlock/worker/internal/wire"
)

const (
	tickInterval = 100 * time.Millisecond
	// killGrace is how long a guest has to end a job before its sandbox is killed.
	killGrace  = 5 * time.Second
	exitKilled = 128 + 9
)

// errNotStarted wraps a sandbox's failure before the command ran, which makes it safe to try another.
type errNotStarted struct{ error }

// Run runs a job to its end. Cancelling ctx, or closing the manager, ends the job
// and is not an error. After an error there is nothing to release; it is a
// *CwdError, or wraps ErrBadJob, ErrUnavailable or ErrClosed, if the command has not run.
func (m *Manager) Run(ctx context.Context, spec Spec, job Job) (Outcome, error) {
	if err := spec.check(); err != nil {
		return Outcome{}, err
	}
	request, err := job.request(&spec)
	if err != nil {
		return Outcome{}, err
	}
	w, began := newSetup(spec, job.Deltas, job.Private), time.Now()
	for attempt := 0; ; attempt++ {
		b, plan, err := m.acquire(ctx, w, attempt > 0)
		if b == nil && err == nil {
			return Outcome{Lane: spec.Lane, ExitCode: exitKilled, Canceled: true}, nil
		} else if err != nil {
			return Outcome{}, err
		}
		r := &run{sandbox: b, job: &job, plan: plan, asked: began, stopTimeout: func() {}}
		outcome, err := r.do(ctx, request)
		outcome.Cold = b.bootedAt.After(began)
		if err == nil {
			outcome.release = m.releaser(b, w, r.finished && !r.lingered && outcome.Limit == "" && !outcome.Canceled)
			return outcome, nil
		}
		if r.finished {
			m.release(b, w, true)
			return Outcome{}, err
		}
		<-b.busy
		m.retire(b)
		if early, ok := errors.AsType[errNotStarted](err); ok {
			if attempt == 0 {
				continue
			}
			err = early.error
		}
		return Outcome{}, err
	}
}

// releaser also releases when the manager closes, so that a forgotten Outcome cannot hold Close up.
func (m *Manager) releaser(b *sandbox, w *setup, clean bool) func(bool) {
	var once sync.Once
	release := func(reusable bool) { once.Do(func() { m.release(b, w, reusable && clean) }) }
	stop := context.AfterFunc(m.ctx, func() { release(false) })
	return func(reusable bool) {
		stop()
		release(reusable)
	}
}

// acquire returns a started sandbox, held busy, and the plan for the job. It returns neither if ctx ends.
func (m *Manager) acquire(ctx context.Context, w *setup, fresh bool) (*sandbox, *plan, error) {
	if m.ctx.Err() != nil {
		return nil, nil, ErrClosed
	}
	plan, err := m.plan(w)
	for tries := 0; err == nil && ctx.Err() == nil; tries++ {
		b, isNew, errTake := m.take(w, plan, fresh)
		if errTake != nil {
			return nil, nil, errTake
		}
		select {
		case b.busy <- struct{}{}:
		case <-ctx.Done():
			m.retire(b)
			return nil, nil, nil
		}
		if b.bootErr == nil && b.jobs == 0 {
			// The runtime looked the paths up again while it started: they must still be the same.
			plan, err = m.plan(w)
		}
		switch {
		case err != nil:
		case m.ctx.Err() != nil:
			err = ErrClosed
		case b.bootErr == nil && b.serves(w, plan):
			return b, plan, nil
		case b.bootErr != nil && isNew:
			err = fmt.Errorf("%w in the %s lane: %w", ErrUnavailable, b.lane, b.bootErr)
		case tries == 3:
			err = fmt.Errorf("%w: the paths to mount keep changing; try again", ErrUnavailable)
		}
		fresh = true
		<-b.busy
		m.retire(b)
	}
	return nil, nil, err
}

// run is one job in one sandbox.
type run struct {
	*sandbox
	job   *Job
	plan  *plan
	asked time.Time
	// stopTimeout lifts Job.Timeout.
	stopTimeout func()
	lingered    bool
	finished    bool // the guest waits for a request, and nothing of this job is on its way to it

	mu       sync.Mutex // guards what follows
	outcome  Outcome
	ended    bool // the command has exited, or its sandbox has
	stopping *time.Timer
}

func (r *run) do(ctx context.Context, request *wire.Run) (Outcome, error) {
	r.outcome = Outcome{Lane: r.lane, LaneReason: r.plan.laneReason, ExitCode: exitKilled, Unenforced: r.manager.cgroups.Unenforced()}
	r.outcome.Shows = func(name string) bool { return r.plan.shows(r.spec.StateDir, name) }
	request.Linger = r.job.Linger != nil
	links := r.tunnel.startJob(r.job, request)
	defer links.end()
	leave := r.awaitSlot(ctx)
	defer leave()
	r.jobs++
	err := r.makeContainer(ctx, request)
	if ctx.Err() != nil {
		r.outcome.Canceled = true
		return r.outcome, nil
	}
	var written *writtenFiles
	if r.job.Written != nil {
		written = &writtenFiles{Written: r.job.Written, links: links, watcher: &r.watcher}
	}
	r.watcher.startJob(r.spec, r.job, r.plan, written, request.Direct != nil)
	defer r.watcher.startJob(nil, nil, nil, nil, false)
	if r.prepared = nil; err == nil {
		err = errors.Join(r.group.Reset(), r.control.SetReadDeadline(time.Now().Add(patience)), r.send(wire.Request{Run: request}))
	}
	if err != nil {
		return Outcome{}, r.notStarted(err)
	}
	stopCtx, stopManager := context.AfterFunc(ctx, r.cancel), context.AfterFunc(r.manager.ctx, r.cancel)

	var began time.Time
	stopSupervising := func() {}
	a := &answer{frames: r.frames, job: r.job, cwd: request.Cwd, roots: r.plan.collected, room: r.spec.upperRoom(), limit: r.stop, written: written}
	if request.Linger {
		a.lingers = func(exit wire.Exit) (bool, error) { return r.linger(a, exit, began) }
	}
	a.progress = func() { _ = r.control.SetReadDeadline(time.Now().Add(10 * patience)) }
	a.started = func() {
		began = time.Now()
		_ = r.control.SetReadDeadline(time.Time{})
		r.watcher.announce()
		stopSupervising = r.supervise(links)
		if r.job.OnStart != nil {
			r.job.OnStart(Running{Peer{jobLinks: links}, r})
		}
	}
	a.exited = func(exit wire.Exit) bool {
		stopSupervising()
		links.end()
		a.progress()
		return r.end(&exit, began)
	}
	err = a.read()
	stopSupervising()
	// A cancellation that has begun may yet reach the sandbox.
	ctxQuiet, managerQuiet := stopCtx(), stopManager()
	r.end(nil, began)
	if err != nil && !a.finished {
		r.kill()
	}
	dropped := r.watcher.flush(a.finished || err == nil)

	r.mu.Lock()
	outcome := r.outcome
	r.finished = a.finished && ctxQuiet && managerQuiet && r.stopping == nil && !r.tunnel.session.IsClosed()
	r.mu.Unlock()
	outcome.Dropped = dropped
	outcome.ShellState = parseState(a.state)
	caller, byCaller := errors.AsType[callerError](err)
	switch {
	case err == nil || outcome.Canceled:
	case began.IsZero() && errors.Is(err, ErrUnavailable):
		// The container may have been made while a directory was being replaced.
		return Outcome{}, errNotStarted(caller)
	case byCaller:
		return Outcome{}, caller.error
	case began.IsZero():
		return Outcome{}, r.notStarted(err)
	case outcome.Limit == "" || len(a.roots) < len(r.plan.collected):
		return Outcome{}, fmt.Errorf("the sandbox ended during the job: %w", r.explain(err))
	}
	return outcome, nil
}

// awaitSlot returns at once for an urgent job, and when ctx ends.
func (r *run) awaitSlot(ctx context.Context) (leave func()) {
	if !r.job.Urgent {
		leave = r.manager.enter(ctx, r.sandbox)
	}
	if leave == nil {
		return func() {}
	}
	if r.gvisor() {
		r.spin.note(r.manager.starts[r.lane].crowded())
	}
	return leave
}

// makeContainer makes the job's container if none is ready. That one has no parked shell,
// so a shell is started only if the command needs one.
func (r *run) makeContainer(ctx context.Context, request *wire.Run) error {
	ready := r.plan.sameContainer(r.prepared)
	if request.Direct = nil; !ready || !r.parked {
		request.Direct = request.PlainWords()
	}
	if ready || ctx.Err() != nil {
		return nil
	}
	defer context.AfterFunc(r.manager.ctx, r.kill)()
	err := r.prepare(ctx, r.plan, true)
	r.watcher.flush(false) // what a discarded shell did is not this job's
	return err
}

func (r *run) notStarted(err error) error {
	return errNotStarted{fmt.Errorf("%w: %w", ErrUnavailable, r.explain(err))}
}

// supervise watches the limits until stop is called. Nothing runs for a job that ends before the first tick.
func (r *run) supervise(links *jobLinks) (stop func()) {
	stopWatching := routine.Poll(5*time.Millisecond, r.checkReserve)
	if r.job.Timeout > 0 {
		timeout := time.AfterFunc(r.job.Timeout, func() { r.stop(LimitTimeout) })
		r.stopTimeout = func() { timeout.Stop() }
	}
	supervising, quit := context.WithCancel(context.Background())
	following := time.AfterFunc(tickInterval, func() { links.followPeers(supervising) })
	pause, cpu := tickInterval, time.Duration(0)
	stopTicking := routine.Poll(tickInterval, func() time.Duration {
		began := time.Now()
		usage, limit := r.measure()
		pause, cpu = r.nextTick(pause, usage.CPU-cpu), usage.CPU
		if limit == "" && r.job.Tick != nil {
			limit = r.job.Tick(usage)
		}
		if limit != "" {
			r.stop(limit)
		}
		return pause - time.Since(began)
	})
	return sync.OnceFunc(func() {
		stopWatching()
		r.stopTimeout()
		following.Stop()
		quit()
		stopTicking()
	})
}

func (r *run) measure() (usage Usage, limit string) {
	u, err := r.group.Usage()
	if err != nil {
		r.manager.config.Log.Warn("a job's usage could not be read", "sandbox", r.id, "error", err)
	}
	if limit = u.Exceeded(); limit == "" && r.job.CPU > 0 && u.CPU > r.job.CPU {
		limit = LimitCPU
	}
	return Usage{u.CPU, u.PeakMemory}, limit
}

// stop ends the command for passing a limit. The first limit is the one that counts.
func (r *run) stop(limit string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.outcome.Limit == "" && !r.ended {
		r.outcome.Limit = limit
		r.askToEnd()
	}
}

func (r *run) cancel() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.outcome.Canceled = true
	if r.ended {
		_ = r.control.Close() // the guest may be sending a large upper directory
	}
	r.askToEnd()
}

// askToEnd needs r.mu.
func (r *run) askToEnd() {
	if r.stopping == nil && !r.ended {
		r.stopping = time.AfterFunc(killGrace, r.kill)
		go func() { _ = r.send(wire.Request{Kill: true}) }()
	}
}

// end records how the command ended, the first time, and reports whether its results are wanted.
func (r *run) end(exit *wire.Exit, began time.Time) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ended {
		return false
	}
	r.ended = true
	if r.stopping != nil {
		r.stopping.Stop()
	}
	o := &r.outcome
	var limit string
	o.Usage, limit = r.measure()
	if !began.IsZero() {
		o.CommandTime = time.Since(began)
	}
	if exit != nil {
		o.ExitCode, o.Stragglers, o.CommandTime = int(exit.Code), int(exit.Stragglers), min(exit.Time, time.Since(r.bootedAt))
		switch exit.Limit {
		case wire.DiskLimit:
			o.Limit = LimitDisk // before any other, since it explains why nothing is collected
		case wire.ProcessLimit:
			limit = LimitProcesses
		case wire.MemoryLimit:
			limit = LimitMemory
		}
	}
	if o.Limit == "" {
		o.Limit = limit
	}
	return !o.Canceled
}
