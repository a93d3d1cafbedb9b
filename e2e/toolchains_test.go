package e2e_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/airlock/airlock/internal/testkit/rig"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func TestCommitInAWorktreeAndASubmodule(t *testing.T) {
	rig.Lanes(t, nil, func(t *testing.T, _ *rig.Rig, a *rig.Agent) {
		linked := filepath.Join(t.TempDir(), "linked")
		rig.Git(t, a.Workspace, "worktree", "add", linked)
		rig.Git(t, a.Workspace, "-c", "protocol.file.allow=always", "submodule", "add", rig.Repository(t), "sub")
		for _, checkout := range []string{linked, a.Path("sub")} {
			a.SetPolicy(t, rig.Policy{"sandbox.filesystem.write": []string{checkout}, "sandbox.filesystem.worktrees": true, "approvals.medium": "auto"})
			wantOutput(t, rig.Want(t, a.Sh(t, "echo x > f && git add f && git commit -qm x"), pb.StatusCompleted, pb.ChangeApplied), "")
			if got := rig.Git(t, checkout, "log", "-1", "--format=%s") + rig.Git(t, checkout, "status", "--porcelain"); got != "x\n" {
				t.Errorf("%s: %q", checkout, got)
			}
		}
	})
}

func TestCachesAreWarmAndTheAgentsOwn(t *testing.T) {
	rig.Lanes(t, rig.Policy{"approvals.medium": "auto"}, func(t *testing.T, rg *rig.Rig, a *rig.Agent) {
		for name, content := range map[string]string{
			"go.mod": "module demo\n\ngo 1.21\n", "demo.go": "package demo\n", "package.json": `{"dependencies": {"dep": "file:dep.tgz"}}`,
			"package/package.json": `{"name": "dep", "version": "1.0.0"}`,
		} {
			rig.Write(t, a.Path(name), content)
		}
		rig.Want(t, a.Sh(t, "tar czf dep.tgz package"), pb.StatusCompleted, pb.ChangeApplied)
		for round := range 2 {
			for _, script := range []string{"go vet -x .", "npm install", "python3 -m venv v"} {
				r := a.Sh(t, script)
				if r.Status != pb.StatusCompleted || r.GetExitCode() != 0 || len(r.Findings) > 0 {
					t.Fatalf("%v", r)
				}
				for _, change := range changesOf(t, a, r) {
					if strings.Contains(change, " /") {
						t.Errorf("%s: %s is in the diff", script, change)
					}
				}
				if ranVet := strings.Contains(r.Stderr, "/vet "); script == "go vet -x ." && ranVet != (round == 0) {
					t.Errorf("round %d: %v", round, r)
				}
			}
		}
		const caches = "ls -d ~/.cache/go-build ~/.npm/_cacache 2>/dev/null | wc -l"
		wantOutput(t, a.Sh(t, caches), "2\n")
		wantOutput(t, rg.Agent(t, a.Lane, nil).Sh(t, caches), "0\n")
		if host, _ := filepath.Glob(rg.UserHome + "/.npm"); len(host) > 0 {
			t.Errorf("the real home has %q", host)
		}
	})
}
