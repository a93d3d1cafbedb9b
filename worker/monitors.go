//go:build linux

package worker

import (
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/airlock/airlock/internal/bus"
	"github.com/airlock/airlock/internal/job"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/routine"
	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/internal/work"
	pb "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/session"
)

// A worker cannot read or write the event log. These are the things that it asks a monitor.

const callWait = 5 * time.Second

func (w *worker) call(ctx context.Context, subject string, request, reply proto.Message) error {
	return bus.Call(ctx, w.Conn, subject, callWait, request, reply)
}

// unanswered reports whether sending a request again may help.
func unanswered(err error) bool { return protocol.AsRefusal(err).GetCode() == pb.CodeUnavailable }

// callRetrying repeats a call until a monitor answers, for worker.report_expiry at most.
// A run's calls use it, since neither a monitor's death nor an election in NATS may fail an accepted job.
func (w *worker) callRetrying(ctx context.Context, subject string, request, reply proto.Message) error {
	const firstPause = 10 * time.Millisecond
	deadline := time.Now().Add(w.Config.Worker.ReportExpiry)
	for pause := firstPause; ; pause = min(2*pause, time.Second) {
		err := w.call(ctx, subject, request, reply)
		if !unanswered(err) || time.Now().After(deadline) || !routine.Sleep(ctx, pause) {
			return err
		}
		if pause == firstPause {
			w.Log.Warn("no monitor has answered yet", "subject", subject, "error", err)
		}
	}
}

func (w *worker) claim(r *run) (*work.Assignment, error) {
	claim, assignment := &work.Claim{Run: r.name, Worker: w.id, Pool: w.Config.Worker.Pool}, &work.Assignment{}
	err := w.call(r.ctx, work.OnClaim, claim, assignment)
	if claim.Again = unanswered(err); claim.Again {
		err = w.callRetrying(r.ctx, work.OnClaim, claim, assignment)
	}
	return assignment, err
}

// deliver hands the report to a monitor, and returns nil if none takes it.
func (w *worker) deliver(r *run, report *work.Report) *work.Receipt {
	// While the monitor works, the changes wait in their encoded form, which takes a third of the memory.
	if encoded, err := proto.Marshal(&work.Report{Changes: report.Changes}); err == nil {
		report.Changes = nil
		report.ProtoReflect().SetUnknown(encoded)
	}
	receipt := &work.Receipt{}
	err := w.callRetrying(r.ctx, work.OnReport, report, receipt)
	switch {
	case err == nil:
		return receipt
	case r.ctx.Err() != nil:
		w.handBack(report)
		return nil
	}
	// If a monitor takes this, the fault is the report's own, and another run would meet it again.
	// If none does, the job counts as having lost its worker, which bounds its runs.
	outcome := &work.Outcome{Usage: report.Outcome.Usage, RanAt: report.Outcome.RanAt, Error: protocol.Refusal(pb.CodeReportFailed,
		"it ran, but the run could not be checked (%s), so none of its changes was applied; "+
			"if it wrote to the network, check the remote side before you send it again", text.Clip(err.Error(), 300))}
	ended := w.call(r.ctx, work.OnReport, &work.Report{Run: r.name, Outcome: outcome}, receipt) == nil
	w.Log.Error("gave up on a report", "job", record.JobOf(r.name), "ended", ended, "error", err)
	return nil
}

// handBack gives up a run. If that cannot be recorded, a monitor does the same once the worker is gone.
func (w *worker) handBack(report *work.Report) {
	brief := &work.Report{Run: report.Run, Activity: report.Unrecorded(), Outcome: &work.Outcome{Usage: report.Outcome.Usage}}
	err := w.call(w.group.Context, work.OnHandBack, brief, &work.Receipt{})
	w.warn(err, "could not hand a job back; a monitor will take it", "job", record.JobOf(report.Run))
}

// lookup returns a summary of a job, or nil if the event log has none.
func (w *worker) lookup(ctx context.Context) session.Lookup {
	return func(id string) (*record.Job, error) { return queryJob(ctx, w.callRetrying, id, false) }
}

// lookUpExactly returns a job's summary with its policy. Unlike lookup it is never out of date, and it tries only once.
func (w *worker) lookUpExactly(id string) (*record.Job, error) {
	return queryJob(w.group.Context, w.call, id, true)
}

func queryJob(ctx context.Context, call func(context.Context, string, proto.Message, proto.Message) error, id string, exact bool) (*record.Job, error) {
	found := &work.Jobs{}
	if err := call(ctx, work.OnQuery, &work.Query{Ids: []string{id}, Exact: exact}, found); err != nil || len(found.Jobs) == 0 {
		return nil, err
	}
	return found.Jobs[0], nil
}

// prune drops from a session's chain what is no longer held, and returns the rest.
func (w *worker) prune(ctx context.Context, st *session.State) ([]session.Link, error) {
	const perQuery = 1000
	byID := map[string]*record.Job{}
	for links := range slices.Chunk(st.Chain, perQuery) {
		q, found := &work.Query{}, &work.Jobs{}
		for _, link := range links {
			q.Ids = append(q.Ids, link.Job)
		}
		if err := w.callRetrying(ctx, work.OnQuery, q, found); err != nil {
			return nil, err
		}
		for _, j := range found.Jobs {
			byID[j.ID()] = j
		}
	}
	return st.Prune(func(id string) (*record.Job, error) { return byID[id], nil })
}

// isOpen reports whether a run's job may still need its files. If no monitor answers, it says yes, so that nothing is
// removed.
func (w *worker) isOpen(run string) bool {
	j, err := w.lookUpExactly(record.JobOf(run))
	return err != nil || job.PhaseOf(j).Open()
}

// isCurrentRun reports whether the run is the present attempt of an open job.
func (w *worker) isCurrentRun(run string) bool {
	j, err := w.lookUpExactly(record.JobOf(run))
	return err != nil || job.PhaseOf(j).Open() && j.Run() == run
}

// sessionInUse reports whether a session has an open job. If no monitor answers, it says yes, so that nothing is
// removed.
func (w *worker) sessionInUse(agent, name string) bool {
	found := &work.Jobs{}
	err := w.call(w.group.Context, work.OnQuery, &work.Query{Agent: agent}, found)
	return err != nil || slices.Contains(found.Sessions, name)
}

// askInPlace returns the proxy's way to have requests opened while the job waits. It is called for one
// request at a time.
func (w *worker) askInPlace(now func() *segment, timeout time.Duration) func(context.Context, []*pb.NetworkRequest) bool {
	began, patient := time.Now(), true
	return func(ctx context.Context, requests []*pb.NetworkRequest) bool {
		r, c := now().run, now().recorder
		var wait time.Duration
		if patient {
			// The job must keep the time to end by itself, or it could not be held for a later approval.
			if wait = work.MaxAskWait; timeout > 0 && !r.isDetached() {
				wait = max(min(wait, (timeout-time.Since(began))/2), 0)
			}
		}
		for _, q := range requests {
			q.Path = c.masking.text(q.Path)
		}
		c.record() // the reviewer is to see what led to the request
		answer := &work.Ask{}
		ask := &work.Ask{Run: r.name, Requests: requests, PatienceMs: wait.Milliseconds(), Home: w.home}
		err := bus.Call(ctx, w.Conn, work.OnAsk, wait+callWait, ask, answer)
		patient = patient && err == nil && !answer.Unanswered
		return answer.Opened
	}
}
