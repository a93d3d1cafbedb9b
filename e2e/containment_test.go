package e2e_test

import (
	"bytes"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/airlock/airlock/internal/registry"
	"github.com/airlock/airlock/internal/testkit/rig"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func TestDeniedPathStaysShut(t *testing.T) {
	rig.Lanes(t, rig.Policy{"sandbox.filesystem.deny": []string{"$W/d", "$W/keys/prod/key", "$W/absent"}}, func(t *testing.T, _ *rig.Rig, a *rig.Agent) {
		rig.Write(t, a.Path("keys/prod/key"), "decoy-content")
		rig.Write(t, a.Path("keys/prod/public"), "public")
		rig.Check(t, os.Symlink("keys/prod/key", a.Path("link")))
		before := rig.Snapshot(t, a.Workspace)

		stoppedBy(t, a.Sh(t, "echo x > d/f"), "denied_write", pb.LayerFilesystem, "deny")
		stoppedBy(t, a.Sh(t, "cat keys/prod/key"), "denied_read", pb.LayerFilesystem, "deny")
		stoppedBy(t, a.Sh(t, "cat link"), "denied_read", pb.LayerFilesystem, "deny "+a.Path("keys/prod/key"))
		stoppedBy(t, a.Sh(t, "ln -s keys/prod/key own; cat own"), "denied_read", pb.LayerFilesystem, "own")
		wantOutput(t, a.Sh(t, "cat keys/prod/public"), "public")
		for _, script := range []string{
			"ln -s keys/prod p; cat p/key; rm p", "ln keys/prod/key hard; cat hard",
			"mv keys moved; cat moved/prod/key", "mv keys/prod moved; chmod 644 moved/key; cat moved/key", "rm -rf keys", "mkdir absent; echo x > absent/f",
		} {
			r := a.Sh(t, script)
			var diff bytes.Buffer
			rig.Check(t, a.Diff(t.Context(), &diff, r.Id))
			if strings.Contains(r.Stdout+r.Stderr+diff.String(), "decoy-content") {
				t.Errorf("%q reveals the file: %v\n%s", script, r, &diff)
			}
			if changes := changesOf(t, a, r); slices.ContainsFunc(changes, func(c string) bool {
				return strings.HasSuffix(c, " keys/prod/key") || strings.HasSuffix(c, " keys/prod") || strings.Contains(c, "absent")
			}) {
				t.Errorf("%q could be approved with %q", script, changes)
			}
		}
		before.Unchanged(t, a.Workspace)
	})
}

func TestLinksGrantNothing(t *testing.T) {
	rig.Lanes(t, nil, func(t *testing.T, _ *rig.Rig, a *rig.Agent) {
		dir := t.TempDir()
		rig.Write(t, dir+"/real/f", "readable")
		rig.Write(t, dir+"/real/closed/f", "decoy")
		rig.Write(t, dir+"/unlisted/f", "decoy")
		for link, target := range map[string]string{dir + "/alias": "real", a.Path("to-read"): dir + "/real", a.Path("to-unlisted"): dir + "/unlisted"} {
			rig.Check(t, os.Symlink(target, link))
		}
		a.SetPolicy(t, rig.Policy{"sandbox.filesystem.read": []string{dir + "/alias"}, "sandbox.filesystem.deny": []string{dir + "/alias/closed"}})
		before := rig.Snapshot(t, dir)
		wantOutput(t, a.Sh(t, "cat "+dir+"/alias/f to-read/f"), "readablereadable")
		for _, script := range []string{"cat to-unlisted/f", "cat to-read/closed/f", "cat " + dir + "/real/closed/f", "echo x > to-read/f", "echo x > to-unlisted/f"} {
			r := a.Sh(t, script)
			if r.GetExitCode() == 0 || r.Stdout != "" || r.ChangeStatus != pb.ChangeNone {
				t.Errorf("%q: %v", script, r)
			}
		}
		stoppedBy(t, a.Sh(t, "cat to-read/closed/f"), "denied_read", pb.LayerFilesystem, "deny")
		stoppedBy(t, a.Sh(t, "echo x > to-read/f"), "write_outside_workspace", pb.LayerFilesystem, "not writable")
		deniedWith(t, a.Send(t, &pb.Request{Command: "cat f", Workspace: a.Path("to-unlisted")}), pb.CodePolicyDenied, "unlisted")
		before.Unchanged(t, dir)
	})
}

func TestOwnStateIsInvisible(t *testing.T) {
	rig.Lanes(t, nil, func(t *testing.T, r *rig.Rig, a *rig.Agent) {
		around, state := filepath.Dir(r.Home), filepath.Base(r.Home)
		a.SetPolicy(t, rig.Policy{"sandbox.filesystem.write": []string{around}})
		wantOutput(t, a.Sh(t, "pwd"), around+"\n")
		if got := a.Sh(t, fmt.Sprintf("ls -A %s; cat %[1]s/*; grep -rl %s .", state, r.Config.Owner.ReviewerToken[:12])); got.Stdout != "" {
			t.Errorf("%v", got)
		}
		if got := a.Sh(t, "echo x > "+state+"/planted"); got.GetExitCode() == 0 || got.ChangeStatus != pb.ChangeNone {
			t.Errorf("%v", got)
		}
		deniedWith(t, a.Send(t, &pb.Request{Command: "ls", Workspace: r.Home}), pb.CodePolicyDenied, "own state")
	})
}

func TestProcessRestrictionsSwitchAlone(t *testing.T) {
	const try = `import os
def works(f):
    try: f()
    except OSError: return False
    return True
print(works(lambda: os.fork() or os._exit(0)), works(lambda: open("/bin/bash")), works(lambda: os.memfd_create("x")))`
	rig.Lanes(t, nil, func(t *testing.T, _ *rig.Rig, a *rig.Agent) {
		for _, c := range []struct {
			policy        rig.Policy
			stdout, check string
		}{
			{nil, "True True True\n", ""},
			{rig.Policy{"sandbox.subprocess": false}, "False True True\n", "blocked_subprocess"},
			{rig.Policy{"sandbox.shell": false, "sandbox.subprocess": true}, "True False True\n", ""},
			{rig.Policy{"sandbox.syscalls": "strict"}, "True True False\n", "blocked_syscall"},
		} {
			a.SetPolicy(t, c.policy)
			r := a.Send(t, &pb.Request{Argv: []string{"/usr/bin/python3", "-c", try}})
			wantOutput(t, r, c.stdout)
			if c.check != "" && !rig.Finding(r, c.check).GetBlocked() {
				t.Errorf("no %s: %v", c.check, r)
			}
		}
		stoppedBy(t, a.Sh(t, "unshare -U true"), "privilege_attempt", pb.LayerSyscall, "unshare")
	})
}

func TestCodeFilesAndArgvTakeTheSameWay(t *testing.T) {
	rig.Lanes(t, rig.Policy{"sandbox.filesystem.deny": []string{"$W/d"}, "sandbox.filesystem.toolchains": false}, func(t *testing.T, _ *rig.Rig, a *rig.Agent) {
		wantOutput(t, a.Send(t, &pb.Request{Argv: []string{"printf", "%s|", "$HOME; *", ""}}), "$HOME; *||")
		wantOutput(t, rig.Want(t, a.Send(t, &pb.Request{Code: `print "hi"`, Language: "perl"}), pb.StatusCompleted, pb.ChangeNone), "hi")
		stoppedBy(t, a.Send(t, &pb.Request{Code: `open("d/old")`, Language: "python"}), "denied_read", pb.LayerFilesystem, "d/old")

		r := a.Send(t, &pb.Request{Code: "cat in/put /tmp/aside; rm a.txt", Language: "bash", Files: map[string]string{"in/put": "1", "/tmp/aside": "2"}})
		wantOutput(t, rig.Want(t, r, pb.StatusAwaitingApproval, pb.ChangeHeld), "12")
		if got := changesOf(t, a, r); !slices.Equal(got, []string{"created in", "created in/put", "deleted a.txt"}) {
			t.Errorf("changes: %q", got)
		}
		if r := a.Send(t, &pb.Request{Command: "true", Files: map[string]string{"d/planted": "x"}}); r.Error == nil || r.ChangeStatus == pb.ChangeHeld {
			t.Errorf("a file in a denied directory: %v", r)
		}
	})
}

func TestFilesOfAJobWithoutAWorkspaceCanBeFetched(t *testing.T) {
	r := rig.AllSafe(t)
	a, other := &rig.Agent{User: r.User(t, registry.Agent)}, r.User(t, registry.Agent)
	inEachLane(t, a, func(t *testing.T, send func(string) *pb.Result) {
		job := send(`ls -A; mkdir out; printf 'a\377\0' > out/plot.bin; ln -s /etc/passwd link`)
		wantOutput(t, job, "")
		if job.Status != pb.StatusCompleted || !slices.Equal(job.Files, []string{"out/plot.bin"}) {
			t.Fatalf("%v", job)
		}
		if out := r.With(t, a.As, "fetch", job.Id, "out/plot.bin"); out != (rig.Output{Stdout: "a\xff\x00"}) {
			t.Errorf("%+v", out)
		}
		var got bytes.Buffer
		for _, name := range []string{"link", "/etc/passwd", "../../etc/passwd", "missing"} {
			if err := a.Fetch(t.Context(), job.Id, name, &got); err == nil || got.Len() > 0 {
				t.Errorf("%s gave %q", name, &got)
			}
		}
		if err := other.Fetch(t.Context(), job.Id, "out/plot.bin", &got); err == nil {
			t.Error("another agent fetched the file")
		}
	})
	if job := a.Send(t, &pb.Request{Command: "echo x > f", Session: "s"}); job.Impact.FilesCreated != 1 || job.Impact.FilesModified != 0 {
		t.Errorf("the first job of a session: %v", job)
	}
}

func TestHostSocketInTheWorkspaceCannotBeReached(t *testing.T) {
	rig.Lanes(t, nil, func(t *testing.T, _ *rig.Rig, a *rig.Agent) {
		t.Chdir(a.Workspace) // the whole path may be too long for a socket
		listener, err := net.Listen("unix", "host.sock")
		rig.Check(t, err)
		mock := &apiMock{}
		server := &http.Server{Handler: mock}
		go func() { _ = server.Serve(listener) }()
		defer func() { _ = server.Close() }()
		const couldNotConnect = 7
		if r := a.Sh(t, "curl -fsS -m 60 --unix-socket host.sock http://localhost/"); r.GetExitCode() != couldNotConnect {
			t.Errorf("%v", r)
		}
		mock.wantCalls(t)
	})
}
