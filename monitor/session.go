package monitor

import (
	"context"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/airlock/airlock/internal/bus"
	"github.com/airlock/airlock/internal/job"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/work"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// inSession returns the queued and running jobs of the session that a call names, newest first.
func (m *monitor) inSession(c call) (jobs []*record.Job, err error) {
	if c.Session == "" {
		return nil, protocol.Refusal(pb.CodeInvalidRequest, "%s needs a session", c.verb)
	}
	for _, seen := range slices.Backward(m.Jobs.Select(func(j *record.Job) bool {
		return j.Request.GetSession() == c.Session && c.sees(j) && (c.Agent == "" || j.Agent() == c.Agent) &&
			(job.PhaseOf(j) == job.Queued || job.PhaseOf(j) == job.Running) && !j.Result.GetCheckpoint()
	})) {
		jobs = append(jobs, seen.Job)
		if seen.Agent() != jobs[0].Agent() {
			return nil, protocol.Refusal(pb.CodeInvalidRequest, "both %s and %s have a session %.80q; name the agent", seen.Agent(), jobs[0].Agent(), c.Session)
		}
	}
	return jobs, nil
}

// endSession cancels a session's queued and running jobs. Its held changes stay for the reviewers.
func (m *monitor) endSession(ctx context.Context, c call) (proto.Message, error) {
	var ended []*record.Job
	// A command that was just ending may have left a background job.
	for range 2 {
		jobs, err := m.inSession(c)
		if err != nil {
			return nil, err
		}
		jobs = slices.DeleteFunc(jobs, func(j *record.Job) bool { return j.CancelRequested })
		for i, seen := range jobs {
			// Take a last checkpoint if the agent ends its own session, or if the job has live input.
			if (c.user.Name == seen.Agent() || protocol.Interactive(seen.Request)) && job.PhaseOf(seen) == job.Running && job.Background(seen) {
				m.lastCheckpoint(ctx, seen)
			}
			if jobs[i], err = m.apply(ctx, seen.ID(), job.Agent, job.Cancel{Vote: job.Vote{User: c.user.Name}}); err != nil && !job.Moot(err) {
				return nil, err
			}
		}
		for _, j := range jobs {
			ended = append(ended, m.Jobs.Wait(ctx, j, c.wait, job.Settled))
		}
	}
	return listOf(ended, 0), nil
}

// lastCheckpoint has a background job's latest changes put through the gate, since canceling it discards them.
func (m *monitor) lastCheckpoint(ctx context.Context, j *record.Job) {
	asked := &work.Forward{Verb: string(protocol.VerbEnd), Agent: j.Agent(), Request: &pb.JobRequest{Id: j.ID(), Session: j.Request.GetSession()}}
	if err := bus.Call(ctx, m.Conn, work.Forwards(j.Worker), 10*time.Second, asked, &pb.Chunk{}); err != nil {
		m.Log.Warn("a background job ends without a last checkpoint", "job", j.ID(), "error", err)
	}
}

// forward passes a verb on a connection to the worker that has the session's jobs, or that connection.
func (m *monitor) forward(ctx context.Context, c call) (proto.Message, error) {
	asked := &work.Forward{Verb: string(c.verb), User: c.user.Name, Request: c.JobRequest}
	worker, _, _ := strings.Cut(c.Connection, ".")
	if c.verb == protocol.VerbConnect {
		jobs, err := m.inSession(c)
		if err != nil {
			return nil, err
		}
		i := slices.IndexFunc(jobs, func(j *record.Job) bool { return job.PhaseOf(j) == job.Running })
		if i < 0 {
			return nil, protocol.Refusal(pb.CodeNotFound, "no job runs in the session %.80q; 'airlock jobs' shows the sessions' names", c.Session)
		}
		worker, asked.Agent = jobs[i].Worker, jobs[i].Agent()
	} else if !slices.ContainsFunc(m.Fleet.Workers(""), func(n *work.Node) bool { return n.Id == worker }) {
		return nil, protocol.Refusal(pb.CodeNotFound, "there is no connection %.80q", c.Connection)
	}
	answer := &pb.Chunk{}
	return answer, bus.Call(ctx, m.Conn, work.Forwards(worker), 12*time.Second, asked, answer)
}
