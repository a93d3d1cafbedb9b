package monitor

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/oklog/ulid/v2"

	"github.com/airlock/airlock/internal/bus"
	"github.com/airlock/airlock/internal/job"
	"github.com/airlock/airlock/internal/joblog"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/work"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// serveWorkers answers all that a worker can ask.
func (m *monitor) serveWorkers() error {
	for subject, handler := range map[string]bus.Handler{
		work.OnClaim:     bus.Answer(work.Inbox, m.claim),
		work.OnProgress:  bus.Answer(work.Inbox, m.recordProgress),
		work.OnWrite:     bus.Answer(work.Inbox, m.allowWrite),
		work.OnAsk:       bus.Answer(work.Inbox, m.ask),
		work.OnReport:    bus.Answer(work.Inbox, m.check),
		work.OnHandBack:  bus.Answer(work.Inbox, m.takeBack),
		work.OnPromotion: bus.Answer(work.Inbox, m.finishPromotion),
		work.OnBranch:    bus.Answer(work.Inbox, m.branch),
		work.OnDetach:    bus.Answer(work.Inbox, m.detach),
		work.OnInput:     bus.Answer(work.Inbox, m.recordInput),
		work.OnQuery:     bus.Answer(work.Inbox, m.query),

		work.OnImages:     bus.Answer(work.Inbox, m.listImages),
		work.OnImagePiece: bus.Answer(work.Inbox, m.imagePiece),
	} {
		if err := bus.Serve(m.group, m.Conn, subject, monitors, m.Log, handler); err != nil {
			return err
		}
	}
	return nil
}

// current returns a job if the run is its present attempt, and otherwise nil. It may be without its request's content.
func (m *monitor) current(ctx context.Context, run string) (*record.Job, error) {
	j, err := m.lookUp(ctx, record.JobOf(run), func(j *record.Job) bool { return j.Run() == run })
	if j.Run() != run {
		return nil, err
	}
	return j, err
}

func (m *monitor) claim(ctx context.Context, c *work.Claim) (*work.Assignment, error) {
	j, err := m.current(ctx, c.Run)
	if j == nil {
		return &work.Assignment{}, err
	}
	spent, refusal, err := m.standing(ctx, j)
	if err != nil {
		return nil, err
	}
	elsewhere := ""
	if refusal == nil && job.PhaseOf(j) == job.Queued {
		elsewhere, refusal = m.sessionElsewhere(ctx, j, c.Worker), m.checkRunning(j)
	}
	switch {
	case refusal != nil:
		j, err = m.apply(ctx, j.ID(), job.Monitor, job.Refuse{Run: c.Run, Cause: refusal})
	case job.PhaseOf(j) == job.Queued && m.staysAway(ctx, j):
		j, err = m.apply(ctx, j.ID(), job.Monitor, job.Abandon{Why: callerGone})
	case elsewhere != "":
		j, err = m.apply(ctx, j.ID(), job.Monitor, job.Reassign{Run: c.Run, Worker: elsewhere})
	default:
		j, err = m.apply(ctx, j.ID(), job.Worker, job.Claim{Run: c.Run, Worker: c.Worker, Pool: c.Pool})
	}
	if err != nil && !job.Moot(err) {
		return nil, err
	}
	running := job.PhaseOf(j) == job.Running && j.Run() == c.Run
	if running && (err == nil || c.Again && j.Worker == c.Worker && !j.WroteNetwork) {
		return &work.Assignment{Job: j, SpentToday: spent}, nil
	}
	return &work.Assignment{Taken: j.Run() == c.Run && j.Result.Active()}, nil
}

// standing returns the agent's spend today, and a refusal if it is no longer allowed to run a queued job.
func (m *monitor) standing(ctx context.Context, j *record.Job) (spentToday float64, refusal *pb.Error, err error) {
	const justAdmitted = 100 * time.Millisecond // the producer has only just checked the account
	admitted, err := m.Policies.Parse(j.Policy)
	if err != nil {
		return 0, protocol.Refusal(pb.CodeSandboxFailed, "%v", err), nil
	}
	budget := admitted.Limits.DailySpend
	if budget == 0 && j.Attempt == 1 && time.Since(j.QueuedAt.AsTime()) < justAdmitted {
		return 0, nil, nil
	}
	account, err := m.Registry.Account(ctx, j.Agent())
	if err != nil {
		return 0, nil, err
	}
	current, err := m.Policies.Of(account)
	switch {
	case err != nil:
		refusal = protocol.Refusal(pb.CodeSandboxFailed, "%v", err)
	case account.Revoked:
		refusal = protocol.Refusal(pb.CodeForbidden, "the credential of %s was revoked", j.Agent())
	case account.Paused != "":
		refusal = account.PausedRefusal()
	case current.Version != j.PolicyVersion:
		refusal = protocol.Refusal(pb.CodePolicyDenied, "its agent's policy was replaced while it waited to run; send it again")
	default:
		refusal = account.OverBudget(budget, time.Now())
	}
	return account.SpentOn(time.Now()), refusal, nil
}

func (m *monitor) recordProgress(ctx context.Context, p *work.Progress) (*work.Progress, error) {
	j, err := m.current(ctx, p.Run)
	if j == nil {
		return &work.Progress{}, err
	}
	recorded, _ := m.Jobs.RecordActivity(ctx, j, int(p.Index), p.Activity) // the worker sends again what was not recorded
	return &work.Progress{Recorded: int64(recorded)}, nil
}

func (m *monitor) allowWrite(ctx context.Context, p *work.Progress) (*work.Progress, error) {
	_, err := m.apply(ctx, record.JobOf(p.Run), job.Worker, job.WriteNetwork{Run: p.Run})
	return &work.Progress{}, err
}

func (m *monitor) finishPromotion(ctx context.Context, p *work.Promotion) (*record.Job, error) {
	var t job.Transition = job.FinishApply{Batch: p.Batch, Failure: p.Error}
	if p.Undo != nil {
		t = job.FinishUndo{Round: p.Undo.Round, Outcome: p.Undo.Outcome, Failure: p.Error}
	}
	j, err := m.apply(ctx, p.JobId, job.Worker, t)
	if err != nil && !job.Moot(err) {
		return nil, err
	}
	return summary(j), nil
}

func (m *monitor) query(ctx context.Context, q *work.Query) (*work.Jobs, error) {
	found := &work.Jobs{}
	for _, id := range q.Ids {
		j, err := m.lookUp(ctx, id, func(j *record.Job) bool { return !q.Exact && job.Pending(j) })
		if err != nil {
			return nil, err
		}
		if j == nil {
			continue
		}
		brief := summary(j)
		if q.Exact {
			brief.Policy, brief.Batch = j.Policy, j.Batch
		}
		found.Jobs = append(found.Jobs, brief)
	}
	if q.Agent != "" {
		for _, j := range m.Jobs.Select(func(j *record.Job) bool { return j.Agent() == q.Agent }) {
			found.Sessions = append(found.Sessions, j.Request.GetSession())
		}
		found.Sessions = slices.Compact(slices.Sorted(slices.Values(found.Sessions)))
	}
	return found, nil
}

// summary is what a worker needs to know of a job that it does not run.
func summary(j *record.Job) *record.Job {
	r := j.Result
	return &record.Job{
		Request: &pb.Request{Session: j.Request.GetSession(), ShellStateOnly: j.Request.GetShellStateOnly()},
		Result: &pb.Result{
			Id: r.Id, Agent: r.Agent, Status: r.Status, ChangeStatus: r.ChangeStatus, NoUndo: r.NoUndo,
			Approval: &pb.Approval{Kind: r.GetApproval().GetKind(), Digest: r.GetApproval().GetDigest()},
		},
		Attempt: j.Attempt, After: j.After, ChangeSet: j.ChangeSet, AppliedAt: j.AppliedAt, Undo: j.Undo, UndoRequestedBy: j.UndoRequestedBy,
	}
}

// branch records a running job's checkpoint, or the processes that it leaves, as a new job. A repeat counts once.
func (m *monitor) branch(ctx context.Context, b *work.Branch) (*work.Progress, error) {
	if id, err := ulid.ParseStrict(b.Id); err != nil || id.String() != b.Id {
		return nil, protocol.Refusal(pb.CodeInvalidRequest, "%.40q cannot be a job's id", b.Id)
	}
	parent, err := m.Jobs.Get(ctx, record.JobOf(b.Run))
	if err != nil {
		return nil, err
	}
	if b.Checkpoint {
		// A background job may run for days, so its changes are judged by the agent's current policy.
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
	_, err = m.Jobs.Branch(ctx, job.Branch{Parent: parent, Run: b.Run, ID: b.Id, Checkpoint: b.Checkpoint, OutOfTime: b.OutOfTime})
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

// imagePiece hands out a piece of an image, but only for a running job that has that image.
func (m *monitor) imagePiece(ctx context.Context, asked *work.ImagePiece) (*work.ImagePiece, error) {
	j, err := m.current(ctx, asked.Run)
	if err != nil {
		return nil, err
	}
	if j.GetImage() == nil || !job.PhaseOf(j).Open() {
		return nil, protocol.Refusal(pb.CodeWrongState, "the run %.80q needs no image", asked.Run)
	}
	data, err := m.Registry.ImagePiece(ctx, j.Image, asked.Number)
	return &work.ImagePiece{Data: data}, err
}

func (m *monitor) listImages(ctx context.Context, _ *work.Images) (*work.Images, error) {
	images, err := m.Registry.Images(ctx)
	list := &work.Images{}
	for _, image := range images {
		list.Archives = append(list.Archives, image.ArchiveSha256)
	}
	return list, err
}
