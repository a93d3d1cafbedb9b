// Package fleet knows which workers are alive, from their heartbeats.
//
// Only this process's own clock is used. Silence counts against a worker only
// while this process can hear itself, so a monitor that was paused or cut off
// declares nobody dead.
package fleet

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/proto"

	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/routine"
	"github.com/airlock/airlock/internal/work"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

const (
	beatEvery = 1500 * time.Millisecond
	// DeadAfter is the silence after which a worker's jobs are taken from it.
	DeadAfter = 7 * time.Second
)

// Fleet is this process's picture of the workers.
type Fleet struct {
	mu      sync.Mutex
	workers map[string]heard
	echoed  time.Time // when this process last heard itself
	hearing time.Time // since when it has done so without a gap
}

type heard struct {
	node *work.Node
	at   time.Time
}

// Watch listens for heartbeats until ctx ends.
func Watch(ctx context.Context, nc *nats.Conn) (*Fleet, error) {
	f := &Fleet{workers: map[string]heard{}}
	echo := nc.NewInbox()
	for subject, handle := range map[string]nats.MsgHandler{work.Beat: f.onBeat, echo: f.onEcho} {
		sub, err := nc.Subscribe(subject, handle)
		if err != nil {
			return nil, fmt.Errorf("listen for workers: %w", err)
		}
		context.AfterFunc(ctx, func() { _ = sub.Unsubscribe() })
	}
	go func() {
		for live := true; live; live = routine.Sleep(ctx, beatEvery) {
			_ = nc.Publish(echo, nil) // a failure shows as a gap
		}
	}()
	return f, nc.Publish(work.RollCall, nil)
}

func (f *Fleet) onBeat(m *nats.Msg) {
	if node := (&work.Node{}); proto.Unmarshal(m.Data, node) == nil {
		f.note(node)
	}
}

func (f *Fleet) note(node *work.Node) {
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
func Announce(nc *nats.Conn, describe func() *work.Node) (stop func(), err error) {
	send := func(node *work.Node) {
		if data, err := proto.Marshal(node); err == nil {
			_ = nc.Publish(work.Beat, data) // the next beat makes up for it
		}
	}
	roll, err := nc.Subscribe(work.RollCall, func(*nats.Msg) { send(describe()) })
	if err != nil {
		return nil, fmt.Errorf("announce the worker: %w", err)
	}
	send(describe())
	beats := routine.NewGroup(context.Background())
	beats.Every(beatEvery, func(context.Context) { send(describe()) })
	return func() {
		beats.Stop()
		_ = roll.Unsubscribe()
		node := describe()
		node.Gone = true
		send(node)
	}, nil
}

// Workers returns the live workers of a pool, or of all pools for "".
func (f *Fleet) Workers(pool string) []*work.Node {
	f.mu.Lock()
	defer f.mu.Unlock()
	var live []*work.Node
	for _, h := range f.workers {
		if !h.node.Gone && time.Since(h.at) < DeadAfter && (pool == "" || h.node.Pool == pool) {
			live = append(live, h.node)
		}
	}
	slices.SortFunc(live, func(a, b *work.Node) int { return strings.Compare(a.Id, b.Id) })
	return live
}

// Dead reports whether a worker has left or fallen silent since the given time, at which it was known to be alive.
func (f *Fleet) Dead(worker string, alive time.Time) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	h := f.workers[worker]
	silent := min(time.Since(h.at), time.Since(alive), time.Since(f.hearing))
	return h.node.GetGone() || silent > DeadAfter && time.Since(f.echoed) < 2*beatEvery
}

// Dropped reports whether a live worker's heartbeats no longer list a run, well after
// the time at which it was claimed.
func (f *Fleet) Dropped(worker, run string, claimed time.Time) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	h := f.workers[worker]
	return h.at.Sub(claimed) > DeadAfter && !slices.Contains(h.node.GetRunning(), run)
}

// Running reports whether a live worker's last heartbeat listed the run.
func (f *Fleet) Running(run string) bool {
	return slices.ContainsFunc(f.Workers(""), func(n *work.Node) bool { return slices.Contains(n.Running, run) })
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

// Present returns a job's result for a reply. If no worker can serve the job, it says so.
func (f *Fleet) Present(job *record.Job) *pb.Result {
	if job.Result.Status != pb.StatusQueued {
		return job.Result
	}
	result := proto.CloneOf(job.Result)
	result.Message = cmp.Or(f.Unserved(job), result.Message)
	return result
}
