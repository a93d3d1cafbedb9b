package sandbox

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/airlock/airlock/internal/lane"
	"github.com/airlock/airlock/internal/runtimes"
	"github.com/airlock/airlock/internal/testkit"
	airlockv1 "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/upper"
)

var lanes = []lane.Lane{lane.Namespace, lane.GVisor}

// programsVariable names a directory with the runtimes, for a test program that runs as another user.
const programsVariable = "AIRLOCK_TEST_PROGRAMS"

func testConfig(t testing.TB, dir string) Config {
	c := Config{Dir: dir, Log: slog.New(slog.NewTextHandler(t.Output(), nil))}
	if programs := os.Getenv(programsVariable); programs != "" {
		c.Runsc, c.Bwrap, c.Guest = programs+"/runsc", programs+"/bwrap", programs+"/guest"
		return c
	}
	found := testkit.Runtimes(t, runtimes.Runsc, runtimes.Bwrap, runtimes.Guest)
	c.Runsc, c.Bwrap, c.Guest = found.Runsc, found.Bwrap, found.Guest
	return c
}

// world is a manager, and decoys for it: a home, and a workspace with a.txt and d/old.
type world struct {
	t                    testing.TB
	manager              *Manager
	spec                 Spec
	dir, home, ws, state string
}

func newWorld(t testing.TB, lane lane.Lane) *world {
	dir := resolveAll(t.TempDir())
	w := &world{t: t, dir: dir, home: dir + "/home", ws: dir + "/ws", state: dir + "/airlock/state"}
	w.write(w.ws+"/a.txt", "a\n")
	w.write(w.ws+"/d/old", "old\n")
	w.write(w.home+"/private", "of the real home\n")
	w.spec = Spec{
		Lane: lane, Agent: "tester", Write: []string{w.ws}, Deny: []string{dir + "/airlock"}, Home: w.home, StateDir: w.state,
		Shell: true, Subprocess: true, Reuse: true, Memory: 1 << 30, Disk: 1 << 30, Processes: 256,
	}
	var err error
	w.manager, err = NewManager(testConfig(t, dir+"/airlock/pool"))
	w.must(err)
	t.Cleanup(func() {
		if err := w.manager.Close(); err != nil {
			t.Error(err)
		}
	})
	return w
}

func bothLanes(t *testing.T, test func(t *testing.T, w *world)) {
	for _, lane := range lanes {
		t.Run(string(lane), func(t *testing.T) { test(t, newWorld(t, lane)) })
	}
}

func (w *world) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) write(name, text string) {
	w.t.Helper()
	w.must(errors.Join(os.MkdirAll(filepath.Dir(name), 0o755), os.WriteFile(name, []byte(text), 0o644)))
}

// gitInit commits the workspace as it is.
func (w *world) gitInit() {
	w.t.Helper()
	cmd := exec.Command("sh", "-ec", "git init -q; git add -A; git -c user.name=t -c user.email=t@example.invalid commit -qm start")
	cmd.Dir, cmd.Env = w.ws, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + w.home}
	if out, err := cmd.CombinedOutput(); err != nil {
		w.t.Fatalf("%v: %s", err, out)
	}
}

// tree describes every path under dir.
func (w *world) tree(dir string) (lines []string) {
	w.must(filepath.WalkDir(dir, func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		if err == nil {
			data, _ := os.ReadFile(name)
			lines = append(lines, name+" "+info.Mode().String()+" "+info.ModTime().String()+" "+string(data))
		}
		return err
	}))
	return lines
}

type result struct {
	Outcome
	stdout, stderr string
	// uppers describes each collected upper directory's entries, as "path/" for a directory,
	// "path/!" for an opaque one, "-path" for a deletion and "path" for the rest.
	uppers   map[string][]string
	activity []*airlockv1.Activity
}

func (w *world) try(ctx context.Context, job Job) (result, error) {
	r := result{uppers: map[string][]string{}}
	var stdout, stderr bytes.Buffer
	if job.Stdout == nil {
		job.Stdout = &stdout
	}
	if job.Cwd == "" {
		job.Cwd = w.ws
	}
	if job.Timeout == 0 {
		job.Timeout = 3 * time.Minute
	}
	job.Stderr = &stderr
	job.Activity = func(a *airlockv1.Activity) { r.activity = append(r.activity, a) }
	job.Collect = func(root string, stream io.Reader) (err error) {
		r.uppers[root], err = describe(stream)
		return err
	}
	var err error
	r.Outcome, err = w.manager.Run(ctx, w.spec, job)
	r.Release(true)
	r.stdout, r.stderr = stdout.String(), stderr.String()
	return r, err
}

func describe(stream io.Reader) ([]string, error) {
	entries := []string{}
	for reader := upper.NewReader(stream); ; {
		e, err := reader.Next()
		switch {
		case err == io.EOF:
			return entries, nil
		case err != nil:
			return nil, err
		case e.Path == ".":
		case e.Kind == upper.Whiteout:
			entries = append(entries, "-"+e.Path)
		case e.Opaque:
			entries = append(entries, e.Path+"/!")
		case e.Kind == upper.Dir:
			entries = append(entries, e.Path+"/")
		default:
			entries = append(entries, e.Path)
		}
	}
}

func (w *world) run(job Job) result {
	w.t.Helper()
	r, err := w.try(w.t.Context(), job)
	w.must(err)
	return r
}

func (w *world) sh(script string) result {
	w.t.Helper()
	return w.run(Job{Script: script})
}

// prints runs a script that must succeed with exactly this output.
func (w *world) prints(script, want string) result {
	w.t.Helper()
	return w.check(w.sh(script), want)
}

func (w *world) check(r result, want string) result {
	w.t.Helper()
	if r.stdout != want || r.ExitCode != 0 || r.Limit != "" {
		w.t.Errorf("got %q, code %d, limit %q, stderr %q; want %q", r.stdout, r.ExitCode, r.Limit, r.stderr, want)
	}
	return r
}

// fails runs scripts that must each fail and print nothing.
func (w *world) fails(scripts ...string) (last result) {
	w.t.Helper()
	for _, script := range scripts {
		if last = w.sh(script); last.ExitCode == 0 || last.stdout != "" {
			w.t.Errorf("%s: code %d, output %q; want a failure", script, last.ExitCode, last.stdout)
		}
	}
	return last
}

func (w *world) changed(r result, root string, want ...string) {
	w.t.Helper()
	if !slices.Equal(r.uppers[root], want) {
		w.t.Errorf("the upper directory of %s has %q, want %q (stderr %q)", root, r.uppers[root], want, r.stderr)
	}
}

// blocked wants a refusal by the layer whose rule starts as given.
func (w *world) blocked(r result, layer, rule string) {
	w.t.Helper()
	if !slices.ContainsFunc(r.activity, func(a *airlockv1.Activity) bool {
		return a.Blocked && a.Layer == layer && strings.HasPrefix(a.Detail, rule)
	}) {
		w.t.Errorf("no %s activity blocked by %q in %v", layer, rule, r.activity)
	}
}

// signal is a job's output that tells when something has been written.
type signal chan struct{}

func (s signal) Write(p []byte) (int, error) {
	select {
	case s <- struct{}{}:
	default:
	}
	return len(p), nil
}
