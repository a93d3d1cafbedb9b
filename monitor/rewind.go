package monitor

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/airlock/airlock/internal/job"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/review"
	"github.com/airlock/airlock/internal/text"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// A rewind has no state of its own. It finds the jobs, and undoes them as one batch. Running jobs are stopped before
// that, since they could still change files. Held ones are canceled after it, so that a conflict costs no work.

func (m *monitor) rewind(ctx context.Context, c call, first *record.Job) (proto.Message, error) {
	span, reply, err := m.foresee(ctx, c, first)
	switch {
	case err != nil:
		return nil, err
	case c.Digest != "" && c.Digest != reply.Digest:
		return nil, protocol.Refusal(pb.CodeDigestMismatch, "the session has gone on since the dry run; look at it again")
	case c.DryRun || reply.Error != nil && len(span.Active) > 0:
		return reply, nil
	}
	err = m.Jobs.RecordAdmin(ctx, &record.Admin{Actor: c.user.Name, Action: record.Rewind, Subject: first.ID(), Detail: fmt.Sprintf(
		"asked to undo %d and cancel %d of %s's jobs, force %t", len(reply.Undone), len(reply.Canceled), first.Agent(), c.Force)})
	if err != nil {
		return nil, err
	}
	// A job that stops can leave another behind it, such as its last checkpoint.
	const maxRounds = 3
	var stopped []string
	for round := 0; len(span.Active) > 0; round++ {
		if round == maxRounds {
			return nil, protocol.Refusal(pb.CodeWrongState,
				"nothing was undone, because job %s of the session is still at work; stop its agent, and rewind again", span.Active[0].ID())
		}
		canceled, err := m.cancelAll(ctx, c, first, span.Active)
		if err != nil {
			return nil, err
		}
		stopped = append(stopped, canceled...)
		if span, reply, err = m.foresee(ctx, c, first); err != nil {
			return nil, err
		}
	}
	// The undo runs whatever the forecast said, since only it checks the files under their locks.
	failure, notes, err := m.undoAll(ctx, c, first, reply.Undone)
	if err != nil {
		return nil, err
	}
	if failure != nil {
		if reply.GetError().GetCode() != failure.Code {
			reply.Error, reply.Message = failure, failure.Message
		}
		reply.Undone, reply.Canceled = nil, stopped
		return reply, nil
	}
	canceled, err := m.cancelAll(ctx, c, first, span.Waiting)
	if err != nil {
		return nil, fmt.Errorf("the files are rewound, but a waiting job could not be canceled: %w", err)
	} else if len(canceled) < len(span.Waiting) {
		return nil, protocol.Refusal(pb.CodeWrongState, "the files were rewound, but a later job was approved meanwhile; rewind again to undo it too")
	}
	reply.Error, reply.Conflicts, reply.Canceled = nil, nil, newestFirst(append(stopped, canceled...))
	reply.Notes, reply.Message = append(notes, whatStays(span, reply.Undone)...), review.Rewind(reply, first.ID(), false)
	return reply, nil
}

// spanFrom returns the jobs that a rewind to before first is about, as the event log has them.
func (m *monitor) spanFrom(ctx context.Context, first *record.Job) (job.Span, error) {
	ids := []string{first.ID()}
	if session := first.Request.GetSession(); session != "" {
		// The view is read before the audit, so a job that is applied in between is in one of them.
		for _, open := range m.Jobs.Select(func(j *record.Job) bool { return sessionOf(j) == sessionOf(first) }) {
			ids = append(ids, open.ID())
		}
		ctx, cancel := context.WithTimeout(ctx, searchTimeout)
		defer cancel()
		if err := m.caughtUp(ctx); err != nil {
			return job.Span{}, err
		}
		sent := first.Result.SubmittedAt.AsTime()
		const clockSkew = time.Minute // a worker's clock gives the time of a run
		applied, err := m.record.AppliedSince(ctx, first.Agent(), session, sent.Add(-clockSkew), sent.Add(-m.Config.Retention.Jobs))
		if err != nil {
			return job.Span{}, err
		}
		ids = append(ids, applied...)
	}
	var jobs []*record.Job
	for _, id := range slices.Compact(slices.Sorted(slices.Values(ids))) {
		j, err := m.Jobs.Find(ctx, id)
		switch {
		case err != nil:
			return job.Span{}, err
		case j != nil:
			jobs = append(jobs, j)
		case id > first.ID():
			return job.Span{}, protocol.Refusal(pb.CodeUndoFailed, "the later job %s is older than retention.jobs, and can no longer be undone", id)
		}
	}
	return job.SpanOf(first, jobs)
}

// foresee finds the jobs, and asks their pool what undoing them would do.
func (m *monitor) foresee(ctx context.Context, c call, first *record.Job) (span job.Span, reply *pb.Rewind, err error) {
	reply = &pb.Rewind{}
	if span, err = m.spanFrom(ctx, first); err == nil && len(span.Applied) > 0 {
		c.JobRequest = &pb.JobRequest{Ids: idsOf(span.Applied), Force: c.Force}
		_, err = m.read(ctx, c, nil, reply, span.Applied...)
	}
	if err != nil {
		return span, nil, err
	}
	// The worker is not trusted: its answer can drop jobs from the span, but not add any.
	reply.Undone = slices.DeleteFunc(idsOf(span.Applied), func(id string) bool { return !slices.Contains(reply.Undone, id) })
	reply.Canceled = newestFirst(idsOf(slices.Concat(span.Active, span.Waiting)))
	// A background job makes checkpoints all the time, and they would change the digest. So it covers only their parent.
	sent := slices.DeleteFunc(slices.Concat(span.Applied, span.Active, span.Waiting), func(j *record.Job) bool { return j.Result.GetCheckpoint() })
	reply.Digest = fmt.Sprintf("sha256:%x", sha256.Sum256(fmt.Append(nil, newestFirst(idsOf(sent)))))
	reply.Notes = append(reply.Notes, whatStays(span, reply.Undone)...)
	if len(reply.Conflicts) > 0 {
		reply.Error = protocol.Refusal(pb.CodeConflict, "a later change is in the way, so nothing is rewound: %s. "+
			"Move it away, or add --force to set such changes aside", reply.Conflicts[0])
	}
	reply.Message = cmp.Or(reply.GetError().GetMessage(), review.Rewind(reply, first.ID(), true))
	return span, reply, nil
}

// whatStays lists the effects of a span that undoing those jobs does not take back.
func whatStays(span job.Span, undone []string) (notes []string) {
	if kept := slices.DeleteFunc(idsOf(span.Applied), func(id string) bool { return slices.Contains(undone, id) }); len(kept) > 0 {
		notes = append(notes, fmt.Sprintf("not undone: %s, up to %s, whose old files were build output or in git, and did not fit retention.undo_bytes",
			text.Count(int64(len(kept)), "job"), kept[0]))
	}
	if i := slices.IndexFunc(span.Applied, func(j *record.Job) bool { return j.WroteNetwork }); i >= 0 {
		notes = append(notes, "job "+span.Applied[i].ID()+" also wrote to the network, which no rewind takes back")
	}
	return notes
}

// undoAll undoes jobs as one batch. It returns why that failed, or else what the undo has to say.
func (m *monitor) undoAll(ctx context.Context, c call, first *record.Job, ids []string) (failure *pb.Error, notes []string, err error) {
	if len(ids) == 0 {
		return nil, nil, nil
	}
	c.verb, c.JobRequest = protocol.VerbUndo, &pb.JobRequest{Ids: ids, Force: c.Force, Comment: rewindComment(first, c.Comment)}
	c.wait = max(c.wait, time.Minute)
	if _, err := m.decideAll(ctx, c); err != nil {
		return nil, nil, err
	}
	for _, id := range ids {
		switch j, err := m.Jobs.Get(ctx, id); {
		case err != nil:
			return nil, nil, err
		case job.PhaseOf(j) == job.Undone:
			notes = append(notes, j.GetUndo().GetOutcome()...)
		case j.Result.Error == nil:
			return nil, nil, protocol.Retryable(pb.CodeUnavailable, time.Second, "the rewind is still under way; 'airlock show %s' tells how it ends", j.ID())
		case failure == nil || failure.Code == pb.CodeBatchFailed:
			failure = j.Result.Error
		}
	}
	const most = 50
	if len(notes) > most {
		notes = append(notes[:most], "'airlock show' has "+text.Count(int64(len(notes)-most), "more such note"))
	}
	return failure, notes, nil
}

// cancelAll ends jobs, and waits until each has ended or, if it was too late for that, has been applied.
// It returns those that ended.
func (m *monitor) cancelAll(ctx context.Context, c call, first *record.Job, jobs []*record.Job) (ended []string, err error) {
	cancel := job.Cancel{Vote: job.Vote{User: c.user.Name, Comment: rewindComment(first, c.Comment)}}
	ids := newestFirst(idsOf(jobs)) // ending one of a chain would end those after it, for another reason
	for _, id := range ids {
		if _, err := m.apply(ctx, id, job.Reviewer, cancel); err != nil && !job.Moot(err) {
			return nil, err
		}
	}
	deadline := time.Now().Add(time.Minute)
	for _, id := range ids {
		j, err := m.Jobs.Get(ctx, id)
		if err != nil {
			return nil, err
		}
		j = m.Jobs.Wait(ctx, j, time.Until(deadline), func(j *record.Job) bool { return !job.PhaseOf(j).Open() })
		if job.PhaseOf(j) == job.Ended {
			ended = append(ended, id)
		}
	}
	return ended, nil
}

func rewindComment(first *record.Job, words string) string {
	return strings.TrimSpace("rewind " + first.ID() + " " + words)
}

func idsOf(jobs []*record.Job) (ids []string) {
	for _, j := range jobs {
		ids = append(ids, j.ID())
	}
	return ids
}

func newestFirst(ids []string) []string {
	slices.Sort(ids)
	slices.Reverse(ids)
	return ids
}
