//go:build linux

package worker

import (
	"errors"
	"slices"

	"github.com/airlock/airlock/internal/lane"
	"github.com/airlock/airlock/internal/policy"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/text"
	pb "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/egress"
	"github.com/airlock/airlock/worker/internal/sandbox"
	"github.com/airlock/airlock/worker/internal/session"
)

// execution is what came of running a job's command.
type execution struct {
	sandbox.Outcome
	// exitCode is nil unless the command ran to an end.
	exitCode       *int32
	gvisorReason   string
	stdout, stderr output
	usage          *pb.Usage
	// asks are the blocked requests that an approval could open.
	asks []*pb.NetworkRequest

	// These are nil if the command was never started.
	recorder *recorder
	meter    *meter
	written  *collector
}

// execute runs the command in its sandbox.
func (w *worker) execute(r *run, p plan, spend allowance) (execution, error) {
	command, err := p.command()
	network := p.rules.Sandbox.Network
	if err == nil && !network.None() {
		command.Files[caBundle], err = w.ca.Bundle()
	}
	if err != nil {
		return execution{}, err
	}
	if p.job.Request.DryRun {
		network = policy.Network{}
	}
	e := execution{recorder: w.newRecorder(r, p), meter: newMeter(spend, p.rules.Limits, w.Config.Prices), written: newCollector(w.store, p)}
	proxy := egress.New(egress.Config{
		Network: network, Grants: p.job.Grants, CA: w.ca, Home: w.home, Charge: e.meter.charge,
		Activity: e.recorder.observeEgress, BeforeWrite: func() error { return w.announceWrite(r) }, Mask: e.recorder.masking.text,
	})
	command.Proxy, command.Tick, command.Collect = proxy.Serve, e.meter.tick, e.written.collect
	command.Stdout, command.Stderr, command.Activity = e.recorder.stdout, e.recorder.stderr, e.recorder.observe
	if p.session != nil {
		command.Peers = w.peers(r, p.job.Request.Session)
	}
	if p.session != nil && p.job.Request.Background {
		command.OnStart = func(peer sandbox.Peer) { w.serveSession(r, p.job.Request.Session, peer) }
	}
	w.boundStorage(r, p, &command)

	stopRecording := e.recorder.keepRecording()
	e.Outcome, err = w.runSandbox(r, p, command)
	proxy.Close()
	stopRecording()

	if refusal := w.lackOfRoom(r, p, e.Limit); refusal != nil {
		e.Limit, err = "", refusal
	}
	if err == nil {
		e.exitCode = new(int32(e.ExitCode))
	}
	e.gvisorReason = e.LaneReason
	e.asks, e.usage = proxy.Asks(), e.meter.usage(e.Usage)
	switch {
	case e.written.overflow && err == nil:
		e.Limit = sandbox.LimitDisk
	case e.Limit == "" && e.meter.exhausted():
		e.Limit = limitSpend
	}
	if e.Limit != "" {
		e.recorder.observe(&pb.Activity{Kind: "limit", Layer: pb.LayerResources, Blocked: true, Target: e.Limit, Detail: "limits." + e.Limit})
	}
	var outErr, errErr error
	e.stdout.Summary, outErr = e.recorder.stdout.Close(p.rules.RedactReplies)
	e.stderr.Summary, errErr = e.recorder.stderr.Close(p.rules.RedactReplies)
	return e, errors.Join(err, outErr, errErr)
}

func (w *worker) runSandbox(r *run, p plan, command sandbox.Job) (sandbox.Outcome, error) {
	spec := p.spec()
	outcome, err := w.sandboxes.Run(r.command, spec, command)
	if _, gone := errors.AsType[*sandbox.CwdError](err); gone && p.job.Request.Cwd == "" && command.Cwd != p.workspace() {
		// Running it in another directory than the agent believes could do harm, so this job is refused.
		if _, err := p.session.Update(r.ctx, func(st *session.State) error { st.Cwd = nil; return nil }); err != nil {
			w.Log.Warn("could not reset a session's directory", "job", p.job.ID(), "error", err)
		}
		return outcome, protocol.Refusal(pb.CodeInvalidRequest, "the session's directory %s is gone, so the session is back in its workspace; "+
			"send the command again if it should run there", text.Line(command.Cwd))
	}
	if outcome.Cold && len(w.lanes) > 1 && spec.Reuse {
		// An agent that starts work here will soon need the other lane too.
		spec.Lane = lane.Lane(w.lanes[1-slices.Index(w.lanes, string(spec.Lane))])
		w.sandboxes.Expect(spec, command.Deltas, command.Private)
	}
	return outcome, err
}
