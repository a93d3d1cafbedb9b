package protocol

import (
	"math"
	"time"

	"github.com/airlock/airlock/internal/text"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// MaxWait bounds how long one request may wait for a job.
const MaxWait = time.Hour

// MinPID and MaxPID bound a request's pid. A sandbox's own processes seldom reach MinPID, and a sandbox must use up every id
// below the one asked for.
const MinPID, MaxPID = 300, 2000

// Duration reads a request's field such as "30s". An empty one gives the fallback.
func Duration(field, value string, fallback time.Duration) (time.Duration, error) {
	if value == "" {
		return fallback, nil
	}
	d, err := text.ParseDuration(value)
	if err != nil {
		return 0, Refusal(pb.CodeInvalidRequest, `%s is %.40q, which is not a duration such as "30s" or "10m"`, field, value)
	}
	return d, nil
}

// Wait reads a request's wait, which is a minute unless it says otherwise.
func Wait(value string) (time.Duration, error) {
	d, err := Duration("wait", value, time.Minute)
	return min(d, MaxWait), err
}

// Milliseconds is the unit of a job's timings.
func Milliseconds(d time.Duration) float64 { return float64(max(d, 0).Microseconds()) / 1000 }

// Interactive reports whether a job takes input while it runs.
func Interactive(q *pb.Request) bool { return q.GetTty() || q.GetOpenStdin() }

// CheckWindow refuses a size that no terminal can have. Zero stands for the default.
func CheckWindow(columns, rows int32) *pb.Error {
	if min(columns, rows) < 0 || max(columns, rows) > math.MaxUint16 {
		return Refusal(pb.CodeInvalidRequest, "the window has %d columns and %d rows; each goes from 1 to %d", columns, rows, math.MaxUint16)
	}
	return nil
}

// Optional returns the value for an optional field of the wire, which is absent where it would be zero.
func Optional[T comparable](value T) *T {
	if value == *new(T) {
		return nil
	}
	return &value
}
