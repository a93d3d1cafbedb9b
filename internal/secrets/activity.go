package secrets

import (
	"google.golang.org/protobuf/proto"

	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// RedactActivity returns a copy of an activity with its secrets hidden.
func RedactActivity(a *pb.Activity) *pb.Activity {
	a = proto.CloneOf(a)
	a.Target, a.Args, a.Detail = Redact(a.Target), RedactArgs(a.Args), Redact(a.Detail)
	return a
}
