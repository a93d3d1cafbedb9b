package joblog_test

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/airlock/airlock/internal/job"
	"github.com/airlock/airlock/internal/joblog"
	"github.com/airlock/airlock/internal/node"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/testkit"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func TestTwoProcessesAgreeOnAJob(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	cfg, ctx := testkit.Stack(t, testkit.NoClickHouse), t.Context()
	open := func() *joblog.Log {
		n, err := node.Open(ctx, cfg, nil, slog.New(slog.DiscardHandler))
		check(err)
		t.Cleanup(n.Close)
		return n.Jobs
	}
	logs := []*joblog.Log{open(), open()}
	admit := job.Admit{Job: &record.Job{Result: &pb.Result{Id: "J", Agent: "bot", Timings: &pb.Timings{}}}}
	first, err := logs[0].Admit(ctx, admit)
	check(err)
	if _, err := logs[1].Admit(ctx, admit); !errors.Is(err, joblog.ErrStale) {
		t.Fatalf("a second job with the id: %v", err)
	}

	var claims sync.WaitGroup
	var won atomic.Int32
	for i := range 20 {
		claims.Go(func() {
			if _, err := logs[i%2].Apply(ctx, "J", job.Worker, job.Claim{Run: "J-1", Worker: "w"}); err == nil {
				won.Add(1)
			} else if !job.Moot(err) {
				t.Error(err)
			}
		})
	}
	claims.Wait()
	late := open()
	if own, _ := late.Backlog("bot"); won.Load() != 1 || own != 1 || late.Peek("J").GetWorker() != "w" {
		t.Fatalf("%d claims won, and a process that starts later sees %v", won.Load(), late.Peek("J"))
	}

	handBack := job.HandBack{Run: "J-1"}
	for i := range 3000 { // more than one message holds
		handBack.Activity = append(handBack.Activity, &pb.Activity{Target: fmt.Sprint(i, strings.Repeat(" ", 500))})
	}
	_, err = logs[0].Apply(ctx, "J", job.Agent, job.Cancel{})
	check(err)
	_, err = logs[1].Apply(ctx, "J", job.Worker, handBack)
	check(err)
	if j := logs[0].Wait(ctx, first, time.Minute, job.Settled); j.Result.Status != pb.StatusCanceled {
		t.Errorf("the waiter got %v", j)
	}
	if activity, err := logs[0].Activity(ctx, "J"); err != nil || len(activity) < 100 || !strings.HasPrefix(activity[99].Target, "99 ") {
		t.Errorf("%d activities, %v", len(activity), err)
	}
}
