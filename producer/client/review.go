package client

import (
	"context"
	"time"

	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/routine"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// Pending returns the jobs that wait for approval, oldest first and without
// their output. An agent sees its own.
func (c *Client) Pending(ctx context.Context) ([]*pb.Result, error) {
	return allPages(func(from *pb.JobRequest) ([]*pb.Result, int64, error) {
		page := &pb.JobList{}
		err := c.page(ctx, protocol.VerbPending, from, page)
		return page.Jobs, page.Total, err
	})
}

// Attend tells Airlock, until ctx ends, that this reviewer is there to decide for an agent, or "*" for all.
// Meanwhile a request that needs approval waits in place for a short time. f gets the first page of the
// waiting jobs twice a second.
func (c *Client) Attend(ctx context.Context, agent string, f func([]*pb.Result)) {
	for more := true; more; more = routine.Sleep(ctx, 500*time.Millisecond) {
		page := &pb.JobList{}
		if c.page(ctx, protocol.VerbPending, &pb.JobRequest{Watching: agent}, page) == nil { // or the next try serves
			f(page.Jobs)
		}
	}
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

// ApproveAllWith approves several jobs, whose changes are applied whole or not at all, and returns their results in
// that order, perhaps without output. digests is nil, or has one for each job. If one is refused, all are.
func (c *Client) ApproveAllWith(ctx context.Context, ids, digests []string, o ApproveOptions) ([]*pb.Result, error) {
	request := &pb.JobRequest{Ids: ids, Digests: digests, Comment: o.Comment, Remember: o.Remember, Confirm: o.Confirm}
	return c.decideAll(ctx, protocol.VerbApprove, request)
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
	// Force overwrites later changes, and sets them aside.
	Force bool
	// Displaced brings back what the job's last undo set aside.
	Displaced bool
}

// UndoWith is Undo with options.
func (c *Client) UndoWith(ctx context.Context, id string, o UndoOptions) (*pb.Result, error) {
	return c.job(ctx, protocol.VerbUndo, outcomeWait, &pb.JobRequest{Id: id, Path: o.Path, Force: o.Force, Displaced: o.Displaced})
}

// UndoAll undoes several jobs, given in any order, as one transaction. It answers as ApproveAllWith does.
func (c *Client) UndoAll(ctx context.Context, ids []string, o UndoOptions) ([]*pb.Result, error) {
	return c.decideAll(ctx, protocol.VerbUndo, &pb.JobRequest{Ids: ids, Path: o.Path, Force: o.Force, Displaced: o.Displaced})
}

func (c *Client) decideAll(ctx context.Context, verb protocol.Verb, request *pb.JobRequest) ([]*pb.Result, error) {
	if len(request.Ids) == 0 {
		return nil, nil
	}
	request.Wait = outcomeWait.String()
	list := &pb.JobList{}
	if err := c.ask(ctx, verb, outcomeWait, request, list); err != nil {
		return nil, err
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

// RewindOptions change a rewind.
type RewindOptions struct {
	// DryRun only tells what it would do.
	DryRun bool
	// Force overwrites later changes, and sets them aside.
	Force bool
}

// Rewind undoes a job and the later ones of its session as one transaction, and cancels those that are unfinished.
// If it is refused, as for a conflict, the reply says so too, beside the error.
func (c *Client) Rewind(ctx context.Context, id string, o RewindOptions) (*pb.Rewind, error) {
	reply, request := &pb.Rewind{}, &pb.JobRequest{Id: id, DryRun: o.DryRun, Force: o.Force, Wait: outcomeWait.String()}
	err := c.ask(ctx, protocol.VerbRewind, outcomeWait, request, reply)
	if err != nil && reply.Error == nil {
		return nil, err
	}
	return reply, err
}

// Grants returns the remembered approvals that are in force, oldest first. An agent sees its own.
func (c *Client) Grants(ctx context.Context) ([]*pb.Grant, error) {
	return allPages(func(from *pb.JobRequest) ([]*pb.Grant, int64, error) {
		page := &pb.GrantList{}
		err := c.page(ctx, protocol.VerbGrants, from, page)
		return page.Grants, page.Total, err
	})
}

// Revoke ends a grant, and returns it.
func (c *Client) Revoke(ctx context.Context, id string) (*pb.Grant, error) {
	page := &pb.GrantList{}
	if err := c.page(ctx, protocol.VerbRevoke, &pb.JobRequest{Id: id}, page); err != nil {
		return nil, err
	}
	return page.Grants[0], nil
}
