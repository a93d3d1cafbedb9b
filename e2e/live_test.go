package e2e_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/airlock/airlock/internal/testkit/rig"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

var (
	unreviewed   = rig.Policy{"approvals.medium": "auto"}
	backgroundID = regexp.MustCompile(`background job (\w{26})`)
)

// leave runs a command that leaves processes, and returns their job's id.
func leave(t testing.TB, a *rig.Agent, script string) string {
	t.Helper()
	t.Cleanup(func() { _, _ = a.EndSession(context.Background(), "", "s") })
	r := inSession(t, a, script)
	found := backgroundID.FindStringSubmatch(r.Message)
	if found == nil {
		t.Fatalf("it left no background job: %v", r)
	}
	return found[1]
}

func settled(t testing.TB, a *rig.Agent, id string) *pb.Result {
	t.Helper()
	r, err := a.Settle(t.Context(), id, rig.Patience)
	rig.Check(t, err)
	return r
}

// until is a script that waits for a condition.
func until(condition string) string { return "until " + condition + "; do sleep .05; done; " }

func TestAServerOutlivesItsCommand(t *testing.T) {
	rig.Lanes(t, unreviewed, func(t *testing.T, _ *rig.Rig, a *rig.Agent) {
		const start = "nohup python3 -m http.server 8401 > server.log 2>&1 & echo $! > /tmp/pid"
		id := leave(t, a, start)
		wantOutput(t, inSession(t, a, until("curl -s localhost:8401/a.txt")), "a\n")
		wantOutput(t, inSession(t, a, "grep -c 'GET /a.txt' server.log"), "1\n")
		if log := rig.Read(a.Path("server.log")); !strings.Contains(log, "GET /a.txt") {
			t.Errorf("the host's log has %q", log)
		}
		// A command sees the log grow while it runs, and may then remove it.
		wantOutput(t, inSession(t, a, "curl -s localhost:8401/d/old; "+until("grep -q /d/old server.log")+"rm server.log"), "old\n")
		rig.Write(t, a.Path("a.txt"), "edited\n")
		wantOutput(t, inSession(t, a, "curl -s localhost:8401/a.txt; ls"), "edited\na.txt\nd\n")

		wantOutput(t, inSession(t, a, "kill $(cat /tmp/pid)"), "")
		rig.Want(t, settled(t, a, id), pb.StatusCompleted, pb.ChangeNone)
		id = leave(t, a, start)
		wantOutput(t, inSession(t, a, until("curl -s localhost:8401/a.txt")+"pkill -f 'http[.]server'"), "edited\n")
		if r := settled(t, a, id); r.Status != pb.StatusCompleted {
			t.Errorf("pkill did not end it: %v", r)
		}
	})
}

func TestABackgroundJobFollowsTheChain(t *testing.T) {
	rig.Lanes(t, nil, func(t *testing.T, r *rig.Rig, a *rig.Agent) {
		id := leave(t, a, "{ "+until("test -e ready")+"echo 1 > /tmp/seen; "+until("test ! -e ready")+"cat /tmp/word; echo late > made; } &")
		ready := held(t, inSession(t, a, "touch ready"), pb.TierMedium)
		wantOutput(t, inSession(t, a, "echo word > /tmp/word; "+until("test -s /tmp/seen")), "")
		r.Must(t, "reject", ready.Id)
		last := held(t, settled(t, a, id), pb.TierMedium)
		if last.Stdout != "word\n" || last.Impact.FilesCreated != 1 || rig.Read(a.Path("made")) != "<missing>" {
			t.Fatalf("%v", last)
		}
	})
}

func TestACheckpointMeetsTheGate(t *testing.T) {
	rig.Lanes(t, unreviewed, func(t *testing.T, r *rig.Rig, a *rig.Agent) {
		rig.Write(t, a.Path("precious"), "by a person\n")
		id := leave(t, a, "{ "+until("test -e /tmp/go")+"rm precious; touch /tmp/done; "+until("cat precious 2>&-")+"} &")
		wantOutput(t, inSession(t, a, "touch /tmp/go"), "")
		wantOutput(t, inSession(t, a, until("test -e /tmp/done")), "")
		wantOutput(t, inSession(t, a, "ls"), "a.txt\nd\n")
		waiting, err := a.Pending(t.Context())
		if err != nil || len(waiting) != 1 || waiting[0].Tier != pb.TierHigh || !waiting[0].GetCheckpoint() || waiting[0].GetParent() != id ||
			rig.Read(a.Path("precious")) != "by a person\n" {
			t.Fatalf("%v, %v", waiting, err)
		}
		if listed := r.Must(t, "jobs", "--agent", a.Name).Stdout; strings.Count(listed, "checkpoint") != 1 {
			t.Errorf("jobs: %s", listed)
		}
		r.Must(t, "reject", waiting[0].Id)
		wantOutput(t, rig.Want(t, settled(t, a, id), pb.StatusCompleted, pb.ChangeNone), "by a person\n")
	})
}

func TestAFileThatTheHostDeletedBeforeAJobWentToTheBackgroundStaysGone(t *testing.T) {
	rig.Lanes(t, unreviewed, func(t *testing.T, _ *rig.Rig, a *rig.Agent) {
		t.Cleanup(func() { _, _ = a.EndSession(context.Background(), "", "s") })
		output := make(signalWriter, 10)
		go func() {
			_, _ = a.Follow(t.Context(), &pb.Request{Session: "s", BackgroundAfter: "1s", Command: "echo job >> a.txt; echo ready; sleep 60"}, output, output)
		}()
		<-output
		rig.Check(t, os.Remove(a.Path("a.txt")))
		got := inSession(t, a, "ls")
		wantOutput(t, got, "d\n")
		if rig.Read(a.Path("a.txt")) != "<missing>" || !strings.Contains(fmt.Sprint(got), "change was dropped") {
			t.Errorf("%v", got)
		}
	})
}

func TestAProcessThatBrieflyOutlivesItsCommandMeetsOnlyTheHostsChanges(t *testing.T) {
	rig.Lanes(t, unreviewed, func(t *testing.T, _ *rig.Rig, a *rig.Agent) {
		rig.Git(t, a.Workspace, "init", "-qb", "main")
		t.Cleanup(func() { _, _ = a.EndSession(context.Background(), "", "s") })
		// Processes that end at once count for the command.
		last := func(r *pb.Result) *pb.Result {
			if found := backgroundID.FindStringSubmatch(r.GetMessage()); found != nil {
				return settled(t, a, found[1])
			}
			return r
		}
		for i, pause := range []string{".08", ".11", ".14", ".17", ".2", ".25", ".3", ".4"} {
			script := fmt.Sprintf("git switch -qc b%d; rm -f out; echo a > log; (sleep %s; echo b >> log; echo c > out) & true", i, pause)
			if r := last(inSession(t, a, script)); r.Error != nil || rig.Read(a.Path("log"))+rig.Read(a.Path("out")) != "a\nb\nc\n" {
				t.Errorf("after %s s: %v", pause, r)
			}
		}

		output, done := make(signalWriter, 10), make(chan *pb.Result, 1)
		go func() {
			r, _ := a.Follow(t.Context(), &pb.Request{Session: "s", Command: "exec 3< a.txt; echo ready; sleep .5; (sleep .2; echo x >> a.txt) & true"}, output, output)
			done <- r
		}()
		<-output
		rig.Check(t, os.Remove(a.Path("a.txt")))
		last(<-done)
		if now := rig.Read(a.Path("a.txt")); now != "<missing>" && now != "x\n" {
			t.Errorf("the deleted file is back: %q", now)
		}
	})
}

func TestADeniedFileIsNotMirrored(t *testing.T) {
	rig.Lanes(t, rig.Policy{"sandbox.filesystem.deny": []string{"$W/d/key"}}, func(t *testing.T, _ *rig.Rig, a *rig.Agent) {
		id := leave(t, a, "{ "+until("test -e d/last")+"grep -rs . d; } &")
		rig.Write(t, a.Path("d/key"), "decoy\n")
		rig.Write(t, a.Path("d/last"), "")
		if r := settled(t, a, id); r.Stdout != "d/old:old\n" || r.ChangeStatus != pb.ChangeNone {
			t.Errorf("%v", r)
		}
	})
}

func TestReadingAServersDatabaseLeavesItWhole(t *testing.T) {
	a := rig.Shared(t).Agent(t, "", unreviewed)
	rig.Write(t, a.Path("serve.py"), `
import os, sqlite3, time
db = sqlite3.connect("x.db", isolation_level=None)
db.executescript("pragma journal_mode=wal; create table t(a)")
for n in "12":
    db.execute("insert into t values(1)")
    open("/tmp/wrote" + n, "w").close()
    while not os.path.exists("/tmp/read" + n): time.sleep(.05)
`)
	id := leave(t, a, "python3 serve.py &")
	for _, n := range []string{"1", "2"} {
		wantOutput(t, inSession(t, a, until("test -e /tmp/wrote"+n)), "")
		read := inSession(t, a, `python3 -c 'import sqlite3; c = sqlite3.connect("x.db"); print(*c.execute("select count(*) from t").fetchone()); c.close()'`)
		wantOutput(t, read, n+"\n")
		if read.ChangeStatus != pb.ChangeNone || !strings.Contains(strings.Join(read.Differences, ""), id) {
			t.Fatalf("%v", read)
		}
		wantOutput(t, inSession(t, a, "touch /tmp/read"+n), "")
	}
}

func TestFileWatchersHearOfLaterEdits(t *testing.T) {
	rig.Lanes(t, unreviewed, func(t *testing.T, r *rig.Rig, a *rig.Agent) {
		id := leave(t, a, `node -e '
			const fs = require("fs"), read = name => { try { return fs.readFileSync(name, "utf8") } catch { return "gone\n" } }
			fs.watch("a.txt", () => process.stdout.write("a.txt " + read("a.txt")))
			fs.watch("d", (_, name) => process.stdout.write(name + " " + read("d/" + name)))
			fs.writeFileSync("/tmp/watching", "")' &`)
		hears := func(line string) {
			rig.Eventually(t, "the watcher said "+line, func() bool { return strings.Contains(r.Must(t, "logs", id).Stdout, line+"\n") })
		}
		wantOutput(t, inSession(t, a, until("test -e /tmp/watching")+"echo command >> a.txt"), "")
		hears("a.txt a\ncommand")
		rig.Write(t, a.Path("a.txt"), "host\n")
		hears("a.txt host")
		rig.Write(t, a.Path("d/new"), "new\n")
		hears("new new")
		rig.Check(t, os.Remove(a.Path("d/old")))
		hears("old gone")

		// None of that has become the background job's own work.
		wantOutput(t, inSession(t, a, "pkill node"), "")
		rig.Want(t, settled(t, a, id), pb.StatusCompleted, pb.ChangeNone)
	})
}

func TestBackgroundJobsTakeNoSlotAndEndWithTheirSession(t *testing.T) {
	r := rig.Shared(t)
	a := r.Agent(t, "", rig.Policy{"limits.jobs": 1})
	ids := []string{leave(t, a, "sleep 600 &"), leave(t, a, "setsid sleep 600 >&- 2>&- &")}
	a.SetPolicy(t, rig.Policy{"limits.jobs": 1, "limits.timeout": "1s"})
	for _, q := range []*pb.Request{{Background: true}, {BackgroundAfter: "10ms"}} {
		q.Session, q.Command, q.Wait = "s", "sleep 2; echo still; sleep 600", "0s"
		sent, err := a.Run(t.Context(), q)
		rig.Check(t, err)
		ids = append(ids, sent.Id)
	}
	for _, id := range ids[2:] {
		rig.Eventually(t, "it passed the time limit", func() bool { return r.Must(t, "logs", id).Stdout == "still\n" })
	}
	a.SetPolicy(t, rig.Policy{"limits.jobs": 1})
	wantOutput(t, inSession(t, a, "echo hi"), "hi\n")
	listed := r.Must(t, "jobs", "--agent", a.Name, "--status", "running").Stdout
	r.Must(t, "cancel", "--agent", a.Name, "--session", "s")
	for _, id := range ids {
		if got := show(t, a.User, id); got.Status != pb.StatusCanceled || !got.GetBackground() || !strings.Contains(listed, id) {
			t.Errorf("%v\n%s", got, listed)
		}
	}
}

func TestAQueuedJobDoesNotOutliveItsCaller(t *testing.T) {
	r := rig.Shared(t)
	a := r.Agent(t, "", unreviewed)
	first, err := a.Run(t.Context(), &pb.Request{Session: "s", Command: "sleep 600", Wait: "0s"})
	rig.Check(t, err)
	results := make(chan string, 16)
	stop, err := a.Results(a.Name, func(r *pb.Result) {
		if r.Id != first.Id {
			results <- r.Id
		}
	})
	rig.Check(t, err)
	defer stop()
	caller := r.Command(t.Context(), "run", "--session", "s", "--", "touch ran")
	a.As(caller)
	rig.Check(t, caller.Start())
	queued := <-results
	rig.Check(t, caller.Process.Kill())
	_ = caller.Wait() // it was killed
	r.Must(t, "cancel", first.Id)
	if got := settled(t, a, queued); got.Status != pb.StatusCanceled || got.ExitCode != nil || !strings.Contains(got.Message, "has exited") {
		t.Errorf("%v", got)
	}
}

func TestForwardOpensASessionsPort(t *testing.T) {
	r := rig.Shared(t)
	a := r.Agent(t, "", nil)
	large := bytes.Repeat([]byte("\x00\xffairlock"), 100_000)
	rig.Write(t, a.Path("large"), string(large))
	leave(t, a, "python3 -m http.server 8402 &")
	wantOutput(t, inSession(t, a, until("curl -s localhost:8402/a.txt")), "a\n")

	forward := r.Command(t.Context(), "forward", "--json", "--agent", a.Name, "--session", "s", "8402:0")
	output, err := forward.StdoutPipe()
	rig.Check(t, err)
	rig.Check(t, forward.Start())
	var opened struct{ Address string }
	rig.Check(t, json.NewDecoder(output).Decode(&opened))
	answer, err := http.Get("http://" + opened.Address + "/large")
	rig.Check(t, err)
	body, err := io.ReadAll(answer.Body)
	if _ = answer.Body.Close(); err != nil || !bytes.Equal(body, large) || !strings.HasPrefix(opened.Address, "127.0.0.1:") {
		t.Errorf("%d bytes from %s, %v", len(body), opened.Address, err)
	}
	rig.Check(t, forward.Process.Signal(os.Interrupt))
	rig.Check(t, forward.Wait())

	if _, err := r.Agent(t, "", nil).Dial(t.Context(), a.Name, "s", 8402); err == nil {
		t.Error("another agent reached the port")
	}
	if _, err := a.Dial(t.Context(), "", "s", 8403); err == nil || !strings.Contains(err.Error(), "[8402]") {
		t.Errorf("a port that is not open: %v", err)
	}
}
