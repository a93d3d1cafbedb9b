package job

import (
	"cmp"
	"slices"
	"time"

	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// The event log writes one job at a time, so the jobs of a batch agree in two rounds. Each joins by its Approve
// or Undo, and can still leave. Once all have joined and are cleared, each is started. A worker acts only if all are
// started, and a started job leaves only once another is out for good. So the files change for all or for none.

// Member reports whether a job takes part in a batch, and waits for its outcome.
func Member(j *record.Job, b *record.Batch) bool {
	return b != nil && j.GetBatch().GetId() == b.Id && PhaseOf(j).Open()
}

// carriedOut reports whether a job has been applied or, if the batch is an undo, undone.
func carriedOut(j *record.Job, b *record.Batch) bool {
	if b.Undo {
		return j.GetResult().GetChangeStatus() == pb.ChangeUndone
	}
	return j.GetAppliedAt() != nil
}

// ForMembers returns the transition that is due for the members of a job's batch: [Start], [Leave] or nil.
// jobs has each job of the batch, or nil where there is none, as read after j.
func ForMembers(j *record.Job, jobs []*record.Job, now time.Time) Transition {
	b, cleared, missing := j.Batch, true, ""
	for i, other := range jobs {
		switch {
		case carriedOut(other, b):
		case Member(other, b):
			cleared = cleared && PhaseOf(other) != Held && (other.After == "" || slices.Contains(b.Jobs, other.After))
		case other.GetBatch().GetId() == b.Id:
			why := cmp.Or(other.Result.GetError().GetMessage(), "its status is "+string(other.Result.Status))
			return Leave{Batch: b.Id, Final: true, Why: "of job " + other.ID() + ": " + why}
		default:
			missing = b.Jobs[i]
		}
	}
	switch {
	case missing != "" && (b.Started || now.After(b.JoinBy.AsTime())):
		return Leave{Batch: b.Id, Final: b.Started, Why: "job " + missing + " did not take part"}
	case missing == "" && cleared:
		return Start{Batch: b.Id}
	}
	return nil
}

// Promotable returns what a worker must apply or undo for a job, in order: the job, the rest of its batch, or nothing.
func Promotable(id string, get func(id string) (*record.Job, error)) (jobs []*record.Job, err error) {
	j, err := get(id)
	if phase := PhaseOf(j); err != nil || phase != Applying && phase != Undoing {
		return nil, err
	} else if j.Batch == nil {
		return []*record.Job{j}, nil
	}
	for _, id := range j.Batch.Jobs {
		switch other, err := get(id); {
		case err != nil:
			return nil, err
		case Member(other, j.Batch) && other.Batch.Started:
			jobs = append(jobs, other)
		case !carriedOut(other, j.Batch):
			return nil, nil
		}
	}
	return jobs, nil
}

// Start binds a job to its batch.
type Start struct{ Batch string }

func (t Start) edit(e *record.Event, _ time.Time) error {
	j := e.Job
	if j.GetBatch().GetId() != t.Batch || j.Batch.Started {
		return wrongState(j, t)
	}
	j.Batch.Started = true
	if !j.Batch.Undo {
		enter(j, Applying)
	}
	return nil
}

// Leave takes a job out of a batch that cannot be carried out. A job that people approved loses its last approval
// and is held again. One that was to be undone stays applied.
type Leave struct {
	Batch string
	// Final says that the batch can never complete. Only then may a job leave after its Start.
	Final bool
	// Why completes the sentence "it was not applied, because".
	Why string
}

func (t Leave) edit(e *record.Event, now time.Time) error {
	j, b, approval := e.Job, e.Job.Batch, e.Job.Result.Approval
	if b.GetId() != t.Batch || b.Started && !t.Final {
		return wrongState(j, t)
	}
	j.Batch, j.Released = nil, j.Released || PhaseOf(j) == Applying
	switch {
	case b.Undo:
		j.UndoRequestedBy = ""
		j.Result.Error = protocol.Refusal(pb.CodeBatchFailed, "it was not undone, because %s", t.Why)
		return nil
	case approval.Required == 0:
		pass(j, now) // the policy approved it, so no person's approval is withdrawn
		return nil
	case PhaseOf(j) != Held:
		approval.Approvers, j.DecidedAt, j.Result.ChangeStatus = approval.Approvers[:len(approval.Approvers)-1], nil, pb.ChangeHeld
		enter(j, Held)
	}
	j.Result.Error = protocol.Refusal(pb.CodeBatchFailed, "its batch was not applied, because %s", t.Why)
	return nil
}

// Batches divides jobs that are approved together into transactions, each in its order. Approved jobs that lie
// between two of them in a chain take part too. What cannot be applied with the rest stands apart: the jobs of
// another pool, those behind a job that still waits, and each that waits for the network.
func Batches(named []*record.Job, open func(id string) *record.Job) (batches [][]*record.Job) {
	jobs, known := slices.Clone(named), map[string]bool{}
	for _, j := range named {
		known[j.ID()] = true
	}
	for _, j := range named {
		var between []*record.Job
		for earlier := open(j.After); !known[j.After] && PhaseOf(earlier) == Approved; earlier = open(j.After) {
			j, between = earlier, append(between, earlier)
		}
		if known[j.After] {
			for _, j := range between {
				jobs, known[j.ID()] = append(jobs, j), true
			}
		}
	}
	slices.SortFunc(jobs, func(a, b *record.Job) int {
		return cmp.Or(a.RanAt.AsTime().Compare(b.RanAt.AsTime()), cmp.Compare(a.ID(), b.ID()))
	})
	type group struct{ pool, apart string }
	groups, index := map[string]group{}, map[group]int{}
	for _, j := range jobs {
		g, follows := groups[j.After]
		switch earlier := PhaseOf(open(j.After)); {
		case j.Result.GetApproval().GetKind() == pb.ApprovalNetwork:
			g = group{apart: j.ID()}
		case follows:
		case earlier == Held || earlier == Approved:
			g = group{apart: j.After}
		default:
			g = group{pool: j.Pool}
		}
		if _, ok := index[g]; !ok {
			index[g], batches = len(batches), append(batches, nil)
		}
		groups[j.ID()], batches[index[g]] = g, append(batches[index[g]], j)
	}
	return batches
}
