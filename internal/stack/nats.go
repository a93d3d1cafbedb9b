package stack

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/airlock/airlock/internal/config"
	"github.com/airlock/airlock/internal/disk"
	"github.com/airlock/airlock/internal/protocol"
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
	settings := *s.nats.JetStreamConfig()
	s.watching.Go(func() { keepStoring(s.watching.Context, s.nats, settings, trouble, log) })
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
	// NATS's default limit depends on the space that is free at the start, and would stay low after a full disk was cleared.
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

// listenForOthers notes in the state where NATS listens for other machines, and returns that address.
func listenForOthers(cfg *config.Config, state *config.Stack, secure *tls.Config) (string, error) {
	_, port, _ := net.SplitHostPort(state.NATS) // pickPorts made it
	if cfg.Listen.Port > 65535 {
		return "", fmt.Errorf("listen.port is %d; ports go from 1 to 65535", cfg.Listen.Port)
	} else if cfg.Listen.Port > 0 {
		port = strconv.Itoa(cfg.Listen.Port)
	}
	at := func(host string) string { return "tls://" + net.JoinHostPort(host, port) }
	public := cfg.PublicHost()
	// This machine's clients use an address, since the public name may not lead here from within.
	l := &config.Listening{Host: cfg.Listen.Host, URL: at(cfg.ListenHost()), PublicURL: at(public), CAFile: cfg.OwnCAFile(), CertFile: cfg.Listen.CertFile}
	if net.ParseIP(cfg.ListenHost()).IsUnspecified() {
		l.URL = at("127.0.0.1")
	}
	switch err := secure.Certificates[0].Leaf.VerifyHostname(public); {
	case l.CertFile == "":
		l.PublicURL += "?" + protocol.QueryCA + "=" + protocol.Fingerprint(secure.Certificates[0].Certificate[1])
	case err != nil:
		return "", fmt.Errorf("users would be told a name that listen.cert_file does not have (%w); put one that it has first in listen.names", err)
	case cfg.Chosen("nats.ca_file"):
		l.URL = l.PublicURL
	default:
		if l.CAFile, err = cfg.TrustLocally(secure); err != nil {
			return "", err
		}
	}
	state.Listening = l
	return net.JoinHostPort(cfg.ListenHost(), port), nil
}

// reviveSpace is how much must be writable before the store is opened again, since opening it writes.
const reviveSpace = 4 << 20

// keepStoring reopens JetStream's store after a write error, such as a full disk,
// from which it does not recover by itself. Clients stay connected meanwhile.
// trouble signals that the server has logged an error.
func keepStoring(ctx context.Context, srv *server.Server, settings server.JetStreamConfig, trouble <-chan struct{}, log *slog.Logger) {
	settings.StoreDir = filepath.Dir(settings.StoreDir) // the server adds the last part again
	const shortest = 250 * time.Millisecond
	for {
		select {
		case <-ctx.Done():
			return
		case <-trouble:
		}
		for pause := shortest; routine.Sleep(ctx, pause) && srv.Healthz(nil).Error != ""; {
			if disk.Of(settings.StoreDir).Free < reviveSpace || disk.TryWrite(settings.StoreDir, reviveSpace) != nil {
				continue
			}
			err := srv.ShutdownJetStream()
			if err == nil {
				err = srv.EnableJetStream(&settings)
			}
			if err != nil {
				log.Error("could not reopen the event log", "error", err)
			} else {
				log.Info("reopened the event log after a write error")
			}
			pause = min(2*pause, time.Minute)
		}
	}
}
