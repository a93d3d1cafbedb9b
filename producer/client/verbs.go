package client

import (
	"bytes"
	"context"
	"io"
	"iter"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/routine"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// outcomeWait is how long a decision waits for its outcome.
const outcomeWait = 10 * time.Minute

func (c *Client) subject(verb protocol.Verb) string {
	return protocol.Job + c.user + "." + string(verb)
}

// job runs a verb that answers with a result. A refusal of the verb comes as
// a result without an id.
func (c *Client) job(ctx context.Context, verb protocol.Verb, wait time.Duration, request *pb.JobRequest) (*pb.Result, error) {
	request.Wait = wait.String()
	result := &pb.Result{}
	if err := c.call(ctx, c.subject(verb), wait, request, result); err != nil {
		return nil, err
	}
	if result.Status == pb.StatusInvalid && result.Id == "" {
		return nil, result.Error
	}
	return result, nil
}

// Show returns a job's result as it stands.
func (c *Client) Show(ctx context.Context, id string) (*pb.Result, error) {
	return c.job(ctx, protocol.VerbShow, 0, &pb.JobRequest{Id: id})
}

// Wait returns a job's result once it is final, or as it stands after limit.
func (c *Client) Wait(ctx context.Context, id string, limit time.Duration) (*pb.Result, error) {
	return c.wait(ctx, &pb.JobRequest{Id: id}, limit)
}

// Settle is Wait that also returns when the job waits for approval.
func (c *Client) Settle(ctx context.Context, id string, limit time.Duration) (*pb.Result, error) {
	return c.wait(ctx, &pb.JobRequest{Id: id, UntilHeld: true}, limit)
}

// wait asks in short turns, so that it outlives any one monitor.
func (c *Client) wait(ctx context.Context, request *pb.JobRequest, limit time.Duration) (*pb.Result, error) {
	const turn, outage = 5 * time.Second, time.Minute
	began, answered := time.Now(), time.Now()
	for {
		result, err := c.job(ctx, protocol.VerbWait, max(min(limit-time.Since(began), turn), 0), request)
		over := time.Since(began) >= limit
		switch {
		case err == nil && (over || result.Final() || request.UntilHeld && !result.Active()):
			return result, nil
		case err == nil:
			answered = time.Now()
		case over || protocol.AsRefusal(err).RetryAfter == nil || time.Since(answered) > outage:
			return nil, err
		case !routine.Sleep(ctx, 250*time.Millisecond):
			return nil, err
		}
	}
}

// Cancel ends a job that is queued, running or held, and discards its changes.
func (c *Client) Cancel(ctx context.Context, id string) (*pb.Result, error) {
	return c.job(ctx, protocol.VerbCancel, 30*time.Second, &pb.JobRequest{Id: id})
}

// Impact returns what jobs, oldest first, do together: a file that three of them edit counts once.
func (c *Client) Impact(ctx context.Context, ids ...string) (*pb.Impact, error) {
	net := &pb.NetImpact{}
	err := c.page(ctx, protocol.VerbImpact, &pb.JobRequest{Ids: ids}, net)
	return net.Impact, err
}

// Changes returns a page of a job's change set, from the given entry on.
func (c *Client) Changes(ctx context.Context, id string, offset int64) (*pb.ChangeList, error) {
	page := &pb.ChangeList{}
	return page, c.page(ctx, protocol.VerbChanges, &pb.JobRequest{Id: id, Offset: offset}, page)
}

// Activity returns the start of what a job did and tried. The audit has all of it.
func (c *Client) Activity(ctx context.Context, id string) ([]*pb.Activity, error) {
	page := &pb.ActivityList{}
	err := c.page(ctx, protocol.VerbActivity, &pb.JobRequest{Id: id}, page)
	return page.Activity, err
}

// Request returns all that was sent for a job.
func (c *Client) Request(ctx context.Context, id string) (*pb.Request, error) {
	var data bytes.Buffer
	if err := c.copy(ctx, protocol.VerbRequest, &pb.JobRequest{Id: id}, &data); err != nil {
		return nil, err
	}
	request := &pb.Request{}
	return request, protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(data.Bytes(), request)
}

// Logs copies a job's "stdout" or "stderr" so far, byte for byte.
func (c *Client) Logs(ctx context.Context, id, stream string, w io.Writer) error {
	return c.copy(ctx, protocol.VerbLogs, &pb.JobRequest{Id: id, Stream: stream}, w)
}

// Diff copies the combined diff of jobs of one session, given oldest first.
func (c *Client) Diff(ctx context.Context, w io.Writer, ids ...string) error {
	return c.copy(ctx, protocol.VerbDiff, &pb.JobRequest{Ids: ids}, w)
}

// Fetch copies a file that a job wrote.
func (c *Client) Fetch(ctx context.Context, id, path string, w io.Writer) error {
	return c.copy(ctx, protocol.VerbFetch, &pb.JobRequest{Id: id, Path: path}, w)
}

// FetchBefore copies a file that a job changed or deleted, as it was before the job.
func (c *Client) FetchBefore(ctx context.Context, id, path string, w io.Writer) error {
	return c.copy(ctx, protocol.VerbFetch, &pb.JobRequest{Id: id, Path: path, Before: true}, w)
}

func (c *Client) copy(ctx context.Context, verb protocol.Verb, request *pb.JobRequest, w io.Writer) error {
	for {
		chunk := &pb.Chunk{}
		if err := c.page(ctx, verb, request, chunk); err != nil {
			return err
		}
		data := protocol.Bytes(chunk.Data, chunk.DataBase64)
		if len(data) == 0 {
			return nil
		}
		if _, err := w.Write(data); err != nil || !chunk.More {
			return err
		}
		request.Offset = chunk.Next
	}
}

// ask runs a verb whose reply may be a refusal, which it returns as the error.
func (c *Client) ask(ctx context.Context, verb protocol.Verb, wait time.Duration, request *pb.JobRequest, reply protocol.Page) error {
	if err := c.call(ctx, c.subject(verb), wait, request, reply); err != nil {
		return err
	}
	if refusal := reply.GetError(); refusal != nil {
		return refusal
	}
	return nil
}

func (c *Client) page(ctx context.Context, verb protocol.Verb, request *pb.JobRequest, page protocol.Page) error {
	return c.ask(ctx, verb, time.Minute, request, page)
}

// allPages returns the entries of a list that is read page by page.
func allPages[T any](page func(from *pb.JobRequest) (entries []T, total int64, err error)) (all []T, _ error) {
	for {
		entries, total, err := page(&pb.JobRequest{Offset: int64(len(all))})
		if err != nil {
			return nil, err
		}
		if all = append(all, entries...); len(entries) == 0 || int64(len(all)) >= total {
			return all, nil
		}
	}
}

// Jobs yields the jobs that match, newest first, as the audit has them: redacted, and without output. It asks for one
// page at a time, as the loop goes on. An agent sees its own.
func (c *Client) Jobs(ctx context.Context, search *pb.Search) iter.Seq2[*pb.Result, error] {
	return func(yield func(*pb.Result, error) bool) {
		request := &pb.JobRequest{Search: &pb.Search{}}
		proto.Merge(request.Search, search)
		for more := true; more; {
			page := &pb.JobList{}
			if err := c.page(ctx, protocol.VerbJobs, request, page); err != nil {
				yield(nil, err)
				return
			}
			for _, job := range page.Jobs {
				if !yield(job, nil) {
					return
				}
			}
			request.Search.Before, more = page.GetNext(), page.Next != nil
		}
	}
}
