package observe

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/airlock/airlock/internal/audit"
	"github.com/airlock/airlock/internal/job"
	"github.com/airlock/airlock/internal/joblog"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/registry"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// gauges are read when Prometheus asks.
type gauges struct{ *Server }

// Describe announces no metric: Collect describes each gauge where it sets it.
func (gauges) Describe(chan<- *prometheus.Desc) {}

type (
	labels = prometheus.Labels
	setter func(name, help string, value float64, with labels)
)

func (g gauges) Collect(out chan<- prometheus.Metric) {
	set := func(name, help string, value float64, with labels) {
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, with), prometheus.GaugeValue, value)
	}
	for name, up := range g.probe(context.Background(), slices.Collect(maps.Keys(g.services))...) {
		set("airlock_service_up", "1 if this process reaches the service.", map[bool]float64{true: 1}[up], labels{"service": name})
	}
	if !g.monitor {
		return
	}
	g.collectJobs(set)
	g.collectWorkers(set)
	ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
	defer cancel()
	if consumer, err := g.node.Bus.CoreJS.Consumer(ctx, joblog.Stream, audit.ConsumerName); err == nil { // else airlock_service_up tells
		info := consumer.CachedInfo()
		set("airlock_audit_backlog_events", "Events that are not yet in the audit.", float64(info.NumPending)+float64(info.NumAckPending), nil)
	}
	if accounts, err := g.node.Registry.Accounts(ctx); err == nil {
		paused := slices.DeleteFunc(accounts, func(a registry.Account) bool { return a.Paused == "" || a.Revoked })
		set("airlock_paused_agents", "Agents that the circuit breaker has paused.", float64(len(paused)), nil)
	}
}

func (g gauges) collectJobs(set setter) {
	count, oldest, unserved := map[string]float64{}, map[string]float64{}, 0.0
	for _, j := range g.node.Jobs.Select(func(*record.Job) bool { return true }) {
		status, since := j.Result.Status, j.StartedAt
		switch {
		case job.PhaseOf(j.Job) == job.Queued:
			since = j.QueuedAt
			if g.node.Fleet.Unserved(j.Job) != "" {
				unserved++
			}
		case status == pb.StatusAwaitingApproval:
			since = j.CheckedAt
		case j.DecidedAt != nil && job.PhaseOf(j.Job) == job.Applying:
			since = j.DecidedAt
		}
		count[status]++
		if since != nil {
			oldest[status] = max(oldest[status], time.Since(since.AsTime()).Seconds())
		}
	}
	for _, status := range []string{pb.StatusQueued, pb.StatusRunning, pb.StatusAwaitingApproval} {
		set("airlock_open_jobs", "Jobs that are not final.", count[status], labels{"status": status})
		set("airlock_oldest_open_job_seconds", "The longest time that a job has been in this status.", oldest[status], labels{"status": status})
	}
	set("airlock_unserved_jobs", "Queued jobs that no live worker can take.", unserved, nil)
}

func (g gauges) collectWorkers(set setter) {
	taking, slots, held := 0.0, map[string]float64{}, map[string]float64{}
	for _, worker := range g.node.Fleet.Workers("") {
		held[worker.Pool] += float64(worker.Sandboxes)
		if !worker.Draining {
			taking++
			slots[worker.Pool] += float64(worker.Capacity)
		}
	}
	set("airlock_workers", "Live workers that take jobs.", taking, nil)
	for pool := range held {
		set("airlock_pool_capacity", "Jobs that the pool's workers can run at once.", slots[pool], labels{"pool": pool})
		set("airlock_pool_sandboxes", "Sandboxes that the pool's workers hold.", held[pool], labels{"pool": pool})
	}
}
