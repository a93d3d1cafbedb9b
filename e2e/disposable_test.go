package e2e_test

import (
	"fmt"
	"testing"

	"github.com/airlock/airlock/internal/testkit/rig"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func TestParallelJobsShareDisposableFiles(t *testing.T) {
	rules := rig.Policy{"approvals.medium": "auto", "sandbox.filesystem.disposable": []string{"__pycache__"}}
	rig.Lanes(t, rules, func(t *testing.T, r *rig.Rig, a *rig.Agent) {
		rig.Write(t, a.Path("util.py"), "print('used')\n")
		var running []func() *pb.Result
		for n := range 3 {
			running = append(running, paused(t, a, fmt.Sprintf("python3 -c 'import util' > result%d; test -d __pycache__ || echo no cache >&2", n)))
		}
		for n, finish := range running {
			rig.Want(t, finish(), pb.StatusCompleted, pb.ChangeApplied)
			if got := rig.Read(a.Path(fmt.Sprint("result", n))); got != "used\n" {
				t.Fatalf("result%d has %q", n, got)
			}
		}

		job := held(t, a.Sh(t, "rm -r d"), pb.TierHigh)
		rig.Write(t, a.Path("d/__pycache__/old.pyc"), "")
		rig.Want(t, approve(t, r.Reviewer(t), job), pb.StatusCompleted, pb.ChangeApplied)
	})
}
