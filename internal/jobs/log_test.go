package jobs_test

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/airlock/airlock/internal/jobs"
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
	open := func() *jobs.Log {
		n, err := node.Open(ctx, cfg, nil, slog.New(slog.DiscardHandler))
		check(err)
		t.Cleanup(n.Close)
		return n.Jobs
	}
	logs := []*jobs.Log{open(), open()}
	fresh := func() *record.Job {
		return &record.Job{Result: &pb.Result{Id: "J", Agent: "bot", Status: pb.StatusQueued}}
	}
	first := fresh()
	check(logs[0].Put(ctx, first, nil))
	if err := logs[1].Put(ctx, fresh(), nil); !errors.Is(err, jobs.ErrStale) {
		t.Fatalf("a second job with the id: %v", err)
	}

	var writers sync.WaitGroup
	for i := range 20 {
		writers.Go(func() {
			if _, err := logs[i%2].Update(ctx, "J", func(job *record.Job, _ *record.Event) error { job.Crashes++; return nil }); err != nil {
				t.Error(err)
			}
		})
	}
	writers.Wait()
	late := open()
	if own, _ := late.Backlog("bot"); own != 1 || late.Peek("J").GetCrashes() != 20 {
		t.Fatalf("a process that starts later sees %v", late.Peek("J"))
	}

	_, err := logs[1].Update(ctx, "J", func(job *record.Job, details *record.Event) error {
		for i := range 3000 { // more than one message holds
			details.Activity = append(details.Activity, &pb.Activity{Target: fmt.Sprint(i, strings.Repeat(" ", 500))})
		}
		job.End(pb.StatusCanceled, nil)
		return nil
	})
	check(err)
	if job := logs[0].Wait(ctx, first, time.Minute, jobs.Settled); job.Result.Status != pb.StatusCanceled {
		t.Errorf("the waiter got %v", job)
	}
	if activity, err := logs[0].Activity(ctx, "J"); err != nil || len(activity) < 100 || !strings.HasPrefix(activity[99].Target, "99 ") {
		t.Errorf("%d activities, %v", len(activity), err)
	}
}
