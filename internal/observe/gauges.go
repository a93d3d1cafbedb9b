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

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, labels, nil)
}

var (
	serviceUp    = describe("airlock_service_up", "1 if this process reaches the service.", "service")
	openJobs     = describe("airlock_open_jobs", "Jobs that are not final.", "status")
	oldestJob    = describe("airlock_oldest_open_job_seconds", "The longest time that a job has been in this status.", "status")
	unservedJobs = describe("airlock_unserved_jobs", "Queued jobs that no live worker can take.")
	workers      = describe("airlock_workers", "Live workers that take jobs.")
	capacity     = describe("airlock_pool_capacity", "Jobs that the pool's workers can run at once.", "pool")
	sandboxes    = describe("airlock_pool_sandboxes", "Sandboxes that the pool's workers hold.", "pool")
	pausedAgents = describe("airlock_paused_agents", "Agents that the circuit breaker has paused.")
	auditBacklog = describe("airlock_audit_backlog_events", "Events that are not yet in the audit.")
)

// gauges are read when Prometheus asks.
type gauges struct{ *Server }

func (gauges) Describe(out chan<- *prometheus.Desc) {
	for _, d := range []*prometheus.Desc{serviceUp, openJobs, oldestJob, unservedJobs, workers, capacity, sandboxes, pausedAgents, auditBacklog} {
		out <- d
	}
}

type setter func(d *prometheus.Desc, value float64, labels ...string)

func (g gauges) Collect(out chan<- prometheus.Metric) {
	set := func(d *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(d, prometheus.GaugeValue, value, labels...)
	}
	for name, up := range g.probe(context.Background(), slices.Collect(maps.Keys(g.services))...) {
		set(serviceUp, map[bool]float64{true: 1}[up], name)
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
		set(auditBacklog, float64(info.NumPending)+float64(info.NumAckPending))
	}
	if accounts, err := g.node.Registry.Accounts(ctx); err == nil {
		set(pausedAgents, float64(len(slices.DeleteFunc(accounts, func(a registry.Account) bool { return a.Paused == "" || a.Revoked }))))
	}
}

func (g gauges) collectJobs(set setter) {
	count, oldest, unserved := map[string]float64{}, map[string]float64{}, 0.0
	for _, j := range g.node.Jobs.Select(func(*record.Job) bool { return true }) {
		status, since := j.Result.Status, j.StartedAt
		switch {
		case job.PhaseOf(j.Job) == job.Queued:
			if since = j.QueuedAt; g.node.Fleet.Unserved(j.Job) != "" {
				unserved++
			}
		case status == pb.StatusAwaitingApproval:
			since = j.CheckedAt
		case j.DecidedAt != nil && job.PhaseOf(j.Job) == job.Applying:
			since = j.DecidedAt
		}
		if count[status]++; since != nil {
			oldest[status] = max(oldest[status], time.Since(since.AsTime()).Seconds())
		}
	}
	for _, status := range []string{pb.StatusQueued, pb.StatusRunning, pb.StatusAwaitingApproval} {
		set(openJobs, count[status], status)
		set(oldestJob, oldest[status], status)
	}
	set(unservedJobs, unserved)
}

func (g gauges) collectWorkers(set setter) {
	taking, slots, held := 0.0, map[string]float64{}, map[string]float64{}
	for _, worker := range g.node.Fleet.Workers("") {
		if held[worker.Pool] += float64(worker.Sandboxes); !worker.Draining {
			taking++
			slots[worker.Pool] += float64(worker.Capacity)
		}
	}
	set(workers, taking)
	for pool := range held {
		set(capacity, slots[pool], pool)
		set(sandboxes, held[pool], pool)
	}
}
