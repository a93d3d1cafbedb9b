package e2b

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/producer/client"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

type eventMessage struct {
	Event processEvent `json:"event"`
}

// processEvent has one field set. Data has one key: stdout, stderr or pty.
type processEvent struct {
	Start     map[string]int32  `json:"start,omitempty"`
	Data      map[string][]byte `json:"data,omitempty"`
	End       *ending           `json:"end,omitempty"`
	KeepAlive *nothing          `json:"keepalive,omitempty"`
}

type ending struct {
	ExitCode int32  `json:"exitCode"`
	Exited   bool   `json:"exited"`
	Status   string `json:"status"`
	Error    string `json:"error,omitempty"`
}

type writerFunc func([]byte) error

func (w writerFunc) Write(p []byte) (int, error) {
	if err := w(p); err != nil {
		return 0, err
	}
	return len(p), nil
}

// relay sends a job's start, its output and its end. It returns the job's result, if it came to know it.
func (f *front) relay(ctx context.Context, c call, id string, q *pb.Request, from client.Offsets, send func(eventMessage) error) (*pb.Result, error) {
	if err := send(eventMessage{processEvent{Start: map[string]int32{"pid": q.Pid}}}); err != nil {
		return nil, err
	}
	output := func(stream string) writerFunc {
		if q.Tty {
			stream = "pty"
		}
		return func(p []byte) error { return send(eventMessage{processEvent{Data: map[string][]byte{stream: p}}}) }
	}
	result, err := c.Join(ctx, id, from, output("stdout"), output("stderr"))
	if result.GetStatus() != pb.StatusCompleted {
		err = cmp.Or(f.whyEnded(ctx, c.box.ID), err)
	}
	if err != nil {
		return result, err
	}
	end, note, err := endingOf(result)
	if err == nil && note != "" {
		_, err = fmt.Fprintf(output("stderr"), "airlock: %s\n", note) // the one place where an agent is sure to look
	}
	if err != nil {
		return result, err
	}
	return result, send(eventMessage{processEvent{End: &end}})
}

// endingOf says how a job that has settled ended, and what its output alone would not tell. A job that did not run to an end is an error.
func endingOf(r *pb.Result) (end ending, note string, err error) {
	end.ExitCode, end.Exited = r.GetExitCode(), r.Status == pb.StatusCompleted || r.Status == pb.StatusAwaitingApproval
	switch {
	case r.GetLimit() == "timeout":
		return end, "", protocol.Refusal(codeTimeout, "%s", r.Message)
	case r.Error != nil && r.ExitCode == nil:
		return end, "", r.Error
	case !end.Exited && end.ExitCode == 0:
		end.ExitCode = -1
	}
	end.Status = fmt.Sprint("exit status ", end.ExitCode)
	if end.ExitCode != 0 {
		end.Error = strings.Join(append([]string{end.Status}, r.Differences...), "; ")
	}
	if r.Status != pb.StatusCompleted || r.GetMasked() {
		note = r.Message
	}
	return end, note, nil
}
