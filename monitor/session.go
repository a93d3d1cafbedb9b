package monitor

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/oklog/ulid/v2"
	"google.golang.org/protobuf/proto"

	"github.com/airlock/airlock/internal/bus"
	"github.com/airlock/airlock/internal/job"
	"github.com/airlock/airlock/internal/joblog"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/routine"
	"github.com/airlock/airlock/internal/work"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

const (
	callerGone = "the program that sent it has exited"
	// callerPatience is how long a caller has to connect again, as it must after a server of NATS has gone.
	callerPatience = 2 * time.Second
	// runningPatience is the same for a running job, which loses more by a mistake and costs less by the wait.
	runningPatience = 5 * time.Second
)

// branch records a job that comes of a running one. A request that comes twice counts once.
func (m *monitor) branch(ctx context.Context, b *work.Branch) (*work.Progress, error) {
	if id, err := ulid.ParseStrict(b.Id); err != nil || id.String() != b.Id {
		return nil, protocol.Refusal(pb.CodeInvalidRequest, "%.40q cannot be a job's id", b.Id)
	}
	parent, err := m.Jobs.Get(ctx, record.JobOf(b.Run))
	if err != nil {
		return nil, err
	}
	if b.Checkpoint {
		// A background job may run for days, and its changes meet the gate as that stands now.
		account, err := m.Registry.Account(ctx, parent.Agent())
		if err != nil {
			return nil, err
		}
		rules, err := m.Policies.Of(account)
		if err != nil {
			return nil, err
		}
		parent.Policy, parent.PolicyVersion = rules.Canonical, rules.Version
	}
	_, err = m.Jobs.Branch(ctx, job.Branch{Parent: parent, Run: b.Run, ID: b.Id, Checkpoint: b.Checkpoint})
	if errors.Is(err, joblog.ErrStale) {
		var known *record.Job
		if known, err = m.Jobs.Get(ctx, b.Id); err == nil && known.Result.GetParent() != parent.ID() {
			err = protocol.Refusal(pb.CodeInvalidRequest, "the id %s is taken", b.Id)
		}
	}
	return &work.Progress{}, err
}

func (m *monitor) detach(ctx context.Context, p *work.Progress) (*work.Progress, error) {
	_, err := m.apply(ctx, record.JobOf(p.Run), job.Worker, job.Detach{Run: p.Run})
	return &work.Progress{}, err
}

// callerAbsent reports whether nobody listens for an attached job. Once people have approved its network requests, it runs regardless.
func (m *monitor) callerAbsent(j *record.Job) bool {
	if j.Request.GetCaller() == "" || len(j.Grants) > 0 {
		return false
	}
	nc := m.Bus.Front
	answers, err := nc.SubscribeSync(nc.NewInbox())
	if err != nil {
		return false
	}
	defer func() { _ = answers.Unsubscribe() }()
	// The caller never answers. NATS does if there is none, and before it acknowledges the flush.
	if nc.PublishRequest(protocol.Caller(j.Agent(), j.Request.Caller), answers.Subject, nil) != nil || nc.FlushTimeout(time.Second) != nil {
		return false
	}
	if waiting, _, _ := answers.Pending(); waiting == 0 {
		return false
	}
	_, err = answers.NextMsg(time.Second)
	return errors.Is(err, nats.ErrNoResponders)
}

// staysAway is callerAbsent with patience.
func (m *monitor) staysAway(ctx context.Context, j *record.Job) bool {
	for began := time.Now(); m.callerAbsent(j); {
		if time.Since(began) > callerPatience || !routine.Sleep(ctx, 100*time.Millisecond) {
			return true
		}
	}
	return false
}

// sweepUnwanted cancels the jobs whose callers have gone, and the background jobs of agents that are revoked or paused.
// It takes and returns the times since which callers have been absent, by job.
func (m *monitor) sweepUnwanted(ctx context.Context, before map[string]time.Time) map[string]time.Time {
	absent := map[string]time.Time{}
	for _, seen := range m.Jobs.Select(func(j *record.Job) bool {
		return (job.PhaseOf(j) == job.Queued || job.PhaseOf(j) == job.Running) && !j.CancelRequested
	}) {
		if m.callerAbsent(seen.Job) {
			since, known := before[seen.ID()]
			if !known {
				since = time.Now()
			}
			if absent[seen.ID()] = since; time.Since(since) > runningPatience {
				m.chore(ctx, seen.Job, job.Abandon{Why: callerGone})
			}
		}
		if job.PhaseOf(seen.Job) == job.Running && job.Background(seen.Job) {
			if account, err := m.Registry.Account(ctx, seen.Agent()); err == nil && (account.Revoked || account.Paused != "") {
				m.chore(ctx, seen.Job, job.Abandon{Why: "its agent was revoked or paused"})
			}
		}
	}
	return absent
}

// inSession returns the queued and running jobs of the session that a call names, newest first.
func (m *monitor) inSession(c call) (jobs []*record.Job, err error) {
	if c.Session == "" {
		return nil, protocol.Refusal(pb.CodeInvalidRequest, "%s needs a session", c.verb)
	}
	for _, seen := range slices.Backward(m.Jobs.Select(func(j *record.Job) bool {
		return j.Request.GetSession() == c.Session && c.sees(j) && (c.Agent == "" || j.Agent() == c.Agent) &&
			(job.PhaseOf(j) == job.Queued || job.PhaseOf(j) == job.Running) && !j.Result.GetCheckpoint()
	})) {
		if jobs = append(jobs, seen.Job); seen.Agent() != jobs[0].Agent() {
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
			// A reviewer who ends a session wants no more of it.
			if c.user.Name == seen.Agent() && job.PhaseOf(seen) == job.Running && job.Background(seen) {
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
