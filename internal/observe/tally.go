package observe

import (
	"slices"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/airlock/airlock/internal/job"
	"github.com/airlock/airlock/internal/record"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// tally counts each job when it becomes final. No label holds text that a user chose.
type tally struct {
	finished, verdicts, tiers, findings *prometheus.CounterVec
	deadLetters, spend, exfiltrations   prometheus.Counter
	stages                              *prometheus.HistogramVec
	exfiltrating                        sync.Map // the ids of open jobs that are counted in exfiltrations
}

func newTally(registry prometheus.Registerer) *tally {
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	t := &tally{
		finished:      counter("airlock_jobs_total", "Jobs that became final.", "status"),
		verdicts:      counter("airlock_runs_total", "Final jobs that ran, by label and lane.", "label", "lane"),
		tiers:         counter("airlock_tiers_total", "Final jobs that ran, by predicted and measured tier.", "predicted", "measured"),
		findings:      counter("airlock_findings_total", "Findings of final jobs.", "severity"),
		deadLetters:   prometheus.NewCounter(prometheus.CounterOpts{Name: "airlock_dead_letters_total", Help: "Jobs set aside for killing workers."}),
		spend:         prometheus.NewCounter(prometheus.CounterOpts{Name: "airlock_spend_total", Help: "What final jobs cost, in the unit of the prices."}),
		exfiltrations: prometheus.NewCounter(prometheus.CounterOpts{Name: "airlock_exfiltrations_total", Help: "Runs that tried to send data out."}),
		stages: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "airlock_stage_seconds", Help: "Time in each stage, of final jobs that ran.", Buckets: prometheus.ExponentialBuckets(0.00025, 4, 12),
		}, []string{"stage"}),
	}
	// An alert on an increase misses the first one unless the series began at zero.
	for _, status := range []string{pb.StatusCompleted, pb.StatusFailed, pb.StatusInterrupted} {
		t.finished.WithLabelValues(status)
	}
	for _, severity := range []string{pb.TierLow, pb.TierMedium, pb.TierHigh, pb.TierCritical} {
		t.findings.WithLabelValues(severity)
	}
	registry.MustRegister(t.finished, t.verdicts, t.tiers, t.findings, t.deadLetters, t.spend, t.exfiltrations, t.stages)
	return t
}

// countExfiltration counts a run as soon as it is checked, since its job may then be held for a day.
func (t *tally) countExfiltration(j *record.Job) {
	if !slices.ContainsFunc(j.Result.Findings, func(f *pb.Finding) bool { return f.Check == pb.CheckExfiltration }) {
		t.exfiltrating.Delete(j.ID())
		return
	}
	if _, counted := t.exfiltrating.Swap(j.ID(), true); !counted && (!j.Result.Final() || job.Concluded(j)) {
		t.exfiltrations.Inc()
	}
	if j.Result.Final() {
		t.exfiltrating.Delete(j.ID())
	}
}

func (t *tally) count(j *record.Job) {
	r := j.Result
	t.countExfiltration(j)
	if !job.Concluded(j) {
		return
	}
	t.finished.WithLabelValues(r.Status).Inc()
	if r.GetError().GetCode() == pb.CodeDeadLetter {
		t.deadLetters.Inc()
	}
	if j.CheckedAt == nil {
		return
	}
	t.verdicts.WithLabelValues(r.GetVerdict().GetLabel(), r.Lane).Inc()
	t.tiers.WithLabelValues(r.GetVerdict().GetTier(), j.MeasuredTier).Inc()
	t.spend.Add(max(r.GetUsage().GetSpend(), 0))
	for _, finding := range r.Findings {
		t.findings.WithLabelValues(finding.Severity).Inc()
	}
	ms := r.GetTimings()
	for stage, took := range map[string]float64{
		"intake": ms.GetIntakeMs(), "classify": ms.GetClassifyMs(), "queue": ms.GetQueueMs(), "sandbox": ms.GetSandboxMs(), "monitor": ms.GetMonitorMs(),
	} {
		t.stages.WithLabelValues(stage).Observe(took / 1000)
	}
}
