package mcpserver

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/airlock/airlock/internal/review"
	"github.com/airlock/airlock/internal/text"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

const (
	// budget is how many bytes of output a result holds, counted as JSON spells
	// them. Clients cap a result near 10,000 tokens, and numbers or hashes take
	// about two bytes a token.
	budget      = 14_000
	maxFindings = 5
)

// result is what every tool answers.
type result struct {
	ID            string   `json:"id,omitempty" jsonschema:"the job's id; absent if there is no job"`
	Status        string   `json:"status"`
	ChangeStatus  string   `json:"change_status,omitempty"`
	ExitCode      *int32   `json:"exit_code,omitempty" jsonschema:"absent until the command has ended"`
	Message       string   `json:"message" jsonschema:"what happened"`
	Next          string   `json:"next,omitempty" jsonschema:"what to do now"`
	ErrorCode     string   `json:"error_code,omitempty"`
	Tier          string   `json:"tier,omitempty"`
	Impact        string   `json:"impact,omitempty"`
	Findings      []string `json:"findings,omitempty"`
	Stdout        string   `json:"stdout"`
	Stderr        string   `json:"stderr"`
	StdoutOmitted int64    `json:"stdout_omitted,omitempty" jsonschema:"how many bytes of its middle are left out"`
	StderrOmitted int64    `json:"stderr_omitted,omitempty"`
	Content       *string  `json:"content,omitempty" jsonschema:"a page of a file or of output"`
	NextOffset    int64    `json:"next_offset,omitempty" jsonschema:"where the next page starts; absent on the last"`

	failed bool
}

func describe(r *pb.Result) *result {
	out := &result{
		ID: r.Id, Status: r.Status, ChangeStatus: r.ChangeStatus, ExitCode: r.ExitCode, Tier: r.Tier,
		Message: text.Clip(text.Line(r.Message), 1200), ErrorCode: r.Error.GetCode(),
	}
	if r.ChangeStatus != pb.ChangeNone || r.Approval.GetKind() == pb.ApprovalNetwork {
		out.Impact = text.Clip(text.Line(review.Effect(r)), 400)
	}
	for _, f := range r.Findings {
		if (f.Severity != pb.TierLow || f.Blocked) && len(out.Findings) < maxFindings {
			out.Findings = append(out.Findings, text.Clip(text.Line(fmt.Sprintf("%s (%s): %s", f.Check, f.Severity, f.Detail)), 240))
		}
	}
	switch {
	case r.Active():
		out.Next = "Call wait with the id " + r.Id + ", or cancel to end the job."
	case len(r.Files) > 0 && r.Status == pb.StatusCompleted:
		out.Next = "This session has no workspace, so its files never reach the user's. If they should, ask the user to give 'airlock mcp' a --workspace that its policy permits."
	case r.Status != pb.StatusAwaitingApproval:
		out.failed = r.Status != pb.StatusCompleted && r.Status != pb.StatusCanceled || r.ChangeStatus == pb.ChangeConflict
	case r.Approval.GetKind() == pb.ApprovalNetwork:
		out.Next = "Ask the user to decide with 'airlock review', then call wait with the id " + r.Id + ". Do not send the command again."
	default:
		out.Next = "Your later calls already see these changes, so you can go on. They reach the real files once the user approves them with 'airlock review'; " +
			"call wait with the id " + r.Id + " to hear the decision."
	}
	return out
}

// failure is the result of a call that gave no job to describe.
func failure(err error) *result {
	out := &result{Status: pb.StatusFailed, ErrorCode: pb.CodeUnavailable, Message: text.Clip(text.Line(err.Error()), 1200), failed: true}
	if refusal := (*pb.Error)(nil); errors.As(err, &refusal) && refusal.Code != pb.CodeUnavailable {
		out.Status, out.ErrorCode = pb.StatusInvalid, refusal.Code
	}
	return out
}

// text says all that the structured result does. What a command wrote comes
// last, so that it cannot pose as the lines above it.
func (r *result) text() string {
	var b strings.Builder
	field := func(name, value string) {
		if value != "" {
			b.WriteString(name + ": " + value + "\n")
		}
	}
	field("id", r.ID)
	field("status", r.Status)
	field("change_status", r.ChangeStatus)
	if r.ExitCode != nil {
		field("exit_code", fmt.Sprint(*r.ExitCode))
	}
	field("error_code", r.ErrorCode)
	field("tier", r.Tier)
	field("impact", r.Impact)
	for _, finding := range r.Findings {
		field("finding", finding)
	}
	field("message", r.Message)
	field("next", r.Next)
	for _, stream := range [][2]string{{"stdout", r.Stdout}, {"stderr", r.Stderr}} {
		if stream[1] != "" {
			b.WriteString(stream[0] + ":\n" + strings.TrimSuffix(stream[1], "\n") + "\n")
		}
	}
	if r.Content != nil {
		b.WriteString("content:\n" + *r.Content)
	}
	return b.String()
}

func (r *result) advise(next string) { r.Next = strings.TrimSpace(r.Next + " " + next) }

// setOutput shares the budget: each stream may have what the other does not need.
func (r *result) setOutput(stdout, stderr ends) {
	r.Stderr, r.StderrOmitted = stderr.within(max(budget/2, budget-cost(stdout.head)))
	r.Stdout, r.StdoutOmitted = stdout.within(budget - cost([]byte(r.Stderr)))
	if r.StdoutOmitted+r.StderrOmitted > 0 {
		r.advise("The tool read_output has the output that is left out.")
	}
}

// setPage shows the start of data, which was read from the offset.
func (r *result) setPage(tool string, data []byte, offset int64) {
	page := data[:fitting(data, budget, false)]
	content := strings.ToValidUTF8(string(page), "\uFFFD")
	r.Content = &content
	if !utf8.Valid(page) {
		r.advise("Bytes that are not UTF-8 are shown as \uFFFD, so do not write this text back; base64 shows them exactly.")
	}
	if len(page) < len(data) {
		r.NextOffset = offset + int64(len(page))
		r.advise(fmt.Sprintf("There is more: call %s with the offset %d.", tool, r.NextOffset))
	}
}

// ends holds the start and the end of a stream: all of it, or more than the budget of each.
type ends struct {
	head, tail []byte
	size       int64
}

func (e *ends) Write(p []byte) (int, error) {
	const keep = budget + utf8.UTFMax
	e.head = append(e.head, p[:min(len(p), keep-len(e.head))]...)
	e.tail = append(e.tail, p...)
	e.tail = e.tail[max(len(e.tail)-keep, 0):]
	e.size += int64(len(p))
	return len(p), nil
}

// within returns the stream as text that costs about the limit at most, and how many bytes that leaves out.
func (e ends) within(limit int) (shown string, omitted int64) {
	if cost(e.head) <= limit {
		return strings.ToValidUTF8(string(e.head), "\uFFFD"), 0
	}
	head, tail := e.head[:fitting(e.head, limit/2, false)], e.tail[len(e.tail)-fitting(e.tail, limit/2, true):]
	omitted = e.size - int64(len(head)+len(tail))
	return strings.ToValidUTF8(fmt.Sprintf("%s\n[%d bytes left out]\n%s", head, omitted, tail), "\uFFFD"), omitted
}

// fitting returns how many bytes at the start of data, or at its end, cost the limit at most.
func fitting(data []byte, limit int, atEnd bool) (n int) {
	for n < len(data) {
		r, size := utf8.DecodeRune(data[n:])
		if atEnd {
			r, size = utf8.DecodeLastRune(data[:len(data)-n])
		}
		if limit -= runeCost(r); limit < 0 {
			break
		}
		n += size
	}
	return n
}

func cost(data []byte) (n int) {
	for _, r := range string(data) {
		n += runeCost(r)
	}
	return n
}

// runeCost is the most that a character takes in JSON.
func runeCost(r rune) int {
	switch {
	case strings.ContainsRune("\n\r\t\"\\", r):
		return 2
	case r < ' ' || strings.ContainsRune("<>&\u2028\u2029", r):
		return len(`\u0000`)
	}
	return utf8.RuneLen(r)
}
