package monitor

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/proto"

	"github.com/airlock/airlock/internal/bus"
	"github.com/airlock/airlock/internal/fspath"
	"github.com/airlock/airlock/internal/job"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/registry"
	"github.com/airlock/airlock/internal/secrets"
	"github.com/airlock/airlock/internal/wirejson"
	"github.com/airlock/airlock/internal/work"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// Output and change sets stay on their pool's disk. The monitor checks who may
// read them, and any worker of the pool does the reading.

const maxCombined = 5000

// read asks the jobs' pool for a page. Whatever one of their policies hides is hidden in all of it.
func (m *monitor) read(ctx context.Context, c call, names []string, page proto.Message, jobs ...*record.Job) (proto.Message, error) {
	j := jobs[len(jobs)-1]
	read := &work.Read{Verb: string(c.verb), Request: c.JobRequest, Names: names, Running: job.PhaseOf(j) == job.Running}
	// A reviewer must see the very bytes that are up for approval.
	exact := c.user.Role == registry.Reviewer && c.verb != protocol.VerbLogs
	for _, each := range jobs {
		rules, err := m.Policies.Parse(each.Policy)
		if err != nil {
			return nil, err
		}
		read.Redact = read.Redact || rules.RedactReplies && !exact
		scope := &work.Scope{Policy: each.Policy, Workspace: each.Result.Workspace, Session: each.Request.Session}
		known := slices.ContainsFunc(read.Masked, func(other *work.Scope) bool { return proto.Equal(other, scope) })
		if rules.MaskSecrets && !exact && !known && c.verb != protocol.VerbLogs { // logs are masked as they are written
			read.Masked = append(read.Masked, scope)
		}
	}
	read.UndoRound, read.Terminal = j.GetUndo().GetRound(), j.Request.GetTty()
	err := bus.Call(ctx, m.Conn, work.Reads(j.Pool), time.Minute, read, page)
	if errors.Is(err, nats.ErrNoResponders) {
		return nil, protocol.Retryable(pb.CodeUnavailable, time.Second, "job %s keeps its files in the pool %q, where no worker runs", j.ID(), j.Pool)
	}
	return page, err
}

func (m *monitor) logs(ctx context.Context, c call, j *record.Job) (proto.Message, error) {
	c.Stream = cmp.Or(c.Stream, "stdout")
	if c.Stream == "stdin" {
		return m.typed(ctx, c, j)
	}
	if c.Stream != "stdout" && c.Stream != "stderr" {
		return nil, protocol.Refusal(pb.CodeInvalidRequest, "stream is %.40q; use stdout, stderr or stdin", c.Stream)
	}
	data, _, whole := protocol.OutputOf(j.Result, c.Stream)
	if whole && job.PhaseOf(j) != job.Running {
		return protocol.NewChunk(data[min(c.Offset, int64(len(data))):], c.Offset, false), nil
	}
	return m.read(ctx, c, []string{j.Run()}, &pb.Chunk{}, j)
}

func (m *monitor) fetch(ctx context.Context, c call, j *record.Job) (proto.Message, error) {
	if j.ChangeSet == "" {
		return nil, protocol.Refusal(pb.CodeNotFound, "job %s wrote no files", j.ID())
	}
	c.Path = fspath.Resolve(j.Result.Workspace, c.Path)
	names := []string{j.ChangeSet}
	// What the job found may be the work of the held jobs before it.
	for earlier := m.Jobs.Peek(j.After); c.Before && earlier != nil; earlier = m.Jobs.Peek(earlier.After) {
		names = append([]string{earlier.ChangeSet}, names...)
	}
	return m.read(ctx, c, names, &pb.Chunk{}, j)
}

// combine serves diff, impact and changes, which can tell what several jobs do together.
func (m *monitor) combine(ctx context.Context, c call) (proto.Message, error) {
	ids := c.Ids
	if len(ids) == 0 || c.Id != "" {
		ids = append([]string{c.Id}, ids...)
	}
	if len(ids) > maxCombined {
		return nil, protocol.Refusal(pb.CodeTooLarge, "%s combines at most %d jobs", c.verb, maxCombined)
	}
	var combined []*record.Job
	var names []string
	for _, id := range ids {
		j, err := m.find(ctx, c, id)
		if err != nil {
			return nil, err
		}
		if j.ChangeSet == "" {
			continue
		}
		if len(combined) > 0 && combined[0].Pool != j.Pool {
			return nil, protocol.Refusal(pb.CodeInvalidRequest, "jobs %s and %s ran in different pools, so they cannot be combined", combined[0].ID(), id)
		}
		combined, names = append(combined, j), append(names, j.ChangeSet)
	}
	if c.verb == protocol.VerbImpact {
		return m.netImpact(ctx, c, names, combined)
	}
	var page proto.Message = &pb.Chunk{}
	if c.verb == protocol.VerbChanges {
		page = &pb.ChangeList{}
	}
	if len(combined) == 0 {
		return page, nil
	}
	return m.read(ctx, c, names, page, combined...)
}

func (m *monitor) netImpact(ctx context.Context, c call, names []string, jobs []*record.Job) (proto.Message, error) {
	net := &pb.NetImpact{Impact: &pb.Impact{}}
	if len(jobs) == 0 {
		return net, nil
	}
	if _, err := m.read(ctx, c, names, net, jobs...); err != nil || net.Impact == nil {
		return net, err
	}
	// A change set does not tell an append from a rewrite. Each job's own measure does.
	var replaced int64
	for _, j := range jobs {
		replaced += j.Result.GetImpact().GetBytesReplaced()
	}
	net.Impact.BytesReplaced = min(net.Impact.BytesReplaced, replaced)
	return net, nil
}

// request serves the request as JSON: all that the agent sent, where a result shows only the command's start.
func (*monitor) request(_ context.Context, c call, j *record.Job) (proto.Message, error) {
	data, err := wirejson.Marshal(j.Request)
	if c.user.Role == registry.Auditor {
		secrets.Mask(data)
	}
	rest := data[min(c.Offset, int64(len(data))):]
	return protocol.NewChunk(rest[:min(len(rest), protocol.ChunkSize)], c.Offset, len(rest) > protocol.ChunkSize), err
}
