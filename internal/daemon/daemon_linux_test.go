package daemon

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"
)

// TestMain doubles as the detached process, whose status is its own id.
func TestMain(m *testing.M) {
	home := os.Getenv("TEST_DAEMON_HOME")
	if home == "" {
		goleak.VerifyTestMain(m) // exits
	}
	life, cancel := context.WithTimeout(context.Background(), 2*time.Minute) // even if the test dies
	defer cancel()
	ctx, stop := signal.NotifyContext(life, syscall.SIGTERM)
	defer stop()
	server, err := Claim(ctx, home)
	if err != nil || os.Args[1] == "fail" {
		_, _ = os.Stderr.WriteString("the cause")
		os.Exit(1)
	}
	server.Serve(ctx, func() any { return os.Getpid() })
	if os.Args[1] == "stubborn" {
		<-life.Done()
	}
	_ = server.Close()
}

func newHome(t *testing.T) string {
	home := filepath.Join(t.TempDir(), strings.Repeat("deep", 30))
	t.Cleanup(func() { _, _ = Stop(context.Background(), home, time.Minute) })
	return home
}

func detach(t *testing.T, home, mode string) (pid int, err error) {
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	cmd := exec.Command(self, mode)
	cmd.Env = append(os.Environ(), "TEST_DAEMON_HOME="+home)
	err = Detach(t.Context(), home, cmd, &pid)
	return pid, err
}

func TestRacingStartsShareOneProcess(t *testing.T) {
	home := newHome(t)
	var racing sync.WaitGroup
	pids, errs := make([]int, 8), make([]error, 8)
	for i := range pids {
		racing.Go(func() { pids[i], errs[i] = detach(t, home, "serve") })
	}
	racing.Wait()
	for i, pid := range pids {
		if errs[i] != nil || pid != pids[0] {
			t.Fatal(pids, errs)
		}
	}
	if _, err := Claim(t.Context(), home); !errors.Is(err, ErrRunning) {
		t.Errorf("a second claim: %v", err)
	}
	if killed, err := Stop(t.Context(), home, time.Minute); killed || err != nil || alive(pids[0]) {
		t.Errorf("killed %v, alive %v: %v", killed, alive(pids[0]), err)
	}
	if _, err := Stop(t.Context(), home, time.Minute); !errors.Is(err, ErrNotRunning) {
		t.Errorf("a second stop: %v", err)
	}
}

func TestAStubbornProcessIsKilledAndLeavesNothingStale(t *testing.T) {
	home := newHome(t)
	first, err := detach(t, home, "stubborn")
	if err != nil {
		t.Fatal(err)
	}
	if killed, err := Stop(t.Context(), home, 0); !killed || err != nil {
		t.Fatalf("killed %v: %v", killed, err)
	}
	if second, err := detach(t, home, "serve"); err != nil || second == first {
		t.Errorf("process %d after %d: %v", second, first, err)
	}
}

func TestAFailedStartSaysWhy(t *testing.T) {
	if _, err := detach(t, newHome(t), "fail"); err == nil || !strings.HasSuffix(err.Error(), "the cause") {
		t.Errorf("got %v", err)
	}
}

func TestTheProcessHoldsNoPipeOfItsCaller(t *testing.T) {
	var fds [2]int
	if err := syscall.Pipe2(fds[:], syscall.O_NONBLOCK); err != nil { // inheritable, as a shell's are
		t.Fatal(err)
	}
	if _, err := detach(t, newHome(t), "serve"); err != nil {
		t.Fatal(err)
	}
	_ = syscall.Close(fds[1])
	pipe := os.NewFile(uintptr(fds[0]), "pipe")
	defer func() { _ = pipe.Close() }()
	_ = pipe.SetReadDeadline(time.Now().Add(30 * time.Second))
	if _, err := pipe.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("got %v", err)
	}
}
