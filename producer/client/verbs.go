package client

import (
	"bytes"
	"context"
	"io"
	"time"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/airlock/airlock/internal/protocol"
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
		default:
			select {
			case <-time.After(250 * time.Millisecond):
			case <-ctx.Done():
				return nil, err
			}
		}
	}
}

// Cancel ends a job that is queued, running or held, and discards its changes.
func (c *Client) Cancel(ctx context.Context, id string) (*pb.Result, error) {
	return c.job(ctx, protocol.VerbCancel, 30*time.Second, &pb.JobRequest{Id: id})
}

// Approve gives a reviewer's approval, and returns once the outcome is known.
// With a digest, it is refused unless that is what the job waits with.
func (c *Client) Approve(ctx context.Context, id, digest, comment string) (*pb.Result, error) {
	return c.ApproveWith(ctx, id, digest, ApproveOptions{Comment: comment})
}

// ApproveOptions add to an approval.
type ApproveOptions struct {
	Comment string
	// Remember, "session" or "always", also grants the job's effects.
	Remember string
	// Confirm is the second step of a reviewer who has approved, where the gate is "confirm".
	Confirm bool
}

// ApproveWith is Approve with options.
func (c *Client) ApproveWith(ctx context.Context, id, digest string, o ApproveOptions) (*pb.Result, error) {
	request := &pb.JobRequest{Id: id, Digest: digest, Comment: o.Comment, Remember: o.Remember, Confirm: o.Confirm}
	return c.job(ctx, protocol.VerbApprove, outcomeWait, request)
}

// ApproveAll approves several jobs, whose changes are applied whole or not at all, and returns their results in
// that order, perhaps without output. digests is nil, or has one for each job. If one is refused, all are.
func (c *Client) ApproveAll(ctx context.Context, ids, digests []string, comment string) ([]*pb.Result, error) {
	return c.ApproveAllWith(ctx, ids, digests, ApproveOptions{Comment: comment})
}

// ApproveAllWith is ApproveAll with options.
func (c *Client) ApproveAllWith(ctx context.Context, ids, digests []string, o ApproveOptions) ([]*pb.Result, error) {
	request := &pb.JobRequest{Ids: ids, Digests: digests, Comment: o.Comment, Remember: o.Remember, Confirm: o.Confirm}
	return c.decideAll(ctx, protocol.VerbApprove, request)
}

// UndoAll undoes several jobs, given in any order, as one transaction. It answers as ApproveAll does.
func (c *Client) UndoAll(ctx context.Context, ids []string, o UndoOptions) ([]*pb.Result, error) {
	return c.decideAll(ctx, protocol.VerbUndo, &pb.JobRequest{Ids: ids, Path: o.Path, Force: o.Force, Displaced: o.Displaced})
}

func (c *Client) decideAll(ctx context.Context, verb protocol.Verb, request *pb.JobRequest) ([]*pb.Result, error) {
	if len(request.Ids) == 0 {
		return nil, nil
	}
	request.Wait = outcomeWait.String()
	list := &pb.JobList{}
	if err := c.call(ctx, c.subject(verb), outcomeWait, request, list); err != nil {
		return nil, err
	} else if list.Error != nil {
		return nil, list.Error
	}
	for _, id := range request.Ids[len(list.Jobs):] { // those that did not fit in the reply
		result, err := c.Show(ctx, id)
		if err != nil {
			return nil, err
		}
		list.Jobs = append(list.Jobs, result)
	}
	return list.Jobs, nil
}

// Impact returns what jobs, oldest first, do together: a file that three of them edit counts once.
func (c *Client) Impact(ctx context.Context, ids ...string) (*pb.Impact, error) {
	net := &pb.NetImpact{}
	err := c.page(ctx, protocol.VerbImpact, &pb.JobRequest{Ids: ids}, net)
	return net.Impact, err
}

// Reject discards a held job, and the later ones of its session. The agent sees the comment.
func (c *Client) Reject(ctx context.Context, id, comment string) (*pb.Result, error) {
	return c.job(ctx, protocol.VerbReject, 30*time.Second, &pb.JobRequest{Id: id, Comment: comment})
}

// Undo restores what an applied job changed. If it cannot, the result has an
// error and the job stays applied.
func (c *Client) Undo(ctx context.Context, id string) (*pb.Result, error) {
	return c.UndoWith(ctx, id, UndoOptions{})
}

// UndoOptions narrow or force an undo.
type UndoOptions struct {
	// Path limits it to a file or directory, absolute or relative to the workspace. The job stays applied.
	Path string
	// Force goes over later changes, and sets them aside.
	Force bool
	// Displaced brings back what the job's last undo set aside.
	Displaced bool
}

// UndoWith is Undo with options.
func (c *Client) UndoWith(ctx context.Context, id string, o UndoOptions) (*pb.Result, error) {
	return c.job(ctx, protocol.VerbUndo, outcomeWait, &pb.JobRequest{Id: id, Path: o.Path, Force: o.Force, Displaced: o.Displaced})
}

// Pending returns the jobs that wait for approval, oldest first and without
// their output. An agent sees its own.
func (c *Client) Pending(ctx context.Context) ([]*pb.Result, error) {
	var all []*pb.Result
	for {
		page := &pb.JobList{}
		if err := c.page(ctx, protocol.VerbPending, &pb.JobRequest{Offset: int64(len(all))}, page); err != nil {
			return nil, err
		}
		if all = append(all, page.Jobs...); len(page.Jobs) == 0 || int64(len(all)) >= page.Total {
			return all, nil
		}
	}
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

func (c *Client) page(ctx context.Context, verb protocol.Verb, request *pb.JobRequest, page protocol.Page) error {
	if err := c.call(ctx, c.subject(verb), time.Minute, request, page); err != nil {
		return err
	}
	if refusal := page.GetError(); refusal != nil {
		return refusal
	}
	return nil
}
