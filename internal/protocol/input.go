package protocol

import (
	"math"

	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// The verbs on a running job's processes, which only its agent may use.
const (
	VerbInput  Verb = "input"
	VerbResize Verb = "resize"
	VerbSignal Verb = "signal"
)

// Interactive reports whether a job takes input while it runs.
func Interactive(q *pb.Request) bool { return q.GetTty() || q.GetOpenStdin() }

// CheckWindow refuses a size that no terminal can have. Zero stands for the default.
func CheckWindow(columns, rows int32) *pb.Error {
	if min(columns, rows) < 0 || max(columns, rows) > math.MaxUint16 {
		return Refusal(pb.CodeInvalidRequest, "the window has %d columns and %d rows; each goes from 1 to %d", columns, rows, math.MaxUint16)
	}
	return nil
}
