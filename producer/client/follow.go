package client

import (
	"context"
	"errors"
	"io"
	"math"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/airlock/airlock/internal/protocol"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// Follow is Run that copies the job's output as it comes, exactly and whole,
// and returns when the job is final or waits for approval. If ctx ends first,
// it returns the last result that it had, with the error; the job goes on.
func (c *Client) Follow(ctx context.Context, request *pb.Request, stdout, stderr io.Writer) (*pb.Result, error) {
	// Most jobs end within this wait, and then one round trip is all it takes.
	const quick = 100 * time.Millisecond
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	request = proto.CloneOf(request)
	request.Wait = quick.String()
	if request.BackgroundAfter != "" { // no time limit would end it
		if err := c.Attach(request); err != nil {
			return nil, err
		}
	}
	result, err := c.Run(context.WithoutCancel(ctx), request) // without the id, the caller could not cancel the job
	if err != nil {
		return nil, err
	}
	return c.follow(ctx, result, Offsets{}, stdout, stderr)
}

func (c *Client) follow(ctx context.Context, result *pb.Result, from Offsets, stdout, stderr io.Writer) (_ *pb.Result, err error) {
	streams := map[string]*stream{"stdout": {"stdout", stdout, from.Stdout}, "stderr": {"stderr", stderr, from.Stderr}}
	if result.Active() {
		settled, err := c.live(ctx, result, streams)
		if err != nil {
			return result, err
		}
		result = settled
	}
	for _, s := range []*stream{streams["stdout"], streams["stderr"]} {
		data, size, whole := protocol.OutputOf(result, s.name)
		switch {
		case s.at >= size:
		case whole:
			err = s.put(0, data)
		default:
			err = c.catchUp(ctx, result.Id, s)
		}
		if err != nil {
			return result, err
		}
	}
	return result, nil
}

// stream is one of a job's outputs, and how much of it has been copied.
type stream struct {
	name string
	w    io.Writer
	at   int64
}

func (s *stream) Write(p []byte) (int, error) {
	n, err := s.w.Write(p)
	s.at += int64(n)
	return n, err
}

// put writes the part of data that has not been copied yet. data must start at or before the stream's offset.
func (s *stream) put(offset int64, data []byte) error {
	if known := s.at - offset; known >= 0 && known < int64(len(data)) {
		_, err := s.Write(data[known:])
		return err
	}
	return nil
}

func (c *Client) catchUp(ctx context.Context, id string, s *stream) error {
	return c.copy(ctx, protocol.VerbLogs, &pb.JobRequest{Id: id, Stream: s.name, Offset: s.at}, s)
}

// live copies output until the job settles. Live messages may be missed, so
// each has its offset and gaps are filled from the logs.
func (c *Client) live(ctx context.Context, job *pb.Result, streams map[string]*stream) (*pb.Result, error) {
	messages := make(chan *nats.Msg, 256)
	sub, err := c.nc.ChanSubscribe(protocol.Output+job.Agent+"."+job.Id, messages)
	if err != nil {
		return nil, err
	}
	defer func() { _ = sub.Unsubscribe() }()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var result *pb.Result
	settled := make(chan error, 1)
	go func() {
		var err error
		result, err = c.Settle(ctx, job.Id, math.MaxInt64)
		settled <- err
	}()
	// A failure to catch up is made good by the next try, or at the end.
	poll, pause := time.NewTimer(0), 50*time.Millisecond
	defer poll.Stop()
	for {
		select {
		case err := <-settled:
			return result, err
		case <-poll.C:
			_, _ = c.catchUp(ctx, job.Id, streams["stdout"]), c.catchUp(ctx, job.Id, streams["stderr"])
			pause = min(2*pause, 2*time.Second)
			poll.Reset(pause)
		case m := <-messages:
			s := streams[m.Header.Get(protocol.HeaderStream)]
			offset, err := strconv.ParseInt(m.Header.Get(protocol.HeaderOffset), 10, 64)
			if s == nil || err != nil {
				continue
			}
			if offset > s.at {
				_ = c.catchUp(ctx, job.Id, s)
			}
			if err := s.put(offset, m.Data); err != nil {
				return nil, err
			}
		}
	}
}

// Results calls f with each change of state of an agent's jobs, until stop is
// called. Reviewers and auditors may pass "*" for every agent.
func (c *Client) Results(agent string, f func(*pb.Result)) (stop func(), err error) {
	return listen(c, protocol.Result+agent+".*", f)
}

// Watch is Results for activity: what jobs do and try, as it happens.
func (c *Client) Watch(agent string, f func(*pb.Activity)) (stop func(), err error) {
	return listen(c, protocol.Activity+agent+".*", f)
}

func listen[T any, M interface {
	*T
	proto.Message
}](c *Client, subject string, f func(M)) (stop func(), err error) {
	sub, err := c.nc.Subscribe(subject, func(m *nats.Msg) {
		if value := M(new(T)); (protojson.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(m.Data, value) == nil {
			f(value)
		}
	})
	if err != nil {
		return nil, err
	}
	stop = func() { _ = sub.Unsubscribe() }
	if err := c.checkListening(subject); err != nil {
		stop()
		return nil, err
	}
	return stop, nil
}

// checkListening returns once the server has the subscriptions so far. Only a synchronous one shows that it was refused.
func (c *Client) checkListening(subject string) error {
	probe, err := c.nc.SubscribeSync(subject)
	if err != nil {
		return err
	}
	defer func() { _ = probe.Unsubscribe() }()
	flushErr := c.nc.Flush()
	if _, err := probe.NextMsg(0); errors.Is(err, nats.ErrPermissionViolation) {
		return protocol.Refusal(pb.CodeForbidden, "%s may not listen to %s", c.user, subject)
	}
	return flushErr
}
