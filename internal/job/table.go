package job

import (
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// Actor is who asks for a transition.
type Actor uint8

// The actors. Only producers and monitors write to the event log: the others ask a monitor.
const (
	Producer Actor = 1 << iota
	Monitor
	Worker
	Agent
	Reviewer
	Operator
)

// Transition is one change to a job. Each type of this package that implements it has a row in the table.
type Transition interface {
	// edit changes the event's job, and adds the details that go on record with it.
	edit(e *record.Event, now time.Time) error
}

// row says who may make a transition, in which phases, and where it may lead.
type row struct {
	verb     string
	by       Actor
	from, to []Phase
}

func in(phases ...Phase) []Phase { return phases }

// rowOf is the table of transitions.
func rowOf(t Transition) row {
	switch t.(type) {
	case Admit:
		return row{"admit", Producer, in(Absent), in(Queued, Ended)}
	case Branch:
		return row{"branch off", Worker, in(Absent), in(Running)}
	case Detach:
		return row{"detach", Worker, in(Running), in(Running)}
	case Refuse:
		return row{"refuse", Monitor, in(Queued), in(Ended)}
	case Reassign:
		return row{"reassign", Monitor, in(Queued), in(Queued)}
	case Claim:
		return row{"claim", Worker, in(Queued), in(Running)}
	case WriteNetwork:
		return row{"write to the network for", Worker, in(Running), in(Running)}
	case Ask:
		return row{"ask for a request of", Worker, in(Running), in(Running)}
	case Withdraw:
		return row{"withdraw a request of", Monitor, in(Running), in(Running)}
	case ApproveRequest:
		return row{"approve", Reviewer, in(Running), in(Running)}
	case RejectRequest:
		return row{"reject", Reviewer, in(Running), in(Running)}
	case HandBack:
		return row{"hand back", Worker, in(Running), in(Queued, Ended)}
	case LoseWorker:
		return row{"recover", Monitor, in(Running), in(Queued, Ended, Dead)}
	case Report:
		return row{"report", Worker, in(Running), in(Held, Approved, Applying, Queued, Ended)}
	case Notify:
		return row{"announce", Monitor, in(Held), in(Held)}
	case Approve:
		return row{"approve", Reviewer, in(Held, Approved), in(Held, Approved, Applying, Queued)}
	case Reject:
		return row{"reject", Reviewer, in(Held, Approved), in(Ended)}
	case Cancel:
		return row{"cancel", Agent | Reviewer, in(Queued, Running, Held, Approved), in(Running, Ended)}
	case Abandon:
		return row{"abandon", Monitor, in(Queued, Running), in(Running, Ended)}
	case Expire:
		return row{"expire", Monitor, in(Held), in(Held, Ended)}
	case Follow:
		return row{"advance", Monitor, in(Held, Approved), in(Held, Approved, Applying, Ended)}
	case Start:
		return row{"start the batch of", Monitor, in(Approved, Undoing), in(Applying, Undoing)}
	case Leave:
		return row{"release", Monitor, in(Held, Approved, Applying, Undoing), in(Held, Approved, Applying, Applied)}
	case FinishApply:
		// Two workers may have tried. If the first failed and the second did not, the files have changed.
		return row{"finish applying", Worker, in(Applying, Ended, Held, Approved), in(Applied, Ended)}
	case Undo:
		return row{"undo", Reviewer, in(Applied, Undone), in(Undoing)}
	case FinishUndo:
		return row{"finish undoing", Worker, in(Undoing, Applied, Undone), in(Applied, Undone)}
	case Retry:
		return row{"retry", Operator, in(Dead), in(Queued)}
	}
	return row{verb: fmt.Sprintf("%T", t)}
}

// Apply returns the event that a transition makes of a job, which it does not
// change. The job is nil if there is none yet. An error for which [Moot] is
// true says that the job has moved on.
func Apply(j *record.Job, t Transition, by Actor, now time.Time) (*record.Event, error) {
	rule, from := rowOf(t), PhaseOf(j)
	if rule.by&by == 0 {
		return nil, protocol.Refusal(pb.CodeForbidden, "this role cannot %s a job", rule.verb)
	}
	if !slices.Contains(rule.from, from) {
		return nil, wrongState(j, t)
	}
	event := &record.Event{Job: proto.CloneOf(j), Attempt: j.GetAttempt()}
	if err := t.edit(event, now); err != nil {
		return nil, err
	}
	next, to := event.Job, PhaseOf(event.Job)
	if !slices.Contains(rule.to, to) {
		return nil, fmt.Errorf("to %s job %s must not take it from %s to %s", rule.verb, next.ID(), from, to)
	}
	if to == Queued && next.QueuedAt == nil {
		next.QueuedAt = timestamppb.New(now)
	}
	if next.Result.Final() && next.FinishedAt == nil {
		next.FinishedAt = timestamppb.New(now)
	}
	return event, nil
}

func wrongState(j *record.Job, t Transition) error {
	r := j.GetResult()
	return protocol.Refusal(pb.CodeWrongState, "cannot %s job %s: its status is %s and its changes are %s",
		rowOf(t).verb, r.GetId(), r.GetStatus(), r.GetChangeStatus())
}

// Moot reports whether a transition was refused because it came twice, or too late.
func Moot(err error) bool { return protocol.AsRefusal(err).GetCode() == pb.CodeWrongState }
