package client

import (
	"context"

	"github.com/airlock/airlock/internal/protocol"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// Grants returns the remembered approvals that are in force, oldest first. An agent sees its own.
func (c *Client) Grants(ctx context.Context) ([]*pb.Grant, error) {
	var all []*pb.Grant
	for {
		page := &pb.GrantList{}
		if err := c.page(ctx, protocol.VerbGrants, &pb.JobRequest{Offset: int64(len(all))}, page); err != nil {
			return nil, err
		}
		if all = append(all, page.Grants...); len(page.Grants) == 0 || int64(len(all)) >= page.Total {
			return all, nil
		}
	}
}

// Revoke ends a grant, and returns it.
func (c *Client) Revoke(ctx context.Context, id string) (*pb.Grant, error) {
	page := &pb.GrantList{}
	if err := c.page(ctx, protocol.VerbRevoke, &pb.JobRequest{Id: id}, page); err != nil {
		return nil, err
	}
	return page.Grants[0], nil
}
