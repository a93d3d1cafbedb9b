package client

import (
	"context"

	"github.com/nats-io/nats.go"

	"github.com/airlock/airlock/internal/protocol"
)

type traceKey struct{}

// WithTraceparent returns a context whose jobs are traced beneath that W3C traceparent. One that is not valid is ignored.
func WithTraceparent(ctx context.Context, traceparent string) context.Context {
	if _, _, ok := protocol.ParseTraceparent(traceparent); !ok {
		return ctx
	}
	return context.WithValue(ctx, traceKey{}, traceparent)
}

func (c *Client) headerOf(ctx context.Context) nats.Header {
	header := nats.Header{"Content-Type": {protocol.Protobuf}}
	if traceparent, ok := ctx.Value(traceKey{}).(string); ok {
		header.Set(protocol.HeaderTraceparent, traceparent)
	}
	if c.sender != "" {
		header.Set(protocol.HeaderSender, c.sender)
	}
	return header
}
