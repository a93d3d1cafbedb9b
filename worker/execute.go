//go:build linux

package worker

import (
	"errors"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/airlock/airlock/internal/policy"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/queue"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/shell"
	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/internal/wirejson"
	pb "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/capture"
	"github.com/airlock/airlock/worker/internal/changeset"
	"github.com/airlock/airlock/worker/internal/egress"
	"github.com/airlock/airlock/worker/internal/sandbox"
	"github.com/airlock/airlock/worker/internal/session"
)

const (
	// spillAfter is how long a job runs before its output can be read from the logs.
	spillAfter = 50 * time.Millisecond
	// recordEvery is how much of its activity is lost if a worker dies.
	recordEvery = 500 * time.Millisecond
)

// execute runs the command, and fills in what it printed and used.
func (r *run) execute() error {
	job, err := r.sandboxJob()
	if err != nil {
		return err
	}
	meter, err := r.newMeter()
	if err != nil {
		return err
	}
	r.meter = meter
	network := r.rules.Sandbox.Network
	if r.job.Request.DryRun {
		network = policy.Network{}
	}
	config := egress.Config{Network: network, Grants: r.job.Grants, CA: r.ca, Home: r.home, Activity: r.observeEgress, BeforeWrite: r.markWrite, Charge: meter.charge}
	config.Mask = r.masking.text
	proxy, stdout, stderr := egress.New(config), r.output("stdout"), r.output("stderr")
	job.Proxy, job.Tick, job.Stdout, job.Stderr = proxy.Serve, meter.tick, stdout, stderr
	r.draft = r.store.Begin(r.name, changeset.Now(), r.changeLimits())
	for _, root := range r.roots {
		r.draft.Watch(root)
	}

	stopRecording := r.keepRecording(stdout, stderr)
	r.boundStorage(&job)
	err = r.explainStorage(r.runSandbox(job))
	proxy.Close()
	stopRecording()

	r.report.Asks = proxy.Asks()
	r.describeOutcome(meter, err)
	return errors.Join(err, r.closeOutput(stdout, stderr))
}

func (r *run) runSandbox(job sandbox.Job) (err error) {
	spec := r.spec()
	r.outcome, err = r.sandboxes.Run(r.command, spec, job)
	if cwd := (*sandbox.CwdError)(nil); errors.As(err, &cwd) && r.job.Request.Cwd == "" && job.Cwd != r.workspace() {
		// Running it in another directory than the agent believes could do harm, so this job is refused.
		r.forgetDirectory()
		return protocol.Refusal(pb.CodeInvalidRequest, "the session's directory %s is gone, so the session is back in its workspace; send the command again if it should run there", text.Line(job.Cwd))
	}
	if r.outcome.Cold && len(r.lanes) > 1 && spec.Reuse {
		// An agent that starts work here will soon need the other lane too.
		spec.Lane = r.lanes[1-slices.Index(r.lanes, spec.Lane)]
		r.sandboxes.Expect(spec, job.Layers, job.Private)
	}
	return err
}

func (r *run) forgetDirectory() {
	if _, err := r.session.Update(r.ctx, func(st *session.State) error { st.Cwd = nil; return nil }); err != nil {
		r.Log.Warn("could not reset a session's directory", "job", r.job.ID(), "error", err)
	}
}

func (r *run) sandboxJob() (job sandbox.Job, err error) {
	q, limits := r.job.Request, r.rules.Limits
	timeout, _ := protocol.Duration("timeout", q.Timeout, limits.Timeout) // the producer has checked it
	job = sandbox.Job{
		Script: q.Command, Argv: q.Argv, Cwd: r.cwd, Env: r.env, Stdin: protocol.Bytes(q.Stdin, q.StdinBase64),
		Files: map[string][]byte{}, Timeout: min(timeout, limits.Timeout), CPU: limits.CPU, Output: limits.Output,
		Layers: map[string]string{}, Private: r.privateMounts(), CaptureState: r.session != nil && !q.Background,
		Collect: r.collect, Activity: r.observe, Peers: r.peers(), Urgent: q.Priority == queue.Priorities[0],
	}
	for name, content := range q.Files {
		job.Files[filepath.Clean(name)] = []byte(content)
	}
	if language, ok := record.LanguageOf(q.Language); ok {
		file := filepath.Join(sandbox.RunDir, language.File)
		job.Files[file], job.Argv = []byte(q.Code), append(language.Argv, file)
	}
	if q.Command != "" && !r.rules.Sandbox.Shell {
		job.Script = ""
		if job.Argv, err = shell.Split(q.Command, r.home); err != nil {
			return job, protocol.Refusal(pb.CodePolicyDenied, "the policy allows no shell, and %v", err)
		}
	}
	for _, root := range r.roots {
		if layer := r.layerOf(root); layer != "" {
			job.Layers[root] = layer
		}
	}
	if r.homeView.Layer != "" && !r.mounts.Writable(r.cacheMount()) {
		job.Layers[r.cacheMount()] = r.homeView.Layer
	}
	if q.Background && r.session != nil {
		job.OnStart = r.serveSession
	}
	if !r.rules.Sandbox.Network.None() {
		job.Files[caBundle], err = r.ca.Bundle()
	}
	return job, err
}

func (r *run) layerOf(root string) string {
	if r.layer == "" {
		return ""
	}
	return changeset.LayerOf(r.layer, root)
}

// privateMounts names what the job sees in the places that are the agent's own.
func (r *run) privateMounts() map[string]string {
	private := map[string]string{r.cacheMount(): r.cache.Dir()}
	if r.session != nil {
		private["/tmp"] = r.session.Tmp()
	}
	switch {
	case !r.report.Scratch:
	case r.session != nil:
		private[scratchDir] = r.session.Scratch()
	default:
		private[scratchDir] = r.cache.Empty()
	}
	return private
}

func (r *run) output(stream string) *capture.Output {
	subject := protocol.Output + r.agent + "." + r.job.ID()
	live := func(offset int64, data []byte) {
		header := nats.Header{protocol.HeaderStream: {stream}, protocol.HeaderOffset: {strconv.FormatInt(offset, 10)}}
		_ = r.Bus.Front.PublishMsg(&nats.Msg{Subject: subject, Header: header, Data: data}) // readers fill gaps from the logs
	}
	if r.rules.RedactReplies {
		live = nil // a secret may span two writes
	}
	return capture.NewOutput(r.logFile(r.name, stream), live, r.masking.current)
}

func (w *worker) logFile(run, stream string) string { return filepath.Join(w.logDir(), run+"."+stream) }

func (r *run) closeOutput(stdout, stderr *capture.Output) error {
	result := r.job.Result
	out, outErr := stdout.Close(r.rules.RedactReplies)
	errs, errErr := stderr.Close(r.rules.RedactReplies)
	result.Stdout, result.StdoutBase64 = protocol.Text(out.Data)
	result.Stderr, result.StderrBase64 = protocol.Text(errs.Data)
	result.StdoutBytes, result.StdoutOmitted, result.StderrBytes, result.StderrOmitted = out.Size, out.Omitted, errs.Size, errs.Omitted
	r.report.OutputSecrets = slices.Compact(slices.Sorted(slices.Values(append(out.Secrets, errs.Secrets...))))
	if out.Masked || errs.Masked {
		result.Masked, r.job.Notes = new(true), append(r.job.Notes, maskedNote)
	}
	return errors.Join(outErr, errErr)
}

// observe takes one thing that the job did or tried, and shows it to whoever watches.
func (r *run) observe(a *pb.Activity) {
	a.JobId, a.Agent = r.job.ID(), r.agent
	if a.Time == nil {
		a.Time = timestamppb.Now()
	}
	maskActivity(r.masking.current(), a)
	if !r.activity.Add(a) {
		return
	}
	if data, err := wirejson.Marshal(record.Redacted(a)); err == nil {
		_ = r.Bus.Front.Publish(protocol.Activity+r.agent+"."+a.JobId, data) // the record does not depend on it
	}
}

// observeEgress puts a write on record before it leaves, in case the worker dies.
func (r *run) observeEgress(a *pb.Activity) {
	if r.observe(a); a.Kind == egress.KindAdmit {
		r.recordActivity()
	}
}

func (r *run) recordActivity() {
	r.activity.Flush(func(index int, batch []*pb.Activity) int {
		taken, _ := r.Jobs.RecordActivity(r.ctx, r.job, index, batch) // the rest stays pending
		return taken
	})
}

// keepRecording puts a job that takes a while on record as it goes.
func (r *run) keepRecording(outputs ...*capture.Output) (stop func()) {
	quit, done := make(chan struct{}), make(chan struct{})
	timer := time.AfterFunc(spillAfter, func() {
		defer close(done)
		for _, output := range outputs {
			output.Spill()
		}
		for {
			select {
			case <-quit:
				return
			case <-time.After(recordEvery):
			}
			r.recordActivity()
		}
	})
	return func() {
		if !timer.Stop() {
			close(quit)
			<-done
		}
	}
}

// markWrite records that the job is about to have a remote effect, after which it is never rerun.
func (r *run) markWrite() error {
	_, err := r.Jobs.Update(r.ctx, r.job.ID(), func(job *record.Job, _ *record.Event) error {
		if job.Run() != r.name || !job.Executing() || job.CancelRequested {
			return errors.New("the job is no longer this run's")
		}
		job.WroteNetwork = true
		return nil
	})
	return err
}

func (r *run) describeOutcome(meter *meter, err error) {
	result, outcome := r.job.Result, r.outcome
	result.Usage, result.Unenforced = meter.usage(outcome.Usage), outcome.Unenforced
	result.Timings.CommandMs, result.Timings.Cold = record.Milliseconds(outcome.CommandTime), outcome.Cold
	if err == nil {
		result.ExitCode = proto.Int32(int32(outcome.ExitCode))
	}
	if outcome.Lane != "" && outcome.Lane != result.Lane {
		result.Lane, result.LaneReason = outcome.Lane, "another file system is mounted within the workspace"
	}
	switch {
	case outcome.Limit != "":
		r.exceed(outcome.Limit)
	case meter.exhausted():
		r.exceed(limitSpend)
	case outcome.Stragglers > 0 && !outcome.Canceled:
		r.report.Stragglers = int32(outcome.Stragglers)
		r.job.Notes = append(r.job.Notes, "ended "+text.Count(int64(outcome.Stragglers), "background process")+" that outlived the command; to keep one, send it as a background job in a session")
	}
}

func (r *run) exceed(limit string) {
	r.job.Result.Limit = &limit
	r.observe(&pb.Activity{Kind: "limit", Layer: pb.LayerResources, Blocked: true, Target: limit, Detail: "limits." + limit})
}
