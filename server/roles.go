package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"github.com/airlock/airlock/classifier"
	"github.com/airlock/airlock/internal/drill"
	"github.com/airlock/airlock/internal/node"
	"github.com/airlock/airlock/internal/observe"
	"github.com/airlock/airlock/internal/runtimes"
	"github.com/airlock/airlock/monitor"
	"github.com/airlock/airlock/producer"
	"github.com/airlock/airlock/producer/client"
	"github.com/airlock/airlock/worker"
)

// Role is one of Airlock's three services.
type Role string

// The roles.
const (
	Producer Role = "producer" // takes, classifies and queues requests
	Worker   Role = "worker"   // runs jobs in sandboxes, and applies approved changes
	Monitor  Role = "monitor"  // checks runs for harm, keeps the gate and writes the audit
)

type role struct {
	name  Role
	needs []runtimes.Name
	start func(context.Context, connections) (stop func(), err error)
}

// connections are one process's connections to the services. A worker has its own, which cannot reach the event log.
type connections struct {
	shared *node.Node
	worker *node.Link
	health *observe.Server
}

// roles lists the roles in the order in which they stop: intake first, and the monitor last, since a draining worker still reports to it.
var roles = []role{
	{Producer, []runtimes.Name{runtimes.ONNX}, startProducer},
	{Worker, []runtimes.Name{runtimes.Runsc, runtimes.Bwrap, runtimes.Guest}, startWorker},
	{Monitor, nil, startMonitor},
}

func namesOf(roles []role) (names []string) {
	for _, r := range roles {
		names = append(names, string(r.name))
	}
	return names
}

// join runs s.Roles against services that run elsewhere.
func (s *Server) join(ctx context.Context, progress io.Writer) error {
	for _, name := range s.Roles {
		if !slices.Contains(namesOf(roles), string(name)) {
			return fmt.Errorf("unknown role %q; the roles are %s", name, strings.Join(namesOf(roles), ", "))
		}
	}
	if s.cfg.NATS.URL == "" || s.cfg.Redis.URL == "" {
		return errors.New("nats.url and redis.url are not set; name a file with --config, or run everything here with 'airlock up'")
	}
	if !s.cfg.Chosen("metrics.listen") {
		s.cfg.Metrics.Listen = "" // the home's port belongs to its whole stack
	}
	if !s.cfg.Chosen("api.listen") {
		s.cfg.API.Listen = ""
	}
	chosen := slices.DeleteFunc(slices.Clone(roles), func(r role) bool { return !slices.Contains(s.Roles, r.name) })
	s.log = s.log.With("role", strings.Join(namesOf(chosen), ","))
	for _, r := range chosen {
		if len(r.needs) == 0 {
			continue
		}
		if err := runtimes.CheckHost(r.needs...); r.name == Worker && err != nil {
			return err
		}
		if err := runtimes.Resolve(ctx, &s.cfg.Runtimes, progress, r.needs...); err != nil {
			s.log.Error("a runtime is missing, so some jobs will be refused or count as dangerous", "error", err)
		}
	}
	if err := s.startRoles(ctx, nil, chosen); err != nil {
		return err
	}
	s.log.Info("ready")
	return nil
}

// connect opens what the roles need, and returns the link that the health checks use.
func (s *Server) connect(ctx context.Context, local nats.InProcessConnProvider, roles []role) (c connections, link *node.Link, err error) {
	if slices.ContainsFunc(roles, func(r role) bool { return r.name != Worker }) {
		if c.shared, err = node.Open(ctx, s.cfg, local, s.log); err != nil {
			return c, nil, err
		}
		s.onClose(c.shared.Close)
		link = c.shared.Link
	}
	if slices.ContainsFunc(roles, func(r role) bool { return r.name == Worker }) {
		if c.worker, err = node.Join(ctx, s.cfg, local, s.log); err != nil {
			return c, nil, err
		}
		s.onClose(c.worker.Close)
	}
	return c, cmp.Or(link, c.worker), nil
}

// startRoles starts roles side by side.
func (s *Server) startRoles(ctx context.Context, local nats.InProcessConnProvider, roles []role) error {
	c, link, err := s.connect(ctx, local, roles)
	if err != nil {
		return err
	}
	endpoint, err := observe.Start(link, c.shared, s.Version, namesOf(roles)...)
	if err != nil {
		return err
	}
	s.onClose(endpoint.Close)
	c.health = endpoint
	stops := make([]func(), len(roles))
	var starting errgroup.Group
	for i, r := range roles {
		starting.Go(func() (err error) {
			stops[i], err = r.start(ctx, c)
			return err
		})
	}
	err = starting.Wait()
	for _, stop := range slices.Backward(stops) {
		if stop != nil {
			s.onClose(stop)
		}
	}
	endpoint.SetReady(err == nil)
	s.onClose(func() { endpoint.SetReady(false) })
	return err
}

func startWorker(ctx context.Context, c connections) (func(), error) {
	return worker.Start(ctx, c.worker)
}

func startProducer(ctx context.Context, c connections) (func(), error) {
	n := c.shared
	device := n.Config.Classifier.Device
	model, err := classifier.Open(classifier.Options{Library: n.Config.Runtimes.ONNX, Device: device})
	switch {
	case err != nil && device == "cuda":
		return nil, err
	case err != nil:
		n.Log.Error("there is no model, so every command counts as dangerous", "error", err)
		c.health.LacksModel()
		return producer.Start(ctx, n, nil)
	}
	device, fallback := model.Device()
	n.Log.Info("loaded the model", "model", model.Version(), "device", device, "fallback", fallback)
	stop, err := producer.Start(ctx, n, model)
	if err != nil {
		model.Close()
		return nil, err
	}
	return func() { stop(); model.Close() }, nil
}

// startMonitor gives the console its drill, which needs the client that a monitor may not import.
func startMonitor(ctx context.Context, c connections) (func(), error) {
	n := c.shared
	deps := drill.AsOperator(n, client.Connect)
	deps.NoLimits = true // no switch changes those rows
	return monitor.Start(ctx, n, func(ctx context.Context, on drill.Switches, each func(drill.Row)) (drill.Summary, error) {
		return drill.Run(ctx, deps, on, each)
	})
}
