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

// persevere repeats a call until a monitor answers, for worker.report_expiry at most. again runs before each repeat.
func (w *worker) persevere(r *run, subject string, request, reply proto.Message, again func()) error {
	const firstPause = 10 * time.Millisecond
	deadline := time.Now().Add(w.Config.Worker.ReportExpiry)
	for pause := firstPause; ; pause = min(2*pause, time.Second) {
		err := w.call(r.ctx, subject, request, reply)
		if protocol.AsRefusal(err).GetCode() != pb.CodeUnavailable || time.Now().After(deadline) {
			return err
		}
		if pause == firstPause {
			w.Log.Warn("no monitor has answered yet", "job", record.JobOf(r.name), "subject", subject, "error", err)
		}
		if !routine.Sleep(r.ctx, pause) {
			return err
		}
		again()
	}
}

func (w *worker) claim(r *run) (*work.Assignment, error) {
	claim, assignment := &work.Claim{Run: r.name, Worker: w.id, Pool: w.Config.Worker.Pool}, &work.Assignment{}
	return assignment, w.persevere(r, work.OnClaim, claim, assignment, func() { claim.Again = true })
}

// deliver hands the report to a monitor. If none takes it, deliver returns nil,
// and a monitor will find that the job has lost its worker.
func (w *worker) deliver(r *run, report *work.Report) *work.Receipt {
	receipt := &work.Receipt{}
	err := w.persevere(r, work.OnReport, report, receipt, func() {})
	if err == nil {
		return receipt
	}
	w.Log.Error("gave up on a report", "job", record.JobOf(r.name), "error", err)
	if protocol.AsRefusal(err).Code == pb.CodeUnavailable {
		w.handBack(report)
		return nil
	}
	// The fault is the report's own, so the job ends without it.
	outcome := &work.Outcome{Usage: report.Outcome.Usage, RanAt: report.Outcome.RanAt, Error: protocol.Refusal(pb.CodeReportFailed,
		"it ran, but the run could not be checked (%s), so none of its changes was applied; "+
			"if it wrote to the network, check the remote side before you send it again", text.Clip(err.Error(), 300))}
	_ = w.persevere(r, work.OnReport, &work.Report{Run: r.name, Outcome: outcome}, receipt, func() {})
	return nil
}

// handBack gives up a run. If that cannot be recorded, a monitor does the same once the worker is gone.
func (w *worker) handBack(report *work.Report) {
	brief := &work.Report{Run: report.Run, Activity: report.Unrecorded(), Outcome: &work.Outcome{Usage: report.Outcome.Usage}}
	if err := w.call(w.group.Context, work.OnHandBack, brief, &work.Receipt{}); err != nil {
		w.Log.Warn("could not hand a job back; a monitor will take it", "job", record.JobOf(report.Run), "error", err)
	}
}

// query outlasts an election in NATS, which must not fail an accepted job.
func (w *worker) query(ctx context.Context, q *work.Query) (*work.Jobs, error) {
	return routine.Retry(ctx, "look an earlier job up", func(ctx context.Context) (*work.Jobs, error) {
		found := &work.Jobs{}
		return found, w.call(ctx, work.OnQuery, q, found)
	})
}

// lookup returns a summary of a job, or nil if the event log has none.
func (w *worker) lookup(ctx context.Context) session.Lookup {
	return func(link session.Link) (*record.Job, error) {
		found, err := w.query(ctx, &work.Query{Ids: []string{link.Job}})
		return first(found), err
	}
}

// exactly is lookup with the job's policy, and never out of date. It tries once.
func (w *worker) exactly(id string) (*record.Job, error) {
	found := &work.Jobs{}
	err := w.call(w.group.Context, work.OnQuery, &work.Query{Ids: []string{id}, Exact: true}, found)
	return first(found), err
}

func first(found *work.Jobs) *record.Job {
	if len(found.GetJobs()) == 0 {
		return nil
	}
	return found.Jobs[0]
}

// prune drops from a session's chain what is no longer held, and returns the rest.
func (w *worker) prune(ctx context.Context, st *session.State) ([]session.Link, error) {
	const perQuery = 1000
	byID := map[string]*record.Job{}
	for links := range slices.Chunk(st.Chain, perQuery) {
		q := &work.Query{}
		for _, link := range links {
			q.Ids = append(q.Ids, link.Job)
		}
		found, err := w.query(ctx, q)
		if err != nil {
			return nil, err
		}
		for _, j := range found.Jobs {
			byID[j.ID()] = j
		}
	}
	return st.Prune(func(link session.Link) (*record.Job, error) { return byID[link.Job], nil })
}

// isOpen reports whether a run's job may still need its files. Without an answer it may.
func (w *worker) isOpen(run string) bool {
	j, err := w.exactly(record.JobOf(run))
	return err != nil || job.PhaseOf(j).Open()
}

// isCurrentRun is isOpen for the job's present attempt alone.
func (w *worker) isCurrentRun(run string) bool {
	j, err := w.exactly(record.JobOf(run))
	return err != nil || job.PhaseOf(j).Open() && j.Run() == run
}

// sessionInUse reports whether a session has an open job. Without an answer it may.
func (w *worker) sessionInUse(agent, name string) bool {
	found := &work.Jobs{}
	err := w.call(w.group.Context, work.OnQuery, &work.Query{Agent: agent}, found)
	return err != nil || slices.Contains(found.Sessions, name)
}
