package queue

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/hibiken/asynq"
	"github.com/nats-io/nats.go"
	"github.com/redis/go-redis/v9"

	"github.com/airlock/airlock/internal/work"
)

// Server takes tasks from some queues.
type Server struct {
	asynq *asynq.Server
	redis *redis.Client
	waker *waker
	wakes *nats.Subscription
	busy  sync.WaitGroup
}

// ServeRuns calls handle for each run that this worker can serve, at most
// capacity at a time. The handler must end the run's turn with Leave.
func (q *Queue) ServeRuns(worker, pool string, lanes []string, capacity int, log *slog.Logger, handle func(agent, run string)) (*Server, error) {
	ranks := map[string]int{}
	for rank, priority := range Priorities {
		for _, lane := range lanes {
			for _, place := range []string{workerPlace(worker), pool, anyPool} {
				ranks[runQueue(place, lane, priority)] = rank
			}
		}
	}
	return q.serve(ranks, capacity, log, func(payload string) {
		agent, run, _ := strings.Cut(payload, "|")
		handle(agent, run)
	})
}

// ServePromotions calls handle with the id of each job to apply or undo. It has
// slots of its own, so that long jobs never hold up an approval.
func (q *Queue) ServePromotions(pool string, log *slog.Logger, handle func(id string)) (*Server, error) {
	return q.serve(map[string]int{promoteQueue(pool): 0}, 8, log, handle)
}

func (q *Queue) serve(ranks map[string]int, capacity int, log *slog.Logger, handle func(payload string)) (*Server, error) {
	s := &Server{redis: q.newClient(), waker: newWaker(ranks)}
	s.redis.AddHook(s.waker)
	weights := map[string]int{}
	for name := range ranks {
		weights[name] = 1
	}
	s.asynq = asynq.NewServerFromRedisClient(s.redis, asynq.Config{
		Concurrency: capacity, Queues: weights, StrictPriority: true,
		TaskCheckInterval: time.Nanosecond, // the waker does the waiting
		ShutdownTimeout:   time.Second,
		// Nothing is scheduled, grouped or retained, so these chores can be rare.
		DelayedTaskCheckInterval: time.Hour, JanitorInterval: time.Hour,
		Logger: logger{log}, LogLevel: asynq.WarnLevel,
	})
	var err error
	if s.wakes, err = q.nc.Subscribe(work.Wake, func(m *nats.Msg) { s.waker.wake(string(m.Data)) }); err != nil {
		return nil, errors.Join(err, s.redis.Close())
	}
	err = s.asynq.Start(asynq.HandlerFunc(func(_ context.Context, task *asynq.Task) error {
		if s.waker.enter(&s.busy) {
			defer s.busy.Done()
			handle(string(task.Payload()))
		}
		return nil
	}))
	if err != nil {
		return nil, errors.Join(err, s.wakes.Unsubscribe(), s.redis.Close())
	}
	return s, nil
}

// Stop takes no more tasks. The channel closes when the last handler has returned.
func (s *Server) Stop() <-chan struct{} {
	s.waker.close()
	done := make(chan struct{})
	go func() {
		defer close(done)
		s.asynq.Stop()
		s.busy.Wait()
		s.asynq.Shutdown()
		_, _ = s.wakes.Unsubscribe(), s.redis.Close() // nothing is left to lose
	}()
	return done
}

// logger passes asynq's warnings on.
type logger struct{ log *slog.Logger }

func (logger) Debug(...any)        {}
func (logger) Info(...any)         {}
func (l logger) Warn(args ...any)  { l.log.Warn("queue: " + fmt.Sprint(args...)) }
func (l logger) Error(args ...any) { l.Warn(args...) }
func (l logger) Fatal(args ...any) { l.log.Error("queue: " + fmt.Sprint(args...)) }
