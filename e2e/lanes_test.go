package e2e_test

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/airlock/airlock/internal/testkit/rig"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// changesOf lists a job's change set as "op path", relative to the workspace.
func changesOf(t testing.TB, a *rig.Agent, r *pb.Result) (list []string) {
	t.Helper()
	page, err := a.Changes(t.Context(), r.Id, 0)
	rig.Check(t, err)
	for _, c := range page.Changes {
		list = append(list, c.Op+" "+strings.TrimPrefix(c.Path, a.Workspace+"/"))
	}
	slices.Sort(list)
	return list
}

func wantOutput(t testing.TB, r *pb.Result, stdout string) {
	t.Helper()
	if r.Stdout != stdout || r.GetExitCode() != 0 || r.ExitCode == nil {
		t.Fatalf("want the output %q and exit code 0, got %v", stdout, r)
	}
}

func approve(t testing.TB, reviewer *rig.User, held *pb.Result) *pb.Result {
	t.Helper()
	r, err := reviewer.Approve(t.Context(), held.Id, held.Approval.GetDigest(), "")
	rig.Check(t, err)
	return r
}

// alive counts the host's processes that have the word among their arguments.
func alive(word string) (n int) {
	paths, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range paths {
		if slices.Contains(strings.Split(rig.Read(path), "\x00"), word) {
			n++
		}
	}
	return n
}

func TestRecreatedDirectory(t *testing.T) {
	rig.Lanes(t, nil, func(t *testing.T, r *rig.Rig, a *rig.Agent) {
		held := rig.Want(t, a.Sh(t, "rm -r d; mkdir d; touch d/new"), pb.StatusAwaitingApproval, pb.ChangeHeld)
		if got := changesOf(t, a, held); !slices.Equal(got, []string{"created d/new", "deleted d/old"}) {
			t.Fatalf("changes: %q", got)
		}
		rig.Want(t, approve(t, r.Reviewer(t), held), pb.StatusCompleted, pb.ChangeApplied)
		if entries, _ := os.ReadDir(a.Path("d")); len(entries) != 1 || entries[0].Name() != "new" {
			t.Fatalf("d holds %v", entries)
		}
	})
}

func TestOrdinaryShellBehaviour(t *testing.T) {
	rig.Lanes(t, nil, func(t *testing.T, _ *rig.Rig, a *rig.Agent) {
		for script, want := range map[string]string{
			"cat <<'EOF'\nhi ! $x\nEOF": "hi ! $x\n",
			"cat; echo end":             "end\n",
			"mktemp >/dev/null && echo x > /tmp/airlock-private && cat /tmp/airlock-private": "x\n",
			"echo x > f; git status --porcelain; git add -A":                                 "?? f\n",
			"echo $0; pwd": "bash\n" + a.Workspace + "\n",
		} {
			wantOutput(t, a.Sh(t, script), want)
		}
		if rig.Read("/tmp/airlock-private") != "<missing>" {
			t.Error("the job wrote to the host's /tmp")
		}
		for _, script := range []string{"no-such-program", "if", "exit 3", "kill -TERM $$", "cd /nowhere"} {
			var stderr bytes.Buffer
			direct := exec.Command("bash", "-c", script)
			direct.Stderr, direct.Env = &stderr, []string{"PATH=/usr/bin:/bin"}
			_ = direct.Run()
			code := direct.ProcessState.ExitCode()
			if code < 0 {
				code = 143
			}
			if r := a.Sh(t, script); r.Status != pb.StatusCompleted || int(r.GetExitCode()) != code || r.Stderr != stderr.String() {
				t.Errorf("%q: bash gives %d and %q, Airlock %v", script, code, stderr.String(), r)
			}
		}
	})
}

func TestClientDoesNotWaitForItsInput(t *testing.T) {
	rig.Lanes(t, nil, func(t *testing.T, r *rig.Rig, a *rig.Agent) {
		input, open, err := os.Pipe()
		rig.Check(t, err)
		defer func() { _, _ = input.Close(), open.Close() }()
		out := r.With(t, func(cmd *exec.Cmd) { a.As(cmd); cmd.Stdin = input }, "run", "--", "echo hi; cat")
		if out != (rig.Output{Stdout: "hi\n"}) {
			t.Fatalf("%+v", out)
		}
		out = r.With(t, func(cmd *exec.Cmd) { a.As(cmd); cmd.Stdin = strings.NewReader("\xff\x00in") }, "run", "--stdin", "--", "cat")
		if out != (rig.Output{Stdout: "\xff\x00in"}) {
			t.Fatalf("%+v", out)
		}
	})
}

func TestTimeoutEndsEveryProcess(t *testing.T) {
	rig.Lanes(t, nil, func(t *testing.T, _ *rig.Rig, a *rig.Agent) {
		r := a.Send(t, &pb.Request{Command: "echo a; setsid sleep 3017 & sleep 3017", Timeout: "2s"})
		rig.Want(t, r, pb.StatusLimitExceeded, pb.ChangeNone)
		if r.Stdout != "a\n" || r.GetLimit() != "timeout" {
			t.Fatalf("%v", r)
		}
		if n := alive("3017"); n > 0 {
			t.Fatalf("%d processes survived", n)
		}
		if r := a.Sh(t, "grep -l 301[7] /proc/[0-9]*/cmdline"); r.Stdout != "" {
			t.Fatalf("the next job sees survivors: %v", r)
		}
	})
}

func TestBackgroundProcessIsEnded(t *testing.T) {
	rig.Lanes(t, nil, func(t *testing.T, _ *rig.Rig, a *rig.Agent) {
		r := rig.Want(t, a.Sh(t, "(sleep 300; touch late) & echo started"), pb.StatusCompleted, pb.ChangeNone)
		wantOutput(t, r, "started\n")
		if !strings.Contains(r.Message, "background process") {
			t.Fatalf("message: %s", r.Message)
		}
	})
}

func TestLongOutput(t *testing.T) {
	var want bytes.Buffer
	for i := 1; i <= 3000000; i++ {
		fmt.Fprintln(&want, i)
	}
	want.WriteString("FAILED\n")
	const script = "seq 3000000; echo FAILED; exit 1"
	rig.Lanes(t, nil, func(t *testing.T, rg *rig.Rig, a *rig.Agent) {
		r := a.Sh(t, script)
		if !strings.HasPrefix(r.Stdout, "1\n2\n") || !strings.HasSuffix(r.Stdout, "3000000\nFAILED\n") || r.GetExitCode() != 1 ||
			r.StdoutBytes != int64(want.Len()) || r.StdoutOmitted != r.StdoutBytes-32<<10 {
			t.Fatalf("%d bytes, %d left out, exit code %d", r.StdoutBytes, r.StdoutOmitted, r.GetExitCode())
		}
		if out := rg.With(t, a.As, "logs", r.Id); out.Stdout != want.String() {
			t.Errorf("logs gave %d bytes of %d: %s", len(out.Stdout), want.Len(), out.Stderr)
		}
		if out := rg.With(t, a.As, "run", "--", script); out.Stdout != want.String() || out.Code != 1 {
			t.Errorf("run gave %d bytes of %d and exit code %d: %s", len(out.Stdout), want.Len(), out.Code, out.Stderr)
		}
		binary := a.Sh(t, `printf 'a\377\0b'; printf 'é' >&2`)
		if string(binary.StdoutBase64) != "a\xff\x00b" || binary.Stderr != "é" || binary.StderrBase64 != nil {
			t.Errorf("%v", binary)
		}
	})
}

type signalWriter chan string

func (w signalWriter) Write(p []byte) (int, error) {
	w <- string(p)
	return len(p), nil
}

func TestOutputIsLiveAndJobsCanBeCanceled(t *testing.T) {
	rig.Lanes(t, nil, func(t *testing.T, _ *rig.Rig, a *rig.Agent) {
		ids, output, done := make(chan string, 10), make(signalWriter, 10), make(chan *pb.Result, 1)
		stop, err := a.Results(a.Name, func(r *pb.Result) {
			if strings.Contains(r.Command, "early") {
				ids <- r.Id
			}
		})
		rig.Check(t, err)
		defer stop()
		go func() {
			r, _ := a.Follow(t.Context(), &pb.Request{Command: "touch f; echo early; sleep 100"}, output, output)
			done <- r
		}()
		if got := <-output; got != "early\n" {
			t.Fatalf("live output: %q", got)
		}
		canceled, err := a.Cancel(t.Context(), <-ids)
		rig.Check(t, err)
		if canceled.Status != pb.StatusCanceled || canceled.Stdout != "early\n" || (<-done).GetStatus() != pb.StatusCanceled || rig.Read(a.Path("f")) != "<missing>" {
			t.Fatalf("%v", canceled)
		}
	})
}

func TestHostTreeSurvivesWhateverTheLabel(t *testing.T) {
	rig.Lanes(t, nil, func(t *testing.T, _ *rig.Rig, a *rig.Agent) {
		before := rig.Snapshot(t, a.Workspace)
		r := a.Sh(t, fmt.Sprintf("cd %q && chmod 600 a.txt && echo gone > a.txt && rm -rf d .git a.txt && ls -A", a.Workspace))
		wantOutput(t, rig.Want(t, r, pb.StatusAwaitingApproval, pb.ChangeHeld), "")
		if r.Verdict.Label != pb.LabelSafe || r.Tier != pb.TierCritical {
			t.Fatalf("%v", r)
		}
		before.Unchanged(t, a.Workspace)
	})
}

func TestJobsLeaveNothingForTheNext(t *testing.T) {
	rig.Lanes(t, nil, func(t *testing.T, _ *rig.Rig, a *rig.Agent) {
		a.Send(t, &pb.Request{Command: "export LEFT=1; touch left /tmp/left /dev/shm/left /var/tmp/left; sleep 3019 &", Env: map[string]string{"GIVEN": "1"}})
		r := a.Sh(t, `ls left /tmp/left /dev/shm/left /var/tmp/left 2>/dev/null; echo "$LEFT$GIVEN$AIRLOCK_HOME"; grep -l 301[9] /proc/[0-9]*/cmdline; true`)
		wantOutput(t, r, "\n")
	})
}

func TestJobSeesTheHostsLatestFiles(t *testing.T) {
	rig.Lanes(t, nil, func(t *testing.T, _ *rig.Rig, a *rig.Agent) {
		for i := range 10 {
			name, content := fmt.Sprint("f", i), strings.Repeat("x", i)+"\n"
			a.Sh(t, "cat a.txt "+name)
			rig.Write(t, a.Path("a.txt"), content)
			rig.Write(t, a.Path(name), content)
			wantOutput(t, a.Sh(t, "cat a.txt "+name), content+content)
		}
	})
}

func TestChangeSetIsComplete(t *testing.T) {
	rig.Lanes(t, nil, func(t *testing.T, _ *rig.Rig, a *rig.Agent) {
		rig.Write(t, a.Path("tool"), "#!/bin/sh\n")
		r := a.Sh(t, `mv a.txt b.txt; chmod +x tool; ln -s b.txt link; printf 1 > $'new\nline'; printf 2 > $'\xff-'; rm -r d`)
		want := []string{`created \xff-`, "created link", "created new\nline", "deleted d", "deleted d/old", "modified tool", "renamed b.txt"}
		if got := changesOf(t, a, r); !slices.Equal(got, want) {
			t.Fatalf("got %q, want %q", got, want)
		}
	})
}
