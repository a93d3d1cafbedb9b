package e2e_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/testkit/rig"
	"github.com/airlock/airlock/producer/client"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// workIn runs a script that must succeed, and returns what it printed.
func workIn(t *testing.T, a *rig.Agent, session, script string) string {
	t.Helper()
	r := rig.Want(t, a.Send(t, &pb.Request{Session: session, Command: script}), pb.StatusCompleted, pb.ChangeNone)
	if r.GetExitCode() != 0 {
		t.Fatal(r)
	}
	return r.Stdout
}

func wantRefusal(t *testing.T, err error, code string) {
	t.Helper()
	if protocol.AsRefusal(err).GetCode() != code {
		t.Fatalf("want %s, got %v", code, err)
	}
}

func noise(size int) string {
	data := make([]byte, size)
	_, _ = rand.Read(data)
	return string(data)
}

func TestPushWorkAndPull(t *testing.T) {
	rig.Lanes(t, nil, func(t *testing.T, _ *rig.Rig, a *rig.Agent) {
		dir, ws, o := rig.Repository(t), a.Client.Workspace("s"), client.TransferOptions{StateDir: t.TempDir()}
		at := func(name string) string { return filepath.Join(dir, name) }
		rig.Write(t, at("big"), noise(2*protocol.MaxData+1))
		rig.Write(t, at("caf\xe9 \\x41\n"), "")
		rig.Write(t, at(".envrc"), "")
		rig.Check(t, errors.Join(os.Chmod(at("big"), 0o750), os.Symlink("/etc", at("out")), os.Mkdir(at("empty"), 0o700), syscall.Mkfifo(at("pipe"), 0o600)))
		host := rig.Snapshot(t, a.Workspace)
		pushed, err := ws.Push(t.Context(), dir, o)
		rig.Check(t, err)
		if !slices.Equal(pushed.Skipped, []string{"pipe"}) {
			t.Fatal(pushed)
		}
		rig.Check(t, os.Remove(at("pipe")))
		copied := filepath.Join(t.TempDir(), "new")
		_, err = ws.Pull(t.Context(), copied, o)
		rig.Check(t, err)
		rig.Snapshot(t, dir).Unchanged(t, copied)

		// The policy has a workspace on the host, which the session neither uses nor sees.
		got := workIn(t, a, "s", "pwd; ls "+a.Workspace+" 2>/dev/null; echo b >> a.txt; rm -r d out; chmod 700 big; mkdir out; echo x > out/passwd; ln -s a.txt d")
		host.Unchanged(t, a.Workspace)
		if got != "/sandbox/work\n" {
			t.Fatal(got)
		}
		rig.Write(t, at("a.txt"), "A\n")
		before := rig.Snapshot(t, dir)
		_, err = ws.Pull(t.Context(), dir, o)
		wantRefusal(t, err, pb.CodeConflict)
		before.Unchanged(t, dir)
		_, err = ws.Push(t.Context(), dir, o)
		wantRefusal(t, err, pb.CodeConflict)

		rig.Write(t, at("a.txt"), "a\n")
		rig.Write(t, at("mine"), "mine\n")
		pulled, err := ws.Pull(t.Context(), dir, o)
		rig.Check(t, err)
		if i := pulled.Impact; pulled.Bytes != 6 || i.FilesModified != 2 || i.FilesDeleted != 2 || i.FilesCreated != 2 || rig.Read(at("d"))+rig.Read(at("out/passwd")) != "a\nb\nx\n" {
			t.Fatal(pulled)
		}
		rig.Check(t, errors.Join(os.RemoveAll(at("out")), os.Chmod(at("big"), 0o600)))
		pushed, err = ws.Push(t.Context(), dir, o)
		rig.Check(t, err)
		if got := workIn(t, a, "s", "cat mine; stat -c %a big; ls -d out 2>/dev/null; true"); pushed.Bytes != 5 || got != "mine\n600\n" {
			t.Fatal(pushed, got)
		}

		// What is renamed is not sent again.
		big := rig.Read(at("big"))
		rig.Check(t, errors.Join(os.Mkdir(at("to"), 0o750), os.Rename(at("big"), at("to/big"))))
		pushed, err = ws.Push(t.Context(), dir, o)
		rig.Check(t, err)
		if pushed.Bytes != 0 || workIn(t, a, "s", "stat -c %a to to/big; test ! -e big && mv to/big back") != "750\n600\n" {
			t.Fatal(pushed)
		}
		if pulled, err = ws.Pull(t.Context(), dir, o); err != nil || pulled.Bytes != 0 || pulled.Impact.FilesDeleted != 1 || rig.Read(at("back")) != big {
			t.Fatal(pulled, err)
		}

		rig.Want(t, a.Send(t, &pb.Request{Session: "s", Workspace: a.Workspace, Command: "true"}), pb.StatusCompleted, pb.ChangeNone)
		_, err = ws.Push(t.Context(), dir, o)
		wantRefusal(t, err, pb.CodeBadWorkspace)

		// A workspace that is made anew must not read as one in which all was deleted.
		rig.Check(t, ws.Drop(t.Context()))
		_, err = ws.Pull(t.Context(), dir, o)
		wantRefusal(t, err, pb.CodeNotFound)
		_, err = ws.Open(t.Context(), "")
		rig.Check(t, err)
		if pulled, err = ws.Pull(t.Context(), dir, o); err != nil || len(pulled.Changes) > 0 || workIn(t, a, "s", "ls -A") != "" {
			t.Fatal(pulled, err)
		}
	})
}

func TestAPushedProject(t *testing.T) {
	a := rig.Shared(t).Agent(t, "", rig.Policy{"sandbox.filesystem.deny": []string{"private"}})
	dir, ws, o := rig.Repository(t), a.Client.Workspace("s"), client.TransferOptions{StateDir: t.TempDir()}
	const secret = "q8Zr4vT1mW7xKp2LnB5c"
	for name, content := range map[string]string{".env": "API_KEY=" + secret + "\n", "private/x": "", "cache/x": "", "z.o": ""} {
		rig.Write(t, filepath.Join(dir, name), content)
	}
	rig.Check(t, os.Chtimes(dir+"/z.o", time.Time{}, time.Unix(1e9, 0)))
	first := o
	first.Exclude = []string{"cache"}
	if pushed, err := ws.Push(t.Context(), dir, first); err != nil || !slices.Equal(pushed.Denied, []string{"private"}) {
		t.Fatal(pushed, err)
	}
	_, err := ws.Write(t.Context(), "private/x", strings.NewReader(""))
	wantRefusal(t, err, pb.CodePolicyDenied)
	got := workIn(t, a, "s", "ls; stat -c %Y z.o; cat .env; git status > /dev/null; echo job > a.txt; echo job > d/old; mkdir cache; touch cache/y")
	if masked := strings.Repeat("*", len(secret)); got != "a.txt\nd\nz.o\n1000000000\nAPI_KEY="+masked+"\n" {
		t.Fatal(got)
	} else if r := a.Send(t, &pb.Request{Session: "s", Command: "echo 'API_KEY=" + masked + "' > .env"}); r.Status != pb.StatusDenied {
		t.Fatal(r)
	}

	// Both sides have rewritten git's index, which is no conflict. Force loses only what is one.
	rig.Write(t, dir+"/a.txt", "mine\n")
	rig.Git(t, dir, "add", "a.txt")
	if pushed, _ := ws.Push(t.Context(), dir, o); !slices.Equal(pushed.Conflicts, []string{"a.txt"}) {
		t.Fatal(pushed)
	}
	_, err = ws.Push(t.Context(), dir, client.TransferOptions{StateDir: o.StateDir, Force: true})
	rig.Check(t, err)
	workIn(t, a, "s", "git status")
	if pulled, err := ws.Pull(t.Context(), dir, o); err != nil || len(pulled.Changes) != 1 || rig.Read(dir+"/d/old") != "job\n" {
		t.Fatal(pulled, err)
	}

	// A session that works on the host does not become one with a workspace of its own by being looked at.
	r, err := a.Run(t.Context(), &pb.Request{Session: "host", Background: true, Wait: "0s", Command: "echo up; sleep 600"})
	rig.Check(t, err)
	rig.Eventually(t, "it runs", func() bool {
		var out strings.Builder
		return a.Logs(t.Context(), r.Id, "stdout", &out) == nil && out.Len() > 0
	})
	wantRefusal(t, a.Client.Workspace("host").Drop(t.Context()), pb.CodeBadWorkspace)
	_, err = a.Cancel(t.Context(), r.Id)
	rig.Check(t, err)
}

func TestFileCallsAndRunningJobsSeeEachOther(t *testing.T) {
	rig.Lanes(t, nil, func(t *testing.T, _ *rig.Rig, a *rig.Agent) {
		ws := a.Client.Workspace("s")
		_, err := ws.Open(t.Context(), "/home/user")
		rig.Check(t, err)
		read := func(path string) string {
			var data strings.Builder
			if err := ws.Read(t.Context(), path, &data); err != nil {
				return protocol.AsRefusal(err).Code
			}
			return data.String()
		}
		big := noise(2 * protocol.MaxData)
		for path, content := range map[string]string{"gone": "", "/workspace/d/big": big} {
			_, err = ws.Write(t.Context(), path, strings.NewReader(content))
			rig.Check(t, err)
		}
		workIn(t, a, "s", "echo $HOME $PWD > ~/where; mv /workspace/d/big /tmp/big; ln -s /etc/passwd out")
		if read("/home/user/where") != "/home/user /home/user\n" || read("/tmp/big") != big || read("/workspace/d/big") != pb.CodeNotFound || read("out") != pb.CodeBadWorkspace {
			t.Fatal(read("where"), read("out"))
		}
		r, err := a.Run(t.Context(), &pb.Request{Session: "s", Background: true, Wait: "0s",
			Command: "ls gone > log; until [ -e go -a ! -e gone ]; do sleep 0.05; done; cat go >> log; sleep 600"})
		rig.Check(t, err)
		rig.Eventually(t, "the job's write is seen", func() bool { return read("log") == "gone\n" })
		rig.Check(t, ws.Remove(t.Context(), "gone"))
		_, err = ws.Move(t.Context(), "where", "go")
		rig.Check(t, err)
		rig.Eventually(t, "the job has seen the calls", func() bool { return read("log") == "gone\n/home/user /home/user\n" })
		rig.Check(t, ws.Drop(t.Context()))
		r, err = a.Show(t.Context(), r.Id)
		if all, listErr := a.Workspaces(t.Context()); err != nil || listErr != nil || r.Status != pb.StatusCanceled || len(all) > 0 {
			t.Fatal(r, err, all, listErr)
		}
	})
}

// byteCounter dials connections, and counts the bytes that pass in either direction.
type byteCounter struct{ atomic.Int64 }

func (b *byteCounter) Dial(network, address string) (net.Conn, error) {
	conn, err := net.Dial(network, address)
	return &counted{conn, b}, err
}

type counted struct {
	net.Conn
	bytes *byteCounter
}

func (c *counted) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.bytes.Add(int64(n))
	return n, err
}

func (c *counted) Write(p []byte) (int, error) {
	c.bytes.Add(int64(len(p)))
	return c.Conn.Write(p)
}

func TestTransfersMoveOnlyWhatIsMissing(t *testing.T) {
	a, wire := rig.Shared(t).User(t, "agent"), &byteCounter{}
	c, err := client.Connect(a.URL, nats.SetCustomDialer(wire))
	rig.Check(t, err)
	defer c.Close()
	ws, dir, o := c.Workspace("s"), t.TempDir(), client.TransferOptions{StateDir: t.TempDir()}
	for i := range 1500 {
		rig.Write(t, fmt.Sprint(dir, "/", i), "x")
	}
	const size = 8 * protocol.MaxData
	rig.Write(t, dir+"/big", noise(size))
	copied := t.TempDir()
	for i, transfer := range []func(context.Context, string, client.TransferOptions) (*client.Transfer, error){ws.Push, ws.Pull} {
		ctx, interrupt := context.WithCancel(t.Context())
		halfway := o
		halfway.Progress = func(done, total int64) {
			if done > total/2 {
				interrupt()
			}
		}
		if _, err := transfer(ctx, []string{dir, copied}[i], halfway); !errors.Is(err, context.Canceled) || rig.Read(copied+"/0") != "<missing>" {
			t.Fatal(err)
		}
		if rest, err := transfer(t.Context(), []string{dir, copied}[i], o); err != nil || rest.Bytes == 0 || rest.Bytes > size/2+protocol.MaxData {
			t.Fatal(rest, err)
		}
		interrupt()
	}
	rig.Snapshot(t, dir).Unchanged(t, copied)
	rig.Write(t, dir+"/7", "y")
	wire.Store(0)
	if pushed, err := ws.Push(t.Context(), dir, o); err != nil || pushed.Bytes != 1 || wire.Load() > 2000 {
		t.Fatalf("%d bytes on the wire: %v, %v", wire.Load(), pushed, err)
	}
}

// One stack serves the command line, a plain NATS client and the bounds, as it would a team.
func TestATeamsStack(t *testing.T) {
	r := rig.New(t, t.TempDir(), "AIRLOCK_RETENTION_AGENT_BYTES=10MiB")
	t.Cleanup(func() { rig.Check(t, r.Down()) })
	// All of 127.0.0.0/8 is loopback, so no other machine can reach this.
	r.Must(t, "up", "--detach", "--listen", "127.0.0.2")
	var user struct {
		URL    string `json:"nats_url"`
		CAFile string `json:"ca_file"`
	}
	r.Must(t, "user", "add", "mate", "--json").JSON(t, &user)
	dir, home := t.TempDir(), t.TempDir()
	as := func(url string, args ...string) rig.Output {
		return r.With(t, func(cmd *exec.Cmd) {
			cmd.Dir, cmd.Env = dir, []string{"HOME=" + home, "AIRLOCK_URL=" + url}
		}, args...)
	}
	mate := func(code int, want string, args ...string) {
		t.Helper()
		if out := as(user.URL, args...); out.Code != code || !strings.Contains(out.Stdout+out.Stderr, want) {
			t.Fatalf("airlock %q: %+v", args, out)
		}
	}
	plain, _, _ := strings.Cut(user.URL, "?")
	for _, url := range []string{plain, plain + "?ca=00", strings.Replace(plain, "tls:", "nats:", 1)} {
		if out := as(url, "workspace", "list"); out.Code == 0 || !strings.Contains(out.Stderr, "certificate") {
			t.Fatalf("%s: %+v", url, out)
		}
	}

	rig.Write(t, dir+"/old", noise(3<<20))
	mate(0, "Creates 1 file", "push", "--session", "s", "--dry-run", ".")
	mate(1, "no such workspace", "pull", "--session", "s", ".")
	mate(0, "100%", "push", "--session", "s", ".")
	mate(0, "", "run", "--session", "s", "--", "mv old new; echo x > .envrc")
	mate(1, "--trust", "pull", "--session", "s", ".")
	mate(0, `"files_deleted":1`, "pull", "--session", "s", "--exclude", ".envrc", "--dry-run", "--json", ".")
	mate(0, "deleted  old (3", "pull", "--session", "s", "--trust", ".")

	nc, err := nats.Connect(plain, nats.RootCAs(user.CAFile), nats.CustomInboxPrefix("_INBOX_mate"))
	rig.Check(t, err)
	defer nc.Close()
	var reply struct{ Files []struct{ Data []byte } }
	for _, call := range [][2]string{{"write", `{"session": "s", "files": [{"path": "hi.txt", "data": "aGkK", "mode": 420}]}`}, {"read", `{"session": "s", "path": "hi.txt"}`}} {
		msg, err := nc.Request("airlock.v1.job.mate."+call[0], []byte(call[1]), rig.Patience)
		rig.Check(t, err)
		rig.Check(t, json.Unmarshal(msg.Data, &reply))
	}
	if len(reply.Files) != 1 || !bytes.Equal(reply.Files[0].Data, []byte("hi\n")) {
		t.Fatal(reply)
	}
	if out := r.CLI(t, "pull", "--session", "s", t.TempDir()); out.Code == 0 || !strings.Contains(out.Stderr, "local has no such workspace") {
		t.Fatalf("another agent: %+v", out)
	}

	rig.Write(t, dir+"/more", noise(8<<20))
	mate(1, "retention.agent_bytes", "push", "--session", "s", ".")
	mate(126, "retention.agent_bytes", "run", "--session", "s", "--", "head -c 8M /dev/urandom > more")
	mate(0, "hi.txt\nnew\n", "run", "--session", "s", "--", "ls")
	mate(0, "", "workspace", "drop", "s")
	mate(0, "", "push", "--session", "t", "--exclude", "new", ".")

	rig.Eventually(t, "the audit has the transfers", func() bool {
		out := r.Must(t, "audit", "query", "SELECT action, detail FROM admin_events WHERE actor = 'mate'", "--json").Stdout
		return !slices.ContainsFunc([]string{`write \"old\", 3145728 bytes sha256:`, `read \"new\"`, "push_failed", "workspace_drop"}, func(want string) bool { return !strings.Contains(out, want) })
	})
	if out := r.CLI(t, "up", "--detach", "--listen", "127.0.0.3"); out.Code == 0 {
		t.Fatalf("%+v", out)
	}
}
