package e2e_test

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/airlock/airlock/internal/testkit/rig"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func pidOf(t testing.TB, r *rig.Rig, name string) int {
	t.Helper()
	var status struct {
		Processes []struct {
			Name string
			PID  int
		}
	}
	r.Must(t, "status", "--json").JSON(t, &status)
	for _, p := range status.Processes {
		if p.Name == name {
			return p.PID
		}
	}
	t.Fatalf("status lists no %s", name)
	return 0
}

// leftovers lists the processes and mounts that mention a home.
func leftovers(home string) (found []string) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if line := rig.Read("/proc/" + entry.Name() + "/cmdline"); strings.Contains(line, home) {
			found = append(found, fmt.Sprintf("%s: %.200q", entry.Name(), line))
		}
	}
	for line := range strings.Lines(rig.Read("/proc/self/mountinfo")) {
		if strings.Contains(line, home) {
			found = append(found, line)
		}
	}
	return found
}

func TestHeldWorkSurvivesARestartAndAKill(t *testing.T) {
	r := rig.Start(t)
	a := r.Agent(t, "", nil)
	a.Probe(t)
	first := a.Send(t, &pb.Request{Session: "s", Command: "cd d; export KEPT=yes; echo 1 > /tmp/x; echo new > old"})
	rig.Check(t, r.Down())
	if left := leftovers(r.Home); len(left) > 0 {
		t.Fatalf("down left %q", left)
	}
	r.Up(t)
	second := r.With(t, a.As, "run", "--session", "s", "--", "cat old /tmp/x; echo $KEPT; rm ../a.txt")
	if second.Stdout != "new\n1\nyes\n" || second.Code != 0 {
		t.Fatalf("%+v", second)
	}

	running := strings.TrimSpace(r.With(t, a.As, "run", "--background", "--", "sleep 2; echo survived").Stdout)
	rig.Check(t, syscall.Kill(pidOf(t, r, "airlock"), syscall.SIGKILL))
	rig.Eventually(t, "the stack's children ended with it", func() bool { return len(leftovers(r.Home)) == 0 })
	r.Up(t)
	if out := r.Must(t, "diff", "--agent", a.Name).Stdout; !strings.Contains(out, "+new") || !strings.Contains(out, "a.txt") {
		t.Errorf("diff: %s", out)
	}
	r.Must(t, "approve", first.Id)
	if got := rig.Read(a.Path("d/old")); got != "new\n" {
		t.Errorf("d/old holds %q", got)
	}
	r.Must(t, "wait", running)
	if out := r.Must(t, "logs", running).Stdout; out != "survived\n" {
		t.Errorf("the job that was running printed %q", out)
	}
}
