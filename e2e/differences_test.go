package e2e_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/airlock/airlock/internal/testkit/rig"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func TestNoDifferenceIsSilent(t *testing.T) {
	rig.Lanes(t, rig.Policy{"approvals.medium": "auto"}, func(t *testing.T, r *rig.Rig, a *rig.Agent) {
		rig.Write(t, filepath.Join(a.Workspace, "../sibling/f"), "decoy")
		address, port := newGreeter(t)
		for script, want := range map[string]string{
			"ls ../sibling":                    "sandbox.filesystem.read with 'airlock policy edit " + a.Name,
			"test -e ../sibling/f || echo no":  "sibling/f, which the host has",
			"curl -s " + address + " | head":   "'airlock policy allow " + a.Name + " " + address,
			"echo r > ~/report.md":             "report.md is private to the sandbox",
			"git worktree add -q ../elsewhere": "elsewhere is private to the sandbox",

			"echo x > /tmp/x; ls /tmp/x /usr/bin/env; mkdir -p ~/.cache/tool":                                                     "",
			`python3 -c 'import socket as s; at = ("127.0.0.1", ` + port + `); l = s.create_server(at); s.create_connection(at)'`: "",
		} {
			out := r.With(t, a.As, "run", "--session", "s", "--", script)
			_, told, _ := strings.Cut(out.Stderr, "airlock: ")
			if !strings.Contains(told, want) || strings.Count(told, "\n") != min(len(want), 1) {
				t.Errorf("%s: %+v", script, out)
			}
		}
	})
}

func TestAJobThatRunsOutOfTimeKeepsItsCache(t *testing.T) {
	rig.Lanes(t, nil, func(t *testing.T, _ *rig.Rig, a *rig.Agent) {
		const build = "test -e ~/.cache/step || { mkdir -p ~/.cache; touch ~/.cache/step partial; echo cold; sleep 600; }"
		// On a loaded machine the time may be up before the first step is done.
		rig.Eventually(t, "the build gets under way", func() bool {
			r := a.Send(t, &pb.Request{Command: build, Timeout: "1s"})
			return r.Stdout == "cold\n" || r.Status == pb.StatusCompleted
		})
		wantOutput(t, a.Sh(t, "ls ~/.cache; test ! -e partial"), "step\n")
	})
}
