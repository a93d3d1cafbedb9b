package observe

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/airlock/airlock/internal/record"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// tally counts each job when it becomes final. No label holds text that a user chose.
type tally struct {
	finished, verdicts, tiers, findings *prometheus.CounterVec
	deadLetters, spend                  prometheus.Counter
	stages                              *prometheus.HistogramVec
}

func newTally(registry prometheus.Registerer) *tally {
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	t := &tally{
		finished:    counter("airlock_jobs_total", "Jobs that became final.", "status"),
		verdicts:    counter("airlock_runs_total", "Final jobs that ran, by label and lane.", "label", "lane"),
		tiers:       counter("airlock_tiers_total", "Final jobs that ran, by predicted and measured tier.", "predicted", "measured"),
		findings:    counter("airlock_findings_total", "Findings of final jobs.", "severity"),
		deadLetters: prometheus.NewCounter(prometheus.CounterOpts{Name: "airlock_dead_letters_total", Help: "Jobs set aside for killing workers."}),
		spend:       prometheus.NewCounter(prometheus.CounterOpts{Name: "airlock_spend_total", Help: "What final jobs cost, in the unit of the prices."}),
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
	registry.MustRegister(t.finished, t.verdicts, t.tiers, t.findings, t.deadLetters, t.spend, t.stages)
	return t
}

// undoing reports whether this state of a final job is a step of an undo: asked for, done or refused.
func undoing(job *record.Job) bool {
	r := job.Result
	return job.Undo != nil || job.UndoRequestedBy != "" || r.ChangeStatus == pb.ChangeUndone || r.ChangeStatus == pb.ChangeApplied && r.Error != nil
}

func (t *tally) count(job *record.Job) {
	r := job.Result
	if !r.Final() || undoing(job) {
		return
	}
	t.finished.WithLabelValues(r.Status).Inc()
	if r.GetError().GetCode() == pb.CodeDeadLetter {
		t.deadLetters.Inc()
	}
	if job.CheckedAt == nil {
		return
	}
	t.verdicts.WithLabelValues(r.GetVerdict().GetLabel(), r.Lane).Inc()
	t.tiers.WithLabelValues(r.GetVerdict().GetTier(), job.MeasuredTier).Inc()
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
