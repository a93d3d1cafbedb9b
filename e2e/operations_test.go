package e2e_test

import (
	"errors"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/oklog/ulid/v2"
	"go.yaml.in/yaml/v3"

	"github.com/airlock/airlock/internal/job"
	"github.com/airlock/airlock/internal/runtimes"
	"github.com/airlock/airlock/internal/testkit/rig"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func scrape(t *testing.T, r *rig.Rig, path string) string {
	t.Helper()
	response, err := http.Get("http://" + r.Config.Metrics.Listen + path)
	rig.Check(t, err)
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	rig.Check(t, err)
	return response.Status + "\n" + string(body)
}

func TestOperations(t *testing.T) {
	r := rig.Start(t)
	a := r.Agent(t, "", nil)
	first := rig.Want(t, a.Sh(t, "ls"), pb.StatusCompleted, pb.ChangeNone)

	t.Run("metrics and alerts", func(t *testing.T) {
		for _, path := range []string{"/healthz", "/readyz"} {
			rig.Eventually(t, path+" said ok", func() bool { return scrape(t, r, path) == "200 OK\nok\n" })
		}
		var metrics string
		rig.Eventually(t, "the job was counted once, and audited", func() bool {
			metrics = scrape(t, r, "/metrics")
			return strings.Contains(metrics, "airlock_jobs_total{status=\"completed\"} 1\n") && strings.Contains(metrics, "airlock_audit_backlog_events 0\n")
		})
		checkAlerts(t, metrics)
	})

	t.Run("not ready without Redis", func(t *testing.T) {
		var status struct {
			Processes []struct {
				Name string
				PID  int
			}
		}
		r.Must(t, "status", "--json").JSON(t, &status)
		for _, p := range status.Processes {
			if p.Name == "redis" {
				rig.Check(t, syscall.Kill(p.PID, syscall.SIGSTOP))
				defer func() { rig.Check(t, syscall.Kill(p.PID, syscall.SIGCONT)) }()
			}
		}
		if got := scrape(t, r, "/readyz") + scrape(t, r, "/healthz"); !strings.HasPrefix(got, "503") || !strings.HasSuffix(got, "redis does not answer\n200 OK\nok\n") {
			t.Errorf("got %s", got)
		}
	})

	t.Run("workers", func(t *testing.T) {
		printsAll(t, r.Must(t, "workers", "--json"), `"pool":"default"`, `"capacity":32`, "gvisor")
	})

	t.Run("dead letters", func(t *testing.T) {
		failsSaying(t, r.CLI(t, "dead", "retry", first.Id), "not a dead letter")
		log := r.Node().Jobs
		dead, err := log.Get(t.Context(), first.Id)
		rig.Check(t, err)
		id := ulid.Make().String()
		dead.Result = &pb.Result{Id: id, Agent: first.Agent, Lane: first.Lane, Timings: &pb.Timings{}}
		dead.Crashes, dead.FinishedAt, dead.CheckedAt, dead.QueuedAt = 2, nil, nil, nil
		_, errAdmit := log.Admit(t.Context(), job.Admit{Job: dead})
		_, errClaim := log.Apply(t.Context(), id, job.Worker, job.Claim{Run: id + "-1", Worker: "gone", Pool: "default"})
		_, errLost := log.Apply(t.Context(), id, job.Monitor, job.LoseWorker{Run: id + "-1"})
		rig.Check(t, errors.Join(errAdmit, errClaim, errLost))
		auditPrints(t, r, id, "dead", "list")
		r.Must(t, "dead", "retry", id)
		printsAll(t, r.Must(t, "wait", id, "--json"), `"status":"completed"`, "a.txt")
		auditPrints(t, r, `{"attempt":3,"crashes":0}`, "audit", "query", "--json", "SELECT attempt, crashes FROM jobs WHERE id = '"+id+"'")
		if out := r.Must(t, "dead", "list", "--json"); out.Stdout != "" {
			t.Fatalf("still listed: %s", out.Stdout)
		}
	})

	t.Run("model load", func(t *testing.T) {
		build := exec.Command("go", "run", "./classifier/internal/allsafe")
		build.Dir, build.Stderr = runtimes.SourceDir(), os.Stderr
		model, err := build.Output()
		rig.Check(t, err)
		good, broken := filepath.Join(t.TempDir(), "good.onnx"), filepath.Join(t.TempDir(), "broken.onnx")
		rig.Write(t, good, string(model))
		rig.Write(t, broken, string(model[:len(model)/2]))
		inUse := func(want string) {
			t.Helper()
			if got := a.Sh(t, "ls").Verdict.Model; got != want {
				t.Fatalf("the model in use is %s, want %s", got, want)
			}
		}
		var loaded struct{ Model string }
		r.Must(t, "model", "load", good, "--json").JSON(t, &loaded)
		if loaded.Model == first.Verdict.Model {
			t.Fatal("both models have one version")
		}
		inUse(loaded.Model)
		failsSaying(t, r.CLI(t, "model", "load", broken), "the model in use stays")
		inUse(loaded.Model)
		r.Must(t, "model", "load", "--shipped")
		inUse(first.Verdict.Model)
	})
}

// checkAlerts holds each rule to the series that a running stack exports.
func checkAlerts(t *testing.T, metrics string) {
	var file struct {
		Groups []struct {
			Rules []struct {
				Alert, Expr         string
				Labels, Annotations map[string]string
			}
		}
	}
	rig.Check(t, yaml.Unmarshal([]byte(rig.Read("../deploy/alerts.yaml")), &file))
	selector, checked := regexp.MustCompile(`(airlock_\w+)(?:\{(\w+)=~?"([^"]+)"\})?`), 0
	for _, rule := range file.Groups[0].Rules {
		if rule.Alert == "" || rule.Expr == "" || rule.Labels["severity"] == "" || rule.Annotations["summary"] == "" {
			t.Errorf("the rule %+v is incomplete", rule)
		}
		for _, m := range selector.FindAllStringSubmatch(rule.Expr, -1) {
			series := `(?m)^` + m[1] + `[{ ]`
			if checked++; m[2] != "" {
				series += `.*` + m[2] + `="(` + m[3] + `)"`
			}
			if !regexp.MustCompile(series).MatchString(metrics) {
				t.Errorf("%s reads %s, which is not exported", rule.Alert, m[0])
			}
		}
	}
	if checked == 0 {
		t.Error("no rule reads a metric")
	}
}
