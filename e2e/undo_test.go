package e2e_test

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/airlock/airlock/internal/testkit/rig"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// unasked applies whatever can be undone.
var unasked = rig.Policy{"approvals.medium": "auto", "approvals.high": "auto", "sandbox.filesystem.disposable": []string{"build"}}

func TestTheOnlyCopyIsNeverEvicted(t *testing.T) {
	r := rig.Start(t, "AIRLOCK_RETENTION_UNDO_BYTES=1MiB")
	a := r.Agent(t, "", unasked)
	large := strings.Repeat("data\n", 300_000)
	rig.Write(t, a.Path("large"), large)
	rig.Write(t, a.Path("notes"), "mine\n")
	job := rig.Want(t, a.Sh(t, "echo x > large"), pb.StatusAwaitingApproval, pb.ChangeHeld)
	if !job.GetNoUndo() || !strings.Contains(job.Message, "retention.undo_bytes") || r.Must(t, "fetch", "--before", job.Id, "large").Stdout != large {
		t.Fatalf("%v", job)
	}

	const rebuild = "mkdir -p build; head -c 300000 /dev/urandom > build/app"
	rig.Want(t, a.Sh(t, rebuild), pb.StatusCompleted, pb.ChangeApplied)
	job = rig.Want(t, a.Sh(t, "echo job > notes; "+rebuild), pb.StatusCompleted, pb.ChangeApplied)
	for range 5 {
		rig.Want(t, a.Sh(t, rebuild), pb.StatusCompleted, pb.ChangeApplied)
	}
	if out := r.Must(t, "undo", job.Id); rig.Read(a.Path("notes")) != "mine\n" || !strings.Contains(out.Stdout, "build/app") {
		t.Fatalf("%+v", out)
	}
}

func TestARefreshedIndexDoesNotBlockUndo(t *testing.T) {
	rig.Lanes(t, unasked, func(t *testing.T, r *rig.Rig, a *rig.Agent) {
		head := rig.Git(t, a.Workspace, "rev-parse", "HEAD")
		commit := func() *pb.Result {
			job := a.Sh(t, "echo more >> a.txt && git -c user.name=n -c user.email=n@example.com commit -qam more")
			return rig.Want(t, job, pb.StatusCompleted, pb.ChangeApplied)
		}
		first, second := commit(), commit()
		for i, job := range []*pb.Result{second, first} {
			index := rig.Read(a.Path(".git/index"))
			rig.Check(t, os.Chtimes(a.Path("d/old"), time.Time{}, time.Unix(1e9+int64(i), 0)))
			rig.Git(t, a.Workspace, "status")
			if rig.Read(a.Path(".git/index")) == index {
				t.Fatal("git status did not refresh the index")
			}
			r.Must(t, "undo", job.Id)
		}
		if rig.Git(t, a.Workspace, "rev-parse", "HEAD") != head || rig.Git(t, a.Workspace, "status", "--short") != "" {
			t.Fatal("the commits were not undone")
		}

		job := commit()
		rig.Write(t, a.Path("staged"), "staged\n")
		rig.Git(t, a.Workspace, "add", "staged")
		if out := r.CLI(t, "undo", job.Id); out.Code == 0 || !strings.HasPrefix(out.Stdout, job.Id+": The undo failed") {
			t.Fatalf("over a changed index: %+v", out)
		}
	})
}

func TestUndoByPathAndByForce(t *testing.T) {
	r := rig.Shared(t)
	a := r.Agent(t, "", unasked)
	rig.Write(t, a.Path("notes"), "mine\n")
	job := rig.Want(t, a.Sh(t, "echo job | tee a.txt d/old notes"), pb.StatusCompleted, pb.ChangeApplied)
	want := func(path, content string) {
		t.Helper()
		if got := rig.Read(a.Path(path)); got != content {
			t.Fatalf("%s holds %q, want %q", path, got, content)
		}
	}
	if out := r.With(t, a.As, "fetch", "--before", job.Id, "a.txt"); out.Stdout != "a\n" {
		t.Fatalf("the agent's own job: %+v", out)
	}
	if out := r.With(t, r.Agent(t, "", nil).As, "fetch", "--before", job.Id, "a.txt"); out.Code == 0 || out.Stdout != "" {
		t.Fatalf("another agent's job: %+v", out)
	}
	if out := r.CLI(t, "fetch", "--before", job.Id, "missing"); out.Code == 0 || !strings.Contains(out.Stderr, "did not change") {
		t.Fatalf("a path that it did not change: %+v", out)
	}

	r.Must(t, "undo", "--path", "notes", job.Id)
	want("notes", "mine\n")
	want("a.txt", "job\n")
	rig.Want(t, show(t, a.User, job.Id), pb.StatusCompleted, pb.ChangeApplied)

	rig.Write(t, a.Path("a.txt"), "later\n")
	if out := r.CLI(t, "undo", job.Id); out.Code == 0 || !strings.Contains(out.Stdout, "--force") {
		t.Fatalf("%+v", out)
	}
	if out := r.Must(t, "undo", "--force", job.Id); !strings.Contains(out.Stdout, "airlock undo --displaced "+job.Id) {
		t.Fatalf("%+v", out)
	}
	want("a.txt", "a\n")
	rig.Want(t, show(t, a.User, job.Id), pb.StatusCompleted, pb.ChangeUndone)
	r.Must(t, "undo", "--displaced", job.Id)
	want("a.txt", "later\n")
	if out := r.Must(t, "fetch", "--before", job.Id, "a.txt"); out.Stdout != "a\n" {
		t.Fatalf("%+v", out)
	}
}
