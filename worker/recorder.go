//go:build linux

package worker

import (
	"context"
	"path/filepath"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/routine"
	"github.com/airlock/airlock/internal/secrets"
	"github.com/airlock/airlock/internal/wirejson"
	"github.com/airlock/airlock/internal/work"
	pb "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/capture"
	"github.com/airlock/airlock/worker/internal/egress"
)

const (
	// spillAfter is how long a job runs before its output can be read from the logs.
	spillAfter = 50 * time.Millisecond
	// recordEvery is how much of its activity is lost if a worker dies.
	recordEvery = 500 * time.Millisecond
)

// recorder takes what a run says and does, masks it, shows it to whoever watches, and keeps it.
type recorder struct {
	job            *record.Job
	conn           *nats.Conn
	progress       func(*work.Progress) (recorded int)
	masking        masking
	variables      *secrets.Masker // of the secrets in the request's env
	activity       capture.Activity
	stdout, stderr *capture.Output
}

// output is what a result holds of a stream.
type output struct{ capture.Summary }

func (o output) wire() *work.Output {
	return &work.Output{Data: o.Data, Size: o.Size, Omitted: o.Omitted, Sha256: o.SHA256}
}

// newRecorder must come before the job can read or say anything.
func (w *worker) newRecorder(r *run, p plan) *recorder {
	c := &recorder{job: p.job, conn: w.Conn, variables: secrets.NewMasker(p.secretVariables())}
	c.progress = func(progress *work.Progress) int {
		answer := &work.Progress{}
		_ = w.call(r.ctx, work.OnProgress, progress, answer) // the rest stays pending
		return min(int(answer.Recorded), len(progress.Activity))
	}
	if p.rules.MaskSecrets {
		c.masking.search, c.masking.made, c.masking.kill = func() knownSecrets { return w.secretsOf(p) }, p.made, r.kill
		c.masking.current() // a job that cannot be masked does not start
	}
	open := func(stream string) *capture.Output {
		live := func(offset int64, data []byte) { c.publishOutput(stream, offset, data) }
		if p.rules.RedactReplies {
			live = nil // a secret may span two writes
		}
		out := capture.NewOutput(w.logFile(r.name, stream), live, c.masking.current)
		if protocol.Interactive(p.job.Request) {
			out.Converse(func(size int64) {
				if live == nil {
					c.publishOutput(stream, size, nil) // a gap, which readers fill from the logs
				}
			})
		}
		return out
	}
	c.stdout, c.stderr = open("stdout"), open("stderr")
	return c
}

func (w *worker) logFile(run, stream string) string { return filepath.Join(w.logDir(), run+"."+stream) }

func (c *recorder) publishOutput(stream string, offset int64, data []byte) {
	header := nats.Header{protocol.HeaderStream: {stream}, protocol.HeaderOffset: {strconv.FormatInt(offset, 10)}}
	subject := protocol.Output + c.job.Agent() + "." + c.job.ID()
	_ = c.conn.PublishMsg(&nats.Msg{Subject: subject, Header: header, Data: data}) // readers fill gaps from the logs
}

// observe takes one thing that the job did or tried.
func (c *recorder) observe(a *pb.Activity) {
	a.JobId, a.Agent = c.job.ID(), c.job.Agent()
	if a.Time == nil {
		a.Time = timestamppb.Now()
	}
	masker, overwhelmed := c.masking.state()
	if overwhelmed != nil {
		a.Args = nil
	}
	maskActivity(masker, c.variables, a)
	if c.activity.Add(a) {
		c.publish(a)
	}
}

func (c *recorder) publish(a *pb.Activity) {
	if data, err := wirejson.Marshal(secrets.RedactActivity(a)); err == nil {
		_ = c.conn.Publish(protocol.Activity+a.Agent+"."+a.JobId, data) // the record does not depend on it
	}
}

// observeEgress puts a write on record before it leaves, in case the worker dies.
func (c *recorder) observeEgress(a *pb.Activity) {
	c.observe(a)
	if a.Kind == egress.KindAdmit {
		c.record()
	}
}

// announceWrite records that the job is about to have a remote effect, after which it is never rerun.
func (w *worker) announceWrite(r *run) error {
	// The write waits for this: long enough for NATS to drop a silent monitor.
	ctx, cancel := context.WithTimeout(r.command, 30*time.Second)
	defer cancel()
	return w.callRetrying(ctx, work.OnWrite, &work.Progress{Run: r.name}, &work.Progress{})
}

func (c *recorder) record() {
	c.activity.Flush(func(index int, batch []*pb.Activity) int {
		return c.progress(&work.Progress{Run: c.job.Run(), Index: int64(index), Activity: batch})
	})
}

// keepRecording puts a job that takes a while on record as it goes.
func (c *recorder) keepRecording() (stop func()) {
	g := routine.NewGroup(context.Background())
	g.Go(func() {
		if routine.Sleep(g.Context, spillAfter) {
			c.stdout.Spill()
			c.stderr.Spill()
			g.Every(recordEvery, func(context.Context) { c.record() })
		}
	})
	return g.Stop
}
