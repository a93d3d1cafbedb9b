package protocol

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// Refusal makes an error with one of the wire's stable codes.
func Refusal(code, format string, args ...any) *pb.Error {
	return &pb.Error{Code: code, Message: strings.ToValidUTF8(fmt.Sprintf(format, args...), "\uFFFD")}
}

// Retryable is a Refusal that may pass after the wait.
func Retryable(code string, wait time.Duration, format string, args ...any) *pb.Error {
	e := Refusal(code, format, args...)
	e.RetryAfter = proto.Float64(max(wait, time.Millisecond).Round(time.Millisecond).Seconds())
	return e
}

// AsRefusal returns err's wire form. An error without a code is Airlock's own.
func AsRefusal(err error) *pb.Error {
	var e *pb.Error
	if err == nil || errors.As(err, &e) {
		return e
	}
	return Retryable(pb.CodeUnavailable, time.Second, "%v", err)
}

// LoneReviewer tells someone who works alone how to get past a two-person gate.
const LoneReviewer = "Add one with 'airlock user add NAME --role reviewer', or, if you work alone, " +
	"set approvals.critical to \"confirm\" in the agent's policy, as 'airlock init --alone' does, and send the command again."
