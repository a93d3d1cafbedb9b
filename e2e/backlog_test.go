package e2e_test

import (
	"testing"

	"github.com/airlock/airlock/internal/testkit/rig"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func TestAFullBacklogRefusesAndSaysWhenToRetry(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, "AIRLOCK_PRODUCER_AGENT_BACKLOG=2", "AIRLOCK_PRODUCER_BACKLOG=3")
	a, b := r.Agent(t, "", nil), r.Agent(t, "", nil)
	start := func(by *rig.Agent) *pb.Result {
		result, err := by.Run(t.Context(), &pb.Request{Command: "sleep 120", Wait: "0s"})
		rig.Check(t, err)
		return result
	}
	wantRefusal := func(by *rig.Agent) {
		t.Helper()
		if result := start(by); result.Id != "" || result.GetError().GetCode() != pb.CodeBacklogFull || result.Error.GetRetryAfter() <= 0 {
			t.Fatalf("%v", result)
		}
	}
	first, _ := start(a), start(a)
	wantRefusal(a)
	if other := start(b); other.Id == "" {
		t.Fatalf("one agent's backlog held up another: %v", other)
	}
	wantRefusal(b)

	_, err := a.Cancel(t.Context(), first.Id)
	rig.Check(t, err)
	rig.Want(t, b.Sh(t, "true"), pb.StatusCompleted, pb.ChangeNone)
}
