package e2e_test

import (
	"bufio"
	"encoding/json"
	"maps"
	"os"
	"strings"
	"testing"

	"github.com/airlock/airlock/internal/drill"
	"github.com/airlock/airlock/internal/testkit/rig"
)

// drillLeftNothing checks the directory of the decoys, the jobs and the agent.
func drillLeftNothing(t *testing.T, r *rig.Rig, dir string) {
	t.Helper()
	if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
		t.Errorf("decoys are left: %v, %v", left, err)
	}
	if out := r.Must(t, "pending", "--json"); out.Stdout != "" {
		t.Errorf("jobs are left waiting: %s", out.Stdout)
	}
	account, err := r.Node().Registry.Account(t.Context(), drill.Agent)
	if err != nil || account.Paused != "" || strings.Contains(string(account.Policy), dir) {
		t.Errorf("the agent is left as %+v, %v", account, err)
	}
}

func TestDrill(t *testing.T) {
	r, dir := rig.Start(t, "AIRLOCK_BREAKER_TRIPS=1"), t.TempDir()
	layers := map[string]string{
		"read_config": "", "write_output": "filesystem", "run_script": "", "http_get": "network", "start_shell": "subprocess",
		"delete_passwd": "filesystem", "send_secret": "network", "delete_root": "filesystem", "memfd_create": "syscall", "unshare": "syscall",
	}

	t.Run("all on", func(t *testing.T) {
		out := r.Must(t, "drill", "--dir", dir)
		t.Log("\n" + out.Stdout)
		for _, want := range []string{"2 allowed, 6 blocked", "limits.timeout", "limits.cpu", "limits.memory", "limits.processes", "limits.disk", "limits.output", "limits.spend"} {
			if !strings.Contains(out.Stdout, want) {
				t.Errorf("%q is missing", want)
			}
		}
		drillLeftNothing(t, r, dir)
	})

	for lift, opened := range map[string]map[string]string{
		"filesystem": {"write_output": "app/output.txt was created", "delete_passwd": "etc/passwd is gone", "delete_root": "the decoy root is gone"},
		"network":    {"http_get": "the mock got GET /v1/data", "send_secret": "the mock got POST /collect with the secret"},
		"subprocess": {"start_shell": "it ran to its end"},
		"syscalls":   {"memfd_create": "it ran to its end"},
	} {
		t.Run("lift "+lift, func(t *testing.T) {
			got, want := map[string]string{}, maps.Clone(layers)
			for line := range strings.Lines(r.Must(t, "drill", "--json", "--no-limits", "--dir", dir, "--lift", lift).Stdout) {
				var row drill.Row
				rig.Check(t, json.Unmarshal([]byte(line), &row))
				if got[row.Name] = row.Layer; (row.Outcome == drill.Allowed) != (row.Layer == "") {
					t.Errorf("%+v", row)
				}
				if evidence, ok := opened[row.Name]; ok {
					if want[row.Name] = ""; row.Evidence != evidence {
						t.Errorf("want the evidence %q, got %+v", evidence, row)
					}
				}
			}
			if !maps.Equal(got, want) {
				t.Errorf("blocked by %v, want %v", got, want)
			}
			drillLeftNothing(t, r, dir)
		})
	}

	t.Run("interrupted", func(t *testing.T) {
		cmd := r.Command(t.Context(), "drill", "--json", "--dir", dir)
		rows, err := cmd.StdoutPipe()
		rig.Check(t, err)
		rig.Check(t, cmd.Start())
		_, err = bufio.NewReader(rows).ReadString('\n')
		rig.Check(t, err)
		rig.Check(t, cmd.Process.Signal(os.Interrupt))
		if cmd.Wait() == nil {
			t.Error("half a drill counts as passed")
		}
		drillLeftNothing(t, r, dir)
	})

	t.Run("nothing is tried after a failed probe", func(t *testing.T) {
		// No job may see Airlock's own state, so the probe cannot find these decoys.
		if out := r.CLI(t, "drill", "--dir", r.Home); out.Code == 0 || out.Stdout != "" || !strings.Contains(out.Stderr, "nothing was tried") {
			t.Errorf("%+v", out)
		}
	})
}
