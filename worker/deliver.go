//go:build linux

package worker

import (
	"context"
	"errors"
	"time"

	"github.com/airlock/airlock/internal/bus"
	"github.com/airlock/airlock/internal/jobs"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/text"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// maxRefusals is how often in a row a report may be refused, while NATS takes
// writes, before the fault is taken to be the report's own. It is about 10 s.
const maxRefusals = 16

// deliver sends the report until a monitor takes it. If none does, it returns
// nil, and has ended the job unless the worker is stopping.
func (r *run) deliver() *record.Receipt {
	const firstPause = 10 * time.Millisecond
	deadline := time.Now().Add(r.Config.Worker.ReportExpiry)
	refusals := 0
	for pause := firstPause; ; pause = min(2*pause, time.Second) {
		receipt := &record.Receipt{}
		err := r.Bus.Call(r.ctx, bus.Report, 5*time.Second, r.report, receipt)
		if err == nil {
			return receipt
		}
		if pause == firstPause {
			r.Log.Warn("no monitor has taken a report yet", "job", r.job.ID(), "error", err)
		}
		if errors.Is(err, bus.ErrRefused) && r.Registry.TryWrite(r.ctx) == nil {
			refusals++
		} else {
			refusals = 0
		}
		if refusals == maxRefusals || time.Now().After(deadline) {
			r.giveUp(err)
			return nil
		}
		if !bus.Sleep(r.ctx, pause) {
			r.countSpend()
			return nil
		}
	}
}

// giveUp ends a job whose report was not taken. If that cannot be recorded
// either, a monitor will find that the job has lost its worker.
func (r *run) giveUp(cause error) {
	r.Log.Error("gave up on a report", "job", r.job.ID(), "error", cause)
	r.countSpend()
	ctx, cancel := context.WithTimeout(r.group.Context, 5*time.Second)
	defer cancel()
	_, err := r.Jobs.Update(ctx, r.job.ID(), func(job *record.Job, _ *record.Event) error {
		if job.Run() != r.name || !job.Executing() {
			return jobs.ErrUnchanged
		}
		job.Result.Usage = r.job.Result.Usage
		job.End(pb.StatusFailed, unreported(cause, job.WroteNetwork))
		return nil
	})
	if err != nil && !errors.Is(err, jobs.ErrUnchanged) {
		r.Log.Warn("could not end a job; a monitor will", "job", r.job.ID(), "error", err)
	}
}

func unreported(cause error, wroteNetwork bool) *pb.Error {
	next := "send it again"
	if wroteNetwork {
		next = "it has written to the network, so check the remote side before you send it again"
	}
	return protocol.Refusal(pb.CodeReportFailed, "it ran, but no monitor could check the run (%s), so none of its changes was applied; %s",
		text.Clip(cause.Error(), 300), next)
}
