package producer

import (
	"github.com/airlock/airlock/internal/protocol"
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
