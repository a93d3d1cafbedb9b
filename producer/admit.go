package producer

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/airlock/airlock/internal/caller"
	"github.com/airlock/airlock/internal/job"
	"github.com/airlock/airlock/internal/joblog"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/registry"
	"github.com/airlock/airlock/internal/shell"
	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/internal/work"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// shownCommand is how much of a command a result repeats.
const shownCommand = 8 << 10

// arrival is a request as it came in.
type arrival struct {
	id, agent string
	header    nats.Header
	body      []byte
	at        time.Time
	// wait is how long the reply may take; admit sets it.
	wait time.Duration
}

// enter counts a request into the backlog until arrived is called, or refuses it.
func (p *producer) enter(in *arrival) (arrived func(), refusal *pb.Error) {
	own, total := p.Jobs.Backlog(in.agent)
	limits := p.Config.Producer
	p.mu.Lock()
	defer p.mu.Unlock()
	const everyone = ""
	switch {
	case own+p.arriving[in.agent] >= limits.AgentBacklog:
		return nil, protocol.Retryable(pb.CodeBacklogFull, time.Second,
			"%s has %d unfinished jobs, which is its limit; try again in a second", in.agent, limits.AgentBacklog)
	case total+p.arriving[everyone] >= limits.Backlog:
		return nil, protocol.Retryable(pb.CodeBacklogFull, 5*time.Second, "the backlog of %d jobs is full; try again in 5 seconds", limits.Backlog)
	}
	p.arriving[in.agent]++
	p.arriving[everyone]++
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.arriving[everyone]--
		p.arriving[in.agent]--
		if p.arriving[in.agent] == 0 {
			delete(p.arriving, in.agent)
		}
	}, nil
}

// admit turns a request into a recorded job: queued, or ended if it is invalid
// or denied. An error means that there is no job.
func (p *producer) admit(ctx context.Context, in *arrival) (*record.Job, error) {
	if err := p.CheckLogSpace(ctx); err != nil {
		return nil, err
	}
	account, err := p.Registry.Account(ctx, in.agent)
	if err != nil {
		return nil, err
	}
	if account.Revoked {
		return nil, protocol.Refusal(pb.CodeForbidden, "the credential of %s was revoked", in.agent)
	}
	rules, err := p.Policies.Of(account)
	if err != nil {
		return nil, err
	}
	if err := p.RateLimit(ctx, in.agent, rules); err != nil {
		return nil, err
	}
	request, refusal := readRequest(in.header, in.body)
	maps.DeleteFunc(request.CallerEnv, func(name, value string) bool { return !caller.Travels(name, value, rules.Sandbox.Env) })
	j := newJob(in, request, rules)
	j.SentBy = protocol.Sender(in.header.Get(protocol.HeaderSender), in.agent, p.Config.Owner.AgentToken)
	keyed := refusal == nil && request.IdempotencyKey != ""
	if refusal == nil {
		in.wait, _ = protocol.Wait(request.Wait) // readRequest has checked it
		job.Withhold(j, rules.Denies)
		if refusal, err = p.pinImage(ctx, j, rules); err != nil {
			return nil, err
		}
		refusal = cmp.Or(p.plan(j, account, rules), refusal)
	}
	// A refusal does not use up the key, so the request can be sent again once its cause is gone.
	switch {
	case !keyed:
	case refusal == nil:
		if err := p.claimKey(ctx, j); err != nil {
			return nil, err
		}
	default:
		if first, err := p.firstOf(ctx, j); first != nil || err != nil {
			return first, err
		}
	}
	j.Result.Timings.IntakeMs = max(protocol.Milliseconds(time.Since(in.at))-j.Result.Timings.ClassifyMs, 0)
	return p.create(ctx, j, refusal)
}

func newJob(in *arrival, q *pb.Request, rules *registry.Policy) *record.Job {
	return &record.Job{
		Request: q, Policy: rules.Canonical, PolicyVersion: rules.Version, Traceparent: protocol.Traceparent(in.header),
		Result: &pb.Result{
			Id: in.id, Agent: in.agent,
			Command: text.Clip(shell.CommandLine(q), shownCommand), Reason: q.Reason, Workspace: q.Workspace,
			Session: protocol.Optional(q.Session), IdempotencyKey: protocol.Optional(q.IdempotencyKey),
			Turn: protocol.Optional(q.Turn), Background: protocol.Optional(q.Background),
			SubmittedAt: timestamppb.New(in.at), Timings: &pb.Timings{},
		},
	}
}

// plan classifies and routes a valid job, or says why it may not run.
func (p *producer) plan(j *record.Job, account registry.Account, rules *registry.Policy) *pb.Error {
	q, r := j.Request, j.Result
	line, began := shell.CommandLine(q), time.Now()
	verdict := p.model.Classify(line)
	r.Timings.ClassifyMs = protocol.Milliseconds(time.Since(began))
	r.Verdict = wireVerdict(verdict)
	route(j, verdict, rules.Sandbox.Isolation)
	files := rules.Sandbox.Filesystem
	if q.Workspace != "" || q.Session != "" || rules.Workspace != "" || len(files.Read) > 0 || files.AnyWorkspace {
		j.Pool = rules.Pool
	}
	denied, tier, rule := rules.MatchRules(line, verdict.Commands)
	j.RuleTier = tier.String()
	refusal := refuse(q, account, rules.Policy, time.Now())
	if denied {
		refusal = protocol.Refusal(pb.CodePolicyDenied, "the policy's rule %s forbids this command", rule)
	}
	if refusal == nil {
		refusal = cmp.Or(p.checkHeld(r.Agent), p.place(j))
	}
	return refusal
}

// place checks the job against the live workers, and picks one if it must run on a certain worker.
func (p *producer) place(j *record.Job) *pb.Error {
	r := j.Result
	workers := p.Fleet.Workers(j.Pool)
	served := func(lane string) bool {
		return len(workers) == 0 || slices.ContainsFunc(workers, func(n *work.Node) bool { return slices.Contains(n.Lanes, lane) })
	}
	if r.Lane == pb.LaneNamespace && !served(r.Lane) {
		r.Lane, r.LaneReason = pb.LaneGVisor, "no worker has the namespace lane"
	}
	if !served(r.Lane) {
		return protocol.Refusal(pb.CodeLaneUnavailable,
			"this command needs gVisor, which no worker has (%s); the operator can run 'airlock doctor'", workers[0].LaneProblem)
	}
	if session := j.Request.Session; session != "" {
		// A session's jobs can keep in step only on one worker.
		for _, server := range p.Jobs.Select(func(other *record.Job) bool {
			return job.PhaseOf(other) == job.Running && other.Agent() == r.Agent && other.Request.GetSession() == session
		}) {
			j.Worker = server.Worker
		}
	}
	return nil
}

func claimOf(j *record.Job) registry.Claim {
	asked := proto.CloneOf(j.Request)
	asked.Wait, asked.Reason, asked.Priority, asked.Turn, asked.Caller = "", "", "", "", ""
	asked.CallerEnv, asked.Umask, asked.MergeOutput = nil, "", false    // a retry may come from another shell
	data, _ := proto.MarshalOptions{Deterministic: true}.Marshal(asked) // it was decoded from the wire
	return registry.Claim{Job: j.ID(), Request: fmt.Sprintf("%x", sha256.Sum256(data))}
}

// firstOf returns the earlier job that has a refused request's idempotency key, if any. That job may have run, so the sender
// gets it instead of the refusal.
func (p *producer) firstOf(ctx context.Context, j *record.Job) (*record.Job, error) {
	claim, err := p.Registry.Key(ctx, j.Agent(), j.Request.IdempotencyKey)
	if err != nil || claim.Request != claimOf(j).Request {
		return nil, err
	}
	first, err := p.Jobs.Get(ctx, claim.Job)
	if joblog.IsNotFound(err) {
		return nil, nil
	}
	return first, err
}

// claimKey gives the job the id that its idempotency key is bound to.
func (p *producer) claimKey(ctx context.Context, j *record.Job) error {
	key, mine := j.Request.IdempotencyKey, claimOf(j)
	claim, err := p.Registry.ClaimKey(ctx, j.Agent(), key, mine)
	if err != nil {
		return err
	}
	if claim.Request != mine.Request {
		return protocol.Refusal(pb.CodeInvalidRequest, "the idempotency_key %q belongs to job %s, which asked for something else; use a new key", key, claim.Job)
	}
	j.Result.Id = claim.Job
	return nil
}

// create records and enqueues the job. If its id is taken, by a repeat of the
// same request, it returns that job.
func (p *producer) create(ctx context.Context, j *record.Job, refusal *pb.Error) (*record.Job, error) {
	admitted, err := p.Jobs.Admit(ctx, job.Admit{Job: j, Refusal: refusal})
	if err != nil {
		// A write that timed out may have been stored all the same.
		stored, readErr := p.Jobs.Get(ctx, j.ID())
		if readErr == nil {
			return stored, nil
		}
		if errors.Is(err, joblog.ErrStale) {
			err = readErr
		}
		//nolint:errorlint // a wrapped refusal would lend its code
		return nil, fmt.Errorf("the job could not be recorded, so it is refused; an idempotency_key makes sending it again safe: %v", err)
	}
	if refusal == nil {
		p.Enqueue(ctx, admitted)
	}
	return admitted, nil
}

// checkHeld refuses an agent that has as many jobs awaiting approval as it may.
func (p *producer) checkHeld(agent string) *pb.Error {
	held, bound := p.Jobs.Awaiting(agent), p.Config.Producer.AgentHeld
	if held < bound {
		return nil
	}
	return protocol.Refusal(pb.CodeQuotaExceeded,
		"%s has %d jobs awaiting approval and may have %d (producer.agent_held); have them decided with 'airlock review', or cancel some",
		agent, held, bound)
}

// pinImage binds a job to what its image's name stands for now, or says why it may not have that image.
func (p *producer) pinImage(ctx context.Context, j *record.Job, rules *registry.Policy) (refusal *pb.Error, err error) {
	j.Image, err = p.Registry.ImageFor(ctx, rules.Policy, j.Request.Image)
	if errors.As(err, &refusal) {
		return refusal, nil
	}
	if j.Image != nil {
		j.Result.Image, j.Result.ImageDigest = &j.Image.Name, &j.Image.Digest
	}
	return nil, err
}
