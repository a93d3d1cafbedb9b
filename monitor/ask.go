package monitor

import (
	"context"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/airlock/airlock/internal/job"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/registry"
	"github.com/airlock/airlock/internal/work"
	"github.com/airlock/airlock/monitor/internal/harm"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

const (
	// watchingSubject, in the core account, names an agent that a reviewer is watching, or * for all.
	watchingSubject = "airlock.watching"
	// watchedFor is how long one such message counts.
	watchedFor = 5 * time.Second
)

// noteWatcher remembers that a reviewer watches an agent, through whichever monitor.
func (m *monitor) noteWatcher(agent string) {
	m.watchers.Put(agent, time.Now(), 1000) // a dropped entry comes back with the reviewer's next call
}

func (m *monitor) watched(agent string) bool {
	return time.Since(m.watchers.Get(agent)) < watchedFor || time.Since(m.watchers.Get("*")) < watchedFor
}

func (m *monitor) noteWatching(c call) {
	if c.user.Role == registry.Reviewer && (c.Watching == "*" || protocol.ValidName(c.Watching)) {
		m.noteWatcher(c.Watching)
		_ = m.Bus.Core.Publish(watchingSubject, []byte(c.Watching)) // if it is lost, the reviewer's next call sends it again
	}
}

// ask opens a run's requests if grants cover them, or lets them wait if a reviewer is there to decide.
// Otherwise they are refused at once, and the job is held when it has ended.
func (m *monitor) ask(ctx context.Context, q *work.Ask) (*work.Ask, error) {
	j, err := m.Jobs.Whole(ctx, record.JobOf(q.Run))
	if err != nil {
		return nil, err
	}
	wait := min(time.Duration(q.PatienceMs)*time.Millisecond, work.MaxAskWait)
	watched := wait > 0 && m.watched(j.Agent())
	remembered, err := m.rememberedRequests(ctx, j, q.Requests)
	if err != nil || j.Run() != q.Run || !watched && remembered.Grants == nil {
		return &work.Ask{}, err
	}
	rules, err := m.Policies.Parse(j.Policy)
	if err != nil {
		return nil, err
	}
	activity, err := m.Jobs.Activity(ctx, j.ID())
	if err != nil {
		return nil, err
	}
	soFar := harm.Assess(j, &work.Report{Activity: activity, Asks: q.Requests, Home: q.Home}, rules.Policy)
	if !grantsOpenNetwork(j, rules.Policy, soFar) {
		remembered = (job.Remembered{})
		if !watched {
			return &work.Ask{}, nil
		}
	}
	j, err = m.apply(ctx, j.ID(), job.Worker, job.Ask{
		Run: q.Run, Requests: q.Requests, Policy: rules.Policy, Tier: soFar.Tier, Findings: soFar.Findings, Wait: wait, Remembered: remembered,
	})
	if job.Moot(err) {
		return &work.Ask{}, nil
	} else if err != nil {
		return nil, err
	}
	digest := j.Result.Approval.GetDigest()
	if j = m.Jobs.Wait(ctx, j, wait, func(j *record.Job) bool { return !job.Asking(j) }); job.Asking(j) {
		// An approval that wins the race with this still counts.
		if j, err = m.apply(ctx, j.ID(), job.Monitor, job.Withdraw{Digest: digest}); err != nil && !job.Moot(err) {
			return nil, err
		}
	}
	opened := j.Run() == q.Run && job.Opened(j, q.Requests)
	return &work.Ask{Opened: opened, Unanswered: !opened}, nil
}

// seesAsking reports whether the caller is one who could decide on a request that waits in place.
func (c call) seesAsking(j *record.Job) bool {
	return c.user.Role == registry.Reviewer && job.Asking(j)
}

// forReviewers shows a reviewer a job whose request waits in place as awaiting approval, which to them it
// is. Its agent sees it running, and goes on reading its output.
func forReviewers(c call, reply proto.Message) proto.Message {
	present := func(r *pb.Result) *pb.Result {
		if r == nil || !c.seesAsking(&record.Job{Result: r}) {
			return r
		}
		r = proto.CloneOf(r)
		r.Status = pb.StatusAwaitingApproval
		return r
	}
	switch reply := reply.(type) {
	case *pb.Result:
		return present(reply)
	case *pb.JobList:
		for i, r := range reply.GetJobs() {
			reply.Jobs[i] = present(r)
		}
	}
	return reply
}
