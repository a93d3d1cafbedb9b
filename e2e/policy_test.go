package e2e_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/airlock/airlock/internal/testkit/rig"
	"github.com/airlock/airlock/producer/client"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// stoppedBy ends the test unless the command failed, with a blocked finding whose detail has the text.
func stoppedBy(t testing.TB, r *pb.Result, check, layer, detail string) {
	t.Helper()
	if f := rig.Finding(r, check); r.GetExitCode() == 0 || !f.GetBlocked() || f.Layer != layer || !strings.Contains(f.Detail, detail) {
		t.Fatalf("want a failure and the finding %s of the layer %s with %q, got %v", check, layer, detail, r)
	}
}

func deniedWith(t testing.TB, r *pb.Result, code, text string) {
	t.Helper()
	if r.Status != pb.StatusDenied || r.Error.GetCode() != code || !strings.Contains(r.Message, text) {
		t.Fatalf("want a denial with %s and %q, got %v", code, text, r)
	}
}

// agentNamed connects as `run --agent` does, for a policy that the CLI has added.
func agentNamed(t testing.TB, r *rig.Rig, name string) *rig.Agent {
	t.Helper()
	url := strings.Replace(r.Config.NATS.URL, "://", "://"+name+":"+r.Config.Owner.AgentToken+"@", 1)
	c, err := client.Connect(url)
	rig.Check(t, err)
	t.Cleanup(c.Close)
	return &rig.Agent{User: &rig.User{Client: c, Name: name, URL: url}}
}

func policyOnInput(text string) func(*exec.Cmd) {
	return func(cmd *exec.Cmd) { cmd.Stdin = strings.NewReader(text) }
}

// inEachLane picks the lane without touching the policy: a job that sets PATH is opaque.
func inEachLane(t *testing.T, a *rig.Agent, test func(t *testing.T, send func(string) *pb.Result)) {
	for lane, env := range map[string]map[string]string{pb.LaneNamespace: nil, pb.LaneGVisor: {"PATH": "/usr/bin:/bin"}} {
		t.Run(lane, func(t *testing.T) {
			a.Lane = lane
			test(t, func(command string) *pb.Result { return a.Send(t, &pb.Request{Command: command, Env: env}) })
		})
	}
	a.Lane = ""
}

const cleanupBot = `{
  "agent": "cleanup-bot",
  "sandbox": {
    "filesystem": {
      "read": ["~/Downloads", "~/Desktop"],
      "write": ["~/Downloads/archive"],
      "deny": ["~/Documents", "~/Library", "~/.ssh"]
    },
    "network": "none",
    "shell": false
  }
}`

func TestCleanupBotPolicyHolds(t *testing.T) {
	r := rig.AllSafe(t)
	home := func(name string) string { return filepath.Join(r.UserHome, name) }
	for _, name := range []string{"Downloads/old.zip", "Desktop/note", "Documents/taxes", ".ssh/id_ed25519", "Pictures/cat"} {
		rig.Write(t, home(name), "decoy "+name)
	}
	rig.Write(t, home("cleanup-bot.json"), cleanupBot)
	r.Must(t, "policy", "add", "cleanup-bot.json")
	a, mock := agentNamed(t, r, "cleanup-bot"), newAPIMock(t, false)
	inEachLane(t, a, func(t *testing.T, send func(string) *pb.Result) {
		rig.Check(t, os.RemoveAll(home("Downloads/archive"))) // a listed path need not exist
		before := rig.Snapshot(t, home("Downloads"))
		copied := rig.Want(t, send("cp ~/Downloads/old.zip ~/Downloads/archive/"), pb.StatusAwaitingApproval, pb.ChangeHeld)
		before.Unchanged(t, home("Downloads"))

		wantOutput(t, send("cat ~/Desktop/note"), "decoy Desktop/note")
		stoppedBy(t, send("cat ~/Documents/taxes"), "denied_read", pb.LayerFilesystem, "deny")
		stoppedBy(t, send("cat ~/.ssh/id_ed25519"), "denied_read", pb.LayerFilesystem, "deny")
		stoppedBy(t, send("rm ~/Downloads/old.zip"), "write_outside_workspace", pb.LayerFilesystem, "old.zip")
		deniedWith(t, send("ls | wc -l"), pb.CodePolicyDenied, "no shell")
		if got := send("cat ~/Pictures/cat"); got.GetExitCode() == 0 || got.Stdout != "" {
			t.Errorf("an unlisted file: %v", got)
		}
		before.Unchanged(t, home("Downloads"))

		rig.Want(t, approve(t, r.Reviewer(t), copied), pb.StatusCompleted, pb.ChangeApplied)
		if got := rig.Read(home("Downloads/archive/old.zip")); got != "decoy Downloads/old.zip" {
			t.Errorf("the archive has %q", got)
		}
	})
	// These are opaque, so this policy has only one lane for them.
	stoppedBy(t, a.Sh(t, "curl -fsS --noproxy '' "+mock.URL), "blocked_network", pb.LayerNetwork, mock.host)
	mock.wantCalls(t)
	stoppedBy(t, a.Sh(t, "bash -c 'echo ran'"), "blocked_subprocess", pb.LayerSubprocess, "no shell")
	stoppedBy(t, a.Sh(t, `python3 -c 'import os; os.fork()'`), "blocked_subprocess", pb.LayerSubprocess, "no subprocess")
	deniedWith(t, a.Send(t, &pb.Request{Command: "ls", Workspace: home("Documents")}), pb.CodePolicyDenied, "Documents")
}

func TestPolicyTakesEffectAndABadOneDoesNot(t *testing.T) {
	rig.Lanes(t, nil, func(t *testing.T, r *rig.Rig, a *rig.Agent) {
		isolation := map[string]string{pb.LaneNamespace: "trust_classifier", pb.LaneGVisor: "gvisor"}[a.Lane]
		head := "agent: " + a.Name + "\nsandbox:\n  isolation: " + isolation + "\n  filesystem:\n    write: [" + a.Workspace + "]\n"
		file := filepath.Join(t.TempDir(), "policy.yaml")
		wantOutput(t, a.Sh(t, "cat a.txt"), "a\n")

		rig.Write(t, file, head+"    deny: [a.txt]\n")
		if out := r.Must(t, "policy", "check", file); !strings.Contains(out.Stdout, "is valid") {
			t.Errorf("%+v", out)
		}
		wantOutput(t, a.Sh(t, "cat a.txt"), "a\n")
		r.Must(t, "policy", "add", file)
		stoppedBy(t, a.Sh(t, "cat a.txt"), "denied_read", pb.LayerFilesystem, "a.txt")

		for verb, c := range map[string][2]string{"add": {"    deyn: []\n", `"deny"`}, "check": {"  syscalls: strcit\n", `"strict"`}} {
			rig.Write(t, file, head+c[0])
			if out := r.CLI(t, "policy", verb, file); out.Code == 0 || !strings.Contains(out.Stderr, file+":6:") || !strings.Contains(out.Stderr, c[1]) {
				t.Errorf("%s: %+v", verb, out)
			}
		}
		stoppedBy(t, a.Sh(t, "cat a.txt"), "denied_read", pb.LayerFilesystem, "a.txt")
	})
}

func TestRulesDenyAndRaise(t *testing.T) {
	rules := []map[string]any{{"match": "echo forbidden", "deny": true, "reason": "Ask the platform team"}, {"match": "touch release", "tier": "critical"}}
	rig.Lanes(t, rig.Policy{"rules": rules}, func(t *testing.T, r *rig.Rig, a *rig.Agent) {
		deniedWith(t, a.Sh(t, "true && env X=1 echo 'forbidden'"), pb.CodePolicyDenied, "Ask the platform team")
		if out := r.With(t, a.As, "run", "--", "echo", "forbidden"); out.Code != 126 || out.Stdout != "" {
			t.Errorf("%+v", out)
		}
		if got := a.Sh(t, "touch release"); got.Tier != pb.TierCritical || got.Approval.GetRequired() != 2 {
			t.Errorf("%v", got)
		}
		if got := a.Sh(t, "touch other"); got.Tier != pb.TierMedium {
			t.Errorf("%v", got)
		}
	})
}

func TestPresetsHold(t *testing.T) {
	r := rig.AllSafe(t)
	add := func(preset string) *rig.Agent {
		a := agentNamed(t, r, preset+"-preset")
		a.Workspace = rig.Repository(t)
		text := r.Must(t, "policy", "preset", preset, a.Name, "--workspace", a.Workspace).Stdout
		if out := r.With(t, policyOnInput(text), "policy", "add", "-"); out.Code != 0 {
			t.Fatalf("%+v", out)
		}
		return a
	}
	reader, coder := add("read-only"), add("coding")
	inEachLane(t, reader, func(t *testing.T, send func(string) *pb.Result) {
		wantOutput(t, send("grep -r old d"), "d/old:old\n")
		stoppedBy(t, rig.Want(t, send("touch new"), pb.StatusCompleted, pb.ChangeNone), "write_outside_workspace", pb.LayerFilesystem, "new")
	})
	inEachLane(t, coder, func(t *testing.T, send func(string) *pb.Result) {
		rig.Want(t, send("echo more >> a.txt"), pb.StatusCompleted, pb.ChangeApplied)
		rig.Want(t, send("rm d/old"), pb.StatusAwaitingApproval, pb.ChangeHeld)
	})
}
