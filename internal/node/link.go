package node

import (
	"context"
	"log/slog"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/airlock/airlock/internal/bus"
	"github.com/airlock/airlock/internal/config"
	"github.com/airlock/airlock/internal/queue"
	"github.com/airlock/airlock/internal/registry"
	"github.com/airlock/airlock/internal/work"
)

// Link is what every role has, and all that a worker has: one connection to
// NATS's front account, and the queue.
type Link struct {
	Config   *config.Config
	Log      *slog.Logger
	Conn     *nats.Conn
	Queue    *queue.Queue
	Policies registry.Policies
}

// Join connects a worker. local is the embedded NATS server, or nil.
func Join(ctx context.Context, cfg *config.Config, local nats.InProcessConnProvider, log *slog.Logger) (l *Link, err error) {
	l = &Link{Config: cfg, Log: log}
	l.Conn, err = bus.Dial(cfg.NATS, cfg.NATS.FrontUser, cfg.NATS.FrontPassword, local, log, nats.CustomInboxPrefix(work.Inbox))
	if err == nil {
		l.Queue, err = queue.Open(ctx, cfg.Redis.URL, l.Conn)
	}
	if err != nil {
		l.Close()
		return nil, err
	}
	return l, nil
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
