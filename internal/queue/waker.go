package queue

import (
	"context"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/airlock/airlock/internal/routine"
)

// sweepEvery bounds the delay after a wake signal was lost.
const sweepEvery = time.Second

// waker turns asynq's polling into waiting. It sits on the Redis client and
// sees each attempt to dequeue. It lets one through only for the most urgent
// queue that may hold a task, and parks the caller while there is none.
type waker struct {
	signal chan struct{}

	mu     sync.Mutex
	queues map[string]*watched // by the key of the pending list
	swept  time.Time
	served uint64
	closed bool
}

type watched struct {
	rank   int
	woken  uint64 // wake signals so far
	empty  uint64 // the value of woken when the queue was last found empty
	served uint64 // when it last had a turn, so that equal ranks alternate
}

func pendingKey(queue string) string { return "asynq:{" + queue + "}:pending" }

func newWaker(ranks map[string]int) *waker {
	w := &waker{signal: make(chan struct{}, 1), queues: map[string]*watched{}}
	for name, rank := range ranks {
		w.served++
		w.queues[pendingKey(name)] = &watched{rank: rank, served: w.served}
	}
	return w
}

func (w *waker) wake(queue string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if q := w.queues[pendingKey(queue)]; q != nil {
		q.woken++
		routine.Wake(w.signal)
	}
}

func (w *waker) close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.closed = true
	routine.Wake(w.signal)
}

// enter registers a running handler, unless the server is stopping.
func (w *waker) enter(busy *sync.WaitGroup) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.closed {
		busy.Add(1)
	}
	return !w.closed
}

// next waits for a queue that is worth asking. It returns nil once closed.
func (w *waker) next() (best *watched, woken uint64) {
	for {
		w.mu.Lock()
		sweep := time.Since(w.swept) >= sweepEvery
		if sweep {
			w.swept = time.Now()
		}
		for _, q := range w.queues {
			if sweep {
				q.woken++
			}
			if q.woken != q.empty && (best == nil || q.rank < best.rank || q.rank == best.rank && q.served < best.served) {
				best, woken = q, q.woken
			}
		}
		closed, rest := w.closed, sweepEvery-time.Since(w.swept)
		w.mu.Unlock()
		if closed {
			time.Sleep(time.Millisecond)
			return nil, 0
		}
		if best != nil {
			return best, woken
		}
		select {
		case <-w.signal:
		case <-time.After(rest):
		}
	}
}

// dequeued returns the queue if cmd is asynq's dequeue script, the only one
// whose keys are a pending list and then a paused flag.
func (w *waker) dequeued(cmd redis.Cmder) *watched {
	args := cmd.Args()
	if len(args) < 5 || !strings.HasPrefix(cmd.Name(), "eval") {
		return nil
	}
	first, _ := args[3].(string)
	if second, _ := args[4].(string); !strings.HasSuffix(second, ":paused") {
		return nil
	}
	return w.queues[first]
}

func (w *waker) ProcessHook(send redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		q := w.dequeued(cmd)
		if q == nil {
			return send(ctx, cmd)
		}
		best, woken := w.next()
		if best != q {
			return redis.Nil
		}
		err := send(ctx, cmd)
		if redis.HasErrorPrefix(err, "NOSCRIPT") {
			return err // the client now sends the script itself
		}
		w.mu.Lock()
		defer w.mu.Unlock()
		w.served++
		q.served = w.served
		if err != nil { // empty, or Redis is down: either way, wait for a signal
			q.empty = woken
		}
		return err
	}
}

func (*waker) DialHook(next redis.DialHook) redis.DialHook { return next }

func (*waker) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}
