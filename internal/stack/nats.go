package stack

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/airlock/airlock/internal/config"
	"github.com/airlock/airlock/internal/routine"
	"github.com/airlock/airlock/internal/serverconf"
)

func (s *Stack) startNATS(ctx context.Context, cfg *config.Config, state *config.Stack, log *slog.Logger) error {
	trouble := make(chan struct{}, 1)
	secure, err := cfg.ListenTLS()
	if err != nil {
		return err
	}
	err = onFreePorts(func() (err error) {
		address := state.NATS
		if secure != nil {
			if address, err = listenForOthers(cfg, state, secure); err != nil {
				return err
			}
		}
		s.nats, err = runNATS(ctx, serverconf.NATS{
			Name: "airlock", Listen: address, StoreDir: filepath.Join(cfg.Home, "nats"), Accounts: cfg.NATS, Remote: secure != nil,
		}, secure, trouble, log)
		return err
	}, &state.NATS)
	if err != nil {
		return fmt.Errorf("start NATS: %w", err)
	}
	life, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var watching sync.WaitGroup
	settings := *s.nats.JetStreamConfig()
	watching.Go(func() { keepStoring(life, s.nats, settings, trouble, log) })
	s.stopWatching = func() {
		cancel()
		watching.Wait()
	}
	return nil
}

func runNATS(ctx context.Context, spec serverconf.NATS, secure *tls.Config, trouble chan<- struct{}, log *slog.Logger) (*server.Server, error) {
	conf, err := spec.Render()
	if err != nil {
		return nil, err
	}
	opts := &server.Options{NoSigs: true}
	if err := opts.ProcessConfigString(conf); err != nil {
		return nil, err
	}
	// The default follows what is free at the start, and would outlast a disk that was nearly full then.
	opts.JetStreamMaxStore = 1 << 50
	opts.TLSConfig, opts.TLSTimeout = secure, 10
	srv, err := server.NewServer(opts)
	if err != nil {
		return nil, err
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	srv.SetLogger(natsLog{log.With("process", "nats"), fail, trouble}, false, false)
	srv.Start()
	for ctx.Err() == nil {
		if srv.ReadyForConnections(25*time.Millisecond) && ctx.Err() == nil {
			return srv, nil
		}
	}
	srv.Shutdown()
	srv.WaitForShutdown()
	return nil, context.Cause(ctx)
}

// natsLog turns the server's fatal errors, which would exit, into a failed start.
type natsLog struct {
	log     *slog.Logger
	fail    context.CancelCauseFunc
	trouble chan<- struct{}
}

func (l natsLog) Noticef(format string, v ...any) { l.log.Debug(fmt.Sprintf(format, v...)) }
func (natsLog) Debugf(string, ...any)             {}
func (natsLog) Tracef(string, ...any)             {}

func (l natsLog) Errorf(format string, v ...any) {
	l.log.Error(fmt.Sprintf(format, v...))
	routine.Wake(l.trouble)
}

func (l natsLog) Warnf(format string, v ...any) {
	// The passwords are random and lie in the same private home; bcrypt would only slow each login.
	if !strings.HasPrefix(format, "Plaintext passwords") {
		l.log.Warn(fmt.Sprintf(format, v...))
	}
}

func (l natsLog) Fatalf(format string, v ...any) {
	l.Errorf(format, v...)
	l.fail(fmt.Errorf(format, v...))
}
