// Package fleet knows which workers are alive, from their heartbeats.
//
// Only this process's own clock is used. Silence counts against a worker only
// while this process can hear itself, so a monitor that was paused or cut off
// declares nobody dead.
package fleet

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/proto"

	"github.com/airlock/airlock/internal/bus"
	"github.com/airlock/airlock/internal/record"
)

const (
	beatSubject = "airlock.fleet.beat"
	rollSubject = "airlock.fleet.roll"
	beatEvery   = 1500 * time.Millisecond
	// DeadAfter is the silence after which a worker's jobs are taken from it.
	DeadAfter = 7 * time.Second
)

// Fleet is this process's picture of the workers.
type Fleet struct {
	core *nats.Conn

	mu      sync.Mutex
	workers map[string]heard
	echoed  time.Time // when this process last heard itself
	hearing time.Time // since when it has done so without a gap
}

type heard struct {
	node *record.Node
	at   time.Time
}

// Watch listens for heartbeats until ctx ends.
func Watch(ctx context.Context, core *nats.Conn) (*Fleet, error) {
	f := &Fleet{core: core, workers: map[string]heard{}}
	echo := core.NewInbox()
	for subject, handle := range map[string]nats.MsgHandler{beatSubject: f.onBeat, echo: f.onEcho} {
		sub, err := core.Subscribe(subject, handle)
		if err != nil {
			return nil, fmt.Errorf("listen for workers: %w", err)
		}
		context.AfterFunc(ctx, func() { _ = sub.Unsubscribe() })
	}
	go func() {
		for live := true; live; live = bus.Sleep(ctx, beatEvery) {
			_ = core.Publish(echo, nil) // a failure shows as a gap
		}
	}()
	return f, core.Publish(rollSubject, nil)
}

func (f *Fleet) onBeat(m *nats.Msg) {
	if node := (&record.Node{}); proto.Unmarshal(m.Data, node) == nil {
		f.note(node)
	}
}

func (f *Fleet) note(node *record.Node) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.workers[node.Id].node.GetGone() {
		f.workers[node.Id] = heard{node, time.Now()}
	}
}

func (f *Fleet) onEcho(*nats.Msg) {
	f.mu.Lock()
	defer f.mu.Unlock()
	now := time.Now()
	if now.Sub(f.echoed) > 2*beatEvery {
		f.hearing = now
	}
	f.echoed = now
	for id, h := range f.workers {
		if now.Sub(h.at) > 10*DeadAfter {
			delete(f.workers, id)
		}
	}
}

// Announce sends a worker's heartbeats until stop is called, which says goodbye.
func (f *Fleet) Announce(describe func() *record.Node) (stop func(), err error) {
	send := func(node *record.Node) {
		f.note(node)
		if data, err := proto.Marshal(node); err == nil {
			_ = f.core.Publish(beatSubject, data) // the next beat makes up for it
		}
	}
	roll, err := f.core.Subscribe(rollSubject, func(*nats.Msg) { send(describe()) })
	if err != nil {
		return nil, fmt.Errorf("announce the worker: %w", err)
	}
	send(describe())
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		for bus.Sleep(ctx, beatEvery) {
			send(describe())
		}
	}()
	return func() {
		cancel()
		_ = roll.Unsubscribe()
		node := describe()
		node.Gone = true
		send(node)
	}, nil
}

// Workers returns the live workers of a pool, or of all pools for "".
func (f *Fleet) Workers(pool string) []*record.Node {
	f.mu.Lock()
	defer f.mu.Unlock()
	var live []*record.Node
	for _, h := range f.workers {
		if !h.node.Gone && time.Since(h.at) < DeadAfter && (pool == "" || h.node.Pool == pool) {
			live = append(live, h.node)
		}
	}
	slices.SortFunc(live, func(a, b *record.Node) int { return strings.Compare(a.Id, b.Id) })
	return live
}

// Dead reports whether a worker has left or fallen silent. It was known to be
// alive at the given time.
func (f *Fleet) Dead(worker string, alive time.Time) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	h := f.workers[worker]
	silent := min(time.Since(h.at), time.Since(alive), time.Since(f.hearing))
	return h.node.GetGone() || silent > DeadAfter && time.Since(f.echoed) < 2*beatEvery
}

// Dropped reports whether a live worker has let go of a run that it had
// claimed by the given time.
func (f *Fleet) Dropped(worker, run string, claimed time.Time) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	h := f.workers[worker]
	return h.at.Sub(claimed) > DeadAfter && !slices.Contains(h.node.GetRunning(), run)
}

// Running reports whether a live worker's last heartbeat listed the run.
func (f *Fleet) Running(run string) bool {
	return slices.ContainsFunc(f.Workers(""), func(n *record.Node) bool { return slices.Contains(n.Running, run) })
}

// Unserved says why no worker can take a queued job, or "" if one can.
func (f *Fleet) Unserved(job *record.Job) string {
	for _, node := range f.Workers(job.Pool) {
		if !node.Draining && slices.Contains(node.Lanes, job.Result.Lane) {
			return ""
		}
	}
	where := ""
	if job.Pool != "" {
		where = fmt.Sprintf(" in the pool %q", job.Pool)
	}
	return fmt.Sprintf("No worker%s serves the %s lane at present; the job waits until one starts.", where, job.Result.Lane)
}
