package e2e_test

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/airlock/airlock/internal/testkit/rig"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

var automatic = rig.Policy{"approvals.medium": "auto"}

// paused runs a script, and keeps its job running until finish is called.
func paused(t *testing.T, a *rig.Agent, script string) (finish func() *pb.Result) {
	t.Helper()
	signal, err := os.CreateTemp(a.Path(".git"), "signal")
	rig.Check(t, err)
	output, done := make(signalWriter, 10), make(chan *pb.Result, 1)
	go func() {
		script := fmt.Sprintf("{ %s; } > /dev/null; echo ready; until grep -qs . %s; do sleep 0.05; done", script, signal.Name())
		job, _ := a.Follow(t.Context(), &pb.Request{Command: script}, output, output)
		done <- job
	}()
	if first := <-output; first != "ready\n" {
		t.Fatalf("%s: %s", script, first)
	}
	return func() *pb.Result {
		_, err := signal.WriteString("go\n")
		rig.Check(t, err)
		rig.Check(t, signal.Close())
		return <-done
	}
}

// wantConflict also checks that the job was neither assessed nor put before a reviewer.
func wantConflict(t *testing.T, r *pb.Result, words string) {
	t.Helper()
	rig.Want(t, r, pb.StatusCompleted, pb.ChangeConflict)
	if !strings.Contains(r.Error.GetMessage(), words) || len(r.Findings) > 0 || r.Approval != nil {
		t.Fatalf("want a plain conflict with %q, got %v", words, r)
	}
}

func TestAnOpenLogLosesNoLine(t *testing.T) {
	rig.Lanes(t, automatic, func(t *testing.T, _ *rig.Rig, a *rig.Agent) {
		rig.Write(t, a.Path("logs/app.log"), "first\n")
		log, err := os.OpenFile(a.Path("logs/app.log"), os.O_WRONLY|os.O_APPEND, 0)
		rig.Check(t, err)
		for _, script := range []string{"echo agent >> logs/app.log", "rm -r logs", "mv logs old"} {
			wantConflict(t, a.Sh(t, script), "app.log is open for writing in e2e.test")
		}
		_, err = log.WriteString("later\n")
		rig.Check(t, err)
		rig.Check(t, log.Close())
		rig.Want(t, a.Sh(t, "echo agent >> logs/app.log"), pb.StatusCompleted, pb.ChangeApplied)
		if got := rig.Read(a.Path("logs/app.log")); got != "first\nlater\nagent\n" {
			t.Fatalf("the log has %q", got)
		}
	})
}

func TestTheHostRemovesOrSwitchesDuringAJob(t *testing.T) {
	rig.Lanes(t, automatic, func(t *testing.T, _ *rig.Rig, a *rig.Agent) {
		for _, c := range []struct{ script, git, words string }{
			{"echo job >> a.txt", "rm -q a.txt", "a.txt was deleted or renamed"},
			{"sed -i s/a/b/ a.txt", "mv a.txt b.txt", "a.txt was deleted or renamed"},
			{"echo job > d/new", "mv d e", "d was deleted or renamed"},
			{"echo job >> a.txt", "switch -c other", "was switched from main to other"},
		} {
			finish := paused(t, a, c.script)
			rig.Git(t, a.Workspace, strings.Fields(c.git)...)
			wantConflict(t, finish(), c.words)
			if status := rig.Git(t, a.Workspace, "status", "--porcelain"); strings.Contains(status, "??") || strings.Contains(status, " M") {
				t.Fatalf("%s left %s", c.script, status)
			}
			rig.Git(t, a.Workspace, "reset", "--hard")
		}
	})
}

func TestAFileThatAJobHasReplacedIsStillMissedWhenTheHostDeletesIt(t *testing.T) {
	a := rig.Shared(t).Agent(t, "", automatic)
	for i := range 200 { // enough for watches, and for the top not to be read again
		rig.Write(t, a.Path(fmt.Sprint("a-directory-", i, "/f")), "")
	}
	for range 3 {
		rig.Want(t, a.Sh(t, "echo job >> a.txt"), pb.StatusCompleted, pb.ChangeApplied)
	}
	finish := paused(t, a, "echo job >> a.txt")
	rig.Check(t, os.Remove(a.Path("a.txt")))
	wantConflict(t, finish(), "a.txt was deleted or renamed")
}

func TestASwitchWhileAJobIsHeld(t *testing.T) {
	rig.Lanes(t, nil, func(t *testing.T, r *rig.Rig, a *rig.Agent) {
		job := held(t, a.Sh(t, "echo job >> a.txt"), pb.TierMedium)
		rig.Git(t, a.Workspace, "switch", "-c", "other")
		rig.Want(t, approve(t, r.Reviewer(t), job), pb.StatusCompleted, pb.ChangeConflict)
	})
}

func TestOtherWorkMeanwhileIsNoConflict(t *testing.T) {
	rig.Lanes(t, automatic, func(t *testing.T, _ *rig.Rig, a *rig.Agent) {
		// The job's `git status` then rewrites the index.
		rig.Check(t, os.Chtimes(a.Path("d/old"), time.Time{}, time.Unix(1e9, 0)))
		finish := paused(t, a, "echo job >> a.txt; echo job > new; git status")
		rig.Want(t, a.Sh(t, "echo other > other"), pb.StatusCompleted, pb.ChangeApplied)
		rig.Git(t, a.Workspace, "mv", "d/old", "moved")
		rig.Git(t, a.Workspace, "commit", "-m", "Move")
		rig.Want(t, finish(), pb.StatusCompleted, pb.ChangeApplied)
		if status := rig.Git(t, a.Workspace, "status", "--porcelain"); status != " M a.txt\n?? new\n?? other\n" {
			t.Fatalf("status: %q", status)
		}
	})
}

func TestOfTwoCommitsOneConflictsAtOnce(t *testing.T) {
	rig.Lanes(t, automatic, func(t *testing.T, _ *rig.Rig, a *rig.Agent) {
		const commit = "echo x > %[1]s && git add %[1]s && git commit -qm %[1]s"
		first, second := paused(t, a, fmt.Sprintf(commit, "one")), paused(t, a, fmt.Sprintf(commit, "two"))
		rig.Want(t, first(), pb.StatusCompleted, pb.ChangeApplied)
		wantConflict(t, second(), ".git/")
		if log := rig.Git(t, a.Workspace, "log", "--format=%s"); log != "one\nStart\n" {
			t.Fatalf("log: %q", log)
		}
	})
}

func TestAnEditThatPartsHardLinksSaysSo(t *testing.T) {
	rig.Lanes(t, automatic, func(t *testing.T, _ *rig.Rig, a *rig.Agent) {
		rig.Check(t, os.Link(a.Path("a.txt"), a.Path("twin")))
		r := rig.Want(t, a.Sh(t, "echo job >> a.txt"), pb.StatusCompleted, pb.ChangeApplied)
		if !strings.Contains(r.Message, "ther hard links to "+a.Path("a.txt")) {
			t.Fatalf("%v", r)
		}
	})
}
