package monitor

import (
	"context"
	"errors"
	"path"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/proto"

	"github.com/airlock/airlock/internal/bus"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/registry"
	"github.com/airlock/airlock/internal/secrets"
	"github.com/airlock/airlock/internal/wirejson"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// Output and change sets stay on their pool's disk. The monitor checks who may
// read them, and any worker of the pool does the reading.

const maxCombined = 5000

// read asks the jobs' pool for a page. Whatever one of their policies hides is hidden in all of it.
func (m *monitor) read(ctx context.Context, c call, names []string, page proto.Message, jobs ...*record.Job) (proto.Message, error) {
	job := jobs[len(jobs)-1]
	read := &record.Read{Verb: c.verb, Request: c.JobRequest, Names: names, Running: job.Executing()}
	// A reviewer must see the very bytes that are up for approval.
	exact := c.user.Role == registry.Reviewer && c.verb != "logs"
	for _, each := range jobs {
		rules, err := m.Policies.Parse(each.Policy)
		if err != nil {
			return nil, err
		}
		read.Redact = read.Redact || rules.RedactReplies && !exact
		scope := &record.Scope{Policy: each.Policy, Workspace: each.Result.Workspace}
		known := slices.ContainsFunc(read.Masked, func(other *record.Scope) bool { return proto.Equal(other, scope) })
		if rules.MaskSecrets && !exact && !known && c.verb != "logs" { // logs are masked as they are written
			read.Masked = append(read.Masked, scope)
		}
	}
	read.UndoRound = job.GetUndo().GetRound()
	err := m.Bus.Call(ctx, bus.PoolReads(job.Pool), time.Minute, read, page)
	if errors.Is(err, nats.ErrNoResponders) {
		return nil, protocol.Retryable(pb.CodeUnavailable, time.Second, "job %s keeps its files in the pool %q, where no worker runs", job.ID(), job.Pool)
	}
	return page, err
}

func (m *monitor) logs(ctx context.Context, c call, job *record.Job) (proto.Message, error) {
	if c.Stream == "" {
		c.Stream = "stdout"
	}
	if c.Stream != "stdout" && c.Stream != "stderr" {
		return nil, protocol.Refusal(pb.CodeInvalidRequest, "stream is %.40q; use stdout or stderr", c.Stream)
	}
	data, _, whole := protocol.OutputOf(job.Result, c.Stream)
	if whole && !job.Executing() {
		return protocol.NewChunk(data[min(c.Offset, int64(len(data))):], c.Offset, false), nil
	}
	return m.read(ctx, c, []string{job.Run()}, &pb.Chunk{}, job)
}

func (m *monitor) changes(ctx context.Context, c call, job *record.Job) (proto.Message, error) {
	if job.ChangeSet == "" {
		return &pb.ChangeList{}, nil
	}
	return m.read(ctx, c, []string{job.ChangeSet}, &pb.ChangeList{}, job)
}

func (m *monitor) fetch(ctx context.Context, c call, job *record.Job) (proto.Message, error) {
	if job.ChangeSet == "" {
		return nil, protocol.Refusal(pb.CodeNotFound, "job %s wrote no files", job.ID())
	}
	c.Path = inWorkspace(job, c.Path)
	names := []string{job.ChangeSet}
	// What the job found may be the work of the held jobs before it.
	for earlier := m.Jobs.Peek(job.After); c.Before && earlier != nil; earlier = m.Jobs.Peek(earlier.After) {
		names = append([]string{earlier.ChangeSet}, names...)
	}
	return m.read(ctx, c, names, &pb.Chunk{}, job)
}

// inWorkspace makes a path that is relative to the job's workspace absolute.
func inWorkspace(job *record.Job, file string) string {
	if path.IsAbs(file) {
		return path.Clean(file)
	}
	return path.Join(job.Result.Workspace, file)
}

func (m *monitor) diff(ctx context.Context, c call) (proto.Message, error) {
	ids := c.Ids
	if len(ids) == 0 || c.Id != "" {
		ids = append([]string{c.Id}, ids...)
	}
	if len(ids) > maxCombined {
		return nil, protocol.Refusal(pb.CodeTooLarge, "a diff combines at most %d jobs", maxCombined)
	}
	var combined []*record.Job
	var names []string
	for _, id := range ids {
		job, err := m.find(ctx, c, id)
		if err != nil {
			return nil, err
		}
		if job.ChangeSet == "" {
			continue
		}
		if len(combined) > 0 && combined[0].Pool != job.Pool {
			return nil, protocol.Refusal(pb.CodeInvalidRequest, "jobs %s and %s ran in different pools, so their diffs cannot be combined", combined[0].ID(), id)
		}
		combined, names = append(combined, job), append(names, job.ChangeSet)
	}
	if len(combined) == 0 {
		return &pb.Chunk{}, nil
	}
	return m.read(ctx, c, names, &pb.Chunk{}, combined...)
}

// requestPage serves the request as JSON: all that the agent sent, where a result shows only the command's start.
func requestPage(c call, job *record.Job) (proto.Message, error) {
	data, err := wirejson.Marshal(job.Request)
	if c.user.Role == registry.Auditor {
		secrets.Mask(data)
	}
	rest := data[min(c.Offset, int64(len(data))):]
	return protocol.NewChunk(rest[:min(len(rest), protocol.ChunkSize)], c.Offset, len(rest) > protocol.ChunkSize), err
}
