package client

import (
	"context"
	"time"

	"github.com/airlock/airlock/internal/protocol"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// Attend tells Airlock, until ctx ends, that this reviewer is there to decide for an agent, or "*" for all.
// Meanwhile a request that needs approval waits in place for a short time. f gets the first page of the
// waiting jobs twice a second.
func (c *Client) Attend(ctx context.Context, agent string, f func([]*pb.Result)) {
	for {
		page := &pb.JobList{}
		if c.page(ctx, protocol.VerbPending, &pb.JobRequest{Watching: agent}, page) == nil { // or the next try serves
			f(page.Jobs)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(500 * time.Millisecond):
		}
	}
}
