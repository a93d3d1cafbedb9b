package producer

import (
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/proto"

	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/shell"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func TestARefusedRequestKeepsOnlyItsProgram(t *testing.T) {
	const secret = "73310733"
	wire := func(q *pb.Request) string {
		data, _ := proto.Marshal(q)
		return string(data)
	}
	env, long := map[string]string{"X": secret}, strings.Repeat(secret, 5)
	binary := wire(&pb.Request{Command: "true", Env: env, Session: "bad name"})
	for _, c := range []struct {
		body, command, cause string
		protobuf             bool
	}{
		{body: `{"env": {"X": "$S"}, "stdin": "$S", "files": {"f": "$S"}, "argv": ["true"], "session": "bad name"}`, command: "true", cause: "session"},
		{body: `{"env": {"X": "$S"}, "command": "true", "evn": {"X": "$S"}}`, command: "true", cause: `unknown field "evn"`},
		{body: `{"env": {"X": $S}, "command": "true"}`, command: "true", cause: "invalid value"},
		{body: `{"command": "true", "env": "X=$S"}`, command: "true", cause: "line 1:"},
		{body: `{"command": "true", "env": {"X": s$S}}`, command: "true", cause: "JSON"},
		{body: `{"command": "true", "env": {"X=$S": ""}}`, command: "true", cause: "X=…"},
		{body: `{"command": "true", "X=$S": ""}`, command: "true", cause: "unknown field"},
		{body: `{"command": "true", "stdin_base64": "$S!"}`, command: "true", cause: "stdinBase64"},
		{body: `{"command": "true", "stdin": "$S`, command: "true", cause: "JSON"},
		{body: `{"command": "true", "stdin": "$S` + "\xff\"}", command: "true", cause: "UTF-8"},
		{body: `{"stdin": "` + strings.Repeat(secret, 70_000) + `", "command": "true"}`, command: "true", cause: "limit"},
		{body: `[{"command": "true", "env": {"X": "$S"}}]`, command: "true", cause: "one object"},
		{body: `"{\"command\": \"true\", \"stdin\": \"$S\"}"`, cause: "one object"},
		{body: "```json\n" + `{"command": "true", "stdin": "$S"}` + "\n```", cause: "one object"},
		{body: "// a note\n" + `{"command": "true", "stdin": "$S"}`, cause: "one object"},
		{body: `{command: "true", env: {X: "$S"}}`, cause: "JSON"},
		{body: `{"command": "true", "stdin": "$S"}`, protobuf: true, command: "true", cause: "protobuf"},
		{body: binary, protobuf: true, command: "true", cause: "session"},
		{body: binary, command: "true", cause: "Content-Type"},
		{body: binary[:len(binary)-3], command: "true", cause: "Content-Type"},
		{body: wire(&pb.Request{Command: "true" + strings.Repeat(" ", 40), Stdin: long}), command: "true", cause: "Content-Type"},
		{body: "ls caf\xe9", command: `ls caf\xe9`, cause: "UTF-8"},
	} {
		header := nats.Header{}
		if c.protobuf {
			header.Set("Content-Type", protocol.Protobuf)
		}
		q, refusal := readRequest(header, []byte(strings.ReplaceAll(c.body, "$S", secret)))
		if !strings.Contains(refusal.GetMessage(), c.cause) || strings.TrimSpace(shell.CommandLine(q)) != c.command ||
			strings.Contains(q.String()+refusal.String(), secret) {
			t.Errorf("%.80q: kept %.200v, with %v", c.body, q, refusal)
		}
	}
}

func TestAScriptIsNotTakenForAStructure(t *testing.T) {
	for _, script := range []string{"\necho hi\n", `[ -f x ] && echo "{}"`, "printf '\x1b[1m'", "echo \a", `"$SHELL" -c true`,
		"# a note\n{ \"ls\" ; }"} {
		if q, refusal := readRequest(nil, []byte(script)); refusal != nil || q.Command != script {
			t.Errorf("%q: %v", script, refusal)
		}
	}
}
