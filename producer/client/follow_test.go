package client_test

import (
	"testing"

	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/producer/client"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func TestAnAgentListensOnlyToItself(t *testing.T) {
	agent, reviewer := must(client.Connect(agentURL)), must(client.Connect(reviewerURL))
	defer agent.Close()
	defer reviewer.Close()
	for _, c := range []struct {
		user       *client.Client
		whom, want string
	}{{agent, "*", pb.CodeForbidden}, {agent, agent.User(), ""}, {agent, "other", pb.CodeForbidden}, {reviewer, "*", ""}} {
		if _, err := c.user.Results(c.whom, func(*pb.Result) {}); protocol.AsRefusal(err).GetCode() != c.want {
			t.Errorf("%s listens to %s: %v", c.user.User(), c.whom, err)
		}
	}
}
