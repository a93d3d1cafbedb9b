package bus

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/proto"

	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/routine"
	"github.com/airlock/airlock/internal/work"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

const (
	// partsHeader names the subject from which the rest of a large request is fetched.
	partsHeader = "Airlock-Parts"
	errorHeader = "Airlock-Error"
	// partSize leaves room under NATS's default of 1 MiB a message.
	partSize = 900 << 10
	// maxRequest is far more than the report of the largest change set.
	maxRequest = 2 << 30
)

// Call sends a request to another role and reads its answer. The wait grows
// with the request's size. The other role's error comes back as a *pb.Error,
// whose code is "unavailable" if sending the request again may help.
func Call(ctx context.Context, nc *nats.Conn, subject string, wait time.Duration, request, reply proto.Message) error {
	data, err := proto.Marshal(request)
	if err != nil {
		return protocol.Refusal(pb.CodeInvalidRequest, "encode a request to %s: %v", subject, err)
	}
	ctx, cancel := context.WithTimeout(ctx, wait+time.Duration(len(data)>>20)*time.Second)
	defer cancel()
	msg := &nats.Msg{Subject: subject, Data: data[:min(len(data), partSize)]}
	if len(data) > partSize {
		parts, err := nc.Subscribe(nc.NewInbox(), func(m *nats.Msg) {
			if !under(m.Reply, work.Inbox) && !under(m.Reply, work.MonitorInbox) {
				return // as in Answer
			}
			offset, _ := strconv.Atoi(string(m.Data))
			rest := data[min(max(offset, 0), len(data)):]
			_ = m.Respond(rest[:min(len(rest), partSize)]) // or else the call times out
		})
		if err != nil {
			return err
		}
		defer func() { _ = parts.Unsubscribe() }()
		msg.Header = nats.Header{partsHeader: {parts.Subject}}
	}
	answer, err := nc.RequestMsgWithContext(ctx, msg)
	if err != nil {
		return err
	}
	if answer.Header.Get(errorHeader) == "" {
		return proto.Unmarshal(answer.Data, reply)
	}
	refusal := &pb.Error{}
	if err := proto.Unmarshal(answer.Data, refusal); err != nil {
		return err
	}
	return refusal
}

// Handler serves one Call, and returns the error that it answered with.
type Handler func(ctx context.Context, nc *nats.Conn, msg *nats.Msg) error

// Answer makes a Handler of a function. NATS does not check the subjects that a
// sender names, so a request is dropped unless they lie under the inbox prefix.
func Answer[T any, Q interface {
	*T
	proto.Message
}, R proto.Message](inbox string, handle func(context.Context, Q) (R, error)) Handler {
	return func(ctx context.Context, nc *nats.Conn, msg *nats.Msg) error {
		parts := msg.Header.Get(partsHeader)
		if !under(msg.Reply, inbox) || parts != "" && !under(parts, inbox) {
			return fmt.Errorf("dropped a request on %s whose reply subject is not under %s", msg.Subject, inbox)
		}
		var reply proto.Message
		request := Q(new(T))
		err := receive(ctx, nc, msg.Data, parts, request)
		if err == nil {
			reply, err = handle(ctx, request)
		}
		answer := &nats.Msg{}
		if err != nil {
			reply, answer.Header = protocol.AsRefusal(err), nats.Header{errorHeader: {"1"}}
		}
		var sendErr error
		if answer.Data, sendErr = proto.Marshal(reply); sendErr == nil {
			sendErr = msg.RespondMsg(answer)
		}
		if sendErr != nil {
			return sendErr
		}
		return err
	}
}

func under(subject, inbox string) bool { return strings.HasPrefix(subject, inbox+".") }

func receive(ctx context.Context, nc *nats.Conn, data []byte, parts string, request proto.Message) error {
	pieces := [][]byte{data}
	for more, size := parts != "", len(data); more; {
		if size > maxRequest {
			return protocol.Refusal(pb.CodeTooLarge, "the request has over %d bytes", maxRequest)
		}
		fetch, cancel := context.WithTimeout(ctx, 5*time.Second)
		part, err := nc.RequestWithContext(fetch, parts, strconv.AppendInt(nil, int64(size), 10))
		cancel()
		if err != nil {
			return fmt.Errorf("fetch the rest of a large request: %w", err)
		}
		pieces, size, more = append(pieces, part.Data), size+len(part.Data), len(part.Data) == partSize
	}
	if len(pieces) > 1 {
		data = slices.Concat(pieces...)
	}
	if err := proto.Unmarshal(data, request); err != nil {
		return protocol.Refusal(pb.CodeInvalidRequest, "decode the request: %v", err)
	}
	return nil
}

// Subscribe handles a subject until g stops, shared with the role's other processes if queue is set.
func Subscribe(g *routine.Group, nc *nats.Conn, subject, queue string, handle nats.MsgHandler) error {
	sub, err := nc.QueueSubscribe(subject, queue, handle)
	if err != nil {
		return err
	}
	g.OnStop(func() { _ = sub.Unsubscribe() })
	return nc.Flush()
}

// Serve is Subscribe for calls from other roles, each in a goroutine of its own.
func Serve(g *routine.Group, nc *nats.Conn, subject, queue string, log *slog.Logger, handle Handler) error {
	return Subscribe(g, nc, subject, queue, func(msg *nats.Msg) {
		g.Go(func() {
			if err := handle(g.Context, nc, msg); protocol.AsRefusal(err).GetCode() == pb.CodeUnavailable && g.Context.Err() == nil {
				log.Warn("could not serve a request", "subject", subject, "error", err)
			}
		})
	})
}
