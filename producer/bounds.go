package producer

import (
	"context"
	"time"

	"github.com/airlock/airlock/internal/disk"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/routine"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// checkHeld refuses an agent that has as many jobs awaiting approval as it may.
func (p *producer) checkHeld(agent string) *pb.Error {
	held, bound := p.Jobs.Awaiting(agent), p.Config.Producer.AgentHeld
	if held < bound {
		return nil
	}
	return protocol.Refusal(pb.CodeQuotaExceeded,
		"%s has %d jobs awaiting approval and may have %d (producer.agent_held); have them decided with 'airlock review', or cancel some",
		agent, held, bound)
}

// checkLogSpace refuses new work, without recording it, while the disk of this
// home's own event log is nearly full. What is left is for deciding and undoing jobs.
func (p *producer) checkLogSpace(ctx context.Context) error {
	if p.Config.Chosen("nats.url") {
		return nil
	}
	// A job that has just been ended for filling the disk gets a moment to free its space.
	deadline := time.Now().Add(2 * time.Second)
	for {
		space := disk.Of(p.Config.Home)
		if space.Free >= space.Reserve()/4 {
			return nil
		}
		if time.Now().After(deadline) || !routine.Sleep(ctx, 20*time.Millisecond) {
			return protocol.Retryable(pb.CodeUnavailable, 5*time.Second, "Airlock's disk is full (%s), so no work is taken until there is space", space)
		}
	}
}
