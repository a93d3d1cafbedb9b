package e2e_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/airlock/airlock/internal/testkit/rig"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

var codingLike = rig.Policy{"approvals.medium": "auto", "sandbox.filesystem.disposable": []string{"./build"}}

func peoplesLines(n int) string {
	var b strings.Builder
	for i := range n {
		fmt.Fprintf(&b, "note %d of mine\n", i)
	}
	return b.String()
}

func TestTheGateAsksWhatPeopleWouldLose(t *testing.T) {
	rig.Lanes(t, codingLike, func(t *testing.T, r *rig.Rig, a *rig.Agent) {
		a.Probe(t)
		reviewer := r.Reviewer(t)
		send := func(command string) *pb.Result { return a.Send(t, &pb.Request{Command: command, Session: "s"}) }
		applies := func(commands ...string) {
			t.Helper()
			for _, command := range commands {
				if job := send(command); job.ChangeStatus != pb.ChangeApplied || job.GetExitCode() != 0 {
					t.Fatalf("%s: %v", command, job)
				}
			}
		}
		asks := func(command, check, detail string) *pb.Result {
			t.Helper()
			job := held(t, send(command), pb.TierHigh)
			if !strings.Contains(rig.Finding(job, check).GetDetail(), detail) {
				t.Fatalf("%s: want %s with %q, got %v", command, check, detail, job.Findings)
			}
			return job
		}
		reject := func(job *pb.Result) {
			t.Helper()
			_, err := reviewer.Reject(t.Context(), job.Id, "")
			rig.Check(t, err)
		}

		applies("echo x > scratch_test.go", "rm scratch_test.go", "echo debug >> a.txt", "git checkout -- a.txt")

		const ci = ".github/workflows/ci.yml"
		applies("git switch -c edit")
		approve(t, reviewer, asks("mkdir -p .github/workflows && echo 'on: push' > "+ci, "runs_later", ci))
		applies("git add -A && git commit -m ci", "git switch -", "git merge edit")

		rig.Write(t, a.Path("notes.txt"), peoplesLines(5000))
		applies("sort -r -o notes.txt notes.txt", "sed -i s/note/item/ notes.txt")
		overwrite := asks("echo x > notes.txt", "lost_content", "notes.txt (5,000 lines)")
		if overwrite.Impact.BytesReplaced != int64(len(peoplesLines(5000))) {
			t.Errorf("impact: %v", overwrite.Impact)
		}
		reject(overwrite)

		// What a rejected chain wrote is not the session's, though the real file is the same.
		moved := asks("mv notes.txt /tmp/notes", "delete", "notes.txt")
		send("cp /tmp/notes notes.txt")
		reject(moved)
		reject(asks("rm notes.txt", "delete", "notes.txt"))

		rig.Write(t, a.Path(".env"), "PORT=3000\nAPI_KEY=0a1b2c3d4e5f6a7b\n")
		rig.Write(t, a.Path(".env.example"), "PORT=3000\nAPI_KEY=\n")
		reject(asks("cp .env.example .env", "lost_content", ".env (1 secret value)"))

		rig.Write(t, a.Path("a.txt"), "a\n"+peoplesLines(300))
		reject(asks("echo new > a.txt", "lost_content", "a.txt (300 lines)"))

		rig.Git(t, a.Workspace, "clone", ".", "build/dep")
		applies("rm -rf build")
		rig.Git(t, a.Workspace, "clone", ".", "build/dep")
		rig.Git(t, a.Path("build/dep"), "commit", "--allow-empty", "-m", "unpushed")
		asks("rm -rf build", "lost_history", "build/dep")
	})
}

// A hook's session has no chain, and its baselines hold all the same.
func TestAppliedJobsNeverTakeMostOfAFile(t *testing.T) {
	r, random := rig.Shared(t), rand.New(rand.NewPCG(1, 1))
	a := r.Agent(t, pb.LaneNamespace, codingLike)
	a.Probe(t)
	for _, stateOnly := range []bool{false, true} {
		name := fmt.Sprint("notes-", stateOnly)
		rig.Write(t, a.Path(name), peoplesLines(400))
		for jobs := 0; ; jobs++ {
			n := 1 + random.IntN(60)
			cut := []string{"sed -i 1,%dd $f", "tail -n +%d $f > new && mv new $f", "sed -i 1,%dd $f && seq 9000 9200 >> $f"}[jobs%3]
			job := a.Send(t, &pb.Request{Command: "f=" + name + "; " + fmt.Sprintf(cut, n+1), Session: name, ShellStateOnly: stateOnly})
			if left := strings.Count(rig.Read(a.Path(name)), "of mine"); left < 200 {
				t.Fatalf("after %d jobs, %d of 400 lines are left", jobs, left)
			}
			if job.ChangeStatus != pb.ChangeApplied {
				held(t, job, pb.TierHigh)
				if jobs < 3 {
					t.Errorf("an edit was held: %v", job)
				}
				break
			}
		}
	}
}
