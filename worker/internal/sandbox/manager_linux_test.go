package sandbox

import (
	"bufio"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	airlockv1 "github.com/airlock/airlock/proto/airlock/v1"
)

// eventually waits for what gives no signal.
func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never happened: %s", what)
		}
	}
}

// traces lists the processes, mounts and cgroups of the manager in dir and of the sandboxes with these ids.
func traces(dir string, ids []string) (found []string) {
	files, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, file := range append(files, "/proc/self/mountinfo") {
		if text, _ := os.ReadFile(file); strings.Contains(string(text), dir+"/live") {
			found = append(found, file)
		}
	}
	_ = filepath.WalkDir("/sys/fs/cgroup", func(name string, _ fs.DirEntry, _ error) error {
		for _, id := range ids {
			if strings.HasSuffix(name, id) {
				found = append(found, name)
			}
		}
		return nil
	})
	return found
}

func sandboxIDs(dir string) (ids []string) {
	entries, _ := os.ReadDir(dir + "/live")
	for _, e := range entries {
		if !strings.HasPrefix(e.Name(), "etc-") {
			ids = append(ids, e.Name())
		}
	}
	return ids
}

func TestReuse(t *testing.T) {
	bothLanes(t, func(t *testing.T, w *world) {
		// runIn returns the sandbox that a job ran in.
		runIn := func(reusable bool) (b *sandbox) {
			eventually(t, "one sandbox is idle", func() bool {
				w.manager.mu.Lock()
				defer w.manager.mu.Unlock()
				if len(w.manager.idle) == 1 && w.manager.idle[0].spec.Reuse == w.spec.Reuse {
					b = w.manager.idle[0]
				}
				return b != nil
			})
			outcome, err := w.manager.Run(t.Context(), w.spec, Job{Script: ":"})
			w.must(err)
			if b.jobs == 0 {
				t.Error("the job did not take the idle sandbox")
			}
			outcome.Release(reusable)
			outcome.Release(true)
			return b
		}
		w.manager.config.MemoryBudget = 1
		w.manager.warm(newSetup(w.spec, nil, nil), false)
		if first, second, third := runIn(true), runIn(false), runIn(true); first != second || second == third {
			t.Errorf("sandboxes %s, %s, %s", first.id, second.id, third.id)
		}
		w.spec.Reuse = false
		w.manager.warm(newSetup(w.spec, nil, nil), false)
		if first, second := runIn(true), runIn(true); first == second {
			t.Error("used again without Reuse")
		}
		eventually(t, "the others are gone", func() bool { return w.manager.Size() == 1 })
	})
}

func TestIdleSandboxDiesOrRetires(t *testing.T) {
	bothLanes(t, func(t *testing.T, w *world) {
		w.prints("echo 1", "1\n")
		w.must(w.manager.idle[0].group.Kill())
		w.prints("echo 2", "2\n")

		config := w.manager.config
		config.IdleTimeout = 50 * time.Millisecond
		w.must(w.manager.Close())
		var err error
		w.manager, err = NewManager(config)
		w.must(err)
		w.prints("echo 3", "3\n")
		eventually(t, "no sandbox is left", func() bool { return w.manager.Size() == 0 })
	})
}

func TestCloseLeavesNothing(t *testing.T) {
	bothLanes(t, func(t *testing.T, w *world) {
		var jobs sync.WaitGroup
		for i := range 3 {
			jobs.Go(func() {
				for range 3 {
					r, err := w.try(t.Context(), Job{Script: fmt.Sprintf("echo %d >>a.txt; cat a.txt", i)})
					if err != nil || r.stdout != "a\n"+strconv.Itoa(i)+"\n" {
						t.Errorf("%+v, %v", r, err)
					}
				}
			})
		}
		jobs.Wait()
		_, err := w.manager.Run(t.Context(), w.spec, Job{Script: ": never released"})
		w.must(err)
		running := make(signal, 1)
		jobs.Go(func() {
			if r, err := w.try(t.Context(), Job{Script: "echo; sleep 1000", Stdout: running}); err != nil || !r.Canceled {
				t.Errorf("%+v, %v", r, err)
			}
		})
		<-running
		dir := w.manager.config.Dir
		ids := sandboxIDs(dir)
		if _, err := NewManager(w.manager.config); err == nil || len(traces(dir, ids)) == 0 {
			t.Errorf("a second manager in one directory: %v; traces %q", err, traces(dir, ids))
		}
		w.must(w.manager.Close())
		jobs.Wait()
		if left, _ := os.ReadDir(dir); len(left) != 0 || len(traces(dir, ids)) != 0 {
			t.Errorf("left %v, %q", left, traces(dir, ids))
		}
		if _, err := w.try(t.Context(), Job{Script: ":"}); !errors.Is(err, ErrClosed) {
			t.Errorf("after Close: %v", err)
		}
	})
}

func TestKilledWorker(t *testing.T) {
	const dirVariable = "AIRLOCK_TEST_DOOMED_MANAGER"
	if dir := os.Getenv(dirVariable); dir != "" {
		manager, err := NewManager(testConfig(t, dir))
		if err != nil {
			t.Fatal(err)
		}
		var jobs sync.WaitGroup
		for _, lane := range lanes {
			jobs.Go(func() {
				_, err := manager.Run(t.Context(), Spec{Lane: lane, Home: "/home/h", Shell: true, Subprocess: true},
					Job{Script: "mkdir -m 0 /tmp/locked; echo running; sleep 300", Stdout: os.Stdout})
				fmt.Println("ended:", err)
			})
		}
		jobs.Wait()
		return
	}
	dir := resolveAll(t.TempDir())
	cmd := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.run=^TestKilledWorker$")
	cmd.Env = append(os.Environ(), dirVariable+"="+dir)
	out, err := cmd.StdoutPipe()
	if err = errors.Join(err, cmd.Start()); err != nil {
		t.Fatal(err)
	}
	for lines, n := bufio.NewScanner(out), 0; n < len(lanes); n++ {
		if !lines.Scan() || lines.Text() != "running" {
			t.Fatalf("the worker said %q", lines.Text())
		}
	}
	ids := sandboxIDs(dir)
	_, _ = cmd.Process.Kill(), cmd.Wait()
	eventually(t, "its sandboxes end by themselves", func() bool { return len(traces(dir, nil)) == 0 })
	manager, err := NewManager(testConfig(t, dir))
	if err != nil {
		t.Fatal(err)
	}
	if left := append(sandboxIDs(dir), traces(dir, ids)...); len(left) != 0 || len(ids) != len(lanes) {
		t.Errorf("of %q, %q is left", ids, left)
	}
	if err := manager.Close(); err != nil {
		t.Error(err)
	}
}

func TestProbe(t *testing.T) {
	config := testConfig(t, t.TempDir())
	for _, report := range Probe(t.Context(), config) {
		if report.Err != nil {
			t.Errorf("%s: %v", report.Lane, report.Err)
		}
	}
	config.Runsc, config.Bwrap = "", "/bin/false"
	reports := Probe(t.Context(), config)
	for i, want := range []string{"exit status 1", "airlock setup"} {
		if err := reports[i].Err; !errors.Is(err, ErrUnavailable) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", reports[i].Lane, err)
		}
	}
	if left, err := os.ReadDir(config.Dir); err != nil || len(left) != 0 {
		t.Errorf("left %v, %v", left, err)
	}
}

func TestBudgetKeepsTheSandboxesInUse(t *testing.T) {
	w := newWorld(t, airlockv1.LaneNamespace)
	w.manager.config.MemoryBudget = 2 * overhead(w.spec.Lane)
	idle := func() (agents []string) {
		w.manager.mu.Lock()
		defer w.manager.mu.Unlock()
		for _, b := range w.manager.idle {
			agents = append(agents, b.spec.Agent)
		}
		return agents
	}
	for _, step := range []struct{ agent, want string }{{"a", "a"}, {"guess", "a guess"}, {"b", "a b"}, {"guess", "a b"}, {"c", "b c"}} {
		if w.spec.Agent = step.agent; step.agent == "guess" {
			w.manager.warm(newSetup(w.spec, nil, nil), true)
		} else {
			w.prints("echo 1", "1\n")
		}
		if got := strings.Join(idle(), " "); got != step.want {
			t.Fatalf("after %s the manager has %s, want %s", step.agent, got, step.want)
		}
	}
}
