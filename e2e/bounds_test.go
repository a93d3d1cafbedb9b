package e2e_test

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/airlock/airlock/internal/queue"
	"github.com/airlock/airlock/internal/stack"
	"github.com/airlock/airlock/internal/testkit/rig"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func TestBounds(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, "AIRLOCK_PRODUCER_AGENT_HELD=3", "AIRLOCK_RETENTION_AGENT_BYTES=4MiB", "AIRLOCK_PRODUCER_UNSERVED_EXPIRY=1s")
	applyEdits := rig.Policy{"approvals.medium": "auto"}
	other := r.Agent(t, "", applyEdits)
	const write = "head -c 1500K /dev/urandom > big"
	wantRefusal := func(t *testing.T, result *pb.Result, setting string) {
		t.Helper()
		if result.Status != pb.StatusDenied || result.Error.Code != pb.CodeQuotaExceeded || !strings.Contains(result.Message, setting) {
			t.Fatal(result.Message)
		}
		rig.Want(t, other.Sh(t, "head -c 100K /dev/urandom > $RANDOM$RANDOM"), pb.StatusCompleted, pb.ChangeApplied)
	}
	cancel := func(t *testing.T, a *rig.Agent, id string) {
		t.Helper()
		_, err := a.Cancel(t.Context(), id)
		rig.Check(t, err)
	}

	t.Run("held jobs", func(t *testing.T) {
		a := r.Agent(t, "", nil)
		var held *pb.Result
		for range 3 {
			held = rig.Want(t, a.Sh(t, "touch new"), pb.StatusAwaitingApproval, pb.ChangeHeld)
		}
		wantRefusal(t, a.Sh(t, "touch new"), "producer.agent_held")
		cancel(t, a, held.Id)
		rig.Want(t, a.Sh(t, "touch new"), pb.StatusAwaitingApproval, pb.ChangeHeld)
	})

	t.Run("held bytes", func(t *testing.T) {
		a := r.Agent(t, "", nil)
		first, second := a.Sh(t, write), a.Sh(t, write)
		wantRefusal(t, a.Sh(t, write), "retention.agent_bytes")
		wantRefusal(t, a.Sh(t, "yes | head -c 2M"), "retention.agent_bytes")
		rig.Want(t, a.Sh(t, "ls"), pb.StatusCompleted, pb.ChangeNone)
		cancel(t, a, second.Id)
		rig.Want(t, a.Sh(t, write), pb.StatusAwaitingApproval, pb.ChangeHeld)
		r.Must(t, "approve", first.Id)
	})

	t.Run("what nobody needs makes room, and undo data stays", func(t *testing.T) {
		a := r.Agent(t, "", applyEdits)
		applied := rig.Want(t, a.Sh(t, write+"; yes | head -c 100K"), pb.StatusCompleted, pb.ChangeApplied)
		var dry, loud []*pb.Result
		for range 4 {
			dry = append(dry, rig.Want(t, a.Send(t, &pb.Request{Command: write + "2", DryRun: true}), pb.StatusCompleted, pb.ChangeDiscarded))
			loud = append(loud, rig.Want(t, a.Sh(t, "yes | head -c 1M"), pb.StatusCompleted, pb.ChangeNone))
		}
		for _, i := range []int{0, 3} {
			setErr, logErr := a.Fetch(t.Context(), dry[i].Id, "big2", io.Discard), a.Logs(t.Context(), loud[i].Id, "stdout", io.Discard)
			if kept := i == 3; (setErr == nil) != kept || (logErr == nil) != kept {
				t.Errorf("round %d: %v, %v", i, setErr, logErr)
			}
		}
		r.Must(t, "undo", applied.Id)
	})

	t.Run("sessions", func(t *testing.T) {
		a := r.Agent(t, "", applyEdits)
		in := func(session, command string) *pb.Result {
			return a.Send(t, &pb.Request{Session: session, Command: command})
		}
		const fill = "head -c 3M /dev/urandom > /tmp/big"
		rig.Want(t, in("one", fill), pb.StatusCompleted, pb.ChangeNone)
		in("one", "true")
		wantRefusal(t, in("two", fill), "retention.agent_bytes")
		in("one", "rm /tmp/big")
		in("one", "true")
		rig.Want(t, in("two", fill), pb.StatusCompleted, pb.ChangeNone)
		in("two", "true")
		idle, long := filepath.Join(r.Config.Worker.DataDir, "agents", a.Name, "sessions", "two"), time.Now().Add(-2*time.Hour)
		in("one", "true")
		rig.Check(t, os.Chtimes(idle, long, long))
		rig.Want(t, in("one", fill), pb.StatusCompleted, pb.ChangeNone)
		if _, err := os.Stat(idle); err == nil {
			t.Error("the idle session is still there")
		}
	})

	t.Run("a pool without workers", func(t *testing.T) {
		a, file := r.Agent(t, "", applyEdits), filepath.Join(t.TempDir(), "policy.yaml")
		for _, pool := range []string{"default", "defualt"} {
			rig.Write(t, file, "agent: "+a.Name+"\npool: "+pool+"\n")
			if out := r.Must(t, "policy", "add", file); strings.Contains(out.Stderr, "no worker is in the pool") != (pool == "defualt") {
				t.Errorf("%s: %+v", pool, out)
			}
		}
		result := rig.Want(t, a.Send(t, &pb.Request{Command: "true", Session: "s"}), pb.StatusExpired, pb.ChangeNone)
		if result.Error.GetCode() != pb.CodeQueueExpired || !strings.Contains(result.Message, `"defualt"`) {
			t.Error(result.Message)
		}
		a.SetPolicy(t, rig.Policy{"limits.jobs": 1})
		// One that only waits its turn outlasts that expiry.
		_, err := a.Run(t.Context(), &pb.Request{Command: "sleep 3", Wait: "0s"})
		rig.Check(t, err)
		rig.Want(t, a.Send(t, &pb.Request{Command: "true", Session: "s"}), pb.StatusCompleted, pb.ChangeNone)
	})
}

func TestDamagedRedisIsRebuilt(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	a := r.Agent(t, "", rig.Policy{"pool": "later", "approvals.medium": "auto"})
	queued, err := a.Run(t.Context(), &pb.Request{Command: "echo once >> count", Wait: "0s"})
	rig.Check(t, err)
	damage := func(pattern string) {
		files, _ := filepath.Glob(filepath.Join(r.Home, "redis", "appendonlydir", pattern))
		if len(files) == 0 {
			t.Fatalf("Redis has no file %s", pattern)
		}
		rig.Write(t, files[0], rig.Read(files[0])+strings.Repeat("\x00", 4096))
	}

	damage("*.manifest")
	var status struct{ Processes []stack.Process }
	r.Must(t, "status", "--json").JSON(t, &status)
	for _, p := range status.Processes {
		if p.Name == "redis" {
			rig.Check(t, syscall.Kill(p.PID, syscall.SIGKILL))
		}
	}
	rig.Eventually(t, "the queue has the job again", func() bool {
		turns := 0
		_ = (&queue.Repair{Queue: r.Node().Queue}).EndTurns(t.Context(), func(string) bool { turns++; return true }, nil)
		return turns == 1 && !strings.Contains(rig.Read(filepath.Join(r.Home, "redis/appendonlydir/appendonly.aof.manifest")), "\x00")
	})

	rig.Check(t, r.Down())
	damage("*.incr.aof")
	r.Env = append(r.Env, "AIRLOCK_WORKER_POOL=later")
	r.Up(t)
	r.Must(t, "wait", queued.Id)
	if got := rig.Read(a.Path("count")); got != "once\n" {
		t.Errorf("the queued job wrote %q", got)
	}
}
