package e2e_test

import (
	"context"
	"errors"
	"io"
	"os/exec"
	"strings"
	"testing"

	"github.com/airlock/airlock/internal/testkit"
	"github.com/airlock/airlock/internal/testkit/rig"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func TestStatusNamesTheConsolesPublicAddress(t *testing.T) {
	var status struct {
		Console string `json:"console_url"`
	}
	rig.Start(t, "AIRLOCK_CONSOLE_PUBLIC_URL=https://airlock.example.invalid/").Must(t, "status", "--json").JSON(t, &status)
	if status.Console != "https://airlock.example.invalid" {
		t.Fatalf("console_url is %q", status.Console)
	}
}

func TestCompletionOffersWaitingJobsAndStartsNoStack(t *testing.T) {
	r := rig.Shared(t)
	a := r.Agent(t, "", nil)
	job := rig.Want(t, a.Sh(t, "touch new"), pb.StatusAwaitingApproval, pb.ChangeHeld)
	if out := r.With(t, a.As, "__complete", "cancel", ""); out.Stdout != job.Id+"\ttouch new\n:4\n" {
		t.Errorf("%+v", out)
	}
	stopped := rig.New(t, t.TempDir())
	t.Cleanup(func() { rig.Check(t, stopped.Down()) })
	if out := stopped.Must(t, "__complete", "approve", ""); out.Stdout != ":4\n" || stopped.CLI(t, "status").Code != 1 {
		t.Errorf("without a stack: %+v", out)
	}
}

func TestRunSaysWhenItHadNoWorkspace(t *testing.T) {
	r, dir := rig.Shared(t), t.TempDir()
	agent := r.User(t, "agent")
	out := r.With(t, func(cmd *exec.Cmd) { agent.As(cmd); cmd.Dir = dir }, "run", "--", "echo x > f")
	if out.Code != 0 || rig.Read(dir+"/f") != "<missing>" {
		t.Fatalf("%+v", out)
	}
	_, next, _ := strings.Cut(out.Stderr, "'airlock fetch ")
	id, _, _ := strings.Cut(next, " ")
	if got := r.With(t, agent.As, "fetch", id, "f"); got.Stdout != "x\n" {
		t.Fatalf("%q leads to %+v", out.Stderr, got)
	}
}

func TestFollowSendsNothingOnceItsContextHasEnded(t *testing.T) {
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	job, err := rig.Shared(t).Agent(t, "", nil).Follow(ended, &pb.Request{Command: "true"}, io.Discard, io.Discard)
	if job != nil || !errors.Is(err, context.Canceled) {
		t.Fatalf("%v, %v", job, err)
	}
}

func TestASystemThatCannotRunSandboxesIsToldSoInOneLine(t *testing.T) {
	// The limit belongs to the new user namespace, and goes with it.
	const limited = `echo 0 > /proc/sys/user/max_user_namespaces && exec "$0" run -- true`
	for want, change := range map[string]func(*exec.Cmd){
		"user.max_user_namespaces": instead(t, []string{"unshare", "--map-root-user", "sh", "-c", limited, testkit.Binary(t)}),
		"airlock doctor":           instead(t, []string{testkit.Binary(t), "run", "--", "true"}, "AIRLOCK_RUNTIMES_BWRAP=/bin/false", "AIRLOCK_RUNTIMES_RUNSC=/bin/false"),
	} {
		r := rig.New(t, t.TempDir())
		t.Cleanup(func() { rig.Check(t, r.Down()) })
		out := r.With(t, change)
		if out.Code != 125 || strings.Count(out.Stderr, "\n") != 1 {
			t.Errorf("%+v", out)
		}
		wantParts(t, out.Stderr, "this system cannot run the sandboxes", want)
	}
}
