package job

import (
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/text"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// The transitions from a request's arrival to the end of its run. Those that name a run are refused if the job is on
// another attempt.

// Admit records a new job: queued, or ended if there is a refusal.
type Admit struct {
	Job     *record.Job
	Refusal *pb.Error
}

func (t Admit) edit(e *record.Event, _ time.Time) error {
	e.Job = proto.CloneOf(t.Job)
	e.Job.Attempt, e.Attempt = 1, 1
	enter(e.Job, Queued)
	if t.Refusal != nil {
		fail(e.Job, t.Refusal)
	} else {
		makeInteractive(e.Job)
	}
	return nil
}

// Refuse ends a queued job that may no longer run, or has waited too long.
type Refuse struct {
	Run   string
	Cause *pb.Error
}

func (t Refuse) edit(e *record.Event, _ time.Time) error {
	if e.Job.Run() != t.Run {
		return wrongState(e.Job, t)
	}
	fail(e.Job, t.Cause)
	return nil
}

// Reassign queues a job for the worker that has its session or, without one, for its whole pool.
type Reassign struct{ Run, Worker string }

func (t Reassign) edit(e *record.Event, _ time.Time) error {
	if e.Job.Run() != t.Run {
		return wrongState(e.Job, t)
	}
	requeue(e.Job)
	e.Job.Worker = t.Worker
	return nil
}

// Claim gives a run to the first worker that asks.
type Claim struct{ Run, Worker, Pool string }

func (t Claim) edit(e *record.Event, now time.Time) error {
	j := e.Job
	if j.Run() != t.Run {
		return wrongState(j, t)
	}
	enter(j, Running)
	j.AnyPool = j.Pool == ""
	j.Worker, j.Pool, j.StartedAt = t.Worker, t.Pool, timestamppb.New(now)
	j.Result.Timings.QueueMs = protocol.Milliseconds(now.Sub(j.QueuedAt.AsTime()))
	return nil
}

// WriteNetwork records that a run is about to have a remote effect. After it, only a person can have the job run again.
type WriteNetwork struct{ Run string }

func (t WriteNetwork) edit(e *record.Event, _ time.Time) error {
	if e.Job.Run() != t.Run || e.Job.CancelRequested {
		return wrongState(e.Job, t)
	}
	e.Job.WroteNetwork = true
	return nil
}

// HandBack gives up a run because its worker is stopping.
type HandBack struct {
	Run string
	// Activity is what the run did that is not on record yet.
	Activity []*pb.Activity
}

func (t HandBack) edit(e *record.Event, _ time.Time) error {
	if e.Job.Run() != t.Run {
		return wrongState(e.Job, t)
	}
	e.Activity = t.Activity
	abandon(e.Job)
	return nil
}

// maxCrashes is how many workers may die under a job before it is set aside.
const maxCrashes = 3

// LoseWorker takes a run from a worker that is gone.
type LoseWorker struct{ Run string }

func (t LoseWorker) edit(e *record.Event, _ time.Time) error {
	j := e.Job
	if j.Run() != t.Run {
		return wrongState(j, t)
	}
	j.Crashes++
	abandon(j)
	if PhaseOf(j) == Queued && j.Crashes >= maxCrashes {
		fail(j, protocol.Refusal(pb.CodeDeadLetter,
			"%d workers died while running it, so it was set aside; an operator can run 'airlock dead retry %s'", j.Crashes, j.ID()))
	}
	return nil
}

// abandon settles a run that ended without a report. Nothing of it has left its
// sandbox unless it wrote to the network or had checkpoints, so otherwise the job can run again.
func abandon(j *record.Job) {
	dropRequest(j)
	switch {
	case rejectedInPlace(j):
		end(j, pb.StatusRejected, nil)
	case j.CancelRequested:
		end(j, pb.StatusCanceled, nil)
	case Background(j):
		fail(j, protocol.Refusal(pb.CodeWorkerLost,
			"its worker stopped, and a background job is not run again; its checkpoints stand, so start it again if it is still needed"))
	case j.WroteNetwork:
		fail(j, protocol.Refusal(pb.CodeWorkerLost,
			"its worker stopped after it had written to the network, so it is not run again; check the remote side before you resend it"))
	default:
		if j.AnyPool {
			j.Pool = ""
		}
		if j.Saw == "" {
			j.Grants = nil // they were approved in place, and no fingerprint binds them to another run
		}
		requeue(j)
	}
}

// Retry queues a dead letter again.
type Retry struct{ Operator string }

func (t Retry) edit(e *record.Event, _ time.Time) error {
	e.Admin = &record.Admin{Actor: t.Operator, Action: record.DeadRetry, Subject: e.Job.ID()}
	e.Job.Crashes = 0
	requeue(e.Job)
	return nil
}

// DeniedFiles returns the denied ones among a request's files under /tmp, which a hook copies from the host.
func DeniedFiles(q *pb.Request, denied func(path string) bool) []string {
	allowed := func(name string) bool { return !strings.HasPrefix(name, "/tmp/") || !denied(name) }
	return slices.DeleteFunc(slices.Sorted(maps.Keys(q.GetFiles())), allowed)
}

// Withhold takes the denied files out of the request, and says so.
func Withhold(j *record.Job, denied func(path string) bool) {
	withheld := DeniedFiles(j.Request, denied)
	for _, name := range withheld {
		delete(j.Request.Files, name)
	}
	if len(withheld) > 0 {
		names := text.Line(text.Clip(strings.Join(withheld, ", "), 300))
		j.Notes = append(j.Notes, "the policy denies "+names+", so that was not copied into the sandbox")
	}
}
