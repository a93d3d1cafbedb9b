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
