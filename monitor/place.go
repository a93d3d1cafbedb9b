package monitor

import (
	"context"
	"slices"

	"github.com/airlock/airlock/internal/job"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/work"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// What depends on an agent's other jobs is decided at a job's claim. Producers can only guess, since requests
// race there; but a session has one turn in the queue, so its claims come one at a time.

func (m *monitor) runningBeside(j *record.Job) (others []*record.Job) {
	for _, seen := range m.Jobs.Select(func(other *record.Job) bool {
		return other.Agent() == j.Agent() && job.PhaseOf(other) == job.Running && !other.Result.GetCheckpoint()
	}) {
		others = append(others, seen.Job)
	}
	return others
}

// sessionElsewhere returns the worker on which a job's session runs, unless that is the claimant.
// A session's jobs share their loopback and /tmp only on one worker.
func (m *monitor) sessionElsewhere(ctx context.Context, j *record.Job, claimant string) string {
	session := j.Request.GetSession()
	others := slices.DeleteFunc(m.Fleet.Workers(j.Pool), func(n *work.Node) bool {
		return n.Id == claimant || n.Draining || !slices.Contains(n.Lanes, j.Result.Lane)
	})
	if session == "" || len(others) == 0 {
		return ""
	}
	places := []string{m.Queue.Place(ctx, j.Agent(), session)} // the view may not have the latest job yet
	for _, other := range m.runningBeside(j) {
		if other.Request.GetSession() == session {
			places = append(places, other.Worker)
		}
	}
	for _, place := range places {
		if place == claimant {
			break
		}
		if slices.ContainsFunc(others, func(n *work.Node) bool { return n.Id == place }) {
			return place
		}
	}
	return ""
}

// checkRunning holds an agent to its limits.background over all workers, each of which counts only its own.
func (m *monitor) checkRunning(j *record.Job) *pb.Error {
	rules, err := m.Policies.Parse(j.Policy)
	if err != nil || !job.Untimed(j.Request) { // m.standing has already refused a job whose policy cannot be read
		return nil
	}
	if running := len(m.runningBeside(j)); running >= rules.Limits.Jobs+rules.Limits.BackgroundJobs() {
		return protocol.Refusal(pb.CodeBacklogFull, "%s has %d running jobs, which is what limits.jobs and limits.background allow; end one", j.Agent(), running)
	}
	return nil
}
