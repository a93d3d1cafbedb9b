package console

import (
	"context"
	"net/http"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/airlock/airlock/internal/job"
	"github.com/airlock/airlock/internal/joblog"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/secrets"
	"github.com/airlock/airlock/internal/show"
	"github.com/airlock/airlock/internal/wirejson"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func (c *console) verb(r *http.Request, who person) (any, error) {
	body, err := readBody(r)
	if err != nil {
		return nil, err
	}
	verb, request := protocol.Verb(r.PathValue("verb")), &pb.JobRequest{}
	if err := protocol.Decode(nil, body, request); err != nil {
		return nil, protocol.Refusal(pb.CodeInvalidRequest, "%v", err)
	}
	// A page can be hours old, so an approval must name the digest that it showed.
	if verb == protocol.VerbApprove && request.Digest == "" && (len(request.Digests) == 0 || slices.Contains(request.Digests, "")) {
		return nil, protocol.Refusal(pb.CodeInvalidRequest, "an approval must name the digest that was shown")
	}
	answer, err := c.Verb(r.Context(), who.Name, verb, request)
	if page, ok := answer.(protocol.Page); ok && err == nil && page.GetError() != nil {
		if _, isJob := answer.(*pb.Result); !isJob { // a job's error is part of its state
			err = page.GetError()
		}
	}
	return answer, err
}

// wireJob is a result that encoding/json writes in the wire's form, without its output.
type wireJob struct{ *pb.Result }

func (j wireJob) MarshalJSON() ([]byte, error) {
	result := proto.CloneOf(j.Result)
	joblog.DropOutput(result)
	return wirejson.Marshal(result)
}

type decision struct {
	Decision string    `json:"decision"`
	Reviewer string    `json:"reviewer"`
	Comment  string    `json:"comment"`
	Time     time.Time `json:"time"`
}

// subject is what a person reads and decides at once: a job, or a batch.
type subject struct {
	// Jobs are oldest first.
	Jobs []wireJob `json:"jobs"`
	// The rest is about the job that was asked for.
	Decisions     []decision `json:"decisions"`
	Attempt       uint32     `json:"attempt"`
	PolicyVersion string     `json:"policy_version"`
	Crashes       uint32     `json:"crashes"`
	QueuedAt      *time.Time `json:"queued_at,omitempty"`
	StartedAt     *time.Time `json:"started_at,omitempty"`
	// Now is the monitor's time, since the browser's may be wrong.
	Now time.Time `json:"now"`
}

// subject returns a job as it stands now. With ?batch, the jobs that wait with it or were applied with it come too.
func (c *console) subject(r *http.Request, who person) (any, error) {
	shown, err := c.Verb(r.Context(), who.Name, protocol.VerbShow, &pb.JobRequest{Id: r.PathValue("id")})
	if err != nil {
		return nil, err
	}
	result := shown.(*pb.Result)
	j, err := c.Jobs.Get(r.Context(), result.Id)
	if err != nil {
		return nil, err
	}
	s := subject{
		Jobs: []wireJob{{c.withBlocker(result)}}, Decisions: []decision{}, PolicyVersion: j.PolicyVersion,
		Attempt: j.Attempt, Crashes: j.Crashes, QueuedAt: optional(j.QueuedAt), StartedAt: optional(j.StartedAt), Now: time.Now(),
	}
	decided, err := c.Jobs.Decisions(r.Context(), j.ID())
	for _, d := range decided {
		s.Decisions = append(s.Decisions, decision{d.Decision.Decision, d.Reviewer, secrets.Redact(d.Comment), d.Time})
	}
	if err != nil || !r.URL.Query().Has("batch") {
		return s, err
	}
	var together []*pb.Result
	if show.Batchable(result) {
		together, err = c.waitingWith(r.Context(), result.Id, who)
	} else if result.Final() {
		together, err = c.decidedWith(r.Context(), j)
	}
	if len(together) > 1 {
		s.Jobs = nil
		for _, result := range together {
			s.Jobs = append(s.Jobs, wireJob{result})
		}
	}
	return s, err
}

// withBlocker names the job that a held one builds on. A result does so only after the approval, and a reviewer must know before.
func (c *console) withBlocker(result *pb.Result) *pb.Result {
	if j := c.Jobs.Peek(result.Id); j != nil && result.ChangeStatus == pb.ChangeHeld && job.Pending(c.Jobs.Peek(j.After)) {
		result = proto.CloneOf(result)
		result.BlockedBy = &j.After
	}
	return result
}

func optional(t *timestamppb.Timestamp) *time.Time {
	if t == nil {
		return nil
	}
	return new(t.AsTime())
}

// waitingWith returns the batch that a job waits in for this person, if there is one.
func (c *console) waitingWith(ctx context.Context, id string, who person) ([]*pb.Result, error) {
	waiting, err := c.waiting(ctx, who, "")
	for _, batch := range show.Batches(waiting, who.Name) {
		if slices.Contains(show.IDs(batch), id) {
			return batch, nil
		}
	}
	return nil, err
}

// decidedWith returns the jobs of a job's last transaction that are still in the same state as it, oldest first.
func (c *console) decidedWith(ctx context.Context, j *record.Job) (together []*pb.Result, err error) {
	for _, id := range j.GetBatch().GetJobs() {
		other, err := c.Jobs.Find(ctx, id)
		if err != nil {
			return nil, err
		}
		if other.GetBatch().GetId() == j.Batch.Id && other.Result.ChangeStatus == j.Result.ChangeStatus {
			together = append(together, other.Result)
		}
	}
	if j.GetBatch().GetUndo() {
		slices.Reverse(together)
	}
	return together, nil
}
