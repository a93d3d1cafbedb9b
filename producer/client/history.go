package client

import (
	"context"
	"iter"

	"google.golang.org/protobuf/proto"

	"github.com/airlock/airlock/internal/protocol"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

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

// RewindOptions change a rewind.
type RewindOptions struct {
	// DryRun only tells what it would do.
	DryRun bool
	// Force goes over later changes, and sets them aside.
	Force bool
}

// Rewind undoes a job and the later ones of its session as one transaction, and cancels those that are unfinished.
// If it is refused, as for a conflict, the reply says so too, beside the error.
func (c *Client) Rewind(ctx context.Context, id string, o RewindOptions) (*pb.Rewind, error) {
	reply, request := &pb.Rewind{}, &pb.JobRequest{Id: id, DryRun: o.DryRun, Force: o.Force, Wait: outcomeWait.String()}
	if err := c.call(ctx, c.subject(protocol.VerbRewind), outcomeWait, request, reply); err != nil {
		return nil, err
	}
	if reply.Error != nil {
		return reply, reply.Error
	}
	return reply, nil
}
