package job

import (
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// The transitions of a session's background jobs. The processes that outlive a command are
// a job of their own, and so is each checkpoint of a background job. Both start out
// running, since there is nothing to queue, and from then on live like any other job.

// Background reports whether a job runs beside the later ones of its session, and so may have had checkpoints.
func Background(j *record.Job) bool {
	return j.GetResult().GetCheckpoint() || j.GetRequest().GetSession() != "" && (j.Request.Background || j.Result.GetBackground())
}

// Untimed reports whether a job may come to run in the background, and so ends with its session instead of at the policy's time limit.
func Untimed(q *pb.Request) bool {
	return q.GetSession() != "" && (q.Background || q.BackgroundAfter != "")
}

// Branch records a new job for work that a running one has done, or goes on to do.
type Branch struct {
	// Parent is the running job, and Run the attempt that asks.
	Parent *record.Job
	Run    string
	ID     string
	// Checkpoint says that it is for the parent's changes so far, and not for the processes that it leaves.
	Checkpoint bool
	// OutOfTime says that the checkpoint is the last act of a parent that has met its time limit. Any job may have that one.
	OutOfTime bool
}

func (t Branch) edit(e *record.Event, now time.Time) error {
	parent := t.Parent
	allowed := parent.GetRequest().GetSession() != ""
	if t.Checkpoint {
		allowed = Background(parent) || t.OutOfTime
	}
	if PhaseOf(parent) != Running || parent.Run() != t.Run || parent.CancelRequested || parent.Result.GetCheckpoint() ||
		parent.Request.GetDryRun() || !allowed {
		return wrongState(parent, t)
	}
	// The input is not copied: it may be large, and the parent's record has it.
	q, r, at := proto.CloneOf(parent.Request), parent.Result, timestamppb.New(now)
	q.Stdin, q.StdinBase64, q.Files, q.Env = "", nil, nil, nil
	q.IdempotencyKey, q.Timeout, q.Caller, q.BackgroundAfter, q.Background = "", "", "", "", true
	q.Tty, q.OpenStdin, q.Columns, q.Rows, q.Pid = false, false, 0, 0, 0
	e.Attempt, e.Job = 1, &record.Job{
		Request: q, Policy: parent.Policy, PolicyVersion: parent.PolicyVersion, RuleTier: parent.RuleTier,
		Pool: parent.Pool, Worker: parent.Worker, Attempt: 1, Grants: parent.Grants, QueuedAt: at, StartedAt: at,
		SentBy: parent.SentBy, Traceparent: parent.Traceparent,
		Result: &pb.Result{
			Id: t.ID, Agent: r.Agent, Verdict: r.Verdict, Lane: r.Lane, LaneReason: r.LaneReason, ChangeStatus: pb.ChangeNone,
			Command: r.Command, Reason: r.Reason, Workspace: r.Workspace, Session: r.Session, Turn: r.Turn,
			SubmittedAt: at, Timings: &pb.Timings{}, Parent: new(r.Id), Background: new(true), Image: r.Image, ImageDigest: r.ImageDigest,
		},
	}
	if t.Checkpoint {
		what := "Checkpoint of background job "
		if t.OutOfTime {
			what = "Build output of job "
		}
		e.Job.Result.Checkpoint, e.Job.Result.Reason = new(true), strings.TrimSuffix(what+r.Id+": "+r.Reason, ": ")
	}
	enter(e.Job, Running)
	return nil
}

// Detach moves a job to the background once its session stops waiting for it. It comes before the first checkpoint.
type Detach struct{ Run string }

func (t Detach) edit(e *record.Event, _ time.Time) error {
	if e.Job.Run() != t.Run || e.Job.Request.GetBackgroundAfter() == "" {
		return wrongState(e.Job, t)
	}
	e.Job.Result.Background = new(true)
	return nil
}

// Abandon cancels a job whose caller has gone, or whose agent may no longer run any.
type Abandon struct{ Why string }

func (t Abandon) edit(e *record.Event, _ time.Time) error {
	j := e.Job
	if j.CancelRequested {
		return wrongState(j, t)
	}
	j.Notes = append(j.Notes, t.Why)
	if PhaseOf(j) == Running {
		dropRequest(j)
		j.CancelRequested = true
	} else {
		end(j, pb.StatusCanceled, nil)
	}
	return nil
}

// A job that takes live input may last for hours, and cannot be run again. So it is a background job from
// its start, whose changes meet the gate at checkpoints. Those need a session, so it gets one if it has none.

func makeInteractive(j *record.Job) {
	q := j.Request
	if !protocol.Interactive(q) {
		return
	}
	if q.Session == "" {
		q.Session = ownSession(j)
	}
	q.Background, q.BackgroundAfter = true, ""
	j.Result.Session, j.Result.Background = new(q.Session), new(true)
}

func ownSession(j *record.Job) string { return "job-" + j.ID() }

// HasOwnSession reports whether a job's session is there only for its checkpoints, so that no process may outlive it.
func HasOwnSession(j *record.Job) bool { return j.GetRequest().GetSession() == ownSession(j) }
