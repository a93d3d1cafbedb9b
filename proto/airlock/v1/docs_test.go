package airlockv1_test

import (
	"os"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func TestTheProtocolsPageNamesEveryField(t *testing.T) {
	page, err := os.ReadFile("../../../docs/protocol.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, message := range []proto.Message{
		&pb.Request{}, &pb.Result{}, &pb.Approval{}, &pb.Impact{}, &pb.Finding{}, &pb.Usage{}, &pb.Timings{}, &pb.Error{}, &pb.JobRequest{}, &pb.Chunk{},
	} {
		fields := message.ProtoReflect().Descriptor().Fields()
		for i := range fields.Len() {
			if field := fields.Get(i); !strings.Contains(string(page), "`"+string(field.Name())+"`") {
				t.Errorf("docs/protocol.md does not name %s", field.FullName())
			}
		}
	}
}
