package e2e_test

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/airlock/airlock/internal/lockfile"
	"github.com/airlock/airlock/internal/runtimes"
	"github.com/airlock/airlock/internal/testkit"
	"github.com/airlock/airlock/internal/testkit/rig"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

const natsCLIVersion = "v0.5.0"

func examplePath(name string) string { return filepath.Join(runtimes.SourceDir(), "examples", name) }

// setUpWith runs a build tool, in the tests' own environment.
func setUpWith(t testing.TB, dir string, argv ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%q: %v\n%s", argv, err, out)
	}
}

// cachedClient returns a directory of the cache, which is filled on first use.
func cachedClient(t testing.TB, name string, fill func(dir string)) string {
	t.Helper()
	dir := filepath.Join(runtimes.CacheDir(), "tools", name)
	rig.Check(t, os.MkdirAll(dir, 0o755))
	lock, err := lockfile.Wait(t.Context(), filepath.Join(dir, ".lock"))
	rig.Check(t, err)
	defer func() { _ = lock.Close() }()
	if _, err := os.Stat(filepath.Join(dir, ".complete")); err != nil {
		fill(dir)
		rig.Write(t, filepath.Join(dir, ".complete"), "")
	}
	return dir
}

// typeScriptExample type-checks and compiles the examples, and returns the path of one.
func typeScriptExample(t testing.TB, name string) string {
	t.Helper()
	copyInto := func(dir string, names ...string) {
		for _, name := range names {
			rig.Write(t, filepath.Join(dir, name), rig.Read(examplePath("typescript/"+name)))
		}
	}
	lock := sha256.Sum256([]byte(rig.Read(examplePath("typescript/package-lock.json"))))
	installed := cachedClient(t, fmt.Sprintf("examples-npm-%.6x", lock), func(dir string) {
		copyInto(dir, "package.json", "package-lock.json")
		setUpWith(t, dir, "npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund")
	})
	dir := t.TempDir()
	copyInto(dir, "package.json", "tsconfig.json", name+".ts")
	rig.Check(t, os.Symlink(filepath.Join(installed, "node_modules"), filepath.Join(dir, "node_modules")))
	setUpWith(t, dir, "node_modules/.bin/tsc")
	return filepath.Join(dir, "build", name+".js")
}

// instead makes the rig start another program, with the rig's environment and then these variables.
func instead(t testing.TB, argv []string, env ...string) func(*exec.Cmd) {
	t.Helper()
	path, err := exec.LookPath(argv[0])
	rig.Check(t, err)
	return func(cmd *exec.Cmd) { cmd.Path, cmd.Args, cmd.Env = path, argv, append(cmd.Env, env...) }
}

// approveWhatIsHeld plays a reviewer who approves each of an agent's jobs.
func approveWhatIsHeld(t testing.TB, r *rig.Rig, agent string) {
	t.Helper()
	reviewer := r.Reviewer(t)
	stop, err := reviewer.Results(agent, func(job *pb.Result) {
		if job.Status == pb.StatusAwaitingApproval {
			_, _ = reviewer.Approve(t.Context(), job.Id, "", "") // the test sees whether it worked
		}
	})
	rig.Check(t, err)
	t.Cleanup(stop)
}

// pythonProgram is the interpreter itself: a version manager's shim may not work under the decoy HOME.
func pythonProgram(t testing.TB) string {
	t.Helper()
	out, err := exec.Command("python3", "-c", "import sys; print(sys.executable)").Output()
	rig.Check(t, err)
	return strings.TrimSpace(string(out))
}

func TestExamplesRunACommandAndAwaitItsApproval(t *testing.T) {
	for name, build := range map[string]func(*testing.T) []string{
		"go": func(t *testing.T) []string {
			program := filepath.Join(t.TempDir(), "example")
			setUpWith(t, examplePath("go"), "go", "build", "-o", program, ".")
			return []string{program}
		},
		"python":     func(t *testing.T) []string { return []string{pythonProgram(t), examplePath("python/run_stdlib.py")} },
		"typescript": func(t *testing.T) []string { return []string{"node", typeScriptExample(t, "run")} },
	} {
		t.Run(name, func(t *testing.T) {
			r, program := rig.Shared(t), build(t)
			a := r.Agent(t, "", nil)
			a.Probe(t)
			approveWhatIsHeld(t, r, a.Name)
			out := r.With(t, instead(t, append(program, "echo 'hé'; rm -r d; exit 3"), "AIRLOCK_URL="+a.URL))
			if out.Stdout != "hé\n" || out.Code != 3 || !strings.Contains(out.Stderr, "completed: ") || rig.Read(a.Path("d/old")) != "<missing>" {
				t.Fatalf("%+v", out)
			}
		})
	}
}

func TestExampleWithNATSPyAtLeastParses(t *testing.T) {
	setUpWith(t, examplePath("python"), "python3", "-c", "compile(open('run.py').read(), 'run.py', 'exec')")
}

func TestExampleWithTheNATSCLI(t *testing.T) {
	bin := cachedClient(t, "natscli-"+natsCLIVersion, func(dir string) {
		setUpWith(t, dir, "env", "GOBIN="+dir, "go", "install", "github.com/nats-io/natscli/nats@"+natsCLIVersion)
	})
	r := rig.Shared(t)
	a := r.Agent(t, "", nil)
	var result struct{ Status, Stdout string }
	script := []string{"sh", examplePath("nats-cli/run.sh"), "cat a.txt; echo '{{Count}}'"}
	r.With(t, instead(t, script, "AIRLOCK_URL="+a.URL, "PATH="+bin+":"+os.Getenv("PATH"))).JSON(t, &result)
	if result.Status != pb.StatusCompleted || result.Stdout != "a\n{{Count}}\n" {
		t.Fatalf("%+v", result)
	}
}

func TestExampleOfMCPGetsCompleteTextAndStructure(t *testing.T) {
	for _, lane := range []string{pb.LaneNamespace, pb.LaneGVisor} {
		t.Run(lane, func(t *testing.T) {
			r := rig.AllSafe(t)
			a := r.Agent(t, lane, nil)
			a.Probe(t)
			argv := []string{"node", typeScriptExample(t, "mcp"), "echo hi; exit 3", "rm -r d"}
			out := r.With(t, instead(t, argv, "AIRLOCK_URL="+a.URL, "PATH="+filepath.Dir(testkit.Binary(t))+":"+os.Getenv("PATH")))
			lines := strings.Split(strings.TrimSpace(out.Stdout), "\n")
			if out.Code != 0 || len(lines) != 2 {
				t.Fatalf("%+v", out)
			}
			for i, want := range []toolResult{{Status: "completed", ExitCode: 3, Stdout: "hi\n"}, {Status: "awaiting_approval"}} {
				var reply struct {
					Content           []struct{ Text string }
					StructuredContent toolResult
				}
				reply.StructuredContent.ExitCode = -1
				rig.Check(t, json.Unmarshal([]byte(lines[i]), &reply))
				got := reply.StructuredContent
				if got.ID == "" || got.Status != want.Status || got.ExitCode != want.ExitCode || got.Stdout != want.Stdout {
					t.Fatalf("the structured result: %s", lines[i])
				}
				wantParts(t, reply.Content[0].Text, "id: "+got.ID, "status: "+want.Status, fmt.Sprint("exit_code: ", want.ExitCode), want.Stdout, got.Next)
			}
			if rig.Read(a.Path("d/old")) != "old\n" {
				t.Fatal("the deletion was not held")
			}
		})
	}
}
