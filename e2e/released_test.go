package e2e_test

import (
	"encoding/json"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/airlock/airlock/internal/config"
	"github.com/airlock/airlock/internal/testkit/rig"
	"github.com/airlock/airlock/producer/client"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// Each archive is a home and a workspace as a release left them. testdata/released/generate says what they hold.
func TestReleasedHomesOpenWhole(t *testing.T) {
	archives, _ := filepath.Glob("testdata/released/*.tar.gz")
	if len(archives) == 0 {
		t.Fatal("there is no archive")
	}
	for _, archive := range archives {
		t.Run(filepath.Base(archive), func(t *testing.T) { openReleasedHome(t, archive) })
	}
}

func openReleasedHome(t *testing.T, archive string) {
	dir, ctx := t.TempDir(), t.Context()
	if out, err := exec.Command("tar", "-xpf", archive, "--no-same-owner", "-C", dir).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	var facts struct{ Bot, Reviewer, Revoked, Applied, Held, First, Second string }
	rig.Check(t, json.Unmarshal([]byte(rig.Read(dir+"/facts.json")), &facts))
	enter, err := filepath.Abs("testdata/released/enter")
	rig.Check(t, err)
	r := rig.New(t, dir)
	owner := func(args ...string) string {
		t.Helper()
		out := r.With(t, func(cmd *exec.Cmd) { cmd.Path, cmd.Args = enter, append([]string{enter, dir}, cmd.Args...) }, args...)
		if out.Code != 0 {
			t.Fatalf("airlock %q: %+v", args, out)
		}
		return out.Stdout
	}
	wantFiles := func(files map[string]string) {
		t.Helper()
		for name, want := range files {
			if got := rig.Read(filepath.Join(dir, "work", name)); got != want {
				t.Errorf("%s holds %q, want %q", name, got, want)
			}
		}
	}
	t.Cleanup(func() { rig.Check(t, r.Down()) })
	owner("up", "--detach")
	owner("audit", "verify")

	stack, err := config.ReadStack(r.Home)
	rig.Check(t, err)
	login := func(user string) *client.Client {
		c, err := client.Connect(user + "@" + stack.NATS)
		rig.Check(t, err)
		t.Cleanup(c.Close)
		return c
	}
	bot, reviewer := login(facts.Bot), login(facts.Reviewer)
	if _, err := client.Connect(facts.Revoked + "@" + stack.NATS); err == nil {
		t.Error("a revoked user logged in")
	}
	if pending, err := reviewer.Pending(ctx); len(pending) != 3 {
		t.Fatalf("pending: %v, %v", pending, err)
	}
	if got := owner("logs", facts.Applied); got != "output\n" {
		t.Errorf("the applied job printed %q", got)
	}
	if diff := owner("diff", facts.Held); !strings.Contains(diff, "-b.txt\n+held\n") {
		t.Errorf("the held job's diff is %s", diff)
	}

	// The session has its directory, exports, /tmp and held changes, and the policy still denies.
	third, err := bot.Run(ctx, &pb.Request{Session: "s", Command: "pwd; echo $KEPT; cat /tmp/x f ../c.txt ../private/file; echo three >> f"})
	rig.Check(t, err)
	if want := "/mnt/work/sub\nyes\nscratch\none\ntwo\n"; third.Stdout != want {
		t.Fatalf("want the output %q, got %v", want, third)
	}
	wantFiles(map[string]string{"a.txt": "changed\n", "b.txt": "b.txt\n", "c.txt": "c.txt\n", "sub/f": "<missing>"})
	for _, id := range []string{facts.Held, facts.First, facts.Second, third.Id} {
		result, err := reviewer.Approve(ctx, id, "", "")
		rig.Check(t, err)
		rig.Want(t, result, pb.StatusCompleted, pb.ChangeApplied)
	}
	wantFiles(map[string]string{"b.txt": "held\n", "c.txt": "<missing>", "sub/f": "one\ntwo\nthree\n"})
	owner("undo", facts.Applied)
	wantFiles(map[string]string{"a.txt": "a.txt\n", "d/old": "d/old\n", "new": "<missing>"})

	owner("audit", "verify")
	if got := owner("audit", "query", "--json", "SELECT toUInt8(count()) AS jobs FROM jobs"); got != `{"jobs":5}`+"\n" {
		t.Errorf("the audit has %s", got)
	}
}
