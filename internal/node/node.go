// Package node connects a process to the services that its roles share.
package node

import (
	"context"
	"log/slog"

	"github.com/nats-io/nats.go"

	"github.com/airlock/airlock/internal/bus"
	"github.com/airlock/airlock/internal/config"
	"github.com/airlock/airlock/internal/fleet"
	"github.com/airlock/airlock/internal/joblog"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/registry"
	"github.com/airlock/airlock/internal/routine"
	"github.com/airlock/airlock/internal/work"
)

// Node is a producer's, a monitor's or an operator's hold on NATS and Redis.
type Node struct {
	*Link
	Bus      *bus.Bus
	Jobs     *joblog.Log
	Registry *registry.Registry
	Fleet    *fleet.Fleet

	stop context.CancelFunc
}

// Open connects, and returns once the node knows the open jobs. The context
// bounds only the opening. local is the embedded NATS server, or nil.
func Open(ctx context.Context, cfg *config.Config, local nats.InProcessConnProvider, log *slog.Logger) (*Node, error) {
	return start(ctx, &Node{Link: &Link{Config: cfg, Log: log}}, local, true)
}

// Connect is Open for an operator's brief command: the view of open jobs stays empty.
func Connect(ctx context.Context, cfg *config.Config, log *slog.Logger) (*Node, error) {
	return start(ctx, &Node{Link: &Link{Config: cfg, Log: log}}, nil, false)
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
	// Workers can publish to this connection's inbox, so it carries nothing but their business.
	if err = n.dial(ctx, local, work.MonitorInbox); err != nil {
		return err
	}
	if n.Fleet, err = fleet.Watch(ctx, n.Conn); err != nil {
		return err
	}
	if n.Jobs, err = joblog.Open(ctx, n.Bus, n.Log); err != nil {
		return err
	}
	n.Registry, err = registry.Open(ctx, n.Bus, n.Config, n.Jobs)
	return err
}

func (n *Node) follow(ctx context.Context) error {
	first, err := routine.Retry(ctx, "find the open jobs", n.Registry.ReplayStart)
	if err != nil {
		return err
	}
	return n.Jobs.Follow(ctx, first)
}

// Close disconnects. The roles must have stopped.
func (n *Node) Close() {
	if n.Jobs != nil {
		n.Jobs.Close()
	}
	n.stop()
	n.Link.Close()
	if n.Bus != nil {
		n.Bus.Close()
	}
}

// Enqueue lines up a queued job. A failure is only logged: the job is in the
// event log, from which a monitor restores it.
func (n *Node) Enqueue(ctx context.Context, job *record.Job) {
	if err := n.Queue.Join(ctx, job, n.AtOnce(job)); err != nil {
		n.Log.Warn("could not enqueue a job yet", "job", job.ID(), "error", err)
	}
}

// AtOnce returns how many jobs the policy that admitted a job lets its agent run.
func (n *Node) AtOnce(job *record.Job) int {
	p, err := n.Policies.Parse(job.Policy)
	if err != nil {
		return 1 // the job fails when it is claimed
	}
	return p.Limits.Jobs
}
