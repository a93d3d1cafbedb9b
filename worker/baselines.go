//go:build linux

package worker

import (
	"path/filepath"

	pb "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/session"
	"github.com/airlock/airlock/worker/internal/survey"
)

// memory is what the survey may know of the agent's earlier jobs.
func (r *run) memory() survey.Memory {
	if r.report.Scratch {
		return survey.Memory{}
	}
	m := survey.Memory{Stands: r.stands, Approvals: filepath.Join(r.agentDir(r.agent), "approvals")}
	if r.session != nil {
		m.Baselines = r.session.Baselines()
	}
	if !r.job.Request.DryRun {
		m.Run = survey.Run{Job: r.job.ID(), Name: r.name}
	}
	return m
}

// stands reports whether this job saw an earlier run's changes: as real files, or held in its chain.
func (r *run) stands(earlier survey.Run) bool {
	job, err := r.lookup(session.Link{Job: earlier.Job, Set: earlier.Name})
	if err != nil || job.GetChangeSet() != earlier.Name {
		return false
	}
	chained := r.job.After != "" && job.Request.GetSession() == r.job.Request.Session && !job.Request.GetShellStateOnly()
	return job.Result.GetChangeStatus() == pb.ChangeApplied || chained && job.Unapplied()
}
