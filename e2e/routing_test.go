package e2e_test

import (
	"os"
	"testing"

	"github.com/airlock/airlock/internal/testkit/rig"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func TestSettingsThatNameAProgramTakeGVisor(t *testing.T) {
	a := rig.AllSafe(t).Agent(t, "", nil)
	want := func(lane string, request *pb.Request) {
		t.Helper()
		if r := a.Send(t, request); r.Lane != lane || r.GetExitCode() != 0 {
			t.Errorf("want %s for %v, got %v", lane, request, r)
		}
	}
	rig.Write(t, a.Path("sub/f"), "")
	rig.Git(t, a.Path("sub"), "init", "--template=")
	rig.Git(t, a.Path("sub"), "config", "core.fsmonitor", "true x")
	rig.Check(t, os.Symlink("sub", a.Path("link")))
	want(pb.LaneNamespace, &pb.Request{Command: "cd d && git log"})
	want(pb.LaneNamespace, &pb.Request{Command: "echo git", Cwd: "sub"})
	want(pb.LaneGVisor, &pb.Request{Command: "cd sub && git status"})
	want(pb.LaneGVisor, &pb.Request{Command: "cd link && git status"})
	want(pb.LaneGVisor, &pb.Request{Command: `g\it status`, Cwd: "sub"})
	want(pb.LaneGVisor, &pb.Request{Command: "ls", Env: map[string]string{"GNUPGHOME": "/tmp"}})

	// What a session holds, or keeps in /tmp, counts as well.
	inSession(t, a, "git init -q /tmp/r; git init -q held; git -C held config core.fsmonitor 'true x'")
	want(pb.LaneGVisor, &pb.Request{Session: "s", Command: "git status", Cwd: "/tmp/r"})
	want(pb.LaneGVisor, &pb.Request{Session: "s", Command: "git status", Cwd: "held"})
}
