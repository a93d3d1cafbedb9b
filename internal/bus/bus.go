package bus

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/airlock/airlock/internal/config"
	"github.com/airlock/airlock/internal/routine"
	"github.com/airlock/airlock/internal/work"
)

// Bus is a process's two connections to NATS.
type Bus struct {
	Front, Core     *nats.Conn
	FrontJS, CoreJS jetstream.JetStream
	// Replicas is how many copies each stream keeps.
	Replicas int
}

// Dial opens a connection that reconnects for ever. With a local server it bypasses the network.
func Dial(cfg config.NATS, user, password string, local nats.InProcessConnProvider, log *slog.Logger, more ...nats.Option) (*nats.Conn, error) {
	common := []nats.Option{
		nats.Name("airlock"), nats.MaxReconnects(-1), nats.IgnoreAuthErrorAbort(),
		nats.ReconnectWait(250 * time.Millisecond), nats.PingInterval(2 * time.Second), nats.MaxPingsOutstanding(2),
		// A write that waited in a buffer could land long after its sender gave up.
		nats.ReconnectBufSize(-1),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { log.Warn("NATS reported an error", "error", err) }),
	}
	if local != nil {
		common = append(common, nats.InProcessServer(local), nats.PingInterval(time.Minute))
		cfg = config.NATS{URL: nats.DefaultURL} // within a process, TLS would only cost time
	}
	options := slices.Concat(common, TLS(cfg.CAFile, cfg.CertFile, cfg.KeyFile), more)
	nc, err := nats.Connect(cfg.URL, append(options, nats.UserInfo(user, password))...)
	if err != nil {
		return nil, fmt.Errorf("connect to NATS at %s as %s: %w", cfg.URL, user, err)
	}
	return nc, nil
}

// Connect opens both connections.
func Connect(cfg *config.Config, local nats.InProcessConnProvider, log *slog.Logger) (*Bus, error) {
	if cfg.NATS.FrontUser == work.Login {
		return nil, errors.New("this configuration has only a worker's secrets; use the role's own file, or airlock.yaml")
	}
	b := &Bus{Replicas: max(cfg.NATS.Replicas, 1)}
	open := func(user, password string) (*nats.Conn, jetstream.JetStream, error) {
		nc, err := Dial(cfg.NATS, user, password, local, log)
		if err != nil {
			return nil, nil, err
		}
		js, err := jetstream.New(nc)
		return nc, js, err
	}
	var err error
	if b.Core, b.CoreJS, err = open(cfg.NATS.CoreUser, cfg.NATS.CorePassword); err == nil {
		b.Front, b.FrontJS, err = open(cfg.NATS.FrontUser, cfg.NATS.FrontPassword)
	}
	if err != nil {
		b.Close()
		return nil, err
	}
	return b, nil
}

// TLS returns the options for the files that are set.
func TLS(caFile, certFile, keyFile string) []nats.Option {
	var options []nats.Option
	if caFile != "" {
		options = append(options, nats.RootCAs(caFile))
	}
	if certFile != "" {
		options = append(options, nats.ClientCert(certFile, keyFile))
	}
	return options
}

// Close sends what is buffered and closes both connections.
func (b *Bus) Close() {
	for _, nc := range []*nats.Conn{b.Front, b.Core} {
		if nc != nil {
			_ = nc.FlushTimeout(time.Second) // best effort: what matters is in the event log
			nc.Close()
		}
	}
}

// Stream opens a stream, and creates it on first use. An existing stream keeps
// whatever its operator has tuned.
func (b *Bus) Stream(ctx context.Context, js jetstream.JetStream, cfg jetstream.StreamConfig) (jetstream.Stream, error) {
	cfg.Replicas = b.Replicas
	return routine.Retry(ctx, "open the stream "+cfg.Name, func(ctx context.Context) (jetstream.Stream, error) {
		stream, err := js.Stream(ctx, cfg.Name)
		if errors.Is(err, jetstream.ErrStreamNotFound) {
			return js.CreateStream(ctx, cfg)
		}
		return stream, err
	})
}

// Stale reports whether a write lost a compare-and-set.
func Stale(err error) bool {
	const wrongSequenceInFlight = 10164 // a cluster's word for the same
	var api *jetstream.APIError
	return errors.As(err, &api) && (api.ErrorCode == jetstream.JSErrCodeStreamWrongLastSequence || api.ErrorCode == wrongSequenceInFlight)
}
