package e2e_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/airlock/airlock/internal/testkit/rig"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func TestARememberedApprovalCoversItsEffect(t *testing.T) {
	r := rig.Shared(t)
	a, reviewer := r.Agent(t, "", rig.Policy{"approvals.medium": "auto", "approvals.critical": "one", "sandbox.filesystem.protected": []string{"gen/key"}}), r.Reviewer(t)
	a.Probe(t)
	for _, name := range strings.Fields("1 2 3 4 5 6 key") {
		rig.Write(t, a.Path("gen/"+name), "made by a person: "+name+"\n")
	}
	in := func(session, script string) *pb.Result {
		return a.Send(t, &pb.Request{Command: script, Session: session})
	}
	stillHeld := func(job *pb.Result, tier string) { r.Must(t, "reject", held(t, job, tier).Id) }

	if out := r.Must(t, "approve", "--remember", "session", held(t, in("s", "rm gen/1"), pb.TierHigh).Id); !strings.Contains(out.Stderr, "deletions under "+a.Path("gen")+"/") {
		t.Fatalf("%+v", out)
	}
	id := listedIDs(t, r.With(t, a.As, "grants", "--json"))[0]
	if job := rig.Want(t, in("s", "find gen -name 2 -delete"), pb.StatusCompleted, pb.ChangeApplied); !strings.Contains(job.Message, id) {
		t.Errorf("%v", job)
	}
	stillHeld(in("s", "rm gen/3 a.txt"), pb.TierHigh)
	stillHeld(in("s", "mv a.txt gen/"), pb.TierHigh)
	stillHeld(in("other", "rm gen/3"), pb.TierHigh)
	critical := in("s", "rm gen/key")
	if out := r.CLI(t, "approve", "--remember", "always", critical.Id); out.Code == 0 || !strings.Contains(out.Stderr, "protected") {
		t.Errorf("%+v", out)
	}
	stillHeld(show(t, a.User, critical.Id), pb.TierCritical)

	if out := r.With(t, a.As, "grants", "revoke", id); out.Code == 0 {
		t.Errorf("as the agent: %+v", out)
	}
	r.Must(t, "grants", "revoke", id)
	r.With(t, reviewer.As, "approve", "--remember", "always", held(t, in("s", "rm gen/3"), pb.TierHigh).Id)
	rig.Want(t, a.Sh(t, "rm gen/4"), pb.StatusCompleted, pb.ChangeApplied)
	r.Must(t, "user", "revoke", reviewer.Name)
	stillHeld(a.Sh(t, "rm gen/5"), pb.TierHigh)
	query := "SELECT groupArray(action) AS a FROM (SELECT * FROM admin_events WHERE subject = '" + id + "' AND actor = 'owner' ORDER BY time)"
	rig.Eventually(t, "the audit has the grant", func() bool {
		return strings.Contains(r.Must(t, "audit", "query", "--json", query).Stdout, `["grant_add","grant_revoke"]`)
	})
}

func TestARememberedRequestPassesAtOnce(t *testing.T) {
	r, api := rig.Shared(t), newAPIMock(t, false)
	a := r.Agent(t, "", rig.Policy{"sandbox.network.allow": []string{api.host}})
	post := func(path string) *pb.Result { return a.Sh(t, "curl -fsS -d x "+api.URL+path) }
	r.Must(t, "approve", "--remember", "always", post("/a").Id)
	if twice := a.Sh(t, "curl -fsS -d x "+api.URL+"/a "+api.URL+"/a"); !strings.Contains(twice.Message, "because of grant") {
		t.Errorf("%v", twice)
	}
	if other := post("/b"); other.Status != pb.StatusAwaitingApproval {
		t.Errorf("another path: %v", other)
	}
	api.wantCalls(t, "POST /a", "POST /a", "POST /a")
}

func TestOnePersonConfirmsACriticalJob(t *testing.T) {
	r := rig.Shared(t)
	a := r.Agent(t, "", rig.Policy{"approvals.critical": "confirm", "sandbox.filesystem.protected": []string{"a.txt"}})
	review := func(answers string) {
		r.With(t, func(cmd *exec.Cmd) { cmd.Stdin = strings.NewReader(answers) }, "review", "--agent", a.Name)
	}
	job := held(t, a.Sh(t, "echo b >> a.txt"), pb.TierCritical)
	review("y\ny\n")
	if out := r.CLI(t, "approve", job.Id); !strings.Contains(out.Stderr, "approve --confirm "+job.Id) || rig.Read(a.Path("a.txt")) != "a\n" {
		t.Fatalf("%+v", out)
	}
	r.Must(t, "approve", "--confirm", job.Id)
	held(t, a.Sh(t, "echo c >> a.txt"), pb.TierCritical)
	review("y\nconfirm\n")
	if rig.Read(a.Path("a.txt")) != "a\nb\nc\n" {
		t.Fatal(rig.Read(a.Path("a.txt")))
	}
}

func TestAHeldJobReachesTheDesktop(t *testing.T) {
	bin := t.TempDir()
	shown := filepath.Join(bin, "shown")
	rig.Check(t, os.WriteFile(filepath.Join(bin, "notify-send"), []byte("#!/bin/sh\necho \"$@\" >> "+shown+"\n"), 0o755))
	r := rig.Start(t, "AIRLOCK_REVIEW_DESKTOP=", "WAYLAND_DISPLAY=none", "PATH="+bin+":"+os.Getenv("PATH"))
	a := r.Agent(t, "", nil)
	a.Sh(t, "true")
	job := held(t, a.Sh(t, "rm a.txt # <a href='https://example.invalid'>"), pb.TierHigh)
	link := "http://" + r.Config.Console.Listen + "/#/job/" + job.Id
	rig.Eventually(t, "the notification has the link", func() bool { return strings.Contains(rig.Read(shown), link) })
	if text := rig.Read(shown); !strings.Contains(text, "Deletes 2 B") || strings.Contains(text, "<a") || strings.Count(text, "://") != 1 {
		t.Error(text)
	}
}
