package mcpserver

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/airlock/airlock/integration/internal/filejob"
	"github.com/airlock/airlock/internal/caller"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/text"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

type runInput struct {
	Command    string `json:"command" jsonschema:"a script for bash"`
	Reason     string `json:"reason,omitempty" jsonschema:"why you run it, for the person who may have to approve it"`
	Cwd        string `json:"cwd,omitempty" jsonschema:"move to this directory first: absolute, or relative to the workspace"`
	Stdin      string `json:"stdin,omitempty" jsonschema:"the command's standard input"`
	Timeout    string `json:"timeout,omitempty" jsonschema:"end the command after this long, such as 30s or 5m"`
	Background bool   `json:"background,omitempty" jsonschema:"for servers: later commands run beside it and reach its ports"`
	DryRun     bool   `json:"dry_run,omitempty" jsonschema:"report what it would change, and discard that"`
}

type jobInput struct {
	ID string `json:"id" jsonschema:"the job's id"`
}

type outputInput struct {
	ID     string `json:"id" jsonschema:"the job's id"`
	Stream string `json:"stream,omitempty" jsonschema:"stdout (the default) or stderr"`
	Offset uint32 `json:"offset,omitempty" jsonschema:"the first byte wanted"`
}

type readInput struct {
	Path   string `json:"path" jsonschema:"absolute, or relative to the working directory"`
	Offset uint32 `json:"offset,omitempty" jsonschema:"the first byte wanted"`
}

type writeInput struct {
	Path    string `json:"path" jsonschema:"absolute, or within the working directory"`
	Content string `json:"content" jsonschema:"the whole of the file"`
	Reason  string `json:"reason,omitempty" jsonschema:"why, for the person who may have to approve it"`
}

type editInput struct {
	Path   string `json:"path" jsonschema:"absolute, or relative to the working directory"`
	Old    string `json:"old_string" jsonschema:"the exact text to replace; it must occur once, unless replace_all is set"`
	New    string `json:"new_string" jsonschema:"what takes its place"`
	All    bool   `json:"replace_all,omitempty" jsonschema:"replace every occurrence"`
	Reason string `json:"reason,omitempty" jsonschema:"why, for the person who may have to approve it"`
}

func (c *call) run(ctx context.Context, in runInput) (*result, error) {
	q := &pb.Request{
		Command: in.Command, Reason: in.Reason, Cwd: in.Cwd, Stdin: in.Stdin, Timeout: in.Timeout, Background: in.Background, DryRun: in.DryRun,
	}
	if err := caller.Self.Inherit(ctx, q, c.agent.ListedVariables); err != nil {
		return nil, err
	}
	r, err := c.send(ctx, q)
	return c.present(ctx, r, err)
}

func (c *call) wait(ctx context.Context, in jobInput) (*result, error) {
	r, err := c.agent.Show(ctx, in.ID)
	switch {
	case err != nil || r.Final():
	case r.Active():
		r, err = c.agent.Settle(ctx, in.ID, left(ctx))
	default:
		r, err = c.agent.Wait(ctx, in.ID, left(ctx))
	}
	return c.present(ctx, r, err)
}

func (c *call) cancel(ctx context.Context, in jobInput) (*result, error) {
	r, err := c.agent.Cancel(ctx, in.ID)
	return c.present(ctx, r, err)
}

// present describes a job with its output, which for a running one is in the logs.
func (c *call) present(ctx context.Context, r *pb.Result, err error) (*result, error) {
	if err != nil {
		return nil, err
	}
	var streams [2]ends
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	for i, name := range []string{"stdout", "stderr"} {
		data, size, _ := protocol.OutputOf(r, name)
		streams[i] = ends{data, data, size}
		if r.Status == pb.StatusRunning {
			streams[i] = ends{}
			_ = c.agent.Logs(ctx, r.Id, name, &streams[i]) // what came in time is shown; the final result has it all
		}
	}
	out := describe(r)
	out.setOutput(streams[0], streams[1])
	return out, nil
}

// window keeps one page of a stream, and then stops the copy.
type window struct {
	skip int64
	data []byte
}

var errFull = errors.New("the page is full")

func (w *window) Write(p []byte) (int, error) {
	skipped := min(w.skip, int64(len(p)))
	w.skip -= skipped
	if w.data = append(w.data, p[skipped:]...); len(w.data) > budget {
		return len(p), errFull
	}
	return len(p), nil
}

func (c *call) readOutput(ctx context.Context, in outputInput) (*result, error) {
	r, err := c.agent.Show(ctx, in.ID)
	if err != nil {
		return nil, err
	}
	page := &window{skip: int64(in.Offset)}
	if err := c.agent.Logs(ctx, in.ID, in.Stream, page); err != nil && !errors.Is(err, errFull) {
		return nil, err
	}
	out := describe(r)
	out.failed = false
	out.setPage("read_output", page.data, int64(in.Offset))
	return out, nil
}

func (c *call) readFile(ctx context.Context, in readInput) (*result, error) {
	// The worker masks only a secret that it sees whole, so the job reads past both edges of the page.
	const margin = 4 << 10
	before := min(in.Offset, margin)
	name, count := filejob.Operand(in.Path), strconv.Itoa(int(before)+budget+margin)
	argv := []string{"head", "-c", count, name}
	if in.Offset > before {
		argv = []string{"dd", "if=" + name, fmt.Sprint("skip=", in.Offset-before), "count=" + count, "bs=64K", "iflag=skip_bytes,count_bytes", "status=none"}
	}
	r, err := c.send(ctx, &pb.Request{Argv: argv, Reason: "Read " + text.Clip(in.Path, 1000)})
	if err != nil || r.Status != pb.StatusCompleted || r.GetExitCode() != 0 {
		return c.presentFile(ctx, r, err)
	}
	data, _, _ := protocol.OutputOf(r, "stdout")
	out := describe(r)
	out.Message = "Read " + text.Line(text.Clip(in.Path, 200)) + "."
	if r.GetMasked() {
		out.Message += " Its secret values are masked with *, so do not write this text back; change it with edit_file."
	}
	out.setPage("read_file", data[min(int(before), len(data)):], int64(in.Offset))
	return out, nil
}

func (c *call) writeFile(ctx context.Context, in writeInput) (*result, error) {
	if first, _, _ := strings.Cut(in.Path, "/"); first == "~" {
		// A path that starts with ~, taken literally, would make a directory that invites 'rm -r ~'.
		return nil, protocol.Refusal(pb.CodeInvalidRequest, "write_file does not expand ~; give an absolute path, or one within the working directory")
	}
	name := path.Clean(in.Path)
	q, err := filejob.Write(name, []byte(in.Content))
	if err != nil {
		return nil, err
	}
	return c.change(ctx, q, name, &in.Content, in.Reason)
}

// change sends a job that changes a file. content is all of its new text, or nil if that is not known.
func (c *call) change(ctx context.Context, q *pb.Request, name string, content *string, reason string) (*result, error) {
	q.Reason = cmp.Or(reason, q.Reason)
	r, err := c.send(ctx, q)
	if err == nil && content != nil && r.Error.GetCause() == pb.CauseShell {
		// Sending the file with the request makes its directories; running tee shows reviewers what the job does.
		q = &pb.Request{Argv: []string{"tee", filejob.Operand(name)}, Stdin: *content, Reason: q.Reason, Files: map[string]string{name: ""}}
		if path.IsAbs(name) && !strings.HasPrefix(name, "/tmp/") {
			q.Cwd, q.Files = "/", map[string]string{name[1:]: ""} // a request's files lie within its directory
		}
		r, err = c.send(ctx, q)
	}
	out, err := c.presentFile(ctx, r, err)
	if err == nil {
		out.Stdout, out.StdoutOmitted = "", 0
	}
	return out, err
}

func (c *call) editFile(ctx context.Context, in editInput) (*result, error) {
	const maxFile = 4 << 20
	invalid := func(format string, args ...any) (*result, error) {
		return nil, protocol.Refusal(pb.CodeInvalidRequest, format, args...)
	}
	if in.Old == "" || in.Old == in.New {
		return invalid("old_string must be text that differs from new_string; write_file creates a file")
	}
	name := path.Clean(in.Path)
	r, err := c.send(ctx, &pb.Request{Argv: []string{"head", "-c", strconv.Itoa(maxFile + 1), filejob.Operand(name)}, Reason: "Read " + text.Clip(name, 1000)})
	if err == nil && r.Active() {
		_, _ = c.agent.Cancel(ctx, r.Id) // it only reads
		return nil, &pb.Error{Code: pb.CodeUnavailable, Message: "the session is busy, and nothing was changed; call the tool again"}
	}
	if err != nil || r.Status != pb.StatusCompleted || r.GetExitCode() != 0 {
		return c.presentFile(ctx, r, err)
	}
	var read strings.Builder
	if err := c.agent.Logs(ctx, r.Id, "stdout", &read); err != nil {
		return nil, err
	}
	before := read.String()
	switch n := strings.Count(before, in.Old); {
	case len(before) > maxFile:
		return invalid("the file has over %d bytes; change it with run", maxFile)
	case n == 0:
		return invalid("old_string is not in the file; read it again, and mind the white space")
	case n > 1 && !in.All:
		return invalid("old_string occurs %d times; give more of the text around it, or set replace_all", n)
	}
	after := new(strings.ReplaceAll(before, in.Old, in.New))
	q, err := filejob.Replace(name, []byte(before), []byte(*after))
	if r.GetMasked() || c.redacted(ctx, name, before) { // the rest of the file must stay as it is, not as it was read
		after = nil
		q, err = filejob.Splice(name, len(before), filejob.Occurrences(before, in.Old, in.New))
	}
	if err != nil {
		return nil, err
	}
	return c.change(ctx, q, name, after, in.Reason)
}

// redacted reports whether asterisks in what was read of a file may stand for other text. A result does not say what redact_replies hides in the logs.
func (c *call) redacted(ctx context.Context, name, read string) bool {
	if !strings.Contains(read, "**") {
		return false
	}
	r, err := c.send(ctx, &pb.Request{Argv: []string{"sha256sum", filejob.Operand(name)}, Reason: "Read " + text.Clip(name, 1000)})
	return err != nil || !strings.Contains(r.Stdout, fmt.Sprintf("%x", sha256.Sum256([]byte(read))))
}

// presentFile describes the job of a file tool, whose exit code says whether the tool worked.
func (c *call) presentFile(ctx context.Context, r *pb.Result, err error) (*result, error) {
	out, err := c.present(ctx, r, err)
	if err == nil && r.GetExitCode() != 0 {
		out.failed = true
	}
	return out, err
}
