package hook

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/airlock/airlock/internal/daemon"
	"github.com/airlock/airlock/internal/fspath"
	"github.com/airlock/airlock/internal/show"
	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/producer/client"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

const (
	maxReason = 1000
	maxTurn   = 100
	// backgroundAfter is how long a command keeps later ones waiting. An agent
	// that stops waiting for a command does not say so; it just sends the next.
	backgroundAfter = "2s"
)

// ticket is what the hook knows of a call, for the part of the guard that later runs it.
type ticket struct {
	Session string `json:"session"`
	Root    string `json:"root"`
	Turn    string `json:"turn"`

	Reason     string `json:"reason,omitempty"`
	Background bool   `json:"background,omitempty"`
	// From is the file that a patch moves to the ticket's path.
	From string `json:"from,omitempty"`
}

func digest(parts ...string) string {
	return fmt.Sprintf("%.8x", sha256.Sum256([]byte(strings.Join(parts, "\x00"))))
}

// ticketIn names the session for an agent's own session id and a directory.
func (h Hook) ticketIn(id, dir string) ticket {
	if filepath.IsAbs(h.Project) && fspath.Within(filepath.Clean(dir), filepath.Clean(h.Project)) {
		dir = h.Project
	}
	root := ProjectRoot(dir, h.Caller.Getenv("HOME"))
	return ticket{Session: h.Kind + "-" + digest(id, root), Root: root}
}

func (h Hook) ticketOf(c call) (ticket, error) {
	switch {
	case strings.Contains(c.input.Command+c.Cwd, "\x00"):
		return ticket{}, errors.New("the call has a NUL byte, which no shell can take")
	case !filepath.IsAbs(c.Cwd):
		return ticket{}, fmt.Errorf("the call's cwd is %.200q, which is not an absolute path", c.Cwd)
	case c.Session == "":
		return ticket{}, errors.New("the call has no session_id")
	}
	t := h.ticketIn(c.Session, c.Cwd)
	t.Turn = text.Clip(text.Line(cmp.Or(c.Prompt, c.Turn)), maxTurn)
	return t, nil
}

func (h Hook) shellTicket(c call) (ticket, error) {
	if strings.TrimSpace(c.input.Command) == "" {
		return ticket{}, errors.New("the call has no tool_input.command")
	}
	t, err := h.ticketOf(c)
	t.Reason = text.Clip(strings.ReplaceAll(c.input.Description, "\x00", ""), maxReason)
	t.Background = c.input.Background || strings.EqualFold(c.Tool, "monitor")
	return t, err
}

func (h Hook) ticketFile(key ...string) string {
	return filepath.Join(h.stateDir(), h.Kind+"-"+digest(key...)+".ticket")
}

func (h Hook) leave(t ticket, key ...string) error { return keep(h.ticketFile(key...), t) }

// ticket returns the one that was left under a key. It only labels a job, so a damaged one counts as none.
func (h Hook) ticket(key ...string) (t ticket, found bool) {
	data, err := os.ReadFile(h.ticketFile(key...))
	return t, err == nil && json.Unmarshal(data, &t) == nil
}

// fill puts a request into the ticket's session, workspace and turn.
func (t ticket) fill(q *pb.Request) {
	q.Workspace, q.Session, q.Turn, q.ShellStateOnly = t.Root, t.Session, t.Turn, true
	q.Cwd, q.Reason = cmp.Or(q.Cwd, t.Root), cmp.Or(q.Reason, t.Reason)
}

// session runs the jobs of one call of a file tool.
type session struct {
	Hook
	ticket ticket
	agent  *client.Client
}

func (s *session) close() {
	if s.agent != nil {
		s.agent.Close()
	}
}

func (s *session) root() string { return resolved(s.ticket.Root) }

// short returns a path relative to the workspace, if it lies there.
func (s *session) short(path string) string {
	if rest, ok := strings.CutPrefix(path, s.root()+"/"); ok {
		return rest
	}
	return path
}

// run returns a job that has settled, and its output.
func (s *session) run(ctx context.Context, q *pb.Request) (_ *pb.Result, stdout []byte, err error) {
	if s.agent == nil {
		if s.agent, err = s.Connect(ctx, true); err != nil {
			return nil, nil, err
		}
	}
	s.ticket.fill(q)
	q.Workspace, q.Cwd = s.root(), s.root()
	if q.IdempotencyKey == "" { // with a key, another copy of the hook may wait for it
		if err := s.agent.Attach(q); err != nil {
			return nil, nil, err
		}
	}
	var out, discarded bytes.Buffer
	r, err := s.agent.Follow(ctx, q, &out, &discarded)
	if err != nil && r.Active() {
		_, _ = s.agent.Cancel(context.WithoutCancel(ctx), r.Id) // the first error says more
	}
	return r, out.Bytes(), err
}

// change runs a job that changes a file, and gives its reviewer time. It fails unless the change is made.
func (s *session) change(ctx context.Context, path string, q *pb.Request) error {
	r, _, err := s.run(ctx, q)
	if err == nil && r.Status == pb.StatusAwaitingApproval && s.Wait > 0 {
		if r, err = s.agent.Wait(ctx, r.Id, s.Wait); err == nil && r.Active() {
			r, err = s.agent.Settle(ctx, r.Id, math.MaxInt64)
		}
	}
	if err != nil {
		return err
	}
	return s.judge(path, r)
}

// judge returns nil if the job changed the real file, would have but for a dry run, or had nothing to change.
func (s *session) judge(path string, r *pb.Result) error {
	switch {
	case r.Status != pb.StatusCompleted || r.ChangeStatus == pb.ChangeConflict:
		return refuse("%s", s.explain(r))
	case r.GetExitCode() != 0:
		return refuse("%s was not changed: %s", text.Line(path), text.Line(text.Clip(strings.TrimSpace(r.Stderr), 500)))
	case r.ChangeStatus == pb.ChangeNone && !fspath.Within(path, s.root()): // it wrote to the sandbox's own /tmp or HOME
		return refuse("%s was not changed: it lies outside the workspace. The user can list its directory under sandbox.filesystem.write with '%s'", text.Line(path), s.editPolicy())
	}
	return nil
}

func (h Hook) editPolicy() string { return "airlock policy edit " + cmp.Or(h.Agent, h.Kind) }

// Remark returns what a model should hear after a command, if anything: it need not hear of each routine edit.
func (h Hook) Remark(r *pb.Result, timeout time.Duration) (_ string, worthSaying bool) {
	if r.GetLimit() == "timeout" && timeout > 0 {
		return fmt.Sprintf("%s This call allowed %s: within the policy's limit, a longer timeout or run_in_background gives it more.", text.Line(r.Message), timeout), true
	}
	routine := proto.CloneOf(r)
	if r.ChangeStatus == pb.ChangeApplied && r.Approval.GetRequired() == 0 {
		routine.ChangeStatus = pb.ChangeNone
	}
	return h.explain(r), show.Remarkable(routine)
}

// explain tells a model, which cannot decide on a job, what became of one.
func (h Hook) explain(r *pb.Result) string {
	switch message := text.Line(r.Message); {
	case r.Status == pb.StatusAwaitingApproval:
		return fmt.Sprintf("job %s is still waiting for approval. %s The real files are unchanged, and later commands do not see its changes. "+
			"Do not send it again or work around it: ask the user to decide with 'airlock review' in their own terminal.", r.Id, message)
	case r.Error.GetCause() == pb.CauseWorkspace:
		setUp := "airlock init " + h.Kind
		if r.Agent != h.Kind {
			setUp += " --agent " + r.Agent
		}
		return fmt.Sprintf("%s Every command here will be denied, so ask the user for help: in their own terminal, '%s' gives an agent without a policy the coding preset.", message, setUp)
	default:
		return message
	}
}

// endSession ends what the agent's session has left running.
func (h Hook) endSession(ctx context.Context, id string) error {
	t, found := h.ticket(id)
	if !found {
		return nil // it ran no command
	}
	agent, err := h.Connect(ctx, false)
	if errors.Is(err, daemon.ErrNotRunning) {
		return nil
	}
	if err != nil {
		return err
	}
	defer agent.Close()
	_, err = agent.EndSession(ctx, "", t.Session)
	return err
}
