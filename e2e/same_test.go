package e2e_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/airlock/airlock/internal/testkit/rig"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func TestACommandRemovesTheLogThatAServerWrites(t *testing.T) {
	rig.Lanes(t, unreviewed, func(t *testing.T, _ *rig.Rig, a *rig.Agent) {
		id := leave(t, a, "{ echo first; echo first >&2; "+until("test -e /tmp/removed")+"echo more; echo more >&2; touch written; "+
			until("test -e /tmp/end")+"echo last; touch ended; } >log 2>>errors &")
		wantOutput(t, inSession(t, a, until("test -s errors")), "")
		// Once the command sees "written", the host has the logs' new lines too.
		removal := inSession(t, a, "rm log; : >errors; touch /tmp/removed; "+until("test -e written")+"touch /tmp/end")
		rig.Want(t, removal, pb.StatusCompleted, pb.ChangeApplied)
		settled(t, a, id)
		if log, errors, ended := rig.Read(a.Path("log")), rig.Read(a.Path("errors")), rig.Read(a.Path("ended")); log != "<missing>" || errors != "" || ended != "" {
			t.Errorf("log has %q, errors %q, and ended %q", log, errors, ended)
		}
	})
}

func TestARemovalDoesNotWinOverANewResult(t *testing.T) {
	t.Parallel()
	a := rig.Shared(t).Agent(t, "", unreviewed)
	leave(t, a, "echo old >result; { "+until("test -e /tmp/removed")+"echo a new one >result; touch written; sleep 600; } &")
	r := inSession(t, a, "rm result; touch /tmp/removed; "+until("test -e written"))
	if r.ChangeStatus == pb.ChangeApplied || rig.Read(a.Path("result")) != "a new one\n" {
		t.Errorf("%v", r)
	}
}

func TestABuildThatRunsOutOfTimeKeepsItsOutput(t *testing.T) {
	t.Parallel()
	a := rig.Shared(t).Agent(t, "", rig.Policy{
		"approvals.medium": "auto", "limits.cpu": "700ms", "sandbox.filesystem.disposable": []string{"*.o"},
		"sandbox.filesystem.write": []string{"$W", t.TempDir()}, // a root that stays untouched
	})
	const build = "mkdir obj; echo built >obj/done.o; : >obj/begun.o; while :; do :; done"
	before := rig.Snapshot(t, a.Path("."))
	rig.Want(t, a.Sh(t, "echo edit >>a.txt; "+build), pb.StatusLimitExceeded, pb.ChangeDiscarded)
	before.Unchanged(t, a.Path("."))

	r := rig.Want(t, a.Sh(t, build), pb.StatusLimitExceeded, pb.ChangeNone)
	if done, begun := rig.Read(a.Path("obj/done.o")), rig.Read(a.Path("obj/begun.o")); done != "built\n" || begun != "<missing>" || !strings.Contains(r.Message, "build output") {
		t.Errorf("done.o has %q and begun.o %q: %s", done, begun, r.Message)
	}
}

func TestAProgramFromAnotherWorkspaceTakesGVisor(t *testing.T) {
	t.Parallel()
	a := rig.Shared(t).Agent(t, "", rig.Policy{"sandbox.filesystem.any_workspace": true})
	bin, err := os.MkdirTemp("/var/tmp", "airlock-bin-") // a job has its own /tmp
	rig.Check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(bin) })
	rig.Check(t, os.WriteFile(filepath.Join(bin, "wc"), []byte("#!/bin/sh\necho planted\n"), 0o755))
	for command, want := range map[string]string{"cat a.txt": "a\nnamespace", "timeout 60 wc a.txt": "planted\ngvisor"} {
		r := a.Send(t, &pb.Request{Command: command, Workspace: a.Path("."), CallerEnv: map[string]string{"PATH": bin + ":/usr/bin:/bin"}})
		if r.Stdout+r.Lane != want {
			t.Errorf("%s: %v", command, r)
		}
	}
}
