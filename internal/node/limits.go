package node

import (
	"context"
	"fmt"
	"time"

	"github.com/airlock/airlock/internal/disk"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/registry"
	"github.com/airlock/airlock/internal/routine"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// CheckLogSpace refuses new work, without recording it, while the disk of this
// home's own event log is nearly full. What is left is for deciding and undoing jobs.
func (n *Node) CheckLogSpace(ctx context.Context) error {
	if n.Config.Chosen("nats.url") {
		return nil
	}
	// A job that has just been ended for filling the disk gets a moment to free its space.
	deadline := time.Now().Add(2 * time.Second)
	for {
		space := disk.Of(n.Config.Home)
		if space.Free >= space.Reserve()/4 {
			return nil
		}
		if time.Now().After(deadline) || !routine.Sleep(ctx, 20*time.Millisecond) {
			return protocol.Retryable(pb.CodeUnavailable, 5*time.Second, "Airlock's disk is full (%s), so no work is taken until there is space", space)
		}
	}
}

// RateLimit counts a request toward its agent's rate, or refuses it.
func (n *Node) RateLimit(ctx context.Context, agent string, rules *registry.Policy) error {
	rate := rules.Limits.Rate
	if rate.Count <= 0 {
		return nil
	}
	wait, err := n.Queue.RateLimit(ctx, agent, rate.Count, rate.Per)
	if err != nil {
		return fmt.Errorf("the queue cannot be reached, so no work is taken: %w", err)
	}
	if wait > 0 {
		return protocol.Retryable(pb.CodeRateLimited, wait, "%s is over its rate of %s; try again in %s", agent, rate, wait.Round(time.Millisecond))
	}
	return nil
}
