package job_test

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/airlock/airlock/internal/job"
	"github.com/airlock/airlock/internal/record"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func TestASpanHasWhatCameLaterInTheSession(t *testing.T) {
	applied := func(id, agent, session string, second time.Duration, checkpointOf string) *record.Job {
		at := timestamppb.New(now.Add(second * time.Second))
		return &record.Job{Request: &pb.Request{Session: session}, RanAt: at, AppliedAt: at, Result: &pb.Result{
			Id: id, Agent: agent, Status: pb.StatusCompleted, ChangeStatus: pb.ChangeApplied, Parent: &checkpointOf, Checkpoint: new(checkpointOf != ""),
		}}
	}
	jobs := []*record.Job{
		applied("A", "bot", "s", 9, ""), // a server, which ended last
		applied("B", "bot", "s", 1, ""),
		applied("C", "bot", "s", 5, ""),
		applied("D", "bot", "s", 2, "A"),
		applied("E", "bot", "s", 3, "C"),
		applied("F", "bot", "s", 6, ""),
		applied("G", "bot", "t", 7, ""), applied("H", "other", "s", 7, ""), applied("I", "bot", "", 7, ""), applied("J", "bot", "", 8, ""),
	}
	for first, want := range map[int]string{2: "A F C E", 8: "I"} {
		span, err := job.SpanOf(jobs[first], jobs)
		var got []string
		for _, j := range span.Applied {
			got = append(got, j.ID())
		}
		if err != nil || strings.Join(got, " ") != want {
			t.Errorf("from %s: got %q, want %q: %v", jobs[first].ID(), got, want, err)
		}
	}
}
