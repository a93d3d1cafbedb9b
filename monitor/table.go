package monitor

import (
	"context"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// row is one verb: who may use it, what serves it, and the type of its reply, which also carries a refusal.
type row struct {
	verb  protocol.Verb
	who   audience
	serve handler
	reply protocol.Page
}

type audience uint8

const (
	reviewers audience = iota
	noAuditor
	everyone
)

type handler func(*monitor, context.Context, call) (proto.Message, error)

var verbs = []row{
	{protocol.VerbShow, everyone, onJob((*monitor).show), &pb.Result{}},
	{protocol.VerbWait, everyone, onJob((*monitor).wait), &pb.Result{}},
	{protocol.VerbRequest, everyone, onJob((*monitor).request), &pb.Chunk{}},
	{protocol.VerbLogs, everyone, onJob((*monitor).logs), &pb.Chunk{}},
	{protocol.VerbDiff, everyone, (*monitor).combine, &pb.Chunk{}},
	{protocol.VerbImpact, everyone, (*monitor).combine, &pb.NetImpact{}},
	{protocol.VerbChanges, everyone, (*monitor).combine, &pb.ChangeList{}},
	{protocol.VerbActivity, everyone, onJob((*monitor).activity), &pb.ActivityList{}},
	{protocol.VerbFetch, everyone, onJob((*monitor).fetch), &pb.Chunk{}},
	{protocol.VerbPending, everyone, (*monitor).pending, &pb.JobList{}},
	{protocol.VerbEnv, everyone, (*monitor).env, &pb.VariableList{}},
	{protocol.VerbJobs, everyone, (*monitor).search, &pb.JobList{}},
	{protocol.VerbGrants, everyone, (*monitor).grants, &pb.GrantList{}},
	{protocol.VerbCancel, noAuditor, onJob((*monitor).decide), &pb.Result{}},
	{protocol.VerbEnd, noAuditor, (*monitor).endSession, &pb.JobList{}},
	{protocol.VerbConnect, noAuditor, (*monitor).forward, &pb.Chunk{}},
	{protocol.VerbSend, noAuditor, (*monitor).forward, &pb.Chunk{}},
	{protocol.VerbReceive, noAuditor, (*monitor).forward, &pb.Chunk{}},
	{protocol.VerbOpen, noAuditor, (*monitor).files, &pb.FileList{}},
	{protocol.VerbStat, noAuditor, (*monitor).files, &pb.FileList{}},
	{protocol.VerbList, noAuditor, (*monitor).files, &pb.FileList{}},
	{protocol.VerbRead, noAuditor, (*monitor).files, &pb.FileList{}},
	{protocol.VerbWrite, noAuditor, (*monitor).files, &pb.FileList{}},
	{protocol.VerbMove, noAuditor, (*monitor).files, &pb.FileList{}},
	{protocol.VerbDrop, noAuditor, (*monitor).files, &pb.FileList{}},
	{protocol.VerbWorkspaces, noAuditor, (*monitor).files, &pb.FileList{}},
	{protocol.VerbInput, noAuditor, onJob((*monitor).control), &pb.Chunk{}},
	{protocol.VerbResize, noAuditor, onJob((*monitor).control), &pb.Chunk{}},
	{protocol.VerbSignal, noAuditor, onJob((*monitor).control), &pb.Chunk{}},
	{protocol.VerbApprove, reviewers, (*monitor).decideAll, &pb.Result{}},
	{protocol.VerbReject, reviewers, onJob((*monitor).decide), &pb.Result{}},
	{protocol.VerbUndo, reviewers, (*monitor).decideAll, &pb.Result{}},
	{protocol.VerbRewind, reviewers, onJob((*monitor).rewind), &pb.Rewind{}},
	{protocol.VerbRevoke, reviewers, (*monitor).revoke, &pb.GrantList{}},
}

// rowOf gives an unknown verb a row that can only refuse.
func rowOf(verb protocol.Verb) row {
	if i := slices.IndexFunc(verbs, func(r row) bool { return r.verb == verb }); i >= 0 {
		return verbs[i]
	}
	return row{reply: &pb.Result{}}
}

func verbNames() string {
	var names []string
	for _, r := range verbs {
		names = append(names, string(r.verb))
	}
	return strings.Join(names[:len(names)-1], ", ") + " and " + names[len(names)-1]
}

// onJob first finds the job that the call names.
func onJob(serve func(*monitor, context.Context, call, *record.Job) (proto.Message, error)) handler {
	return func(m *monitor, ctx context.Context, c call) (proto.Message, error) {
		j, err := m.find(ctx, c, c.Id)
		if err != nil {
			return nil, err
		}
		return serve(m, ctx, c, j)
	}
}

// refusedAs returns a reply of the given type that carries only an error.
func refusedAs(like protocol.Page, cause *pb.Error) proto.Message {
	switch like.(type) {
	case *pb.Result:
		return &pb.Result{Status: pb.StatusInvalid, ChangeStatus: pb.ChangeNone, Error: cause, Message: cause.Message}
	case *pb.Rewind:
		return &pb.Rewind{Error: cause, Message: cause.Message}
	}
	reply := like.ProtoReflect().New()
	reply.Set(reply.Descriptor().Fields().ByName("error"), protoreflect.ValueOf(cause.ProtoReflect()))
	return reply.Interface()
}
