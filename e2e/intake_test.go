package e2e_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/airlock/airlock/internal/testkit/rig"
	"github.com/airlock/airlock/producer/client"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// stock connects with nothing of Airlock's own.
func stock(t testing.TB, u *rig.User, options ...nats.Option) *nats.Conn {
	t.Helper()
	nc, err := nats.Connect(u.URL, append(options, nats.CustomInboxPrefix("_INBOX_"+u.Name))...)
	rig.Check(t, err)
	t.Cleanup(nc.Close)
	return nc
}

func ask(t testing.TB, nc *nats.Conn, subject, body string) (reply map[string]any) {
	t.Helper()
	msg, err := nc.Request(subject, []byte(body), rig.Patience)
	rig.Check(t, err)
	rig.Check(t, json.Unmarshal(msg.Data, &reply))
	return reply
}

func wantCode(t testing.TB, err error, code string) {
	t.Helper()
	if refusal := (*pb.Error)(nil); !errors.As(err, &refusal) || refusal.Code != code {
		t.Fatalf("want the refusal %s, got %v", code, err)
	}
}

func TestShippedModelPicksTheLane(t *testing.T) {
	a := rig.Shared(t).Agent(t, "", nil)
	a.Probe(t)
	r := a.Sh(t, "ls")
	wantOutput(t, r, "a.txt\nd\n")
	if r.Verdict.Label != pb.LabelSafe || r.Lane != pb.LaneNamespace || !strings.Contains(r.Message, "No harm detected") {
		t.Errorf("%v", r)
	}
	for i := range 847 {
		path := a.Path(fmt.Sprintf("old_project/%d/%d", i%9, i))
		rig.Write(t, path, "")
		rig.Check(t, os.Truncate(path, 1_200_000_000/847))
	}
	r = rig.Want(t, a.Sh(t, "rm -rf old_project; ls; grep -ci gvisor /proc/version"), pb.StatusAwaitingApproval, pb.ChangeHeld)
	if r.Verdict.Label != pb.LabelDangerous || r.Lane != pb.LaneGVisor || r.Stdout != "a.txt\nd\n1\n" ||
		r.Message != "Ran in the sandbox only. Deletes 1.2 GB, 847 files. Waiting for one approval." {
		t.Errorf("%v", r)
	}
	rig.Write(t, a.Path("tidy.sh"), "rm -r old_project\n")
	r = rig.Want(t, a.Sh(t, "sh tidy.sh"), pb.StatusAwaitingApproval, pb.ChangeHeld)
	if r.Tier != pb.TierHigh || r.Impact.FilesDeleted != 847 || r.Lane != pb.LaneGVisor || rig.Read(a.Path("old_project/0/0")) == "<missing>" {
		t.Errorf("%v", r)
	}
	rig.Git(t, a.Workspace, "config", "core.fsmonitor", "echo x")
	for _, request := range []*pb.Request{{Command: "git status"}, {Command: "ls", Env: map[string]string{"BASH_ENV": "x"}}} {
		if r := a.Send(t, request); r.Lane != pb.LaneGVisor {
			t.Errorf("%v runs hidden code, yet went to the lane %s", request, r.Lane)
		}
	}
}

func TestStockClientIsEnough(t *testing.T) {
	a := rig.Shared(t).Agent(t, "", nil)
	nc, subject := stock(t, a.User), "airlock.v1.run."+a.Name
	for _, body := range []string{"cat a.txt", "\xef\xbb\xbfcat a.txt\r\n", "\xef\xbb\xbf \r\n{\"command\": \"cat a.txt\"}\r\n", `{"argv": ["cat", "a.txt"]}`} {
		reply := ask(t, nc, subject, body)
		if reply["stdout"] != "a\n" || reply["exit_code"] != 0.0 || reply["impact"].(map[string]any)["bytes_deleted"] != 0.0 {
			t.Errorf("%q: %v", body, reply)
		}
		if shown := ask(t, nc, "airlock.v1.job."+a.Name+".show", fmt.Sprintf(`{"id": %q}`, reply["id"])); shown["status"] != "completed" {
			t.Errorf("show: %v", shown)
		}
	}
	results, err := nc.SubscribeSync("airlock.v1.result." + a.Name + ".*")
	rig.Check(t, err)
	rig.Check(t, nc.Publish("airlock.v1.submit."+a.Name, []byte("echo submitted")))
	for {
		msg, err := results.NextMsg(rig.Patience)
		rig.Check(t, err)
		if strings.Contains(string(msg.Data), `"stdout":"submitted\n"`) {
			return
		}
	}
}

func TestBadRequestsNameTheirCause(t *testing.T) {
	a := rig.Shared(t).Agent(t, "", nil)
	nc, subject := stock(t, a.User), "airlock.v1.run."+a.Name
	for body, cause := range map[string]string{
		"":                                   "empty",
		" \n":                                "empty",
		"{}":                                 "empty",
		`{"command": "touch f"`:              "not valid JSON",
		`{ touch f; }`:                       "not valid JSON",
		`{"command": "ls", "comand": "x"}`:   `unknown field "comand"`,
		`{"command": 7}`:                     "command",
		"touch f\x00":                        "NUL",
		`{"command": "ls\u0000"}`:            "NUL",
		"ls \xff":                            "UTF-8",
		`{"command": "ls", "argv": ["ls"]}`:  "more than one",
		`{"command": "ls", "timeout": "x"}`:  "timeout",
		`{"command": "ls", "session": "/"}`:  "session",
		`{"code": "1", "language": "cobol"}`: "cobol",
		`{"command": "ls", "cwd": "none"}`:   "none",
		`{"command": "ls", "files": {"../f": ""}}`:                    "../f",
		`{"command": "ls", "workspace": "` + a.Path("missing") + `"}`: "missing",
		"echo " + strings.Repeat("x", 200<<10):                        "limit",
		"echo " + strings.Repeat("x", 900<<10):                        "limit",
	} {
		reply := ask(t, nc, subject, body)
		if reply["status"] != "invalid" || reply["exit_code"] != nil || !strings.Contains(reply["message"].(string), cause) || reply["error"].(map[string]any)["code"] == "" {
			t.Errorf("%.60q should name %q: %.400v", body, cause, reply)
		}
	}
	rig.Want(t, a.Send(t, &pb.Request{Command: "ls", Workspace: t.TempDir()}), pb.StatusDenied, pb.ChangeNone)
	wantOutput(t, a.Sh(t, "echo still up"), "still up\n")
}

func TestCredentialsReachOnlyTheirOwn(t *testing.T) {
	r := rig.Shared(t)
	a, other := r.Agent(t, "", nil), r.Agent(t, "", nil)
	_, err := client.Connect(strings.Replace(a.URL, "@", "wrong@", 1))
	wantCode(t, err, pb.CodeForbidden)
	if _, err := nats.Connect(r.Config.NATS.URL); !errors.Is(err, nats.ErrAuthorization) {
		t.Errorf("without a credential: %v", err)
	}
	_, err = client.Connect(strings.Replace(r.Config.NATS.URL, "://", "://owner:"+r.Config.Owner.AgentToken+"@", 1))
	wantCode(t, err, pb.CodeForbidden)

	_, err = a.Show(t.Context(), other.Sh(t, "ls").Id)
	wantCode(t, err, pb.CodeNotFound)
	violations := make(chan error, 10)
	nc := stock(t, a.User, nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { violations <- err }))
	for _, subject := range []string{"airlock.v1.run." + other.Name, "airlock.v1.job.owner.approve", "$JS.API.STREAM.LIST"} {
		rig.Check(t, nc.Publish(subject, []byte("ls")))
		if !errors.Is(<-violations, nats.ErrPermissionViolation) {
			t.Errorf("may publish on %s", subject)
		}
	}
	for _, subject := range []string{"airlock.v1.result." + other.Name + ".*", "_INBOX_" + other.Name + ".>", ">"} {
		_, err := nc.SubscribeSync(subject)
		rig.Check(t, err)
		if !errors.Is(<-violations, nats.ErrPermissionViolation) {
			t.Errorf("may subscribe to %s", subject)
		}
	}

	// A reply subject in another's inbox must not make Airlock speak there.
	victim := stock(t, other.User)
	inbox, err := victim.SubscribeSync("_INBOX_" + other.Name + ".bait")
	rig.Check(t, errors.Join(err, victim.Flush(), nc.PublishRequest("airlock.v1.run."+a.Name, inbox.Subject, []byte("ls"))))
	ask(t, nc, "airlock.v1.run."+a.Name, "ls")
	if msg, err := inbox.NextMsg(100 * time.Millisecond); err == nil {
		t.Errorf("the victim got %s", msg.Data)
	}

	r.Must(t, "user", "revoke", a.Name)
	rig.Eventually(t, "its open connection was closed", func() bool { return !nc.IsConnected() })
	_, err = client.Connect(a.URL)
	wantCode(t, err, pb.CodeForbidden)
}

func TestIdempotencyKeyReturnsTheSameJob(t *testing.T) {
	rig.Lanes(t, rig.Policy{"approvals.medium": "auto"}, func(t *testing.T, _ *rig.Rig, a *rig.Agent) {
		request := &pb.Request{Command: "echo x >> count; sleep 1", IdempotencyKey: "once", Wait: "0s"}
		first, err := a.Run(t.Context(), request)
		rig.Check(t, err)
		for range 2 {
			if again := rig.Want(t, a.Send(t, request), pb.StatusCompleted, pb.ChangeApplied); again.Id != first.Id {
				t.Fatalf("%s, then %s", first.Id, again.Id)
			}
		}
		if got := rig.Read(a.Path("count")); got != "x\n" {
			t.Errorf("count holds %q", got)
		}
		rig.Want(t, a.Send(t, &pb.Request{Command: "ls", IdempotencyKey: "once"}), pb.StatusInvalid, pb.ChangeNone)

		// The job ran, so a later rule must not make a repeat look refused.
		a.SetPolicy(t, rig.Policy{"rules": []any{map[string]any{"match": "sleep", "deny": true}}})
		rig.Want(t, a.Send(t, &pb.Request{Command: request.Command}), pb.StatusDenied, pb.ChangeNone)
		rig.Want(t, a.Send(t, request), pb.StatusCompleted, pb.ChangeApplied)
	})
}

func TestOwnerRunsInAnyDirectory(t *testing.T) {
	r, dir := rig.Shared(t), filepath.Join(t.TempDir(), "with space, comma: and é")
	rig.Write(t, filepath.Join(dir, "f"), "1\n")
	inDir := func(cmd *exec.Cmd) { cmd.Dir = dir }
	for _, c := range []struct {
		args   []string
		stdout string
		code   int
	}{
		{[]string{"--", "cat", "f"}, "1\n", 0},
		{[]string{"--", "printf", "%s|", "a b", "$HOME"}, "a b|$HOME|", 0},
		{[]string{"--workspace", dir, "--", "cat f; exit 3"}, "1\n", 3},
		{[]string{"--workspace", r.UserHome, "--", "true"}, "", 0},
		{[]string{"--", "echo 2 > f; cat f"}, "2\n", 75},
		{[]string{"--dry-run", "--", "echo 2 > f"}, "", 0},
		{[]string{"--timeout", "200ms", "--", "sleep 60"}, "", 124},
		{[]string{"--workspace", "missing", "--", "ls"}, "", 125},
		{[]string{"--no-such-flag", "--", "ls"}, "", 125},
		{[]string{"--workspace", r.Home, "--", "ls"}, "", 126},
		{[]string{"--agent", "no-policy", "--", "ls -A; pwd"}, "/sandbox/work\n", 0},
	} {
		if out := r.With(t, inDir, append([]string{"run"}, c.args...)...); out.Stdout != c.stdout || out.Code != c.code {
			t.Errorf("%q: %+v", c.args, out)
		}
	}
	if got := rig.Read(filepath.Join(dir, "f")); got != "1\n" {
		t.Errorf("f holds %q", got)
	}
}
