// Package node connects a process to the services that its roles share.
package node

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/airlock/airlock/internal/bus"
	"github.com/airlock/airlock/internal/config"
	"github.com/airlock/airlock/internal/disk"
	"github.com/airlock/airlock/internal/fleet"
	"github.com/airlock/airlock/internal/joblog"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/queue"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/registry"
	"github.com/airlock/airlock/internal/routine"
	"github.com/airlock/airlock/internal/work"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// Node holds a producer's, a monitor's or an operator's connections to NATS and Redis.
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
	return start(ctx, cfg, local, log, true)
}

// Connect is Open for an operator's brief command: the view of open jobs stays empty.
func Connect(ctx context.Context, cfg *config.Config, log *slog.Logger) (*Node, error) {
	return start(ctx, cfg, nil, log, false)
}

func start(ctx context.Context, cfg *config.Config, local nats.InProcessConnProvider, log *slog.Logger, follow bool) (*Node, error) {
	life, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer context.AfterFunc(ctx, stop)()
	n := &Node{Link: &Link{Config: cfg, Log: log}, stop: stop}
	if err := n.open(life, local, follow); err != nil {
		n.Close()
		return nil, err
	}
	return n, nil
}

func (n *Node) open(ctx context.Context, local nats.InProcessConnProvider, follow bool) (err error) {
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
	if n.Registry, err = registry.Open(ctx, n.Bus, n.Config, n.Jobs); err != nil || !follow {
		return err
	}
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

// Link is what every role has, and all that a worker has: the queue, and the
// connection to NATS's front account on which workers and monitors talk.
type Link struct {
	Config   *config.Config
	Log      *slog.Logger
	Conn     *nats.Conn
	Queue    *queue.Queue
	Policies registry.Policies
}

// Join connects a worker. local is the embedded NATS server, or nil.
func Join(ctx context.Context, cfg *config.Config, local nats.InProcessConnProvider, log *slog.Logger) (*Link, error) {
	l := &Link{Config: cfg, Log: log}
	if err := l.dial(ctx, local, work.Inbox); err != nil {
		l.Close()
		return nil, err
	}
	return l, nil
}

func (l *Link) dial(ctx context.Context, local nats.InProcessConnProvider, inbox string) (err error) {
	cfg := l.Config.NATS
	if l.Conn, err = bus.Dial(cfg, cfg.FrontUser, cfg.FrontPassword, local, l.Log, nats.CustomInboxPrefix(inbox)); err != nil {
		return err
	}
	l.Queue, err = queue.Open(ctx, l.Config.Redis.URL, l.Conn)
	return err
}

// Close sends what is buffered, and disconnects.
func (l *Link) Close() {
	if l.Queue != nil {
		_ = l.Queue.Close() // nothing is buffered
	}
	if l.Conn != nil {
		_ = l.Conn.FlushTimeout(time.Second) // best effort: what matters is in the event log
		l.Conn.Close()
	}
}

// CheckLogSpace refuses new work, without recording it, while the disk of this
// home's own event log is nearly full. What is left is for deciding and undoing jobs.
func (n *Node) CheckLogSpace(ctx context.Context) error {
	if n.Config.Chosen("nats.url") {
		return nil
	}
	// A job that has just been ended for filling the disk gets a moment to free its space.
	deadline := time.Now().Add(2 * time.Second)
	for {
		space := disk.Of(n.Config.Home)
		if space.Free >= space.Reserve()/4 {
			return nil
		}
		if time.Now().After(deadline) || !routine.Sleep(ctx, 20*time.Millisecond) {
			return protocol.Retryable(pb.CodeUnavailable, 5*time.Second, "Airlock's disk is full (%s), so no work is taken until there is space", space)
		}
	}
}

// RateLimit counts a request toward its agent's rate, or refuses it.
func (n *Node) RateLimit(ctx context.Context, agent string, rules *registry.Policy) error {
	rate := rules.Limits.Rate
	if rate.Count <= 0 {
		return nil
	}
	wait, err := n.Queue.RateLimit(ctx, agent, rate.Count, rate.Per)
	if err != nil {
		return fmt.Errorf("the queue cannot be reached, so no work is taken: %w", err)
	}
	if wait > 0 {
		return protocol.Retryable(pb.CodeRateLimited, wait, "%s is over its rate of %s; try again in %s", agent, rate, wait.Round(time.Millisecond))
	}
	return nil
}
