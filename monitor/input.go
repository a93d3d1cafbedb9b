package monitor

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/proto"

	"github.com/airlock/airlock/internal/bus"
	"github.com/airlock/airlock/internal/job"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/registry"
	"github.com/airlock/airlock/internal/secrets"
	"github.com/airlock/airlock/internal/work"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// control passes input, a window's size or a signal on to the worker that runs the job.
func (m *monitor) control(ctx context.Context, c call, j *record.Job) (proto.Message, error) {
	if refusal := checkControl(c, j); refusal != nil {
		return nil, refusal
	}
	if c.verb == protocol.VerbInput {
		// A terminal may stay open for days, so each input is checked against the current policy and pause.
		rules, err := m.Policies.Of(c.user)
		if err != nil {
			return nil, err
		}
		if why := rules.RefusesLiveInput(); why != "" {
			return nil, protocol.Refusal(pb.CodePolicyDenied, "%s", why)
		}
		if c.user.Paused != "" {
			return nil, c.user.PausedRefusal()
		}
	}
	j = m.Jobs.Wait(ctx, j, 3*time.Second, func(j *record.Job) bool { return job.PhaseOf(j) != job.Queued })
	switch {
	case job.PhaseOf(j) == job.Queued:
		return nil, work.NotStarted(j.ID())
	case job.PhaseOf(j) != job.Running || j.CancelRequested || j.Result.GetCheckpoint():
		return nil, work.NotRunning(j.ID())
	}
	asked := &work.Forward{Verb: string(c.verb), User: c.user.Name, Request: proto.CloneOf(c.JobRequest)}
	if person := protocol.Sender(c.sender, c.user.Name, m.Config.Owner.AgentToken); person != "" {
		asked.User = person
	}
	asked.Request.Id = j.Run()
	answer := &pb.Chunk{}
	err := bus.Call(ctx, m.Conn, work.Forwards(j.Worker), 15*time.Second, asked, answer)
	if errors.Is(err, nats.ErrNoResponders) {
		return nil, protocol.Retryable(pb.CodeUnavailable, time.Second, "the worker of job %s does not answer", j.ID())
	}
	return answer, err
}

func checkControl(c call, j *record.Job) *pb.Error {
	const maxKey = 256
	switch {
	case c.user.Name != j.Agent():
		return protocol.Refusal(pb.CodeForbidden, "only %s can use %s on its job; a reviewer can cancel it", j.Agent(), c.verb)
	case c.verb == protocol.VerbInput && !protocol.Interactive(j.Request):
		return protocol.Refusal(pb.CodeWrongState, "job %s takes no input, since it was sent without tty and open_stdin", j.ID())
	case c.verb == protocol.VerbInput && len(c.Data) == 0 && !c.Close:
		return protocol.Refusal(pb.CodeInvalidRequest, "input needs data, in base64, or close")
	case c.verb == protocol.VerbResize && !j.Request.GetTty():
		return protocol.Refusal(pb.CodeWrongState, "job %s has no terminal", j.ID())
	case len(c.Data) > protocol.ChunkSize:
		return protocol.Refusal(pb.CodeTooLarge, "data has %d bytes and the limit is %d; send it in pieces", len(c.Data), protocol.ChunkSize)
	case len(c.IdempotencyKey) > maxKey:
		return protocol.Refusal(pb.CodeTooLarge, "idempotency_key has %d bytes and the limit is %d", len(c.IdempotencyKey), maxKey)
	}
	return protocol.CheckWindow(c.Columns, c.Rows)
}

// recordInput answers once the event is on disk. The worker delivers nothing before that.
func (m *monitor) recordInput(ctx context.Context, p *work.Progress) (*work.Progress, error) {
	j, err := m.current(ctx, p.Run)
	if err != nil {
		return nil, err
	}
	if j == nil || job.PhaseOf(j) != job.Running {
		return nil, work.NotRunning(record.JobOf(p.Run))
	}
	return &work.Progress{}, m.Jobs.RecordInput(ctx, j, p.Index, p.Input, p.Activity)
}

// typed serves a page of a job's live input. It is exact but for hidden lines, and only an auditor's is masked.
func (m *monitor) typed(ctx context.Context, c call, j *record.Job) (proto.Message, error) {
	const beyond = protocol.ChunkSize + secrets.Context
	input, err := m.Jobs.Input(ctx, j.ID(), min(c.Offset, math.MaxInt64-beyond)+beyond)
	if c.user.Role == registry.Auditor {
		secrets.Mask(input)
	}
	from := min(c.Offset, int64(len(input)))
	rest := input[from:]
	return protocol.NewChunk(rest[:min(len(rest), protocol.ChunkSize)], from, len(rest) > protocol.ChunkSize), err
}
