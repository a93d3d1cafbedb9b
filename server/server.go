// Package server runs Airlock inside a Go program: the whole stack, as
// "airlock up" does, or any of its roles.
//
// The stack's ClickHouse runs in a second copy of the program, which this
// package takes over during initialisation. Package main never starts there,
// but the init functions of other packages may run, without the environment.
package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/airlock/airlock/internal/config"
	"github.com/airlock/airlock/internal/daemon"
	"github.com/airlock/airlock/internal/registry"
	"github.com/airlock/airlock/internal/routine"
	"github.com/airlock/airlock/internal/runtimes"
	"github.com/airlock/airlock/internal/stack"
)

// Config says where a server's settings come from. Settings win over the
// AIRLOCK_* variables, and those over the file.
type Config struct {
	// Home is the state directory. The default is that of the airlock command.
	Home string
	// File is the configuration file. The default is the home's config.yaml, if there is one.
	File string
	// Settings are written as in the file: {"worker.capacity": "8"}.
	Settings map[string]string
}

func (c Config) load() (*config.Config, error) {
	cfg, err := config.LoadHome(c.Home, c.File)
	if err != nil {
		return nil, err
	}
	for _, key := range slices.Sorted(maps.Keys(c.Settings)) {
		if err := cfg.Set(key, c.Settings[key]); err != nil {
			return nil, err
		}
	}
	return cfg, nil
}

// Server is Airlock in this process. Set its fields, then call Start. Close
// must not run at the same time as another method.
type Server struct {
	Config Config
	// Roles are run against the NATS, Redis and ClickHouse that Config names. With
	// none, the server is the home's whole stack: those services and every role.
	// The airlock command then finds it, and "airlock down" sends this process SIGTERM.
	Roles []Role
	// Log receives the log, and the progress of a first set-up. The default is standard error.
	Log io.Writer
	// Version is what the status and the metrics report.
	Version string

	cfg      *config.Config
	log      *slog.Logger
	services *stack.Stack
	cleanup  []func() error
}

// Start fetches the runtimes that are missing and returns once the server takes
// jobs. The context bounds only that. If Start fails, nothing is left running.
func (s *Server) Start(ctx context.Context) error {
	if s.cfg != nil {
		return errors.New("the server has already started")
	}
	cfg, err := s.Config.load()
	if err != nil {
		return err
	}
	out := cmp.Or[io.Writer](s.Log, os.Stderr)
	s.cfg, s.log = cfg, cfg.Log.Logger(out)
	if len(s.Roles) == 0 {
		err = s.startStack(ctx, out)
	} else {
		err = s.join(ctx, out)
	}
	if err != nil {
		return errors.Join(err, s.Close())
	}
	s.onClose(func() { s.log.Info("stopping") })
	return nil
}

// Close gives running jobs worker.drain to finish, and returns once everything
// has stopped. Held changes and the audit are kept, and Start may be called again.
func (s *Server) Close() (err error) {
	for _, step := range slices.Backward(s.cleanup) {
		err = errors.Join(err, step())
	}
	s.cfg, s.services, s.cleanup = nil, nil, nil
	return err
}

func (s *Server) onClose(step func()) {
	s.cleanup = append(s.cleanup, func() error {
		step()
		return nil
	})
}

func (s *Server) startStack(ctx context.Context, progress io.Writer) error {
	if err := runtimes.ResolveForStack(ctx, s.cfg, progress); err != nil {
		return err
	}
	claim, err := daemon.Claim(ctx, s.cfg.Home)
	if errors.Is(err, daemon.ErrRunning) {
		return fmt.Errorf("%w in %s; see 'airlock status', or stop it with 'airlock down'", err, s.cfg.Home)
	} else if err != nil {
		return err
	}
	s.cleanup = append(s.cleanup, claim.Close)
	if s.services, err = stack.Start(ctx, s.cfg, s.log); err != nil {
		return err
	}
	s.cleanup = append(s.cleanup, s.services.Close)
	if !s.cfg.Chosen("worker.drain") {
		s.cfg.Worker.Drain = 2 * time.Second // someone is waiting for their prompt
	}
	if err := s.startRoles(ctx, s.services.InProcess(), roles); err != nil {
		return err
	}
	serving := routine.NewGroup(ctx)
	serving.Go(func() { claim.Serve(serving.Context, func() any { return s.Status() }) })
	s.onClose(serving.Stop)
	return nil
}

// AgentURL is the address, for client.Connect, of the home's own agent, "local". It
// holds a token, and is empty if the server is not running or does not have one.
func (s *Server) AgentURL() string {
	if s.cfg == nil || s.cfg.Owner.AgentToken == "" {
		return ""
	}
	return config.WithLogin(s.cfg.NATS.URL, registry.LocalAgent, s.cfg.Owner.AgentToken)
}

// ReviewerURL is like AgentURL, for the reviewer "owner". Keep it from agents.
func (s *Server) ReviewerURL() string {
	if s.cfg == nil || s.cfg.Owner.ReviewerToken == "" {
		return ""
	}
	return config.WithLogin(s.cfg.NATS.URL, registry.OwnerReviewer, s.cfg.Owner.ReviewerToken)
}

// Status is what "airlock status" shows.
type Status struct {
	Running bool   `json:"running"`
	Home    string `json:"home"`
	Version string `json:"version,omitempty"`
	NATSURL string `json:"nats_url,omitempty"`
	// CAFile is the authority that other machines must trust, if the stack listens for them with its own.
	CAFile string `json:"ca_file,omitempty"`
	// ClickHouseHTTPURL includes the read-only login.
	ClickHouseHTTPURL string    `json:"clickhouse_http_url,omitempty"`
	APIURL            string    `json:"api_url,omitempty"`
	ConsoleURL        string    `json:"console_url,omitempty"`
	MetricsURL        string    `json:"metrics_url,omitempty"`
	Processes         []Process `json:"processes"`
}

// Process is the Name and PID of one process of a whole stack.
type Process = stack.Process

// Status returns the server's addresses and processes.
func (s *Server) Status() Status {
	cfg := s.cfg
	if cfg == nil {
		return Status{}
	}
	status := Status{Running: true, Home: cfg.Home, Version: s.Version, NATSURL: cfg.NATS.URL, ClickHouseHTTPURL: cfg.ClickHouse.HTTPURL}
	if cfg.Listen.Host != "" {
		status.NATSURL, status.CAFile = cmp.Or(cfg.NATS.PublicURL, cfg.NATS.URL), cfg.OwnCAFile()
	}
	status.APIURL = cfg.APIURL()
	if cfg.Console.Listen != "" {
		status.ConsoleURL = cmp.Or(strings.TrimSuffix(cfg.Console.PublicURL, "/"), "http://"+cfg.Console.Listen)
	}
	if cfg.Metrics.Listen != "" {
		status.MetricsURL = "http://" + cfg.Metrics.Listen + "/metrics"
	}
	if s.services != nil {
		status.Processes = s.services.Processes()
	}
	return status
}
