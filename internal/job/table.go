package job

import (
	"fmt"
	"reflect"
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

// table has every transition.
var table = map[reflect.Type]row{
	reflect.TypeFor[Admit]():          {"admit", Producer, in(Absent), in(Queued, Ended)},
	reflect.TypeFor[Branch]():         {"branch off", Worker, in(Absent), in(Running)},
	reflect.TypeFor[Detach]():         {"detach", Worker, in(Running), in(Running)},
	reflect.TypeFor[Refuse]():         {"refuse", Monitor, in(Queued), in(Ended)},
	reflect.TypeFor[Reassign]():       {"reassign", Monitor, in(Queued), in(Queued)},
	reflect.TypeFor[Claim]():          {"claim", Worker, in(Queued), in(Running)},
	reflect.TypeFor[WriteNetwork]():   {"write to the network for", Worker, in(Running), in(Running)},
	reflect.TypeFor[Ask]():            {"ask for a request of", Worker, in(Running), in(Running)},
	reflect.TypeFor[Withdraw]():       {"withdraw a request of", Monitor, in(Running), in(Running)},
	reflect.TypeFor[ApproveRequest](): {"approve", Reviewer, in(Running), in(Running)},
	reflect.TypeFor[RejectRequest]():  {"reject", Reviewer, in(Running), in(Running)},
	reflect.TypeFor[HandBack]():       {"hand back", Worker, in(Running), in(Queued, Ended)},
	reflect.TypeFor[LoseWorker]():     {"recover", Monitor, in(Running), in(Queued, Ended, Dead)},
	reflect.TypeFor[Report]():         {"report", Worker, in(Running), in(Held, Approved, Applying, Queued, Ended)},
	reflect.TypeFor[Notify]():         {"announce", Monitor, in(Held), in(Held)},
	reflect.TypeFor[Approve]():        {"approve", Reviewer, in(Held, Approved), in(Held, Approved, Applying, Queued)},
	reflect.TypeFor[Reject]():         {"reject", Reviewer, in(Held, Approved), in(Ended)},
	reflect.TypeFor[Cancel]():         {"cancel", Agent | Reviewer, in(Queued, Running, Held, Approved), in(Running, Ended)},
	reflect.TypeFor[Abandon]():        {"abandon", Monitor, in(Queued, Running), in(Running, Ended)},
	reflect.TypeFor[Expire]():         {"expire", Monitor, in(Held), in(Held, Ended)},
	reflect.TypeFor[Follow]():         {"advance", Monitor, in(Held, Approved), in(Held, Approved, Applying, Ended)},
	reflect.TypeFor[Start]():          {"start the batch of", Monitor, in(Approved, Undoing), in(Applying, Undoing)},
	reflect.TypeFor[Leave]():          {"release", Monitor, in(Held, Approved, Applying, Undoing), in(Held, Approved, Applying, Applied)},
	// Two workers may have tried. If the first failed and the second did not, the files have changed.
	reflect.TypeFor[FinishApply](): {"finish applying", Worker, in(Applying, Ended, Held, Approved), in(Applied, Ended)},
	reflect.TypeFor[Undo]():        {"undo", Reviewer, in(Applied, Undone), in(Undoing)},
	reflect.TypeFor[FinishUndo]():  {"finish undoing", Worker, in(Undoing, Applied, Undone), in(Applied, Undone)},
	reflect.TypeFor[Retry]():       {"retry", Operator, in(Dead), in(Queued)},
}

func rowOf(t Transition) row { return table[reflect.TypeOf(t)] }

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
