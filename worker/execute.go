//go:build linux

package worker

import (
	"context"
	"errors"
	"io"
	"slices"

	"github.com/airlock/airlock/internal/lane"
	"github.com/airlock/airlock/internal/policy"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/text"
	pb "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/changeset"
	"github.com/airlock/airlock/worker/internal/egress"
	"github.com/airlock/airlock/worker/internal/sandbox"
	"github.com/airlock/airlock/worker/internal/session"
)

// execution is what came of running a job's command.
type execution struct {
	sandbox.Outcome
	// exitCode is nil unless the command ran to an end.
	exitCode       *int32
	stdout, stderr output
	usage          *pb.Usage
	// asks are the blocked requests that an approval could open.
	asks []*pb.NetworkRequest
	// differences say where the sandbox made it differ from the user's shell. explain finds them, unless it is nil.
	differences []string
	explain     func(*execution) []string

	notes []string
	// before is what a checkpoint's parent has done since the last one.
	before []*pb.Activity

	// These are nil if the command was never started.
	recorder      *recorder
	meter         *meter
	written       *collector
	stopRecording func()
}

// execute runs the command in its sandbox. It returns the segment that the sandbox ended with.
func (w *worker) execute(s *segment) (*segment, error) {
	p := s.plan
	command, err := p.command()
	network := p.rules.Sandbox.Network
	if err == nil && !network.None() {
		if command.Files[caBundle], err = w.ca.Bundle(); err == nil && p.image.used() {
			command.Files[javaStore], err = w.ca.JavaStore()
		}
	}
	if err != nil {
		return s, err
	}
	agent := p.job.Agent()
	if p.job.Request.DryRun {
		network, agent = policy.Network{}, "" // no entry in its policy would help
	}
	giveInput(&command, p.job.Request)
	w.begin(s)
	box := w.newSandboxRun(s)
	defer box.kill()
	now := box.segment.Load
	proxy := egress.New(egress.Config{
		Network: network, Opened: p.job.Opened(), CA: w.ca, Home: w.home,
		Agent: agent, Upstream: egress.UpstreamFromEnvironment(), Ask: w.askInPlace(now, command.Timeout),
		Charge:      func(bytes int64, price float64) error { return now().meter.charge(bytes, price) },
		Activity:    func(a *pb.Activity) { now().recorder.observeEgress(a) },
		BeforeWrite: func() error { return w.announceWrite(now().run) }, Mask: s.recorder.masking.text,
	})
	command.Proxy, command.Services, box.asks = proxy.Serve, proxy, proxy.Asks
	box.connect(&command, p)
	command.Event, s.explain = w.watchDifferences(p, command, proxy)
	outcome, err := w.runSandbox(box.ctx, s.run, p, command)
	proxy.Close()
	last := now()
	last.run.live.end()
	if last != s {
		outcome.Cold = false
		return last, w.account(last, outcome, err, nil) // there is no command to run again
	}
	return s, w.account(s, outcome, err, proxy.Asks())
}

// begin readies a segment to take what the sandbox says and does. It must come before the job can read a file.
func (w *worker) begin(s *segment) {
	r, p := s.run, s.plan
	s.recorder, s.meter = w.newRecorder(r, p), newMeter(s.spend, p.rules.Limits, w.Config.Prices)
	started := changeset.Now() // after the search for secret files, which takes seconds in a large new workspace
	if s.census == nil {
		s.census = p.takeCensus()
	}
	s.written = newCollector(w.store, p, started, s.census)
	s.sinks.Stdout = w.boundOutput(r, s.recorder.masking.guard(s.recorder.stdout))
	s.sinks.Stderr = w.boundOutput(r, s.recorder.masking.guard(s.recorder.stderr))
	s.sinks.Collect = w.boundChanges(r, p, func(mount string, upper io.Reader) error {
		r.live.end()
		return s.written.collect(mount, upper)
	})
	s.stopRecording = s.recorder.keepRecording()
}

// account completes a segment's execution from the sandbox's outcome.
func (w *worker) account(s *segment, outcome sandbox.Outcome, err error, asks []*pb.NetworkRequest) error {
	r, p, e := s.run, s.plan, &s.execution
	e.Outcome = outcome
	r.controls.Load().flush(true)
	e.stopRecording()
	if refusal := w.lackOfRoom(r, p, e.Limit); refusal != nil {
		e.Limit, err = "", refusal
	}
	e.recorder.masking.expire() // the result and the logs are masked by this search
	if _, overwhelmed := e.recorder.masking.state(); overwhelmed != nil {
		e.Canceled, err = false, overwhelmed
	}
	if err == nil {
		e.exitCode = new(int32(e.ExitCode))
	}
	e.asks, e.usage = asks, e.meter.usage(e.Usage)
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
	if e.explain != nil && e.Shows != nil {
		e.differences = e.explain(e)
	}
	return errors.Join(err, outErr, errErr)
}

func (w *worker) specOf(p plan) sandbox.Spec {
	spec := p.spec()
	if !p.rules.Sandbox.Network.None() {
		spec.Covers = w.javaCovers
	}
	return spec
}

func (w *worker) runSandbox(ctx context.Context, r *run, p plan, command sandbox.Job) (sandbox.Outcome, error) {
	spec := w.specOf(p)
	outcome, err := w.sandboxes.Run(ctx, spec, command)
	if _, gone := errors.AsType[*sandbox.CwdError](err); gone && p.job.Request.Cwd == "" && command.Cwd != p.start() {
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
