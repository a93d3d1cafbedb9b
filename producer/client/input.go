package client

import (
	"context"
	"crypto/rand"
	"io"
	"math"
	"slices"
	"time"

	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/routine"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// Input writes to a job that was sent with Tty or OpenStdin, and returns once the bytes are on record and
// on their way. It waits while the job has yet to start, or does not read. Like CloseInput, Resize and
// Signal, it is for the job's own agent, and is refused with wrong_state once the job has ended.
func (c *Client) Input(ctx context.Context, id string, data []byte) error {
	for piece := range slices.Chunk(data, protocol.ChunkSize) {
		if err := c.control(ctx, protocol.VerbInput, &pb.JobRequest{Id: id, Data: piece}); err != nil {
			return err
		}
	}
	return nil
}

// CloseInput ends a job's input for good. A terminal gets Ctrl-D from then on.
func (c *Client) CloseInput(ctx context.Context, id string) error {
	return c.control(ctx, protocol.VerbInput, &pb.JobRequest{Id: id, Close: true})
}

// Resize sets the size of a job's terminal.
func (c *Client) Resize(ctx context.Context, id string, columns, rows int) error {
	fit := func(n int) int32 { return int32(min(max(n, math.MinInt32), math.MaxInt32)) }
	return c.control(ctx, protocol.VerbResize, &pb.JobRequest{Id: id, Columns: fit(columns), Rows: fit(rows)})
}

// Signal sends a signal, such as "TERM", to all of a running job's processes. Unlike Cancel, it lets the job's changes meet the gate.
func (c *Client) Signal(ctx context.Context, id, name string) error {
	return c.control(ctx, protocol.VerbSignal, &pb.JobRequest{Id: id, Signal: name})
}

// control asks until the job has taken the verb. The key makes a repeat count once.
func (c *Client) control(ctx context.Context, verb protocol.Verb, request *pb.JobRequest) error {
	const turn, outage = 5 * time.Second, time.Minute
	request.IdempotencyKey = rand.Text()
	for answered := time.Now(); ; {
		err := c.ask(ctx, verb, turn, request, &pb.Chunk{})
		refusal := protocol.AsRefusal(err)
		if refusal.GetCode() != pb.CodeUnavailable {
			answered = time.Now()
		}
		if refusal.GetRetryAfter() == 0 || time.Since(answered) > outage {
			return err
		}
		if !routine.Sleep(ctx, time.Duration(refusal.GetRetryAfter()*float64(time.Second))) {
			return ctx.Err()
		}
	}
}

// Offsets are places in a job's output, in bytes.
type Offsets struct{ Stdout, Stderr int64 }

// Written returns how much output a job has had so far.
func (c *Client) Written(ctx context.Context, id string) (Offsets, error) {
	var sizes [2]int64
	for i, name := range []string{"stdout", "stderr"} {
		end := &pb.Chunk{}
		if err := c.page(ctx, protocol.VerbLogs, &pb.JobRequest{Id: id, Stream: name, Offset: math.MaxInt64}, end); err != nil {
			return Offsets{}, err
		}
		if end.Next != math.MaxInt64 { // or else it has no log: it has written nothing, or has ended
			sizes[i] = end.Next
		}
	}
	r, err := c.Show(ctx, id)
	return Offsets{max(sizes[0], r.GetStdoutBytes()), max(sizes[1], r.GetStderrBytes())}, err
}

// Join is Follow for a job that has been sent already. Ending ctx leaves the job alone.
func (c *Client) Join(ctx context.Context, id string, from Offsets, stdout, stderr io.Writer) (*pb.Result, error) {
	result, err := c.Show(ctx, id)
	if err != nil {
		return nil, err
	}
	return c.follow(ctx, result, from, stdout, stderr)
}
