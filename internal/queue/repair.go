package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hibiken/asynq"

	"github.com/airlock/airlock/internal/record"
)

// abandonedAfter is how long a worker may have a task without claiming its job.
const abandonedAfter = 3500 * time.Millisecond

// Repair brings the queue back in line with the event log, in rounds. It
// remembers what the last round saw, so one goroutine uses it.
type Repair struct {
	*Queue
	taken map[string]time.Time // runs whose task a worker took while the job stayed queued
	idle  map[string]bool      // runs that had their turn but no active job
}

// Restore makes sure that each queued job has its place and, in its turn, a
// task that some worker will take. atOnce gives how many jobs its agent may run.
func (r *Repair) Restore(ctx context.Context, queued []*record.Job, atOnce func(*record.Job) int) error {
	taken, lines := map[string]time.Time{}, map[string]map[string]bool{}
	defer func() { r.taken = taken }()
	var errs []error
	for _, job := range queued {
		// Reading an agent's line once avoids a Redis call for most of its queued jobs.
		if lines[job.Agent()] == nil {
			lines[job.Agent()], _ = r.waiting(ctx, job.Agent()) // restore meets the same error
		}
		if job.Worker == "" && lines[job.Agent()][job.Run()] {
			continue
		}
		since := cmp.Or(r.taken[job.Run()], time.Now())
		isTaken, err := r.restore(ctx, job, atOnce(job), time.Since(since) > abandonedAfter)
		if isTaken {
			taken[job.Run()] = since
		}
		errs = append(errs, err)
		if err != nil && r.Ping(ctx) != nil {
			break
		}
	}
	return errors.Join(errs...)
}

// restore reports whether a worker has taken the job's task. An abandoned one is sent again.
func (q *Queue) restore(ctx context.Context, job *record.Job, atOnce int, abandoned bool) (taken bool, err error) {
	admitted, err := q.redis.HExists(ctx, activeKey(job.Agent()), job.Run()).Result()
	if err != nil {
		return false, err
	}
	if !admitted {
		return false, q.Join(ctx, job, atOnce)
	}
	name := queueOf(job)
	task, err := asynq.NewInspectorFromRedisClient(q.redis).GetTaskInfo(name, job.Run())
	switch {
	case errors.Is(err, asynq.ErrTaskNotFound), errors.Is(err, asynq.ErrQueueNotFound):
		return false, q.enqueue(ctx, name, job.Agent()+"|"+job.Run(), asynq.TaskID(job.Run()))
	case err != nil:
		return false, err
	case task.State == asynq.TaskStatePending:
		return false, nil
	case abandoned:
		return false, q.enqueue(ctx, name, job.Agent()+"|"+job.Run(), asynq.TaskID(fmt.Sprint(job.Run(), "-", time.Now().Unix()/5)))
	}
	return true, nil
}

// EndTurns ends the turns that workers failed to end. A worker holds a turn a little longer than its job runs, so a turn
// is ended only if it was idle in two rounds and the function over says that its run has ended.
func (r *Repair) EndTurns(ctx context.Context, active, over func(run string) bool) error {
	turns, err := r.turns(ctx)
	if err != nil {
		return err
	}
	idle := map[string]bool{}
	for agent, runs := range turns {
		for _, run := range runs {
			if active(run) {
				continue
			}
			idle[run] = true
			if r.idle[run] && over(run) {
				err = errors.Join(err, r.Leave(ctx, agent, run))
			}
		}
	}
	r.idle = idle
	return err
}
