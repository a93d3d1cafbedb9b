package client

import (
	"context"

	"github.com/airlock/airlock/internal/protocol"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// ListedVariables returns sandbox.env of the user's own policy: the names and globs of the variables to put in Request.CallerEnv.
func (c *Client) ListedVariables(ctx context.Context) ([]string, error) {
	reply := &pb.VariableList{}
	if err := c.call(ctx, protocol.Job+c.user+"."+string(protocol.VerbEnv), 0, &pb.JobRequest{}, reply); err != nil {
		return nil, err
	}
	if reply.Error != nil {
		return nil, reply.Error
	}
	return reply.Names, nil
}
