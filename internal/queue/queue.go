// Package queue hands runs and promotions to workers, through asynq on Redis.
//
// The event log, not the queue, holds a job's state: a task only names a job, a worker must still claim it in the event
// log, and monitors put back whatever Redis loses. So a duplicate task is harmless and no task is retried by asynq
// itself.
package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hibiken/asynq"
	"github.com/nats-io/nats.go"
	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/work"
)

const (
	taskType = "airlock:v1"
	// anyPool serves the jobs that need no particular files.
	anyPool = "*"
)

// Priorities are a request's priorities, the most urgent first.
var Priorities = []string{"high", "normal", "low"}

// go-redis would print each failed dial into the structured log. Callers get the same errors.
func init() { logging.Disable() }

// Queue is a connection to the queues.
type Queue struct {
	options *redis.Options
	redis   *redis.Client
	client  *asynq.Client
	nc      *nats.Conn
}

// Open connects to Redis. Wake signals travel over the NATS connection.
func Open(ctx context.Context, url string, nc *nats.Conn) (*Queue, error) {
	options, err := redis.ParseURL(url)
	if err != nil {
		return nil, fmt.Errorf("the Redis URL is not valid: %w", err)
	}
	options.DisableIdentity, options.ContextTimeoutEnabled = true, true
	options.DialTimeout, options.ReadTimeout, options.MaxRetries = time.Second, 2*time.Second, 1
	options.DialerRetries = 1 // five would hold up a refusal, and the monitors' sweep, for 10 s
	q := &Queue{options: options, nc: nc}
	q.redis = q.newClient()
	q.client = asynq.NewClientFromRedisClient(q.redis)
	if err := q.Ping(ctx); err != nil {
		return nil, errors.Join(err, q.Close())
	}
	return q, nil
}

func (q *Queue) newClient() *redis.Client {
	options := *q.options
	return redis.NewClient(&options)
}

// Ping checks that Redis answers.
func (q *Queue) Ping(ctx context.Context) error {
	if err := q.redis.Ping(ctx).Err(); err != nil {
		return fmt.Errorf("reach Redis at %s: %w", q.options.Addr, err)
	}
	return nil
}

// TryWrite checks that Redis accepts writes, which it refuses while its disk is full.
func (q *Queue) TryWrite(ctx context.Context) error {
	if err := q.redis.Set(ctx, "airlock:v1:probe", "", time.Minute).Err(); err != nil {
		return fmt.Errorf("write to Redis at %s: %w", q.options.Addr, err)
	}
	return nil
}

// Close releases the connection.
func (q *Queue) Close() error { return q.redis.Close() }

func runQueue(place, lane, priority string) string { return place + ":" + lane + ":" + priority }
func workerPlace(id string) string                 { return "@" + id }
func promoteQueue(pool string) string              { return pool + ":promote" }

// queueOf names the queue of a queued job: its worker's, its pool's, or anyone's.
func queueOf(job *record.Job) string {
	place := cmp.Or(job.Pool, anyPool)
	if job.Worker != "" {
		place = workerPlace(job.Worker)
	}
	return runQueue(place, job.Result.Lane, priorityOf(job))
}

func priorityOf(job *record.Job) string { return cmp.Or(job.GetRequest().GetPriority(), "normal") }

// Promote asks the job's pool to apply or undo its change set.
func (q *Queue) Promote(ctx context.Context, job *record.Job) error {
	// A second task may wait behind a slow promotion, but they must not pile up.
	return q.enqueue(ctx, promoteQueue(job.Pool), job.ID(),
		asynq.TaskID(fmt.Sprint(job.ID(), "-", job.Revision, "-", time.Now().Unix()/10)))
}

func (q *Queue) enqueue(ctx context.Context, name, payload string, options ...asynq.Option) error {
	// Jobs have deadlines of their own, so asynq's is set out of reach.
	options = append(options, asynq.Queue(name), asynq.MaxRetry(0), asynq.Timeout(365*24*time.Hour))
	_, err := q.client.EnqueueContext(ctx, asynq.NewTask(taskType, []byte(payload)), options...)
	if errors.Is(err, asynq.ErrTaskIDConflict) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("enqueue %s: %w", payload, err)
	}
	_ = q.nc.Publish(work.Wake, []byte(name)) // a lost signal costs a second at most
	return nil
}
