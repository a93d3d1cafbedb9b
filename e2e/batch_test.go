package e2e_test

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/airlock/airlock/internal/testkit/rig"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func TestABatchIsOneTransaction(t *testing.T) {
	r := rig.Shared(t)
	a := r.Agent(t, "", nil)
	a.Probe(t)
	for i := range 5 {
		rig.Write(t, a.Path(fmt.Sprint("f", i)), "old\n")
	}
	var ids []string
	hold := func(script string) { ids = append(ids, held(t, inSession(t, a, script), pb.TierMedium).Id) }
	for i := range 5 {
		hold(fmt.Sprint("echo new >> f", i))
	}
	rig.Write(t, a.Path("f2"), "the user's own\n")
	before := rig.Snapshot(t, a.Workspace)
	if out := r.CLI(t, "approve", "--batch", "--agent", a.Name); out.Code != 1 || !strings.Contains(out.Stdout, a.Path("f2")) {
		t.Fatalf("%+v", out)
	}
	before.Unchanged(t, a.Workspace)
	for _, id := range ids[:2] {
		if got := rig.Want(t, show(t, a.User, id), pb.StatusAwaitingApproval, pb.ChangeHeld); !strings.Contains(got.Message, ids[2]) {
			t.Errorf("%s does not name the job that conflicts", got.Message)
		}
	}
	rig.Want(t, show(t, a.User, ids[2]), pb.StatusCompleted, pb.ChangeConflict)
	rig.Want(t, show(t, a.User, ids[3]), pb.StatusRejected, pb.ChangeDiscarded)
	rig.Want(t, show(t, a.User, ids[4]), pb.StatusRejected, pb.ChangeDiscarded)

	// The two that stayed go on with three more. A bad id stops them all.
	ids = ids[:2]
	hold("echo again >> f0")
	hold("echo made > draft")
	hold("mv draft final")
	if out := r.CLI(t, "approve", ids[0], "NOSUCHJOB"); out.Code != 1 {
		t.Fatalf("%+v", out)
	}
	before.Unchanged(t, a.Workspace)
	out := r.With(t, func(cmd *exec.Cmd) { cmd.Stdin = strings.NewReader("y\n") }, "review", "--agent", a.Name)
	if strings.Count(out.Stdout, "Modifies 2 files; creates 1 file; writes") != 2 || rig.Read(a.Path("f0")) != "old\nnew\nagain\n" {
		t.Fatalf("%+v", out)
	}

	undo := []string{"undo", ids[2], ids[0], ids[4], ids[1], ids[3]}
	rig.Write(t, a.Path("f1"), "the user's own\n")
	applied := rig.Snapshot(t, a.Workspace)
	if out := r.CLI(t, undo...); out.Code != 1 || !strings.Contains(out.Stdout, a.Path("f1")) {
		t.Fatalf("%+v", out)
	}
	applied.Unchanged(t, a.Workspace)
	r.Must(t, append(undo, "--force")...)
	for _, id := range ids {
		rig.Want(t, show(t, a.User, id), pb.StatusCompleted, pb.ChangeUndone)
	}
	if got := rig.Read(a.Path("f0")) + rig.Read(a.Path("f1")) + rig.Read(a.Path("final")); got != "old\nold\n<missing>" {
		t.Errorf("the files hold %q", got)
	}
}
