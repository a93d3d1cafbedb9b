package main

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/airlock/airlock/classifier"
	"github.com/airlock/airlock/internal/config"
	"github.com/airlock/airlock/internal/embedded"
	"github.com/airlock/airlock/internal/node"
	"github.com/airlock/airlock/internal/observe"
	"github.com/airlock/airlock/internal/runtimes"
	"github.com/airlock/airlock/producer"
	"github.com/airlock/airlock/worker"
)

// role is one stage of the pipeline as a service.
type role struct {
	name, short string
	needs       []runtimes.Name
	start       func(context.Context, *node.Node) (stop func(), err error)
}

// roles are in the order in which they stop: intake first, and the monitor
// last, since a draining worker still reports to it.
var roles = []role{
	{"producer", "Take, classify and queue requests", []runtimes.Name{runtimes.ONNX}, startProducer},
	{"worker", "Run jobs in sandboxes, and apply approved changes", []runtimes.Name{runtimes.Runsc, runtimes.Bwrap, runtimes.Guest}, worker.Start},
	{"monitor", "Check runs for harm, keep the gate and write the audit", nil, startMonitor},
}

func init() {
	for _, r := range roles {
		register(r.command)
	}
}

func (r role) command(a *app) *cobra.Command {
	var settings []string
	cmd := &cobra.Command{
		Use:     r.name,
		Short:   r.short,
		Long:    r.short + ", against the NATS, Redis and ClickHouse\nthat the configuration names. It runs until SIGTERM or Ctrl-C.",
		Example: "  airlock --config /etc/airlock/config.yaml " + r.name + "\n  airlock " + r.name + " --set log.format=json",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := config.Load(a.configFile)
			if err != nil {
				return err
			}
			for _, setting := range settings {
				key, value, _ := strings.Cut(setting, "=")
				if err := cfg.Set(key, value); err != nil {
					return err
				}
			}
			return r.serve(cmd.Context(), a, cfg)
		},
	}
	cmd.Flags().StringArrayVar(&settings, "set", nil, "override a setting: `key=value`")
	return cmd
}

func (r role) serve(ctx context.Context, a *app, cfg *config.Config) error {
	if cfg.NATS.URL == "" || cfg.Redis.URL == "" {
		return errors.New("nats.url and redis.url are not set; name a file with --config, or run everything here with 'airlock up'")
	}
	if !cfg.Chosen("metrics.listen") {
		cfg.Metrics.Listen = "" // the home's port belongs to "airlock up"
	}
	log := cfg.Log.Logger(a.stderr).With("role", r.name)
	if len(r.needs) > 0 {
		if err := runtimes.Resolve(ctx, &cfg.Runtimes, a.stderr, r.needs...); err != nil {
			log.Error("a runtime is missing, so some jobs will be refused or count as dangerous", "error", err)
		}
	}
	stop, err := startOnNode(ctx, cfg, nil, log, r)
	if err != nil {
		return err
	}
	log.Info("ready")
	<-ctx.Done()
	log.Info("stopping")
	stop()
	return nil
}

// startRoles starts the roles of "airlock up" and returns once they serve.
func startRoles(ctx context.Context, _ *app, cfg *config.Config, stack *embedded.Stack, log *slog.Logger) (stop func(), err error) {
	if !cfg.Chosen("worker.drain") {
		cfg.Worker.Drain = 2 * time.Second // someone is waiting for their prompt
	}
	return startOnNode(ctx, cfg, stack.InProcess(), log, roles...)
}

// startOnNode starts roles side by side, on one set of connections.
func startOnNode(ctx context.Context, cfg *config.Config, local nats.InProcessConnProvider, log *slog.Logger, roles ...role) (func(), error) {
	n, err := node.Open(ctx, cfg, local, log)
	if err != nil {
		return nil, err
	}
	names := make([]string, len(roles))
	for i, r := range roles {
		names[i] = r.name
	}
	endpoint, err := observe.Start(n, releaseVersion(), names...)
	if err != nil {
		n.Close()
		return nil, err
	}
	stops := make([]func(), len(roles))
	var starting errgroup.Group
	for i, r := range roles {
		starting.Go(func() (err error) {
			stops[i], err = r.start(ctx, n)
			return err
		})
	}
	stop := func() {
		endpoint.SetReady(false)
		for _, stop := range slices.DeleteFunc(stops, func(f func()) bool { return f == nil }) {
			stop()
		}
		endpoint.Close()
		n.Close()
	}
	if err := starting.Wait(); err != nil {
		stop()
		return nil, err
	}
	endpoint.SetReady(true)
	return stop, nil
}

func startProducer(ctx context.Context, n *node.Node) (func(), error) {
	device := n.Config.Classifier.Device
	model, err := classifier.Open(classifier.Options{Library: n.Config.Runtimes.ONNX, Device: device})
	switch {
	case err != nil && device == "cuda":
		return nil, err
	case err != nil:
		n.Log.Error("there is no model, so every command counts as dangerous", "error", err)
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

// probeSandboxes tries each lane. A path in cfg.Runtimes is empty if that runtime is not set up.
func probeSandboxes(ctx context.Context, cfg *config.Config) (checks []check) {
	err := worker.Probe(ctx, cfg, func(lane string, unenforced []string, err error) {
		switch name := lane + " lane"; {
		case err != nil:
			checks = append(checks, check{name, checkFail, err.Error()})
		case len(unenforced) > 0:
			checks = append(checks, check{name, checkWarn, "runs jobs, but cannot enforce: " + strings.Join(unenforced, "; ")})
		default:
			checks = append(checks, check{name, checkOK, "runs jobs and enforces every limit"})
		}
	})
	if err != nil {
		checks = append(checks, check{"sandboxes", checkFail, err.Error()})
	}
	return checks
}
