package e2e_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"

	"github.com/airlock/airlock/internal/testkit/rig"
	"github.com/airlock/airlock/producer/client"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// display collects a job's output as it comes.
type display struct {
	t    *testing.T
	mu   sync.Mutex
	all  []byte
	seen int
}

func (d *display) Write(p []byte) (int, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.all = append(d.all, p...)
	return len(p), nil
}

func (d *display) String() string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return string(d.all)
}

// shows waits for a pattern after the last one, and returns its last group.
func (d *display) shows(pattern string) string {
	d.t.Helper()
	for deadline := time.Now().Add(rig.Patience / 3); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		rest := d.String()[d.seen:]
		if at := regexp.MustCompile(pattern).FindStringSubmatchIndex(rest); at != nil {
			d.seen += at[1]
			return rest[at[len(at)-2]:at[len(at)-1]]
		}
	}
	all := d.String()
	d.t.Fatalf("want %q in what ends with %q", pattern, all[max(d.seen, len(all)-1000):])
	return ""
}

// seat is the CLI on a terminal of its own.
type seat struct {
	*display
	cmd      *exec.Cmd
	terminal *os.File
}

func sitAt(t *testing.T, r *rig.Rig, args ...string) seat {
	s := seat{display: &display{t: t}, cmd: r.Command(t.Context(), args...)}
	s.cmd.Env = append(s.cmd.Env, "TERM=xterm")
	var err error
	s.terminal, err = pty.StartWithSize(s.cmd, &pty.Winsize{Cols: 100, Rows: 30})
	rig.Check(t, err)
	t.Cleanup(func() { _, _ = s.terminal.Close(), s.cmd.Wait() })
	go func() { _, _ = io.Copy(s.display, s.terminal) }()
	return s
}

func (s seat) types(keys string) seat {
	_, err := s.terminal.WriteString(keys)
	rig.Check(s.t, err)
	return s
}

func (s seat) exits(code int) {
	s.t.Helper()
	if _ = s.cmd.Wait(); s.cmd.ProcessState.ExitCode() != code {
		s.t.Fatalf("want the exit code %d, got %v after %q", code, s.cmd.ProcessState, s.String())
	}
}

// joined sends a request, and follows its job.
func joined(t *testing.T, a *rig.Agent, q *pb.Request) (id string, out *display) {
	q.Wait, out = "0s", &display{t: t}
	r, err := a.Run(t.Context(), q)
	if err != nil || !r.Active() {
		t.Fatalf("%v, %v", r, err)
	}
	t.Cleanup(func() { _, _ = a.Cancel(context.Background(), r.Id) })
	go func() { _, _ = a.Join(t.Context(), r.Id, client.Offsets{}, out, out) }()
	return r.Id, out
}

func TestAShellInATerminal(t *testing.T) {
	r := rig.AllSafe(t)
	a := r.Agent(t, pb.LaneNamespace, unreviewed)
	a.Probe(t)
	rig.Write(t, a.Path("precious"), "by a person\n")
	s := sitAt(t, r, "run", "--tty", "--agent", a.Name, "-e", "PS1=ready> ", "--", "bash", "--norc")
	s.shows("ready> ")
	s.types("stty size; tty\r").shows(`30 100\s+/dev/pts/`)
	rig.Check(t, pty.Setsize(s.terminal, &pty.Winsize{Cols: 90, Rows: 20}))
	s.types("until [ $(tput cols) = 90 ]; do sleep .05; done; stty size\r").shows("20 90")

	// Ctrl-C passes a line that nobody reads, and Ctrl-Z outlasts a checkpoint.
	s.types("sh -c 'echo $((1+1))nd; exec sleep 600'\r").shows("2nd")
	s.types("unread\r").shows("unread")
	s.types("\x03").shows("ready> ")
	s.types("sh -c 'echo $((1+2))rd; exec sleep 600'\r").shows("3rd")
	s.types("\x1a").shows("Stopped")

	s.types("python3 -q\r").shows(">>> ")
	s.types("open('made', 'w').write('typed')\r")
	rig.Eventually(t, "a checkpoint was applied", func() bool { return rig.Read(a.Path("made")) == "typed" })
	s.types("6 * 7\r").shows(`42\s+>>> `)

	s.types("\x1dd")
	id := s.shows(`airlock attach (\w{26})`)
	s.exits(0)
	s = sitAt(t, r, "attach", id)
	s.shows(`42\s+>>> `)
	s.types("7 * 8\r").shows(`56\s+>>> `)
	rig.Check(t, s.cmd.Process.Kill())

	s = sitAt(t, r, "attach", id)
	s.shows(`56\s+>>> `)
	s.types("\x04").shows("ready> ")
	s.types("jobs; rm precious\r").shows("Stopped")
	var waiting []*pb.Result
	rig.Eventually(t, "a checkpoint was held", func() bool { waiting, _ = a.Pending(t.Context()); return len(waiting) > 0 })
	if waiting[0].Tier != pb.TierHigh || waiting[0].GetParent() != id || rig.Read(a.Path("precious")) != "by a person\n" {
		t.Fatalf("%v", waiting)
	}
	s.types("p=$(jobs -p); kill -9 $p; while [ -e /proc/$p ]; do sleep .05; done; exit\r").shows("checkpoint " + waiting[0].Id)
	s.exits(75)
	if ended := show(t, a.User, id); ended.Lane != pb.LaneGVisor || ended.Status != pb.StatusCompleted {
		t.Errorf("%v", ended)
	}
	auditPrints(t, r, "jobs; rm precious", "audit", "story", id)
}

func TestStagingAndEditingInATerminal(t *testing.T) {
	r := rig.Shared(t)
	a := r.Agent(t, "", unreviewed)
	s := sitAt(t, r, "run", "-t", "--agent", a.Name, "--", "vim a.txt && echo more >> d/old && git add -p")
	s.shows(`"a.txt"`)
	s.types("\x1a").shows(`\?1049l(?s:.*)\?1049h`) // no shell is there to wake it, so it comes back
	s.types("oédité\x1b:wq\r").shows(`Stage this hunk`)
	s.types("y\r").shows(`Stage this hunk`)
	s.types("n\r").exits(0)
	if status := rig.Git(t, a.Workspace, "status", "--short"); strings.TrimSpace(status) != "M  a.txt\n M d/old" || rig.Read(a.Path("a.txt")) != "a\nédité\n" {
		t.Errorf("%q, and a.txt has %q", status, rig.Read(a.Path("a.txt")))
	}

	s = sitAt(t, r, "run", "-t", "--agent", a.Name, "--", "read; rm d/old")
	s.types("\r").shows("AWAITING APPROVAL")
	s.types("y\r").exits(0)
	if rig.Read(a.Path("d/old")) != "<missing>" {
		t.Errorf("an approved deletion was not applied: %q", s.String())
	}

	piped := r.With(t, func(cmd *exec.Cmd) {
		cmd.Stdin = strings.NewReader("print(6 * 7)\nraise SystemExit(len(open(0).read()) + 3)\n")
	},
		"run", "--tty", "--agent", a.Name, "--", "python3", "-q")
	if piped.Code != 3 || !strings.Contains(piped.Stdout, "42") {
		t.Errorf("%+v", piped)
	}
}

func TestCancelingATerminalKeepsItsWork(t *testing.T) {
	r := rig.Shared(t)
	a := r.Agent(t, "", rig.Policy{"rules": []any{map[string]any{"match": "touch first", "tier": "high"}}})
	id, out := joined(t, a, &pb.Request{Tty: true, Argv: []string{"sh"}})
	rig.Check(t, a.Input(t.Context(), id, []byte("touch .git/index.lock first\r")))
	rig.Eventually(t, "a checkpoint was held", func() bool { waiting, _ := a.Pending(t.Context()); return len(waiting) > 0 })
	rig.Check(t, a.Input(t.Context(), id, []byte("touch second; echo $((6*7))\r")))
	out.shows("42")
	r.Must(t, "cancel", id)
	waiting, err := a.Pending(t.Context())
	if err != nil || len(waiting) != 2 || waiting[0].Tier != pb.TierHigh || waiting[0].Impact.FilesCreated != 1 || waiting[1].Impact.FilesCreated != 1 {
		t.Errorf("%v, %v", waiting, err)
	}
}

func TestTypedSecretsStayOutOfTheAudit(t *testing.T) {
	const token, fileKey, password = "ghp_" + "Zx81Kq0Lm2Np4Rs6TuZx81Kq0Lm2Np4Rs6Tu", "q7Zp2Lm9Xc4Vb8Nw1Kd6Rt3Yh5Gf0Js", "tr0ub4dor battery"
	r := rig.Shared(t)
	for name, rules := range map[string]rig.Policy{"masked": nil, "redacted": {"redact_replies": true}} {
		t.Run(name, func(t *testing.T) {
			a := r.Agent(t, "", rules)
			rig.Write(t, a.Path(".env"), "API_KEY="+fileKey+"\n")
			id, out := joined(t, a, &pb.Request{Tty: true, Command: `grep --color Lm9 .env; read -sp 'Password: '; printf '\nOr %s q' ${#REPLY}; read; read -n 4; echo`})
			out.shows("Password: $")
			typed := "[hidden input]\r"
			for _, keys := range []string{password[:3], password[3:] + "\r"} {
				rig.Check(t, a.Input(t.Context(), id, []byte(keys)))
			}
			out.shows("Or 17 q$") // which could be the start of the file's key
			for _, key := range []byte("login " + token + "\rlast") {
				typed += string(key)
				rig.Check(t, a.Input(t.Context(), id, []byte{key}))
			}
			ended := settled(t, a, id)
			story := auditPrints(t, r, "last", "audit", "story", id).Stdout
			if !strings.Contains(story, "login [REDACTED]") || !strings.Contains(story, "[hidden input]") || strings.Contains(story, token[4:12]) || strings.Contains(story, "battery") {
				t.Errorf("the audit has %s", story)
			}
			if seen := out.String() + ended.Stdout; strings.Contains(seen, fileKey[:6]) || rules != nil && strings.Contains(ended.Stdout, token) {
				t.Errorf("the output has %q", seen)
			}
			var exact bytes.Buffer
			if err := a.Logs(t.Context(), id, "stdin", &exact); err != nil || exact.String() != typed {
				t.Errorf("the event log has %q, %v", exact.String(), err)
			}
		})
	}
}

func TestInputThatStaysOpen(t *testing.T) {
	r := rig.Shared(t)
	a := r.Agent(t, "", nil)
	id, out := joined(t, a, &pb.Request{OpenStdin: true, Stdin: "first\n", Command: `read a; printf "$a? " >&2; read b; echo "$b"; sha256sum; sleep 600 &`})
	out.shows(`first\? `)
	wantCode(t, r.Agent(t, "", nil).Input(t.Context(), id, []byte("other\n")), pb.CodeNotFound)
	wantCode(t, r.Reviewer(t).Input(t.Context(), id, []byte("reviewer\n")), pb.CodeForbidden)
	wantCode(t, r.Reviewer(t).Signal(t.Context(), id, "KILL"), pb.CodeForbidden)
	wantCode(t, a.Resize(t.Context(), id, 80, 24), pb.CodeWrongState)
	wantCode(t, a.Signal(t.Context(), id, "SOON"), pb.CodeInvalidRequest)

	nc := stock(t, a.User)
	for range 2 {
		if reply := ask(t, nc, "airlock.v1.job."+a.Name+".input", `{"id": "`+id+`", "data": "b25jZQo=", "idempotency_key": "k"}`); reply["error"] != nil {
			t.Fatal(reply)
		}
	}
	out.shows("once\n")

	denying := rig.Policy{"rules": []any{map[string]any{"match": "terraform destroy", "deny": true}}}
	a.SetPolicy(t, denying)
	wantCode(t, a.Input(t.Context(), id, []byte("late\n")), pb.CodePolicyDenied)
	deniedWith(t, a.Send(t, &pb.Request{Tty: true, Command: "true"}), pb.CodePolicyDenied, "sandbox.live_input")
	denying["sandbox.live_input"] = true
	a.SetPolicy(t, denying)

	now, err := a.Written(t.Context(), id)
	rig.Check(t, err)
	large := bytes.Repeat([]byte("\x00\xff\r\x03\x04airlock"), 50_000)
	rig.Check(t, a.Input(t.Context(), id, large))
	rig.Check(t, a.CloseInput(t.Context(), id))
	wantCode(t, a.Input(t.Context(), id, []byte("more")), pb.CodeWrongState)
	var rest bytes.Buffer
	ended, err := a.Join(t.Context(), id, now, &rest, &rest)
	if err != nil || rest.String() != fmt.Sprintf("%x  -\n", sha256.Sum256(large)) || ended.Lane != pb.LaneGVisor || rig.Finding(ended, "background_process") == nil {
		t.Errorf("%q, %v, %v", rest.String(), ended, err)
	}
}

func TestSignalsReachAnyRunningJob(t *testing.T) {
	rig.Lanes(t, unreviewed, func(t *testing.T, _ *rig.Rig, a *rig.Agent) {
		id, out := joined(t, a, &pb.Request{Command: `trap 'echo usr1' USR1; echo kept > made; echo ready; while :; do sleep .05; done`})
		out.shows("ready")
		wantCode(t, a.Input(t.Context(), id, []byte("x")), pb.CodeWrongState)
		rig.Check(t, a.Signal(t.Context(), id, "usr1"))
		out.shows("usr1")
		rig.Check(t, a.Signal(t.Context(), id, "SIGKILL"))
		ended := rig.Want(t, settled(t, a, id), pb.StatusCompleted, pb.ChangeApplied)
		sent := activityOf(t, a, ended, "signal")
		if ended.GetExitCode() != 128+int32(syscall.SIGKILL) || !slices.ContainsFunc(sent, func(a *pb.Activity) bool { return a.Target == "SIGUSR1" }) {
			t.Errorf("%v, %v", ended, sent)
		}
		wantCode(t, a.Signal(t.Context(), id, "TERM"), pb.CodeWrongState)

		// A command's signal does not reach the session's other jobs through their stand-ins.
		server := leave(t, a, "sleep 600 &")
		id, _ = joined(t, a, &pb.Request{Session: "s", Command: "sleep 600; touch never"})
		rig.Check(t, a.Signal(t.Context(), id, "TERM"))
		if ended := rig.Want(t, settled(t, a, id), pb.StatusCompleted, pb.ChangeNone); ended.GetExitCode() != 128+int32(syscall.SIGTERM) || !show(t, a.User, server).Active() {
			t.Errorf("%v, %v", ended, show(t, a.User, server))
		}
		rig.Check(t, a.Signal(t.Context(), server, "HUP"))
		rig.Want(t, settled(t, a, server), pb.StatusCompleted, pb.ChangeNone)
	})
}
