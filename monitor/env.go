package monitor

import (
	"context"

	"google.golang.org/protobuf/proto"

	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// env tells a caller which of its variables its policy lists, so that it need not send the others.
func (m *monitor) env(_ context.Context, c call) (proto.Message, error) {
	rules, err := m.Policies.Of(c.user)
	if err != nil {
		return nil, err
	}
	return &pb.VariableList{Names: rules.Sandbox.Env}, nil
}

func asVariableList(refusal *pb.Error) proto.Message { return &pb.VariableList{Error: refusal} }
