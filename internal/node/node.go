// Package node connects a process to the services that its roles share.
package node

import (
	"context"
	"log/slog"

	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/proto"

	"github.com/airlock/airlock/internal/bus"
	"github.com/airlock/airlock/internal/config"
	"github.com/airlock/airlock/internal/fleet"
	"github.com/airlock/airlock/internal/jobs"
	"github.com/airlock/airlock/internal/queue"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/registry"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// Node is one process's hold on NATS and Redis. It serves one role or all three.
type Node struct {
	Config   *config.Config
	Log      *slog.Logger
	Bus      *bus.Bus
	Jobs     *jobs.Log
	Queue    *queue.Queue
	Registry *registry.Registry
	Fleet    *fleet.Fleet
	Policies registry.Policies

	stop context.CancelFunc
}

// Open connects, and returns once the node knows the open jobs. The context
// bounds only the opening. local is the embedded NATS server, or nil.
func Open(ctx context.Context, cfg *config.Config, local nats.InProcessConnProvider, log *slog.Logger) (*Node, error) {
	return start(ctx, &Node{Config: cfg, Log: log}, local, true)
}

// Connect is Open for an operator's brief command: the view of open jobs stays empty.
func Connect(ctx context.Context, cfg *config.Config, log *slog.Logger) (*Node, error) {
	return start(ctx, &Node{Config: cfg, Log: log}, nil, false)
}

func start(ctx context.Context, n *Node, local nats.InProcessConnProvider, follow bool) (*Node, error) {
	life, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer context.AfterFunc(ctx, stop)()
	n.stop = stop
	err := n.open(life, local)
	if err == nil && follow {
		err = n.follow(life)
	}
	if err != nil {
		n.Close()
		return nil, err
	}
	return n, nil
}

func (n *Node) open(ctx context.Context, local nats.InProcessConnProvider) (err error) {
	if n.Bus, err = bus.Connect(n.Config, local, n.Log); err != nil {
		return err
	}
	if n.Fleet, err = fleet.Watch(ctx, n.Bus.Core); err != nil {
		return err
	}
	if n.Queue, err = queue.Open(ctx, n.Config.Redis.URL, n.Bus.Core); err != nil {
		return err
	}
	if n.Registry, err = registry.Open(ctx, n.Bus, n.Config); err != nil {
		return err
	}
	n.Jobs, err = jobs.Open(ctx, n.Bus, n.Log)
	return err
}

func (n *Node) follow(ctx context.Context) error {
	floor, err := bus.Persist(ctx, "find the open jobs", n.Registry.Floor)
	if err != nil {
		return err
	}
	return n.Jobs.Follow(ctx, floor)
}

// Close disconnects. The roles must have stopped.
func (n *Node) Close() {
	n.stop()
	if n.Queue != nil {
		_ = n.Queue.Close() // nothing is buffered
	}
	if n.Bus != nil {
		n.Bus.Close()
	}
}

// Enqueue lines up a queued job. A failure is only logged: the job is in the
// event log, from which a monitor restores it.
func (n *Node) Enqueue(ctx context.Context, job *record.Job) {
	p, err := n.Policies.Parse(job.Policy)
	if err == nil {
		err = n.Queue.Join(ctx, job, p.Limits.Jobs)
	}
	if err != nil {
		n.Log.Warn("could not enqueue a job yet", "job", job.ID(), "error", err)
	}
}

// Present returns a job's result for a reply. If no worker can serve the job, it says so.
func (n *Node) Present(job *record.Job) *pb.Result {
	if !job.Queued() {
		return job.Result
	}
	result := proto.CloneOf(job.Result)
	if why := n.Fleet.Unserved(job); why != "" {
		result.Message = why
	}
	return result
}
