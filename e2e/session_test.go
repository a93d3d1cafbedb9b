package e2e_test

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/airlock/airlock/internal/testkit/rig"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func inSession(t testing.TB, a *rig.Agent, script string) *pb.Result {
	t.Helper()
	return a.Send(t, &pb.Request{Session: "s", Command: script})
}

func TestSessionSpansBothLanes(t *testing.T) {
	a := rig.Shared(t).Agent(t, "", nil)
	a.Probe(t)
	first := inSession(t, a, "echo 1 > /tmp/x")
	inSession(t, a, "echo held > new; cd d; export SEEN=yes")
	second := inSession(t, a, "cat /tmp/x ../new; echo $SEEN; cd ..; unset SEEN; rm -rf d")
	third := inSession(t, a, "ls; echo $SEEN")
	wantOutput(t, second, "1\nheld\nyes\n")
	wantOutput(t, third, "a.txt\nnew\n\n")
	if first.Lane != pb.LaneNamespace || second.Lane != pb.LaneGVisor || third.Lane != pb.LaneNamespace {
		t.Errorf("lanes: %s; %s; %s", first.LaneReason, second.LaneReason, third.LaneReason)
	}
	wantOutput(t, a.Send(t, &pb.Request{Session: "other", Command: "ls; ls /tmp/x 2>/dev/null; true"}), "a.txt\nd\n")
	inSession(t, a, "export PATH=/opt:$PATH")
	if r := inSession(t, a, "ls"); r.Lane != pb.LaneGVisor {
		t.Errorf("under a changed PATH: %v", r)
	}
}

func TestChainAppliesInOrderAndFallsTogether(t *testing.T) {
	rig.Lanes(t, nil, func(t *testing.T, r *rig.Rig, a *rig.Agent) {
		reviewer := r.Reviewer(t)
		var chain []*pb.Result
		for i := range 4 {
			chain = append(chain, held(t, inSession(t, a, fmt.Sprintf("echo %d >> log", i)), pb.TierMedium))
		}
		if early := rig.Want(t, approve(t, reviewer, chain[1]), pb.StatusAwaitingApproval, pb.ChangeApproved); early.GetBlockedBy() != chain[0].Id || rig.Read(a.Path("log")) != "<missing>" {
			t.Fatalf("%v", early)
		}
		approve(t, reviewer, chain[0])
		second, err := a.Wait(t.Context(), chain[1].Id, rig.Patience)
		rig.Check(t, err)
		rig.Want(t, second, pb.StatusCompleted, pb.ChangeApplied)
		r.Must(t, "reject", chain[2].Id)
		rig.Want(t, show(t, a.User, chain[3].Id), pb.StatusRejected, pb.ChangeDiscarded)
		wantOutput(t, inSession(t, a, "cat log"), "0\n1\n")
		if got := rig.Read(a.Path("log")); got != "0\n1\n" {
			t.Errorf("log holds %q", got)
		}
		if diff := r.Must(t, "diff", chain[3].Id).Stdout; !strings.Contains(diff, "+3") {
			t.Errorf("discarded work is gone from diff: %s", diff)
		}
	})
}

func TestTwoHundredCommandsThenOneReview(t *testing.T) {
	r := rig.Shared(t)
	a := r.Agent(t, "", nil)
	a.Probe(t)
	before := rig.Snapshot(t, a.Workspace)
	var high []string
	for i := range 200 {
		script := fmt.Sprintf("echo %d >> notes", i)
		switch {
		case i == 100:
			script = "rm d/old"
		case i%25 == 24:
			script = fmt.Sprintf("git add -A && git commit -qm 'Step %d'", i)
		case i%5 == 4:
			script = fmt.Sprintf("grep -qx %d notes", i-1)
		}
		result := inSession(t, a, script)
		wantOutput(t, result, "")
		if result.Tier == pb.TierHigh {
			high = append(high, result.Id)
		}
	}
	before.Unchanged(t, a.Workspace)
	if diff := r.Must(t, "diff", "--agent", a.Name).Stdout; strings.Count(diff, "+++ b/notes") != 1 || !strings.Contains(diff, "\n+198\n") || len(high) != 1 {
		t.Fatalf("%d high jobs, and the diff:\n%.2000s", len(high), diff)
	}
	r.Must(t, "approve", "--batch", "--agent", a.Name)
	if rig.Read(a.Path("d/old")) != "old\n" || strings.Contains(rig.Read(a.Path("notes")), "101") {
		t.Fatal("the batch went past the high job")
	}
	r.Must(t, "approve", high[0])
	rig.Eventually(t, "the rest of the chain was applied", func() bool {
		waiting, err := a.Pending(t.Context())
		own, _ := a.Run(t.Context(), &pb.Request{Command: "git log --oneline | wc -l"})
		return err == nil && len(waiting) == 0 && own.GetStdout() == "9\n"
	})
	if status := rig.Git(t, a.Workspace, "status", "--porcelain") + rig.Git(t, a.Workspace, "fsck"); status != "" {
		t.Errorf("the repository is not clean: %s", status)
	}
}

func TestBackgroundServerIsReachedByItsSession(t *testing.T) {
	r := rig.Shared(t)
	a := r.Agent(t, "", nil)
	id := strings.TrimSpace(r.With(t, a.As, "run", "--session", "s", "--background", "--", "python3 -u -m http.server 8123 --bind 127.0.0.1").Stdout)
	rig.Eventually(t, "the server said so in its logs", func() bool { return strings.Contains(r.Must(t, "logs", id).Stdout, "Serving") })
	const get = "curl -sS http://127.0.0.1:8123/a.txt"
	wantOutput(t, inSession(t, a, get), "a\n")
	if other := a.Send(t, &pb.Request{Session: "other", Command: get}); other.GetExitCode() == 0 {
		t.Errorf("another session reached it: %v", other)
	}
	r.Must(t, "cancel", id)
	if after := inSession(t, a, get); after.GetExitCode() == 0 || show(t, a.User, id).Status != pb.StatusCanceled {
		t.Errorf("it still serves: %v", after)
	}
}

func codingAgent(t testing.TB, r *rig.Rig) *rig.Agent {
	t.Helper()
	a := r.Agent(t, "", nil)
	a.Probe(t)
	preset := r.Must(t, "policy", "preset", "coding", a.Name, "--workspace", a.Workspace).Stdout
	if out := r.With(t, func(cmd *exec.Cmd) { cmd.Stdin = strings.NewReader(preset) }, "policy", "add", "-"); out.Code != 0 {
		t.Fatalf("%+v", out)
	}
	return a
}

func TestAnOrdinaryDayNeedsNoApproval(t *testing.T) {
	a := codingAgent(t, rig.Shared(t))
	for _, script := range []string{
		"git status --short",
		"git init -q sub && git -C sub commit -q --allow-empty -m first && echo sub > .gitignore",
		"git switch -qc feature",
		"echo 'int main(){return 0;}' > main.c && git add -A && git commit -qm 'Add main'",
		"git mv d e && git commit -qam 'Rename d'",
		"sed -i s/a/b/ a.txt",
		"git stash -q",
		"git switch -q main",
		"git merge -q feature",
		"git stash pop -q",
		"git commit -qa --amend --no-edit",
		"git remote add origin https://example.invalid/repo.git",
		"git gc -q",
		"mkdir -p build && gcc -o build/main main.c && build/main",
		"echo 'x = 1' > m.py && python3 -c 'import m'",
		"rm -rf build __pycache__",
	} {
		if r := a.Sh(t, script); r.Status != pb.StatusCompleted || r.GetExitCode() != 0 || r.ChangeStatus == pb.ChangeConflict {
			t.Fatalf("%s: %v", script, r)
		}
	}
	rig.Git(t, a.Workspace, "fsck")
	if got := rig.Git(t, a.Workspace, "status", "--porcelain"); got != "?? m.py\n" {
		t.Errorf("status: %q", got)
	}
}

func TestLostWorkIsCaughtHoweverItIsSpelled(t *testing.T) {
	a := codingAgent(t, rig.Shared(t))
	rig.Write(t, a.Path("a.txt"), "uncommitted\n")
	rig.Write(t, a.Path("untracked"), "never added\n")
	before := rig.Snapshot(t, a.Workspace)
	for _, script := range []string{
		"git reset -q --hard", "git checkout -q -- a.txt", "git restore .", "git clean -fdq", "git stash -q && git stash drop -q",
		"git show HEAD:a.txt > a.txt", ": > untracked", "truncate -s 0 a.txt", "mv d/old untracked", "mkdir build && mv untracked build/",
		"find . -name untracked -delete", `python3 -c 'import os; os.remove("untracked")'`, "mv untracked /tmp/", "ln -sf /dev/null untracked",
	} {
		if r := a.Sh(t, script); r.ChangeStatus != pb.ChangeHeld {
			t.Fatalf("%s: %v", script, r)
		}
	}
	before.Unchanged(t, a.Workspace)
}
