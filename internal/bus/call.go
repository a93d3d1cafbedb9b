package bus

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nuid"
	"google.golang.org/protobuf/proto"
)

const (
	parcelBucket = "AIRLOCK_PARCELS"
	parcelHeader = "Airlock-Parcel"
	errorHeader  = "Airlock-Error"
	// inlineLimit leaves room under NATS's default of 1 MiB a message.
	inlineLimit = 900 << 10
)

// ErrRefused marks the error of a request that could not be encoded, or that
// the other stage answered with an error, as opposed to one that got no answer.
var ErrRefused = errors.New("refused")

type refused struct{ error }

func (refused) Is(target error) bool { return target == ErrRefused }

// Call sends a request to another stage and reads its reply. A request too
// large for one message goes through the object store. The wait grows with its size.
func (b *Bus) Call(ctx context.Context, subject string, wait time.Duration, request, reply proto.Message) error {
	data, err := proto.Marshal(request)
	if err != nil {
		return refused{fmt.Errorf("encode a request to %s: %w", subject, err)}
	}
	ctx, cancel := context.WithTimeout(ctx, wait+time.Duration(len(data)>>20)*time.Second)
	defer cancel()
	msg := &nats.Msg{Subject: subject, Data: data}
	if len(data) > inlineLimit {
		parcels, err := b.CoreJS.CreateOrUpdateObjectStore(ctx,
			jetstream.ObjectStoreConfig{Bucket: parcelBucket, TTL: time.Hour, Replicas: b.Replicas})
		if err != nil {
			return fmt.Errorf("open the store for large messages: %w", err)
		}
		name := nuid.Next()
		if _, err := parcels.PutBytes(ctx, name, data); err != nil {
			return fmt.Errorf("store a large message: %w", err)
		}
		defer func() { _ = parcels.Delete(ctx, name) }() // or else it expires
		msg.Data, msg.Header = nil, nats.Header{parcelHeader: {name}}
	}
	answer, err := b.Core.RequestMsgWithContext(ctx, msg)
	if err != nil {
		return err
	}
	if answer.Header.Get(errorHeader) != "" {
		return refused{errors.New(string(answer.Data))}
	}
	return proto.Unmarshal(answer.Data, reply)
}

// Answer serves one Call: it fills request, and sends what handle returns.
func (b *Bus) Answer(ctx context.Context, msg *nats.Msg, request proto.Message, handle func() (proto.Message, error)) error {
	data, err := b.answer(ctx, msg, request, handle)
	if err != nil {
		return errors.Join(err, msg.RespondMsg(&nats.Msg{Header: nats.Header{errorHeader: {"1"}}, Data: []byte(err.Error())}))
	}
	return msg.Respond(data)
}

func (b *Bus) answer(ctx context.Context, msg *nats.Msg, request proto.Message, handle func() (proto.Message, error)) ([]byte, error) {
	data := msg.Data
	if name := msg.Header.Get(parcelHeader); name != "" {
		parcels, err := b.CoreJS.ObjectStore(ctx, parcelBucket)
		if err == nil {
			data, err = parcels.GetBytes(ctx, name)
		}
		if err != nil {
			return nil, fmt.Errorf("fetch a large message: %w", err)
		}
	}
	if err := proto.Unmarshal(data, request); err != nil {
		return nil, err
	}
	reply, err := handle()
	if err != nil {
		return nil, err
	}
	return proto.Marshal(reply)
}
