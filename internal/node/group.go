package node

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/airlock/airlock/internal/bus"
	"github.com/airlock/airlock/internal/protocol"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// Group is the running part of a role: its goroutines and what undoes its set-up.
type Group struct {
	// Context ends when the role stops.
	Context context.Context

	cancel  context.CancelFunc
	mu      sync.RWMutex
	stopped bool
	running sync.WaitGroup
	undo    []func()
}

// NewGroup returns a group that lives until Stop, whatever becomes of ctx.
func NewGroup(ctx context.Context) *Group {
	g := &Group{}
	g.Context, g.cancel = context.WithCancel(context.WithoutCancel(ctx))
	return g
}

// Go runs f, unless the group has stopped.
func (g *Group) Go(f func()) {
	g.mu.RLock()
	defer g.mu.RUnlock()
	if !g.stopped {
		g.running.Go(f)
	}
}

// Every runs f once in each period.
func (g *Group) Every(period time.Duration, f func(context.Context)) {
	g.Go(func() {
		for bus.Sleep(g.Context, period) {
			f(g.Context)
		}
	})
}

// OnStop adds a step to Stop. Steps run last first, while Context is still live.
func (g *Group) OnStop(f func()) { g.undo = append(g.undo, f) }

// Subscribe handles a subject, shared with the role's other processes if queue is set.
func (g *Group) Subscribe(nc *nats.Conn, subject, queue string, handle nats.MsgHandler) error {
	sub, err := nc.QueueSubscribe(subject, queue, handle)
	if err != nil {
		return err
	}
	g.OnStop(func() { _ = sub.Unsubscribe() })
	return nc.Flush()
}

// Serve is Subscribe for calls from other roles, each in a goroutine of its own.
func (g *Group) Serve(nc *nats.Conn, subject, queue string, log *slog.Logger, handle bus.Handler) error {
	return g.Subscribe(nc, subject, queue, func(msg *nats.Msg) {
		g.Go(func() {
			if err := handle(g.Context, nc, msg); protocol.AsRefusal(err).GetCode() == pb.CodeUnavailable && g.Context.Err() == nil {
				log.Warn("could not serve a request", "subject", subject, "error", err)
			}
		})
	})
}

// Stop undoes the set-up, ends Context and waits for the goroutines.
func (g *Group) Stop() {
	for _, f := range slices.Backward(g.undo) {
		f()
	}
	g.undo = nil
	g.mu.Lock()
	g.stopped = true
	g.mu.Unlock()
	g.cancel()
	g.running.Wait()
}
