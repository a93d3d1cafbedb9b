package protocol

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/internal/wirejson"
)

// Protobuf is the Content-Type of a binary message.
const Protobuf = "application/protobuf"

// IsProtobuf reports whether a message's header announces a binary body.
func IsProtobuf(h nats.Header) bool {
	for key, values := range h {
		if strings.EqualFold(key, "Content-Type") && len(values) > 0 {
			return strings.Contains(strings.ToLower(values[0]), "protobuf")
		}
	}
	return false
}

// Plain returns a user's message if it is text rather than a structure. Any other is for Decode.
func Plain(h nats.Header, body []byte) (string, bool) {
	if IsProtobuf(h) {
		return "", false
	}
	decoded, err := text.Decode(body)
	if err != nil || bytes.HasPrefix(bytes.TrimSpace(decoded), []byte("{")) {
		return "", false
	}
	return string(decoded), true
}

var (
	// The decoder's errors quote the input, which may be a secret. These are the parts that cannot be.
	errorPlace = text.Pattern(`\(line \d+:\d+\)`)
	errorCause = text.Pattern(`(unknown|duplicate) field "[\w -]{1,40}"$|invalid value for \w+ field \w+|` +
		`field [\w.]+ contains invalid UTF-8|(unknown|duplicate) field|duplicate map key|unexpected (token|character|EOF)|` +
		`invalid (value|character|escape code|UTF-8)|cannot parse invalid wire-format data`)
)

// decodeFault says what is wrong with a message and where, without its content.
func decodeFault(err error) string {
	cause := cmp.Or(errorCause().FindString(err.Error()), "it cannot be decoded")
	return strings.TrimSpace(cause + " " + errorPlace().FindString(err.Error()))
}

// Decode reads a user's JSON or protobuf message, and refuses unknown fields.
func Decode(h nats.Header, body []byte, into proto.Message) error {
	kind, err := "JSON", error(nil)
	if IsProtobuf(h) {
		kind, err = "protobuf", proto.Unmarshal(body, into)
	} else {
		if body, err = text.Decode(body); err != nil {
			return fmt.Errorf("the request, %w; for protobuf, set the header Content-Type: %s", err, Protobuf)
		}
		err = protojson.Unmarshal(bytes.TrimSpace(body), into)
	}
	if err != nil {
		return errors.New("the request is not valid " + kind + " for this subject: " + decodeFault(err))
	}
	if unknown := into.ProtoReflect().GetUnknown(); len(unknown) > 0 {
		number, _, _ := protowire.ConsumeTag(unknown)
		return fmt.Errorf("the request has the unknown field number %d", number)
	}
	return nil
}

// Respond answers a user's request in the encoding that it came in. The
// caller has checked the reply subject with OwnsReply.
func Respond(request *nats.Msg, reply proto.Message) error {
	if request.Reply == "" {
		return nil
	}
	out := &nats.Msg{}
	var err error
	if IsProtobuf(request.Header) {
		out.Header = nats.Header{"Content-Type": {Protobuf}}
		out.Data, err = proto.Marshal(reply)
	} else {
		out.Data, err = wirejson.Marshal(reply)
	}
	if err != nil {
		return fmt.Errorf("encode the reply: %w", err)
	}
	return request.RespondMsg(out)
}
