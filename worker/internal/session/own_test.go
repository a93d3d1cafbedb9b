package session

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/airlock/airlock/internal/record"
	pb "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/upper"
)

// Any worker settles what a dead one has left.
func TestSettleMergesOnlyRunsThatCount(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	s := Of(t.TempDir(), "s")
	_, err := s.Open(t.Context(), "")
	check(err)
	jobs := map[string]*record.Job{
		"ENDED":   {Attempt: 1, Result: &pb.Result{Status: pb.StatusCompleted}},
		"RUNNING": {Attempt: 1, Result: &pb.Result{Status: pb.StatusRunning}},
		"AGAIN":   {Attempt: 2, Result: &pb.Result{Status: pb.StatusCompleted}},
		"ASKED":   {Attempt: 1, Result: &pb.Result{Status: pb.StatusRejected, Approval: &pb.Approval{Kind: pb.ApprovalNetwork}}},
	}
	for id, j := range jobs {
		j.Result.Id = id
		var stream bytes.Buffer
		out := upper.NewEncoder(&stream)
		check(out.Add(upper.Entry{Path: ".", Kind: upper.Dir, Mode: 0o700}))
		check(out.Add(upper.Entry{Path: id, Kind: upper.Dir, Mode: 0o700}))
		check(out.Close())
		spool := filepath.Join(s.Dir(), "spool")
		check(os.WriteFile(spool, stream.Bytes(), 0o600))
		check(s.Leave(id+"-1", spool, s.Scratch()))
	}
	check(s.Settle(t.Context(), 1, func(id string) (*record.Job, error) { return jobs[id], nil }))
	merged, _ := os.ReadDir(s.Scratch())
	left, _ := os.ReadDir(s.left())
	if len(merged) != 1 || merged[0].Name() != "ENDED" || len(left) != 1 || left[0].Name() != "RUNNING-1.scratch" {
		t.Fatal(merged, left)
	}
}
