// Package observe serves a process's Prometheus metrics, /healthz and /readyz.
//
// It does no work between requests, except to count finished jobs. Only a
// monitor exports the metrics of jobs, workers and the audit, and each monitor
// sees all of those: combine monitors with max, never with sum.
package observe

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/airlock/airlock/internal/audit"
	"github.com/airlock/airlock/internal/disk"
	"github.com/airlock/airlock/internal/node"
	"github.com/airlock/airlock/internal/routine"
)

const probeTimeout = 2 * time.Second

// The names of the services that a process depends on.
const (
	serviceNATS       = "nats"
	serviceRedis      = "redis"
	serviceClickHouse = "clickhouse"
	serviceDisk       = "disk"
)

var complaints = map[string]string{
	serviceNATS:  "nats does not answer",
	serviceRedis: "redis does not answer",
	serviceDisk:  "the disk is full, or cannot be written",
}

// Server is the endpoint. It starts out not ready.
type Server struct {
	node     *node.Node
	monitor  bool
	services map[string]func(context.Context) error
	needed   []string // for readiness
	ready    atomic.Bool
	noModel  atomic.Bool
	group    *routine.Group
}

// Start listens on the node's metrics.listen, unless that is empty. roles names the roles that
// the process runs. n is nil if that is only a worker, which has just the link.
func Start(link *node.Link, n *node.Node, version string, roles ...string) (*Server, error) {
	s := &Server{node: n, monitor: slices.Contains(roles, "monitor"), group: routine.NewGroup(context.Background())}
	if link.Config.Metrics.Listen == "" {
		return s, nil
	}
	listener, err := net.Listen("tcp", link.Config.Metrics.Listen)
	if err != nil {
		return nil, fmt.Errorf("serve metrics: %w; give each process on a host its own metrics.listen", err)
	}
	s.services = map[string]func(context.Context) error{
		serviceRedis: link.Queue.TryWrite,
		serviceNATS: func(ctx context.Context) error {
			if err := link.Conn.FlushWithContext(ctx); err != nil || n == nil {
				return err
			}
			return n.Registry.TryWrite(ctx)
		},
	}
	s.needed = []string{serviceNATS, serviceRedis}
	if slices.Contains(roles, "worker") {
		s.needed = append(s.needed, serviceDisk)
		s.services[serviceDisk] = func(context.Context) error {
			return errors.Join(disk.Check(link.Config.Worker.DataDir), disk.Check(link.Config.Worker.RunDir))
		}
	}
	registry := prometheus.NewRegistry()
	info := prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: "airlock_info", Help: "1 for each role that this process runs."}, []string{"role", "version"})
	for _, role := range roles {
		info.WithLabelValues(role, version).Set(1)
	}
	registry.MustRegister(info, gauges{s}, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	if n != nil {
		opts := prometheus.CounterOpts{Name: "airlock_failed_logins_total", Help: "Logins to NATS and the console that this process refused."}
		registry.MustRegister(prometheus.NewCounterFunc(opts, func() float64 { return float64(n.Registry.FailedLogins()) }))
	}
	if s.monitor {
		s.group.OnStop(n.Jobs.Listen(newTally(registry).count))
		if store, err := audit.Open(link.Config.ClickHouse.URL, ""); err == nil && link.Config.ClickHouse.URL != "" { // the monitor reports a bad URL
			s.services[serviceClickHouse] = store.Ping
			s.group.OnStop(store.Close)
		}
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", s.readiness)
	server := &http.Server{Handler: mux, ReadTimeout: 5 * time.Second, WriteTimeout: 15 * time.Second, IdleTimeout: 2 * time.Minute}
	go func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			link.Log.Error("stopped serving metrics", "error", err)
		}
	}()
	s.group.OnStop(func() { _ = server.Close() })
	return s, nil
}

// SetReady says whether the roles serve.
func (s *Server) SetReady(ready bool) { s.ready.Store(ready) }

// LacksModel says that the producer runs without a model, which keeps the process from being ready.
func (s *Server) LacksModel() { s.noModel.Store(true) }

// Close stops listening.
func (s *Server) Close() { s.group.Stop() }

// probe asks the services side by side, all but ClickHouse with a write, and says which answered in time.
func (s *Server) probe(ctx context.Context, names ...string) map[string]bool {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	answers := make([]chan error, len(names))
	for i, name := range names {
		answers[i] = make(chan error, 1)
		go func() { answers[i] <- s.services[name](ctx) }()
	}
	up := map[string]bool{}
	for i, name := range names {
		select {
		case err := <-answers[i]:
			up[name] = err == nil
		case <-ctx.Done(): // not every client gives up with its context
			up[name] = len(answers[i]) > 0 && <-answers[i] == nil
		}
	}
	return up
}

// readiness leaves ClickHouse out, since work goes on without it. The endpoint
// has no login, so it names a service and keeps the cause to itself.
func (s *Server) readiness(w http.ResponseWriter, r *http.Request) {
	var problems []string
	if !s.ready.Load() {
		problems = append(problems, "starting or stopping")
	}
	if s.noModel.Load() {
		problems = append(problems, "there is no model, so every command counts as dangerous")
	}
	up := s.probe(r.Context(), s.needed...)
	for _, name := range slices.Sorted(maps.Keys(up)) {
		if !up[name] {
			problems = append(problems, complaints[name])
		}
	}
	if len(problems) > 0 {
		http.Error(w, strings.Join(problems, "\n"), http.StatusServiceUnavailable)
		return
	}
	_, _ = fmt.Fprintln(w, "ok")
}
