package monitor

import (
	"context"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// row is one verb: who may use it, what serves it, and the message that carries a refusal.
type row struct {
	verb   protocol.Verb
	who    audience
	serve  handler
	refuse func(*pb.Error) proto.Message
}

type audience uint8

const (
	reviewers audience = iota
	noAuditor
	everyone
)

type handler func(*monitor, context.Context, call) (proto.Message, error)

var verbs = []row{
	{protocol.VerbShow, everyone, onJob((*monitor).show), asResult},
	{protocol.VerbWait, everyone, onJob((*monitor).wait), asResult},
	{protocol.VerbRequest, everyone, onJob((*monitor).request), asChunk},
	{protocol.VerbLogs, everyone, onJob((*monitor).logs), asChunk},
	{protocol.VerbDiff, everyone, (*monitor).combine, asChunk},
	{protocol.VerbImpact, everyone, (*monitor).combine, asNetImpact},
	{protocol.VerbChanges, everyone, (*monitor).combine, asChangeList},
	{protocol.VerbActivity, everyone, onJob((*monitor).activity), asActivityList},
	{protocol.VerbFetch, everyone, onJob((*monitor).fetch), asChunk},
	{protocol.VerbPending, everyone, (*monitor).pending, asJobList},
	{protocol.VerbEnv, everyone, (*monitor).env, asVariableList},
	{protocol.VerbJobs, everyone, (*monitor).search, asJobList},
	{protocol.VerbGrants, everyone, (*monitor).grants, asGrantList},
	{protocol.VerbCancel, noAuditor, onJob((*monitor).decide), asResult},
	{protocol.VerbEnd, noAuditor, (*monitor).endSession, asJobList},
	{protocol.VerbConnect, noAuditor, (*monitor).forward, asChunk},
	{protocol.VerbSend, noAuditor, (*monitor).forward, asChunk},
	{protocol.VerbReceive, noAuditor, (*monitor).forward, asChunk},
	{protocol.VerbOpen, noAuditor, (*monitor).files, asFileList},
	{protocol.VerbStat, noAuditor, (*monitor).files, asFileList},
	{protocol.VerbList, noAuditor, (*monitor).files, asFileList},
	{protocol.VerbRead, noAuditor, (*monitor).files, asFileList},
	{protocol.VerbWrite, noAuditor, (*monitor).files, asFileList},
	{protocol.VerbMove, noAuditor, (*monitor).files, asFileList},
	{protocol.VerbDrop, noAuditor, (*monitor).files, asFileList},
	{protocol.VerbWorkspaces, noAuditor, (*monitor).files, asFileList},
	{protocol.VerbInput, noAuditor, onJob((*monitor).control), asChunk},
	{protocol.VerbResize, noAuditor, onJob((*monitor).control), asChunk},
	{protocol.VerbSignal, noAuditor, onJob((*monitor).control), asChunk},
	{protocol.VerbApprove, reviewers, (*monitor).decideAll, asResult},
	{protocol.VerbReject, reviewers, onJob((*monitor).decide), asResult},
	{protocol.VerbUndo, reviewers, (*monitor).decideAll, asResult},
	{protocol.VerbRewind, reviewers, onJob((*monitor).rewind), asRewind},
	{protocol.VerbRevoke, reviewers, (*monitor).revoke, asGrantList},
}

// rowOf gives an unknown verb a row that can only refuse.
func rowOf(verb protocol.Verb) row {
	if i := slices.IndexFunc(verbs, func(r row) bool { return r.verb == verb }); i >= 0 {
		return verbs[i]
	}
	return row{refuse: asResult}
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

func asChunk(cause *pb.Error) proto.Message        { return &pb.Chunk{Error: cause} }
func asChangeList(cause *pb.Error) proto.Message   { return &pb.ChangeList{Error: cause} }
func asActivityList(cause *pb.Error) proto.Message { return &pb.ActivityList{Error: cause} }
func asNetImpact(cause *pb.Error) proto.Message    { return &pb.NetImpact{Error: cause} }
func asJobList(cause *pb.Error) proto.Message      { return &pb.JobList{Error: cause} }

func asResult(cause *pb.Error) proto.Message {
	return &pb.Result{Status: pb.StatusInvalid, ChangeStatus: pb.ChangeNone, Error: cause, Message: cause.Message}
}

func asVariableList(refusal *pb.Error) proto.Message { return &pb.VariableList{Error: refusal} }

func asGrantList(cause *pb.Error) proto.Message { return &pb.GrantList{Error: cause} }

func asRewind(cause *pb.Error) proto.Message { return &pb.Rewind{Error: cause, Message: cause.Message} }
