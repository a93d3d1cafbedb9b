package audit_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/oklog/ulid/v2"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/airlock/airlock/internal/audit"
	"github.com/airlock/airlock/internal/bus"
	"github.com/airlock/airlock/internal/config"
	"github.com/airlock/airlock/internal/job"
	"github.com/airlock/airlock/internal/joblog"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/tabular"
	"github.com/airlock/airlock/internal/testkit"
	"github.com/airlock/airlock/internal/work"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

type rig struct {
	t          testing.TB
	cfg        *config.Config
	bus        *bus.Bus
	jobs       *joblog.Log
	store      *audit.Store
	log        *slog.Logger
	clickhouse int
	unlinked   int // links that name no event before them
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newRig(t testing.TB) *rig {
	r := &rig{t: t, unlinked: 1, cfg: config.Default(t.TempDir() + "/home"), log: slog.New(slog.NewTextHandler(t.Output(), nil))}
	for _, p := range testkit.Start(t, r.cfg).Processes() {
		if p.Name == "clickhouse" {
			r.clickhouse = p.PID
		}
	}
	r.bus = must(bus.Connect(r.cfg, nil, r.log))
	t.Cleanup(r.bus.Close)
	r.jobs = must(joblog.Open(t.Context(), r.bus, r.log))
	r.store = must(audit.Open(r.cfg.ClickHouse.URL, r.cfg.ClickHouse.ChainKey))
	t.Cleanup(r.store.Close)
	return r
}

// monitor starts a writer, and returns after its first attempt to set up.
func (r *rig) monitor() {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	tried := make(chan struct{})
	writer := &audit.Writer{Store: r.store, JS: r.bus.CoreJS, Log: r.log}
	running.Go(func() { writer.Run(ctx, sync.OnceFunc(func() { close(tried) })) })
	r.t.Cleanup(func() { cancel(); running.Wait() })
	<-tried
}

// run records n jobs, each in three events.
func (r *rig) run(n int) {
	for range n {
		id, ctx := ulid.Make().String(), r.t.Context()
		result := &pb.Result{Id: id, Agent: "bot", SubmittedAt: timestamppb.Now(), Timings: &pb.Timings{}}
		_, errAdmit := r.jobs.Admit(ctx, job.Admit{Job: &record.Job{Request: &pb.Request{Command: "touch a"}, Result: result}})
		_, errClaim := r.jobs.Apply(ctx, id, job.Worker, job.Claim{Run: id + "-1"})
		_, errReport := r.jobs.Apply(ctx, id, job.Worker, job.Report{Report: &work.Report{
			Run:      id + "-1",
			Activity: []*pb.Activity{{Kind: "exec", Target: "/bin/touch"}, {Kind: "exec", Target: "/bin/touch"}},
			Changes:  []*pb.Change{{Path: "/w/a", Op: "created"}},
		}})
		if err := errors.Join(errAdmit, errClaim, errReport); err != nil {
			r.t.Fatal(err)
		}
	}
}

// expect waits for the writers, and checks that the audit has n finished jobs, once each.
func (r *rig) expect(n int) {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), 2*time.Minute)
	defer cancel()
	feed := must(audit.OpenFeed(ctx, r.bus.CoreJS))
	if err := feed.CatchUp(ctx); err != nil {
		r.t.Fatal(err)
	}
	var got strings.Builder
	err := r.store.Query(ctx, `SELECT count() AS jobs, countIf(status = 'completed') AS done,
		(SELECT count() FROM activity) AS execs, (SELECT count() FROM changes) AS paths,
		(SELECT count() FROM chain FINAL WHERE empty(previous)) AS unlinked FROM jobs`, nil, tabular.JSONLines(&got))
	if want := fmt.Sprintf(`{"jobs":%d,"done":%d,"execs":%d,"paths":%d,"unlinked":%d}`+"\n", n, n, 2*n, n, r.unlinked); err != nil || got.String() != want {
		r.t.Fatalf("got %s (%v), want %s", &got, err, want)
	}
	if v := must(r.store.Verify(ctx, new(must(feed.Written(ctx))))); !v.OK || v.Events != int64(3*n) {
		r.t.Fatalf("verification: %+v", v)
	}
}

func TestTwoMonitorsAndRedeliveryWriteEachRowOnce(t *testing.T) {
	r := newRig(t)
	r.run(50)
	r.monitor()
	r.monitor()
	r.run(150)
	r.expect(200)
	if err := must(audit.OpenFeed(t.Context(), r.bus.CoreJS)).Rewind(t.Context()); err != nil {
		t.Fatal(err)
	}
	r.run(1)
	r.expect(201)
}

func TestCatchesUpAfterClickHouseDies(t *testing.T) {
	r := newRig(t)
	r.monitor()
	r.run(5)
	r.expect(5)
	if err := syscall.Kill(r.clickhouse, syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	r.monitor()
	r.run(20)
	r.expect(25)
}

func TestRestoreIsCompletedFromTheEventLog(t *testing.T) {
	r, ctx := newRig(t), t.Context()
	r.monitor()
	r.run(5)
	r.expect(5)
	if err := r.store.Backup(ctx, "first"); err != nil {
		t.Fatal(err)
	}
	// From here on, only the backup has the first ten events.
	feed := must(audit.OpenFeed(ctx, r.bus.CoreJS))
	r.run(3)
	r.expect(8)
	if err := feed.Stream.Purge(ctx, jetstream.WithPurgeSequence(11)); err != nil {
		t.Fatal(err)
	}
	for _, table := range []string{"jobs_stored", "activity_stored", "changes_stored", "chain"} {
		if err := r.store.Query(ctx, "TRUNCATE TABLE "+table, nil, tabular.Table(t.Output())); err != nil {
			t.Fatal(err)
		}
	}
	if err := errors.Join(r.store.Restore(ctx, "first"), feed.Rewind(ctx)); err != nil {
		t.Fatal(err)
	}
	// Event 11 is written again without the one before it.
	r.unlinked = 2
	r.expect(8)
}

// BenchmarkWriter reports what writing a backlog costs this process, which also holds NATS.
func BenchmarkWriter(b *testing.B) {
	r := newRig(b)
	r.run(b.N)
	cpu := func() time.Duration {
		var usage syscall.Rusage
		if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
			b.Fatal(err)
		}
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	feed, before := must(audit.OpenFeed(b.Context(), r.bus.CoreJS)), cpu()
	b.ResetTimer()
	r.monitor()
	if err := feed.CatchUp(b.Context()); err != nil {
		b.Fatal(err)
	}
	b.ReportMetric(float64((cpu()-before).Microseconds())/float64(b.N), "cpu-µs/job")
}
