package e2e_test

import (
	"bufio"
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/airlock/airlock/internal/testkit/rig"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// decoyToken has the shape of a GitHub token, and is none.
var decoyToken = "ghp_" + strings.Repeat("dEc0y7", 6)

func TestWatchIsLive(t *testing.T) {
	rig.Lanes(t, rig.Policy{"sandbox.filesystem.deny": []string{"$W/d"}}, func(t *testing.T, r *rig.Rig, a *rig.Agent) {
		ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
		watch := r.Command(ctx, "watch", "--agent", a.Name)
		out, err := watch.StdoutPipe()
		rig.Check(t, err)
		watch.Stderr = watch.Stdout
		rig.Check(t, watch.Start())
		defer func() { cancel(); _ = watch.Wait() }()
		lines := bufio.NewScanner(out)
		if !lines.Scan() || !strings.Contains(lines.Text(), "watching") {
			t.Fatalf("watch began with %q", lines.Text())
		}

		mock := newAPIMock(t, false)
		job, err := a.Run(ctx, &pb.Request{Command: "cat d/old; > new; unshare -U true; curl -s --noproxy '' " + mock.URL + "; sleep 300", Wait: "0s"})
		rig.Check(t, err)
		missing := [][]string{
			{"ALLOWED", "exec", "cat d/old"}, {"BLOCKED", "d/old", "[filesystem: deny"}, {"ALLOWED", "write", "/new"},
			{"BLOCKED", "unshare", "[syscall"}, {"BLOCKED", mock.host, "[network"},
		}
		for len(missing) > 0 && lines.Scan() {
			missing = slices.DeleteFunc(missing, func(words []string) bool {
				return !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(lines.Text(), word) })
			})
		}
		if job, err = a.Cancel(t.Context(), job.Id); err != nil || job.Status != pb.StatusCanceled || len(missing) > 0 {
			t.Fatalf("while the job ran, watch did not show %q: %v, %v", missing, job, err)
		}
	})
}

func TestActivityComesFromTheRuntime(t *testing.T) {
	rig.Lanes(t, nil, func(t *testing.T, rg *rig.Rig, a *rig.Agent) {
		opened := func(r *pb.Result) bool {
			return slices.ContainsFunc(activityOf(t, a, r, "open"), func(o *pb.Activity) bool { return o.Target == a.Path("a.txt") && !o.Blocked })
		}
		r := a.Sh(t, "cat a.txt; echo 'cat: /etc/shadow: Permission denied' >&2")
		if len(r.Findings) > 0 || opened(r) || !strings.Contains(rg.Must(t, "show", r.Id).Stdout, "No harm detected") {
			t.Errorf("%v", r)
		}
		a.SetPolicy(t, rig.Policy{"sandbox.trace_opens": true, "sandbox.filesystem.deny": []string{"$W/d"}})
		r = a.Sh(t, "cat a.txt d/old 2>/dev/null; true")
		if !opened(r) || !rig.Finding(r, "denied_read").GetBlocked() || r.Usage.ActivityDropped != 0 {
			t.Errorf("%v", r)
		}
		for table, want := range map[string]string{"findings": "denied_read", "activity": "d/old"} {
			if rows := rg.Must(t, "audit", "query", "--json", "SELECT * FROM "+table+" WHERE blocked AND job_id = '"+r.Id+"'").Stdout; !strings.Contains(rows, want) {
				t.Errorf("%s: %s", table, rows)
			}
		}
	})
}

func TestSecretsAreFoundAndRedacted(t *testing.T) {
	rig.Lanes(t, nil, func(t *testing.T, rg *rig.Rig, a *rig.Agent) {
		rig.Write(t, a.Path("notes.txt"), decoyToken+"\n")
		r := a.Sh(t, "tee copy < notes.txt")
		wantOutput(t, r, decoyToken+"\n")
		if rig.Finding(r, "secret_in_output") == nil || rig.Finding(r, "secret_in_file") == nil {
			t.Errorf("%v", r)
		}

		r = a.Sh(t, "/bin/echo --api-key sk_test_FAKE0000 https://u:FAKEpw@example.invalid")
		wantOutput(t, r, "--api-key sk_test_FAKE0000 https://u:FAKEpw@example.invalid\n")
		if seen := fmt.Sprint(activityOf(t, a, r, "exec")); !strings.Contains(seen, "example.invalid") || strings.Contains(seen, "FAKE") {
			t.Errorf("activity: %s", seen)
		}

		for _, table := range []string{"jobs", "activity"} {
			rows := rg.Must(t, "audit", "query", "--json", "SELECT * FROM "+table+" WHERE agent = '"+a.Name+"'").Stdout
			if !strings.Contains(rows, "example.invalid") || strings.Contains(rows, "FAKE") || strings.Contains(rows, "dEc0y7") {
				t.Errorf("%s: %s", table, rows)
			}
		}

		a.SetPolicy(t, rig.Policy{"redact_replies": true})
		const script = "seq 20000; tee copy < notes.txt; seq 20000; cat notes.txt >&2"
		r = a.Sh(t, script)
		for what, reply := range map[string]any{
			"result": r, "logs": rg.With(t, a.As, "logs", r.Id), "diff": rg.With(t, a.As, "diff", r.Id),
			"fetch": rg.With(t, a.As, "fetch", r.Id, "copy"), "run": rg.With(t, a.As, "run", "--", script),
		} {
			if text := fmt.Sprint(reply); strings.Contains(text, "dEc0y7") || !strings.Contains(text, "REDACTED") && !strings.Contains(text, "****") {
				t.Errorf("%s is not redacted: %.300s", what, text)
			}
		}
	})
}

func TestCircuitBreakerPausesUntilResumed(t *testing.T) {
	r := rig.Start(t, "AIRLOCK_BREAKER_TRIPS=2")
	r.UseAllSafeModel(t)
	for _, lane := range []string{pb.LaneNamespace, pb.LaneGVisor} {
		a := r.Agent(t, lane, rig.Policy{"sandbox.filesystem.deny": []string{"$W/d"}})
		for range 2 {
			rig.Want(t, a.Sh(t, "rm a.txt; false"), pb.StatusAwaitingApproval, pb.ChangeHeld) // ordinary work trips nothing
			stoppedBy(t, a.Sh(t, "cat d/old"), "denied_read", pb.LayerFilesystem, "deny")
		}
		deniedWith(t, a.Sh(t, "true"), pb.CodeAgentPaused, "airlock user resume "+a.Name)
		wantOutput(t, r.Agent(t, lane, nil).Sh(t, "true"), "")
		if out := r.With(t, a.As, "user", "resume", a.Name); out.Code == 0 {
			t.Errorf("the agent resumed itself: %+v", out)
		}
		a.SetPolicy(t, nil)
		deniedWith(t, a.Sh(t, "true"), pb.CodeAgentPaused, "paused")
		r.Must(t, "user", "resume", a.Name)
		wantOutput(t, a.Sh(t, "true"), "")
	}
}
