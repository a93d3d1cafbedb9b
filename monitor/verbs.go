package monitor

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/proto"

	"github.com/airlock/airlock/internal/job"
	"github.com/airlock/airlock/internal/joblog"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/registry"
	"github.com/airlock/airlock/internal/text"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

const (
	// maxCalls is how many verbs one user may have in progress, over NATS and the console together.
	maxCalls   = 1024
	maxComment = 4 << 10
)

// call is one verb from a known user.
type call struct {
	*pb.JobRequest
	verb protocol.Verb
	user registry.Account
	wait time.Duration
	// sender is the signed header by which the home's owner says who acts in an agent's name.
	sender string
}

func (m *monitor) onVerb(msg *nats.Msg) {
	user, name, _ := strings.Cut(strings.TrimPrefix(msg.Subject, protocol.Job), ".")
	verb := protocol.Verb(name)
	if msg.Reply != "" && !protocol.OwnsReply(user, msg.Reply) {
		m.Log.Warn("dropped a request whose reply subject is not the sender's", "user", user, "inbox_prefix", protocol.InboxPrefix(user))
		return
	}
	request, err := jobRequest(msg)
	respond := func(reply proto.Message, err error) {
		if err != nil && len(request.Ids) > 0 && (verb == protocol.VerbApprove || verb == protocol.VerbUndo) {
			reply = &pb.JobList{Error: protocol.AsRefusal(err)}
		} else if err != nil {
			reply = refusedAs(rowOf(verb).reply, protocol.AsRefusal(err))
		}
		if err := protocol.Respond(msg, reply); err != nil {
			m.Log.Warn("could not reply", "user", user, "verb", verb, "error", err)
		}
	}
	if err != nil {
		respond(nil, protocol.Refusal(pb.CodeInvalidRequest, "%v", err))
		return
	}
	if err := m.beginCall(user); err != nil { // before it takes a goroutine
		respond(nil, err)
		return
	}
	m.group.Go(func() {
		defer m.countCall(user, -1)
		respond(m.serve(m.group.Context, user, call{JobRequest: request, verb: verb, sender: msg.Header.Get(protocol.HeaderSender)}))
	})
}

func jobRequest(msg *nats.Msg) (*pb.JobRequest, error) {
	if id, plain := protocol.Plain(msg.Header, msg.Data); plain {
		return &pb.JobRequest{Id: strings.TrimSpace(id)}, nil
	}
	request := &pb.JobRequest{}
	return request, protocol.Decode(msg.Header, msg.Data, request)
}

func (m *monitor) countCall(user string, by int) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.calls[user]+by > maxCalls {
		return false
	}
	m.calls[user] += by
	if m.calls[user] == 0 {
		delete(m.calls, user)
	}
	return true
}

// beginCall counts one more call, or refuses it.
func (m *monitor) beginCall(user string) error {
	if m.countCall(user, 1) {
		return nil
	}
	refusal := protocol.Retryable(pb.CodeRateLimited, time.Second, "%s has %d requests in progress, which is the limit", user, maxCalls)
	m.group.Go(func() { m.Jobs.CountLimited(user, refusal) })
	return refusal
}

func (m *monitor) serveConsole(ctx context.Context, user string, verb protocol.Verb, request *pb.JobRequest) (proto.Message, error) {
	if err := m.beginCall(user); err != nil {
		return nil, err
	}
	defer m.countCall(user, -1)
	return m.serve(ctx, user, call{JobRequest: request, verb: verb})
}

// serve runs one verb for a user whose identity the caller has established.
func (m *monitor) serve(ctx context.Context, user string, c call) (_ proto.Message, err error) {
	defer func() { m.recordRefusal(user, c, err) }()
	if c.user, err = m.Registry.Account(ctx, user); err != nil {
		return nil, err
	}
	if c.wait, err = protocol.Wait(c.Wait); err != nil {
		return nil, err
	}
	if err := c.permitted(); err != nil {
		return nil, err
	}
	m.noteWatching(c)
	reply, err := rowOf(c.verb).serve(m, ctx, c)
	return forReviewers(c, reply), err
}

func (c call) permitted() error {
	forbid := func(format string, args ...any) error { return protocol.Refusal(pb.CodeForbidden, format, args...) }
	switch {
	case c.user.Revoked:
		return forbid("the credential of %s was revoked", c.user.Name)
	case c.Offset < 0:
		return protocol.Refusal(pb.CodeInvalidRequest, "offset must not be negative")
	case len(c.Comment) > maxComment:
		return protocol.Refusal(pb.CodeTooLarge, "comment has %d bytes and the limit is %d", len(c.Comment), maxComment)
	}
	switch row := rowOf(c.verb); {
	case row.serve == nil:
		return protocol.Refusal(pb.CodeInvalidRequest, "there is no verb %.40q; there are %s", c.verb, verbNames())
	case row.who == noAuditor && c.user.Role == registry.Auditor:
		return forbid("%s is an auditor, and can only read", c.user.Name)
	case row.who == reviewers && c.user.Role != registry.Reviewer:
		return forbid("only a reviewer can %s, and %s is an %s", c.verb, c.user.Name, c.user.Role)
	}
	return nil
}

// sees reports whether the user may read the job. An agent may read only its own.
func (c call) sees(j *record.Job) bool {
	return c.user.Role != registry.Agent || j.Agent() == c.user.Name
}

func (m *monitor) find(ctx context.Context, c call, id string) (*record.Job, error) {
	if id == "" {
		return nil, protocol.Refusal(pb.CodeInvalidRequest, `%s needs a job's id, as in {"id": "01J…"}`, c.verb)
	}
	j, err := m.Jobs.Get(ctx, strings.ToUpper(id))
	if err == nil && !c.sees(j) {
		return nil, joblog.NotFound(id)
	}
	return j, err
}

func (m *monitor) pending(_ context.Context, c call) (proto.Message, error) {
	var waiting []*record.Job
	for _, seen := range m.Jobs.Select(func(j *record.Job) bool {
		return (j.Result.Status == pb.StatusAwaitingApproval || c.seesAsking(j)) && c.sees(j)
	}) {
		waiting = append(waiting, seen.Job)
	}
	return listOf(waiting, c.Offset), nil
}

// listOf returns a page of jobs' results, without their output.
func listOf(jobs []*record.Job, offset int64) *pb.JobList {
	const pageBudget = 120 << 10
	list, size := &pb.JobList{Total: int64(len(jobs))}, 0
	for _, j := range jobs[min(offset, list.Total):] {
		result := proto.CloneOf(j.Result)
		joblog.DropOutput(result)
		list.Jobs = append(list.Jobs, result)
		size += proto.Size(result)
		if size > pageBudget {
			break
		}
	}
	return list
}

func (m *monitor) show(_ context.Context, _ call, j *record.Job) (proto.Message, error) {
	return m.Fleet.Present(j), nil
}

func (m *monitor) wait(ctx context.Context, c call, j *record.Job) (proto.Message, error) {
	j = m.Jobs.Wait(ctx, j, c.wait, func(j *record.Job) bool {
		return j.Result.Final() || c.UntilHeld && (job.Settled(j) || c.seesAsking(j))
	})
	return m.Fleet.Present(j), nil
}

func (m *monitor) activity(ctx context.Context, _ call, j *record.Job) (proto.Message, error) {
	activity, err := m.Jobs.Activity(ctx, j.ID())
	return &pb.ActivityList{Activity: activity}, err
}

// env tells a caller which of its variables its policy lists, so that it need not send the others.
func (m *monitor) env(_ context.Context, c call) (proto.Message, error) {
	rules, err := m.Policies.Of(c.user)
	if err != nil {
		return nil, err
	}
	return &pb.VariableList{Names: rules.Sandbox.Env}, nil
}

// recordRefusal puts it on record if a user tried to decide on a job, and was refused.
func (m *monitor) recordRefusal(user string, c call, err error) {
	refusal, row := protocol.AsRefusal(err), rowOf(c.verb)
	decides := c.verb == protocol.VerbApprove || row.serve != nil && row.who == reviewers && refusal.GetCode() == pb.CodeForbidden
	if refusal == nil || refusal.Code == pb.CodeUnavailable || !decides {
		return
	}
	m.Jobs.CountAdmin(&record.Admin{
		Actor: user, Action: record.ApprovalRefused, Subject: text.Clip(strings.ToUpper(cmp.Or(c.Id, strings.Join(c.Ids, " "))), 256),
		Detail: fmt.Sprintf("%s, %s: %s", c.verb, refusal.Code, refusal.Message),
	}, user)
}
