package monitor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/airlock/airlock/internal/audit"
	"github.com/airlock/airlock/internal/config"
	"github.com/airlock/airlock/monitor/internal/console"
)

// ConsoleLink returns an address that logs the owner in to the console once, and when it expires.
func ConsoleLink(cfg *config.Config) (address string, expiry time.Time, err error) {
	return console.Link(cfg)
}

// startConsole serves the console, if it has an address.
func (m *monitor) startConsole(drill console.Drill) (err error) {
	if m.Config.Console.Listen == "" {
		return nil
	}
	options := console.Options{Node: m.Node, Verb: m.serveConsole, Drill: drill}
	if url := cmp.Or(m.Config.ClickHouse.ReaderURL, m.Config.ClickHouse.URL); url != "" {
		if options.Audit, err = audit.Open(url, ""); err != nil {
			return err
		}
		m.group.OnStop(options.Audit.Close)
	}
	handler, err := console.New(options)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", m.Config.Console.Listen)
	if err != nil {
		return fmt.Errorf("serve the console: %w; choose another console.listen", err)
	}
	requests, cancel := context.WithCancel(m.group.Context)
	server := &http.Server{
		Handler: handler, BaseContext: func(net.Listener) context.Context { return requests },
		ReadHeaderTimeout: 10 * time.Second, ReadTimeout: time.Minute, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 64 << 10,
		ErrorLog: slog.NewLogLogger(m.Log.Handler(), slog.LevelWarn),
	}
	m.group.Go(func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			m.Log.Error("the console has stopped", "error", err)
		}
	})
	m.group.OnStop(func() {
		cancel()
		grace, done := context.WithTimeout(context.Background(), time.Second)
		defer done()
		if server.Shutdown(grace) != nil {
			_ = server.Close() // a browser holds a connection that it has not used
		}
	})
	return nil
}
