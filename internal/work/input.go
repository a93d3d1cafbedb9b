package work

import (
	"time"

	"github.com/airlock/airlock/internal/protocol"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// The kinds of activity that an agent causes in its running job.
const (
	KindInput  = "input"
	KindSignal = "signal"
)

// NotStarted refuses input or a signal that comes too early.
func NotStarted(id string) *pb.Error {
	return protocol.Retryable(pb.CodeWrongState, 100*time.Millisecond, "job %s has not started yet; try again", id)
}

// NotRunning refuses input or a signal that comes too late.
func NotRunning(id string) *pb.Error {
	return protocol.Refusal(pb.CodeWrongState, "job %s is no longer running", id)
}
