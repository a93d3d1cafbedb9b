package producer

import (
	"bytes"
	"encoding/json"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/airlock/airlock/internal/text"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// A refused request is recorded with its program alone. Any other part of its
// body may be a variable, input or a file, so nothing here copies bytes that it
// has not recognised as the program.

// wrappedJSON is the start of a request in a list or a string, or after comments or a Markdown fence.
var wrappedJSON = regexp.MustCompile(`^\s*(\[\s*\{\s*["']|["']\{\s*\\?"|((//|/\*|#|\x60{3}).*\s+)+\{\s*"\w+"\s*:)`)

func isControl(r rune) bool { return unicode.IsControl(r) && !strings.ContainsRune("\t\n\r\x1b", r) }

// looksProtobuf recognises a protobuf request that came without its header. Short ones are often valid UTF-8.
func looksProtobuf(body []byte) bool {
	q := &pb.Request{}
	if proto.Unmarshal(body, q) == nil && len(q.ProtoReflect().GetUnknown()) == 0 && len(q.Env)+len(q.Files)+len(q.Stdin) > 0 {
		return q.Command+q.Code != "" || len(q.Argv) > 0 || bytes.ContainsFunc(body, isControl)
	}
	number, kind, _ := protowire.ConsumeTag(body)
	// The command field's tag is the byte of a line break, which a script may start with too, so more evidence is
	// needed.
	binary := bytes.ContainsFunc(body, isControl) || !utf8.Valid(body)
	return binary && kind == protowire.BytesType && number <= 3
}

// salvage reads the program of a body that could not be decoded, as far as it goes.
func salvage(body []byte, protobuf bool) *pb.Request {
	decoded, _ := text.Decode(body) // what is not text is cut off or escaped below
	start := bytes.TrimSpace(decoded)
	switch {
	case looksProtobuf(body):
		return salvageProtobuf(body)
	case bytes.HasPrefix(start, []byte("{")) || wrappedJSON.Match(start):
		return salvageJSON(bytes.TrimLeft(start, "[ \t\r\n"))
	case protobuf:
		return salvageProtobuf(body)
	}
	command := string(decoded)
	if end := strings.IndexFunc(command, isControl); end >= 0 {
		command = command[:end]
	}
	return &pb.Request{Command: command}
}

func salvageJSON(body []byte) *pb.Request {
	q, decoder := &pb.Request{}, json.NewDecoder(bytes.NewReader(body))
	if _, err := decoder.Token(); err != nil {
		return q
	}
	fields := map[json.Token]any{"command": &q.Command, "argv": &q.Argv, "code": &q.Code, "language": &q.Language}
	for decoder.More() {
		var value json.RawMessage
		name, err := decoder.Token()
		if err != nil || decoder.Decode(&value) != nil {
			break
		}
		if into := fields[name]; into != nil {
			_ = json.Unmarshal(value, into) // one of the wrong type stays empty
		}
	}
	return q
}

func salvageProtobuf(body []byte) *pb.Request {
	q := &pb.Request{}
	for {
		_, _, size := protowire.ConsumeField(body)
		if size < 0 {
			return q
		}
		_ = proto.UnmarshalOptions{Merge: true}.Unmarshal(body[:size], q) // a bad field is left out
		body = body[size:]
	}
}

// programOf keeps the start of a request's program, as text.
func programOf(q *pb.Request) *pb.Request {
	room := maxShort
	keep := func(s string) string {
		s = text.Clip(s, room)
		room = max(room-len(s)-1, 0)
		return text.Block(s)
	}
	kept := &pb.Request{Command: keep(q.Command), Code: keep(q.Code), Language: text.Line(text.Clip(q.Language, 40))}
	for _, arg := range q.Argv {
		if room > 0 {
			kept.Argv = append(kept.Argv, keep(arg))
		}
	}
	return kept
}
