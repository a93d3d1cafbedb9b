package e2e_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/airlock/airlock/internal/testkit"
	"github.com/airlock/airlock/internal/testkit/rig"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func TestAirlocksOwnProgramsAreProtected(t *testing.T) {
	t.Parallel()
	guest, err := os.ReadFile(filepath.Join(filepath.Dir(testkit.Binary(t)), "airlock-guest"))
	rig.Check(t, err)
	dir := t.TempDir()
	rig.Check(t, os.WriteFile(filepath.Join(dir, "guest"), guest, 0o755))
	r := rig.Start(t, "AIRLOCK_RUNTIMES_GUEST="+filepath.Join(dir, "guest"))
	a := r.Agent(t, "", rig.Policy{"sandbox.filesystem.write": []string{dir}, "approvals.medium": "auto"})
	rig.Want(t, a.Send(t, &pb.Request{Command: "echo x >> other"}), pb.StatusCompleted, pb.ChangeApplied)
	if held := rig.Want(t, a.Send(t, &pb.Request{Command: "echo x >> guest"}), pb.StatusAwaitingApproval, pb.ChangeHeld); held.Tier != pb.TierCritical {
		t.Errorf("the tier is %s", held.Tier)
	}
}
