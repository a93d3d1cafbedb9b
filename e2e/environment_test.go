package e2e_test

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/airlock/airlock/internal/testkit/rig"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func TestOnlyHarmlessAndListedVariablesTravel(t *testing.T) {
	t.Parallel()
	r := rig.Shared(t)
	a := r.Agent(t, "", rig.Policy{"sandbox.env": []string{"APP_*"}})
	caller := func(cmd *exec.Cmd) {
		a.As(cmd)
		cmd.Env = append(cmd.Env, "TZ=Asia/Tokyo", "APP_MODE=test", "APP_TOKEN=decoy-listed-4711", "OTHER=1", "GITHUB_TOKEN=decoy-unlisted")
	}
	var result struct{ ID, Stdout, Lane string }
	r.With(t, caller, "run", "--json", "--", `echo "$TZ $APP_MODE ${#APP_TOKEN} [$OTHER$GITHUB_TOKEN]"`).JSON(t, &result)
	if want := "Asia/Tokyo test 17 []\n"; result.Stdout != want {
		t.Errorf("got %q, want %q", result.Stdout, want)
	}
	job, err := r.Node().Jobs.Get(t.Context(), result.ID)
	rig.Check(t, err)
	if strings.Contains(job.String(), "decoy-unlisted") {
		t.Errorf("an unlisted variable was sent: %v", job.Request)
	}

	// Another client may send all that it has.
	sent := a.Send(t, &pb.Request{Command: `echo "$APP_MODE [$OTHER]"`, CallerEnv: map[string]string{"APP_MODE": "test", "OTHER": "decoy-unlisted"}})
	wantOutput(t, sent, "test []\n")
	job, err = r.Node().Jobs.Get(t.Context(), sent.Id)
	rig.Check(t, err)
	if strings.Contains(job.String(), "decoy-unlisted") {
		t.Errorf("an unlisted variable was recorded: %v", job.Request)
	}
}

func TestASessionOutlastsALimit(t *testing.T) {
	t.Parallel()
	a := rig.Shared(t).Agent(t, "", rig.Policy{"limits.output": "1KiB"})
	a.Send(t, &pb.Request{Session: "s", Command: "f() { echo fn; }"})
	ended := a.Send(t, &pb.Request{Session: "s", Command: "cd d; export A=1; yes"})
	if ended.Status != pb.StatusLimitExceeded {
		t.Fatal(ended.Message)
	}
	next := a.Send(t, &pb.Request{Session: "s", Command: "ls; echo $A; f"})
	wantOutput(t, next, "old\n1\nfn\n")
	if next.Lane != pb.LaneGVisor {
		t.Errorf("a session with a function ran in %s", next.Lane)
	}
}

func TestHostsCachesAndSettingsLieBelowTheAgentsOwn(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, "CARGO_HOME=", "XDG_CONFIG_HOME=", "PIP_CONFIG_FILE=", "npm_config_userconfig=", "NPM_CONFIG_USERCONFIG=")
	for name, content := range map[string]string{
		".cargo/registry/dep": "host\n", ".cargo/credentials.toml": "token = 'decoy'\n", ".npmrc": "registry=https://r.example/\n_authToken=decoy\n",
		".config/pip/pip.conf": "[global]\nindex-url = https://me:decoy@p.example/\n",
	} {
		rig.Write(t, filepath.Join(r.UserHome, name), content)
	}
	host := rig.Snapshot(t, r.UserHome)
	r.UseAllSafeModel(t)
	for _, lane := range []string{pb.LaneNamespace, pb.LaneGVisor} {
		a := r.Agent(t, lane, rig.Policy{"sandbox.filesystem.deny": []string{"~/.npmrc"}})
		wantOutput(t, a.Sh(t, `cd; cat .cargo/registry/dep "$npm_config_userconfig" .config/pip/pip.conf; ls .cargo; test -f /etc/shells && echo etc
			echo own >>.cargo/registry/dep; mkdir .cargo/registry/new; echo new >.cargo/registry/new/f; ln .cargo/registry/new/{f,g}`),
			"host\nregistry=https://r.example/\n[global]\nindex-url = https://p.example/\nregistry\netc\n")
		wantOutput(t, a.Sh(t, "cat ~/.cargo/registry/{dep,new/g}"), "host\nown\nnew\n")
		wantOutput(t, r.Agent(t, lane, nil).Sh(t, "cat ~/.cargo/registry/*; ! grep -rs decoy ~"), "host\n")
		wantOutput(t, r.Agent(t, lane, rig.Policy{"sandbox.filesystem.toolchains": false}).Sh(t, "ls -A ~; test ! -e /etc/shells"), "")
	}
	host.Unchanged(t, r.UserHome)
}
