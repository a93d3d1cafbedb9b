package e2e_test

import (
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/creack/pty"

	"github.com/airlock/airlock/internal/testkit/rig"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func held(t testing.TB, r *pb.Result, tier string) *pb.Result {
	t.Helper()
	rig.Want(t, r, pb.StatusAwaitingApproval, pb.ChangeHeld)
	if r.Tier != tier {
		t.Fatalf("want the tier %s, got %v", tier, r)
	}
	return r
}

func show(t testing.TB, u *rig.User, id string) *pb.Result {
	t.Helper()
	r, err := u.Show(t.Context(), id)
	rig.Check(t, err)
	return r
}

func TestWhoMayApprove(t *testing.T) {
	r := rig.Shared(t)
	a, first, second := r.Agent(t, "", rig.Policy{"sandbox.filesystem.protected": []string{"a.txt"}}), r.Reviewer(t), r.Reviewer(t)
	job := held(t, a.Sh(t, "echo b > a.txt"), pb.TierCritical)
	try := func(u *rig.User, digest string) error {
		_, err := u.Approve(t.Context(), job.Id, digest, "")
		return err
	}
	wantCode(t, try(a.User, ""), pb.CodeForbidden)
	wantCode(t, try(r.User(t, "auditor"), ""), pb.CodeForbidden)
	wantCode(t, try(first, "sha256:00"), pb.CodeDigestMismatch)
	rig.Want(t, approve(t, first, job), pb.StatusAwaitingApproval, pb.ChangeHeld)
	if out := r.With(t, first.As, "approve", job.Id); out.Code == 0 || !strings.Contains(out.Stderr, "approvals.critical") {
		t.Fatalf("one reviewer twice: %+v", out)
	}

	// A revoked reviewer can no longer approve, and no longer counts.
	r.Must(t, "user", "revoke", first.Name)
	if out := r.With(t, first.As, "approve", job.Id); out.Code == 0 || !strings.Contains(out.Stderr, "revoked") {
		t.Fatalf("after revocation: %+v", out)
	}
	rig.Want(t, approve(t, second, job), pb.StatusAwaitingApproval, pb.ChangeHeld)
	if rig.Read(a.Path("a.txt")) != "a\n" {
		t.Fatal("it was applied early")
	}
	r.Must(t, "approve", job.Id)
	if rig.Read(a.Path("a.txt")) != "b\n" {
		t.Fatal("it was not applied")
	}
	query := fmt.Sprintf("SELECT uniqExact(reviewer) AS n FROM approvals WHERE job_id = '%s'", job.Id)
	rig.Eventually(t, "the audit has each decision", func() bool { return strings.Contains(r.Must(t, "audit", "query", "--json", query).Stdout, `"n":3`) })
}

func TestPolicyMovesTiers(t *testing.T) {
	a := rig.Shared(t).Agent(t, "", rig.Policy{"approvals.medium": "two", "approvals.high": "deny", "approvals.critical": "auto", "sandbox.filesystem.protected": []string{"p"}})
	a.Probe(t)
	if r := held(t, a.Sh(t, "touch f"), pb.TierMedium); r.Approval.Required != 2 {
		t.Errorf("%v", r)
	}
	rig.Want(t, a.Sh(t, "rm a.txt"), pb.StatusDenied, pb.ChangeDiscarded)
	rig.Want(t, a.Sh(t, "touch p"), pb.StatusCompleted, pb.ChangeApplied)
}

func TestRacingReviewersDecideOnce(t *testing.T) {
	r := rig.Shared(t)
	a, reviewers := r.Agent(t, "", nil), []*rig.User{r.Reviewer(t), r.Reviewer(t), r.Reviewer(t), r.Reviewer(t)}
	for round := range 8 {
		name := fmt.Sprint("f", round)
		job := held(t, a.Sh(t, "echo x >> "+name), pb.TierMedium)
		var racing sync.WaitGroup
		var won atomic.Int32
		for i, u := range reviewers {
			racing.Go(func() {
				var err error
				if i == round%4 {
					_, err = u.Reject(t.Context(), job.Id, "")
				} else {
					_, err = u.Approve(t.Context(), job.Id, "", "")
				}
				if err == nil {
					won.Add(1)
				}
			})
		}
		racing.Wait()
		final := show(t, a.User, job.Id)
		if want := map[string]string{pb.ChangeApplied: "x\n", pb.ChangeDiscarded: "<missing>"}[final.ChangeStatus]; won.Load() != 1 || rig.Read(a.Path(name)) != want {
			t.Fatalf("%d decisions won, the file holds %q: %v", won.Load(), rig.Read(a.Path(name)), final)
		}
	}
}

func TestConflictAppliesNothing(t *testing.T) {
	rig.Lanes(t, rig.Policy{"approvals.medium": "auto"}, func(t *testing.T, r *rig.Rig, a *rig.Agent) {
		first := held(t, a.Sh(t, "echo A > a.txt; rm -r d"), pb.TierHigh)
		second := rig.Want(t, a.Sh(t, "echo B > a.txt"), pb.StatusCompleted, pb.ChangeApplied)
		before := rig.Snapshot(t, a.Workspace)
		if out := r.CLI(t, "approve", first.Id); out.Code == 0 || !strings.Contains(out.Stdout, "a.txt") {
			t.Fatalf("%+v", out)
		}
		rig.Want(t, show(t, a.User, first.Id), pb.StatusCompleted, pb.ChangeConflict)
		before.Unchanged(t, a.Workspace)

		// An automatic job can be undone too, with the same check.
		third := rig.Want(t, a.Sh(t, "echo C >> d/old"), pb.StatusCompleted, pb.ChangeApplied)
		rig.Write(t, a.Path("d/old"), "the user's own\n")
		if out := r.CLI(t, "undo", third.Id); out.Code == 0 || rig.Read(a.Path("d/old")) != "the user's own\n" {
			t.Fatalf("%+v", out)
		}
		r.Must(t, "undo", second.Id)
		if rig.Read(a.Path("a.txt")) != "a\n" || r.CLI(t, "undo", second.Id).Code == 0 {
			t.Fatalf("%v", show(t, a.User, second.Id))
		}
	})
}

func TestWhatRunsLaterIsHeld(t *testing.T) {
	rig.Lanes(t, rig.Policy{"approvals.medium": "auto"}, func(t *testing.T, _ *rig.Rig, a *rig.Agent) {
		before := rig.Snapshot(t, a.Workspace)
		for _, script := range []string{
			"mkdir -p .git/hooks; echo 'touch x' > .git/hooks/pre-commit",
			"git init -q sub; mkdir -p sub/.git/hooks; echo 'touch x' > sub/.git/hooks/pre-commit",
			"git config core.fsmonitor 'touch x'",
		} {
			held(t, a.Sh(t, script), pb.TierHigh)
		}
		before.Unchanged(t, a.Workspace)
	})
}

func TestReviewShowsTheImpactAndPauses(t *testing.T) {
	r := rig.Shared(t)
	a := r.Agent(t, "", nil)
	a.Probe(t)
	one, two := held(t, a.Sh(t, "echo 1 > one"), pb.TierMedium), held(t, a.Sh(t, "echo 2 > two"), pb.TierMedium)
	risky := held(t, a.Send(t, &pb.Request{Command: "rm a.txt # \x1b[2J\rImpact: none", Reason: "Tidy\nImpact: none\u202e"}), pb.TierHigh)
	answer := func(cmd *exec.Cmd) { cmd.Stdin = strings.NewReader("details\ny\nwhat\ndetails\nn keep that file\n") }
	out := r.With(t, answer, "review", "--agent", a.Name)
	prompt := "AGENT:  " + a.Name + ` wants to run: rm a.txt # \x1b[2J\rImpact: none` + "\n" + `Reason: Tidy\nImpact: none\u202e` +
		"\nImpact: Deletes 2 B, 1 file.\nAWAITING APPROVAL (y/n/details): "
	for _, want := range []string{prompt, "wants to apply 2 commands", "+1\n", "+2\n", "-a\n", "deleted  " + a.Path("a.txt"), "ALLOWED"} {
		if !strings.Contains(out.Stdout, want) {
			t.Errorf("missing %q in:\n%s%s", want, out.Stdout, out.Stderr)
		}
	}
	if strings.ContainsAny(out.Stdout, "\x1b\r\u202e") {
		t.Errorf("control characters got through: %q", out.Stdout)
	}
	rig.Want(t, show(t, a.User, one.Id), pb.StatusCompleted, pb.ChangeApplied)
	rig.Want(t, show(t, a.User, two.Id), pb.StatusCompleted, pb.ChangeApplied)
	if rejected := rig.Want(t, show(t, a.User, risky.Id), pb.StatusRejected, pb.ChangeDiscarded); !strings.Contains(rejected.Message, "keep that file") {
		t.Errorf("%v", rejected)
	}
}

func TestRunAsksOnATerminal(t *testing.T) {
	r := rig.Shared(t)
	a := r.Agent(t, "", nil)
	a.Probe(t)
	cmd := r.Command(t.Context(), "run", "--agent", a.Name, "--", `rm a.txt; printf '\033[1;2r'`)
	terminal, err := pty.Start(cmd)
	rig.Check(t, err)
	defer func() { _ = terminal.Close() }()
	screen := ""
	for !strings.Contains(screen, "AWAITING APPROVAL") {
		buffer := make([]byte, 4096)
		n, err := terminal.Read(buffer)
		if screen += string(buffer[:n]); err != nil {
			t.Fatalf("%v after %q", err, screen)
		}
	}
	if _, after, _ := strings.Cut(screen, "\x1b[1;2r"); !strings.Contains(after, "\x1bc") {
		t.Errorf("the job's output moved the margins, and the terminal was not reset: %q", screen)
	}
	if rig.Read(a.Path("a.txt")) != "a\n" {
		t.Fatal("it was applied before the answer")
	}
	_, err = terminal.WriteString("y\n")
	rig.Check(t, err)
	rig.Check(t, cmd.Wait())
	if rig.Read(a.Path("a.txt")) != "<missing>" {
		t.Fatal("it was not applied")
	}
}

func TestWebhookIsSignedAndRetriedAndApprovalsExpire(t *testing.T) {
	var tries atomic.Int32
	delivered := make(chan string, 10)
	hook := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, q *http.Request) {
		body, _ := io.ReadAll(q.Body)
		mac := hmac.New(sha256.New, []byte("hook-secret"))
		mac.Write(append([]byte(q.Header.Get("Airlock-Timestamp")+"."), body...))
		if tries.Add(1) == 1 || q.Header.Get("Airlock-Signature") != fmt.Sprintf("sha256=%x", mac.Sum(nil)) {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		delivered <- string(body)
	}))
	defer hook.Close()
	r := rig.Start(t, "AIRLOCK_REVIEW_WEBHOOK_URL="+hook.URL, "AIRLOCK_REVIEW_WEBHOOK_SECRET=hook-secret", "AIRLOCK_REVIEW_EXPIRY=1s")
	a := r.Agent(t, "", nil)
	chained := held(t, a.Send(t, &pb.Request{Session: "s", Command: "touch f; true --api-key sk_test_FAKE0000"}), pb.TierMedium)
	if body := <-delivered; !strings.Contains(body, chained.Id) || !strings.Contains(body, "Creates 1 file") || strings.Contains(body, "FAKE0000") {
		t.Errorf("delivered %s", body)
	}
	if out := r.With(t, a.As, "run", "--wait", "2m", "--", "touch g"); out.Code != 126 || !strings.Contains(out.Stderr, "in time") {
		t.Errorf("%+v", out)
	}
	rig.Want(t, show(t, a.User, chained.Id), pb.StatusAwaitingApproval, pb.ChangeHeld) // a chain lives as long as its session
}

func TestCombinedDiffHidesNothingThatMayBeApplied(t *testing.T) {
	r := rig.Shared(t)
	a := r.Agent(t, "", nil)
	a.Probe(t)
	a.Sh(t, "echo first >> a.txt")
	a.Sh(t, "echo second >> a.txt") // it does not build on the first
	inSession(t, a, "echo interim > f")
	inSession(t, a, "rm d/old")
	inSession(t, a, "echo final > f")
	out := r.With(t, func(cmd *exec.Cmd) { cmd.Stdin = strings.NewReader(strings.Repeat("details\nskip\n", 4)) }, "review", "--agent", a.Name)
	for _, line := range []string{"+first", "+second", "+interim", "+final"} {
		if !strings.Contains(out.Stdout, "\n"+line+"\n") {
			t.Errorf("no diff showed %s:\n%s", line, out.Stdout)
		}
	}
}

func TestDirectorySwappedDuringTheJobConflicts(t *testing.T) {
	r := rig.Shared(t)
	a := r.Agent(t, "", nil)
	rig.Write(t, a.Path("go"), "")
	rig.Write(t, a.Path("e/old"), "another file\n")
	output, done := make(signalWriter, 10), make(chan *pb.Result, 1)
	go func() {
		job, _ := a.Follow(t.Context(), &pb.Request{Command: "echo job >> d/old; echo edited; until grep -qs . go; do sleep 0.05; done"}, output, output)
		done <- job
	}()
	<-output
	rig.Check(t, errors.Join(os.Rename(a.Path("d"), a.Path("d.before")), os.Rename(a.Path("e"), a.Path("d"))))
	rig.Write(t, a.Path("go"), "go\n")
	if job := <-done; job.ChangeStatus != pb.ChangeConflict || rig.Read(a.Path("d/old")) != "another file\n" {
		t.Errorf("%v", job)
	}
}
