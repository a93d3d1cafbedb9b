package e2e_test

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/airlock/airlock/internal/registry"
	"github.com/airlock/airlock/internal/testkit/rig"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// printsAll ends the test unless a command succeeds and prints each of the texts.
func printsAll(t *testing.T, out rig.Output, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if out.Code != 0 || !strings.Contains(out.Stdout, text) {
			t.Fatalf("want %q in %+v", text, out)
		}
	}
}

// failsSaying ends the test unless a command fails for that reason.
func failsSaying(t *testing.T, out rig.Output, reason string) {
	t.Helper()
	if out.Code == 0 || !strings.Contains(out.Stderr, reason) {
		t.Fatalf("want a failure with %q, got %+v", reason, out)
	}
}

// auditPrints waits until a command that reads the audit prints the text.
func auditPrints(t *testing.T, r *rig.Rig, text string, args ...string) rig.Output {
	t.Helper()
	var out rig.Output
	rig.Eventually(t, "the audit had "+text, func() bool {
		out = r.Must(t, args...)
		return strings.Contains(out.Stdout, text)
	})
	return out
}

func TestAuditFromTheCommandLine(t *testing.T) {
	r := rig.Start(t)
	a := r.Agent(t, "", nil)
	job := rig.Want(t, a.Sh(t, "echo x >new.txt; true --api-key sk_test_FAKE0000 https://u:FAKEpw@example.invalid"), pb.StatusAwaitingApproval, pb.ChangeHeld)
	r.Must(t, "approve", job.Id)

	row := auditPrints(t, r, `"change_status":"applied"`, "audit", "query", "--json", "SELECT * FROM jobs")
	printsAll(t, row, job.Id, `"exit_code":0`, `"measured_tier":"medium"`, `"files_created":1`, "--api-key")
	story := r.Must(t, "audit", "story", strings.ToLower(job.Id))
	printsAll(t, story, "submitted", "created", "by owner", "applied")
	if strings.Count(row.Stdout, "\n") != 1 || strings.Contains(row.Stdout+story.Stdout, "FAKE") {
		t.Fatalf("want one row and no secret:\n%s%s", row.Stdout, story.Stdout)
	}
	inWorkspace := func(cmd *exec.Cmd) { cmd.Dir = a.Workspace }
	printsAll(t, r.With(t, inWorkspace, "audit", "who", "new.txt", "--json"), job.Id, `"approved_by":["owner"]`)
	printsAll(t, r.Must(t, "audit", "spend"), a.Name)
	printsAll(t, r.Must(t, "audit", "export", "changes", "--format", "csv"), "job_id,agent", a.Path("new.txt"))
	file := filepath.Join(t.TempDir(), "jobs.parquet")
	r.Must(t, "audit", "export", "jobs", "--out", file)
	if !strings.HasPrefix(rig.Read(file), "PAR1") {
		t.Fatal("the export is not Parquet")
	}
	printsAll(t, r.Must(t, "audit", "backup", "first"), "backups/first")
	r.Must(t, "audit", "restore", "first")
	printsAll(t, r.Must(t, "audit", "verify", "--json"), `"ok":true`, `"tail_checked":true`)

	printsAll(t, r.Must(t, "eval", "--audit", "--store", "--json"), `"rows":1`)
	printsAll(t, r.Must(t, "audit", "query", "--json", "SELECT source, rows FROM evaluations"), `{"source":"audit","rows":1}`)

	failsSaying(t, r.CLI(t, "audit", "query", "TRUNCATE TABLE jobs_stored"), "read-only")
	failsSaying(t, r.CLI(t, "audit", "query", "SELEC 1"), "Syntax error")
	failsSaying(t, r.CLI(t, "audit", "story", "nothing"), "no job")
	failsSaying(t, r.CLI(t, "audit", "spend", "--since", "lately"), "--since")
	failsSaying(t, r.With(t, a.As, "audit", "query", "SELECT 1"), "for auditors")
	failsSaying(t, r.With(t, a.As, "audit", "backup"), "only the operator")
	auditor := r.User(t, registry.Auditor)
	printsAll(t, r.With(t, func(cmd *exec.Cmd) {
		auditor.As(cmd)
		cmd.Env = append(cmd.Env, "AIRLOCK_CLICKHOUSE_READER_URL="+r.Config.ClickHouse.ReaderURL)
	}, "audit", "query", "SELECT id FROM jobs"), job.Id)
}
