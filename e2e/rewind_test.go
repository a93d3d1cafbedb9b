package e2e_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/airlock/airlock/internal/testkit/rig"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// listedIDs returns the ids that a command prints as JSON Lines.
func listedIDs(t testing.TB, out rig.Output) (ids []string) {
	t.Helper()
	if out.Code != 0 {
		t.Fatalf("%+v", out)
	}
	for line := range strings.Lines(out.Stdout) {
		var entry struct{ ID string }
		rig.Check(t, json.Unmarshal([]byte(line), &entry))
		ids = append(ids, entry.ID)
	}
	return ids
}

func TestJobsListsWhatRanAtOnce(t *testing.T) {
	r := rig.Shared(t)
	a := r.Agent(t, "", rig.Policy{"approvals.medium": "auto"})
	edit := a.Send(t, &pb.Request{Command: "echo b >> a.txt", Session: "one", Turn: "p1"}).Id
	look := a.Send(t, &pb.Request{Command: "cat a.txt # \x1b[2J", Session: "two", Turn: "p2"}).Id
	remove := held(t, a.Sh(t, "rm d/old"), pb.TierHigh).Id
	inWorkspace := func(cmd *exec.Cmd) { cmd.Dir = a.Workspace }
	for flags, want := range map[string][]string{
		"--since=1h": {remove, look, edit}, "--limit=1": {remove}, "--session=one": {edit}, "--turn=p2": {look},
		"--status=awaiting_approval": {remove}, "--grep=A.TXT": {look, edit}, "--path=d": {remove}, "--path=a.txt": {edit}, "--until=1h": nil,
	} {
		if got := listedIDs(t, r.With(t, inWorkspace, "jobs", "--json", "--agent", a.Name, flags)); !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", flags, got, want)
		}
	}
	if out := r.With(t, a.As, "jobs"); strings.Count(out.Stdout, "\n") != 4 || !strings.Contains(out.Stdout, "p1") || strings.Contains(out.Stdout, "\x1b") {
		t.Errorf("the agent's own: %+v", out)
	}
	if out := r.With(t, r.Agent(t, "", nil).As, "jobs", "--agent", a.Name); out.Code == 0 || out.Stdout != "" {
		t.Errorf("another agent's: %+v", out)
	}
	if out := r.CLI(t, "jobs", "--status", "done"); out.Code == 0 || !strings.Contains(out.Stderr, "completed") {
		t.Errorf("an unknown status: %+v", out)
	}
}

func TestRewindGoesBackInOneStep(t *testing.T) {
	r := rig.Shared(t)
	a := r.Agent(t, "", rig.Policy{"approvals.medium": "auto", "sandbox.filesystem.disposable": []string{"build"}})
	a.Probe(t)
	in := func(session, script string) *pb.Result {
		return a.Send(t, &pb.Request{Command: script, Session: session})
	}
	step := func(script string) *pb.Result {
		return rig.Want(t, in("day", script), pb.StatusCompleted, pb.ChangeApplied)
	}
	const git = "git -c user.name=n -c user.email=n@example.com "
	step("echo earlier > earlier")
	start := rig.Snapshot(t, a.Workspace)
	first := rig.Want(t, in("day", "ls"), pb.StatusCompleted, pb.ChangeNone)
	step("echo b >> a.txt; mkdir -p src build; echo 1 > src/new; echo 1 > build/app")
	step("git add a.txt src && " + git + "commit -qm one")
	rig.Check(t, os.Chtimes(a.Path("d/old"), time.Time{}, time.Unix(1e9, 0))) // so that git status refreshes the index
	rig.Git(t, a.Workspace, "status")
	step("echo 2 > build/app; git switch -qc topic; git mv src lib; " + git + "commit -qm two")
	step(git + "revert --no-edit HEAD")
	waiting := held(t, in("day", "rm d/old"), pb.TierHigh)

	rig.Want(t, in("other", "echo other > other"), pb.StatusCompleted, pb.ChangeApplied)
	rig.Write(t, a.Path("mine"), "mine\n")
	rig.Write(t, a.Path("src/mine"), "mine\n")
	end := rig.Snapshot(t, a.Workspace)
	for _, args := range [][]string{{"rewind", "--dry-run", first.Id}, {"rewind", first.Id}} {
		if out := r.CLI(t, args...); out.Code == 0 || !strings.Contains(out.Stderr, a.Path("src/mine")) {
			t.Fatalf("%q over a person's file: %+v", args, out)
		}
		end.Unchanged(t, a.Workspace)
	}
	held(t, show(t, a.User, waiting.Id), pb.TierHigh)
	if out := r.With(t, a.As, "rewind", first.Id); out.Code == 0 || !strings.Contains(out.Stderr, "only a reviewer") {
		t.Fatalf("as the agent: %+v", out)
	}

	rig.Check(t, os.Remove(a.Path("src/mine")))
	out := r.Must(t, "rewind", "--dry-run", first.Id)
	for _, want := range []string{"modified " + a.Path("a.txt"), "deleted  " + a.Path("src/new"), "undoes 4 jobs", waiting.Id} {
		if !strings.Contains(out.Stdout, want) {
			t.Errorf("missing %q in %+v", want, out)
		}
	}
	r.Must(t, "rewind", first.Id)
	for _, kept := range []string{"mine", "other"} {
		rig.Check(t, os.Remove(a.Path(kept)))
	}
	start.Unchanged(t, a.Workspace)
	rig.Want(t, show(t, a.User, waiting.Id), pb.StatusCanceled, pb.ChangeDiscarded)
	wantOutput(t, in("day", "cat d/old a.txt"), "old\na\n")
	if out := r.Must(t, "rewind", first.Id); !strings.Contains(out.Stdout, "nothing to rewind") {
		t.Errorf("a second time: %+v", out)
	}
}

func TestRewindStopsLaterJobsAndCanBeForced(t *testing.T) {
	r := rig.Shared(t)
	a := r.Agent(t, "", rig.Policy{"approvals.medium": "auto"})
	first := rig.Want(t, a.Send(t, &pb.Request{Command: "echo job >> a.txt", Session: "s"}), pb.StatusCompleted, pb.ChangeApplied)
	server := strings.TrimSpace(r.With(t, a.As, "run", "--session", "s", "--background", "--", "sleep 300").Stdout)
	if out := r.Must(t, "jobs", "--agent", a.Name, "--grep", "sleep"); !strings.Contains(out.Stdout, server) || !strings.Contains(out.Stdout, "background") {
		t.Fatalf("%+v", out)
	}
	rig.Write(t, a.Path("a.txt"), "later\n")
	if out := r.CLI(t, "rewind", first.Id); out.Code == 0 || !show(t, a.User, server).Active() {
		t.Fatalf("a conflict must stop nothing: %+v", out)
	}
	if out := r.Must(t, "rewind", "--force", first.Id); !strings.Contains(out.Stdout, "undo --displaced "+first.Id) || rig.Read(a.Path("a.txt")) != "a\n" {
		t.Fatalf("%+v", out)
	}
	rig.Want(t, show(t, a.User, server), pb.StatusCanceled, pb.ChangeNone)
	printsAll(t, auditPrints(t, r, "force true", "audit", "admin", "--job", first.Id), "rewind", "cancel 1 of "+a.Name)
}

func TestRewindPassesOverEvictedBuilds(t *testing.T) {
	r := rig.Start(t, "AIRLOCK_RETENTION_UNDO_BYTES=1MiB")
	a := r.Agent(t, "", unasked)
	rig.Write(t, a.Path("notes"), "mine\n")
	in := func(script string) *pb.Result {
		return rig.Want(t, a.Send(t, &pb.Request{Command: script, Session: "s"}), pb.StatusCompleted, pb.ChangeApplied)
	}
	first := in("echo job >> notes")
	for range 5 {
		in("mkdir -p build; head -c 300000 /dev/urandom > build/app")
	}
	if out := r.Must(t, "rewind", first.Id); rig.Read(a.Path("notes")) != "mine\n" || !strings.Contains(out.Stdout, "not undone") {
		t.Fatalf("%+v", out)
	}
}
