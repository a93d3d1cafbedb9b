package producer

import (
	"cmp"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/queue"
	"github.com/airlock/airlock/internal/shell"
	"github.com/airlock/airlock/internal/text"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

const (
	maxRequest = 512 << 10
	// maxArgument is just under what Linux lets one argument or variable hold.
	maxArgument = 127 << 10
	maxShort    = 4 << 10
	maxKey      = 256
	maxEntries  = 4096
)

func invalid(format string, args ...any) *pb.Error {
	return protocol.Refusal(pb.CodeInvalidRequest, format, args...)
}

// readRequest decodes and checks a body. With a refusal, the request holds
// only its program, for the audit.
func readRequest(header nats.Header, body []byte) (*pb.Request, *pb.Error) {
	q, refusal := decodeRequest(header, body)
	if refusal != nil {
		return programOf(salvage(body, protocol.IsProtobuf(header))), refusal
	}
	if refusal = validate(q); refusal == nil {
		return q, nil
	}
	kept := programOf(q)
	kept.IdempotencyKey = text.Clip(q.IdempotencyKey, maxKey)
	return kept, refusal
}

func decodeRequest(header nats.Header, body []byte) (*pb.Request, *pb.Error) {
	q := &pb.Request{}
	command, plain := protocol.Plain(header, body)
	switch {
	case len(body) > maxRequest:
		return nil, protocol.Refusal(pb.CodeTooLarge,
			"the request has %d bytes and the limit is %d; put large input in a file in the workspace", len(body), maxRequest)
	case !protocol.IsProtobuf(header) && looksProtobuf(body):
		return nil, invalid("the request is not text; for protobuf, set the header Content-Type: %s", protocol.Protobuf)
	case !plain:
		if err := protocol.Decode(header, body, q); err != nil {
			return nil, invalid("%v", err)
		}
	case wrappedJSON.MatchString(command):
		return nil, invalid(`the request is JSON within a list, a string or other text; send one object, such as {"command": "ls"}`)
	default:
		q.Command = plainCommand(command)
	}
	return q, nil
}

// plainCommand reads a script that was saved with Windows line ends as a clean one.
func plainCommand(s string) string {
	if n := strings.Count(s, "\r\n"); n > 0 && n == strings.Count(s, "\n") {
		return strings.ReplaceAll(s, "\r\n", "\n")
	}
	return s
}

var (
	variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)
	// nameStart ends at a name's first wrong character: in NAME=value, the rest is the value.
	nameStart = regexp.MustCompile(`(?s)^(\w*\W).+`)
	umask     = regexp.MustCompile(`^(0?[0-7]{3})?$`)
)

func validate(q *pb.Request) *pb.Error {
	return cmp.Or(checkProgram(q), checkTexts(q), checkOptions(q))
}

func checkProgram(q *pb.Request) *pb.Error {
	given := 0
	for _, set := range []bool{q.Command != "", len(q.Argv) > 0, q.Code != ""} {
		if set {
			given++
		}
	}
	_, known := shell.LanguageOf(q.Language)
	switch {
	case given > 1:
		return invalid("the request has more than one of command, argv and code; send one")
	case strings.TrimSpace(q.Command) == "" && q.Code == "" && (len(q.Argv) == 0 || q.Argv[0] == ""):
		return invalid(`the request is empty; send a command as text, or JSON such as {"command": "ls"}`)
	case q.Code != "" && !known:
		return invalid("code needs a language, and %.40q is not one of %s", q.Language, shell.LanguageNames)
	case q.Code == "" && q.Language != "":
		return invalid("language goes only with code")
	case q.Stdin != "" && len(q.StdinBase64) > 0:
		return invalid("the request has both stdin and stdin_base64; send one")
	case len(q.Argv)+len(q.Env)+len(q.CallerEnv)+len(q.Files) > maxEntries:
		return protocol.Refusal(pb.CodeTooLarge, "argv, env and files have more than %d entries together", maxEntries)
	}
	return nil
}

// checkTexts looks at everything that the kernel will take as a C string.
func checkTexts(q *pb.Request) (refusal *pb.Error) {
	check := func(field string, limit int, values ...string) {
		for _, value := range values {
			switch {
			case refusal != nil:
			case strings.Contains(value, "\x00"):
				refusal = invalid("%s has a NUL byte", field)
			case len(value) > limit:
				refusal = protocol.Refusal(pb.CodeTooLarge, "%s has %d bytes and the limit is %d", field, len(value), limit)
			}
		}
	}
	check("command", maxArgument, q.Command)
	check("code", maxRequest, q.Code)
	check("argv", maxArgument, q.Argv...)
	check("env", maxArgument, slices.Collect(maps.Values(q.Env))...)
	check("caller_env", maxArgument, slices.Collect(maps.Values(q.CallerEnv))...)
	check("a name in files", maxShort, slices.Collect(maps.Keys(q.Files))...)
	check("reason", maxShort, q.Reason)
	check("workspace", maxShort, q.Workspace, q.DefaultWorkspace)
	check("cwd", maxShort, q.Cwd)
	check("idempotency_key", maxKey, q.IdempotencyKey)
	check("session", 128, q.Session)
	check("turn", 128, q.Turn)
	return refusal
}

func checkOptions(q *pb.Request) *pb.Error {
	for _, name := range slices.AppendSeq(slices.Collect(maps.Keys(q.Env)), maps.Keys(q.CallerEnv)) {
		if len(name) > maxKey || !variableName.MatchString(name) {
			return invalid("%.80q in env is not a variable's name", nameStart.ReplaceAllString(name, "$1…"))
		}
	}
	for name := range q.Files {
		if rel := strings.TrimPrefix(name, "/tmp/"); !filepath.IsLocal(rel) || filepath.Clean(rel) == "." {
			return invalid("%.80q in files must be a relative path within the working directory, or lie under /tmp/", name)
		}
	}
	timeout, err := protocol.Duration("timeout", q.Timeout, 1)
	if err == nil {
		_, err = protocol.Wait(q.Wait)
	}
	if err == nil {
		_, err = protocol.Duration("background_after", q.BackgroundAfter, 0)
	}
	switch {
	case err != nil:
		return protocol.AsRefusal(err)
	case q.Session == "" && q.BackgroundAfter != "":
		return invalid("background_after needs a session")
	case q.Pid != 0 && (q.Pid < protocol.MinPID || q.Pid > protocol.MaxPID):
		return invalid("pid is %d; use %d to %d", q.Pid, protocol.MinPID, protocol.MaxPID)
	case q.Image != "" && !protocol.ValidName(q.Image):
		return invalid("image is %.80q; give a name from 'airlock image list'", q.Image)
	case q.Caller != "" && !protocol.ValidName(q.Caller):
		return invalid("caller is %.80q; use %s", q.Caller, protocol.NameRule)
	case timeout == 0:
		return invalid("timeout must be above zero; leave it out to get the policy's")
	case q.Workspace != "" && !filepath.IsAbs(q.Workspace) && q.Workspace != "~" && !strings.HasPrefix(q.Workspace, "~/"):
		return invalid("workspace is %.200q; it must start with / or ~/", q.Workspace)
	case q.Priority != "" && !slices.Contains(queue.Priorities, q.Priority):
		return invalid("priority is %.40q; use high, normal or low", q.Priority)
	case q.Session != "" && protocol.CheckSession(q.Session) != nil:
		return protocol.CheckSession(q.Session)
	case !umask.MatchString(q.Umask):
		return invalid("umask is %.40q; use three octal digits, such as 022", q.Umask)
	case q.Session == "" && q.ShellStateOnly:
		return invalid("shell_state_only needs a session")
	case !q.Tty && (q.Columns != 0 || q.Rows != 0):
		return invalid("columns and rows go only with tty")
	case q.Tty:
		return protocol.CheckWindow(q.Columns, q.Rows)
	}
	return nil
}
