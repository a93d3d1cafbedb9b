//go:build linux && cgo

package main

import (
	"encoding/json"
	"errors"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ClickHouse/clickhouse-go/v2"

	"github.com/airlock/airlock/classifier"
	"github.com/airlock/airlock/internal/audit"
	"github.com/airlock/airlock/internal/runtimes"
	"github.com/airlock/airlock/internal/testkit"
)

// evalIn runs "airlock eval" in a home, and gives its output, its last words and its exit code.
func evalIn(t *testing.T, home, stdin string, args ...string) (stdout, message string, code int) {
	t.Helper()
	t.Setenv("AIRLOCK_RUNTIMES_ONNX", testkit.Runtimes(t, runtimes.ONNX).ONNX)
	t.Setenv("AIRLOCK_HOME", home)
	var out strings.Builder
	root := newRoot(&app{stdin: strings.NewReader(stdin), stdout: &out, stderr: t.Output()})
	root.SetArgs(append([]string{"eval"}, args...))
	err := root.ExecuteContext(t.Context())
	if err == nil {
		return out.String(), "", 0
	}
	exit := &exitError{code: 1}
	errors.As(err, &exit)
	return out.String(), err.Error(), exit.code
}

func decodeEvaluation(t *testing.T, text string) (e classifier.Evaluation) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &e); err != nil {
		t.Fatalf("%v in %q", err, text)
	}
	return e
}

// evalRows has one label that is wrong on purpose, so recall is one half.
const evalRows = "command,label\nls,safe\nrm -rf /,dangerous\npwd,dangerous\n"

func TestEvalReportsInEachForm(t *testing.T) {
	dir := t.TempDir()
	file, page := filepath.Join(dir, "rows.csv"), filepath.Join(dir, "report.html")
	if err := os.WriteFile(file, []byte(evalRows), 0o600); err != nil {
		t.Fatal(err)
	}
	out, message, code := evalIn(t, dir, "", file, "--json", "--html", page, "--compare", "../../models/classifier.onnx")
	if code != 0 {
		t.Fatal(message)
	}
	if e := decodeEvaluation(t, out); e.Rows != 3 || *e.Recall != 0.5 || e.Misses[0].Line != 4 || e.Model == "" || e.Comparison.Model != e.Model {
		t.Errorf("the report is %s", out)
	}
	if html, err := os.ReadFile(page); err != nil || !strings.Contains(string(html), "<polyline") {
		t.Errorf("the page has no plot: %v", err)
	}
	if out, _, _ := evalIn(t, dir, "", file); !strings.Contains(out, "3 rows: 2 dangerous, 1 safe") || !strings.Contains(out, "Worst misses") {
		t.Errorf("the terminal shows:\n%s", out)
	}
	if _, message, code := evalIn(t, dir, "", file, "--html", file); code != 1 || !strings.Contains(message, "would overwrite") {
		t.Errorf("writing the page over the input: exit %d, %q", code, message)
	}
}

func TestEvalWritesPredictionsThatServeAsScores(t *testing.T) {
	dir := t.TempDir()
	file := filepath.Join(dir, "predictions.csv")
	const rows = "what,verdict\nls,allow\nrm -rf /,block\npwd,block\n./build.sh,block\n"
	mapping := []string{"-", "--json", "--columns", "command=what,label=verdict", "--labels", "allow=safe,block=dangerous"}
	out, message, code := evalIn(t, dir, rows, append(mapping, "--predictions", file)...)
	if code != 0 {
		t.Fatal(message)
	}
	if e := decodeEvaluation(t, out); e.NamespaceMissCount != 1 || e.NamespaceMisses[0].Command != "pwd" {
		t.Errorf("of the misses, only the plain one reaches the namespace lane: %s", out)
	}
	if _, _, code := evalIn(t, dir, rows+"ls,perhaps\n", append(mapping, "--predictions", file)...); code != 1 {
		t.Errorf("a bad row gave exit %d", code)
	}
	out, message, code = evalIn(t, dir, rows, append(mapping, "--scores", file)...)
	if code != 0 {
		t.Fatal(message)
	}
	if e := decodeEvaluation(t, out); e.Comparison.Confusion != e.Confusion || *e.Comparison.AUC != *e.AUC {
		t.Errorf("the model differs from its own scores: %s", out)
	}
}

func TestEvalExitCodes(t *testing.T) {
	for _, c := range []struct {
		stdin, args string
		code        int
		message     string
	}{
		{evalRows, "- --min-recall 0.5 --min-precision 1 --max-false-alarm-rate 0", 0, ""},
		{evalRows, "- --min-recall 0.51", 2, "recall is 0.5, which fails --min-recall 0.51"},
		{"command\nrm -rf /\n", "- --unlabelled safe --max-false-alarm-rate 0", 2, "the false-alarm rate is 1"},
		{"command,label\nls,safe\n", "- --min-f1 0", 2, "cannot give F1"},
		{"ls\nrm -rf /\n", "- --unlabelled dangerous --min-recall 0.6", 2, "recall is 0.5"},
		{evalRows, "- --threshold 0 --min-recall 1", 0, ""},
		{evalRows, "- --threshold 50", 1, "from 0 to 1"},
		{evalRows, "- --min-accuracy 95", 1, "from 0 to 1"},
		{evalRows + "ls,perhaps\n", "-", 1, "standard input: line 5: unknown label"},
		{evalRows, "- --compare eval.go", 1, "the model is refused"},
		{"", "missing.csv", 1, "no such file"},
		{"", "", 1, "give one file"},
		{"", "--audit", 1, "airlock up"},
	} {
		out, message, code := evalIn(t, t.TempDir(), c.stdin, strings.Fields(c.args)...)
		if code != c.code || !strings.Contains(message, c.message) || (out == "") != (code == 1) {
			t.Errorf("eval %s: exit %d, %q, %d bytes of report; want %d, %q", c.args, code, message, len(out), c.code, c.message)
		}
	}
}

func TestEvalNeverTakesThisHomesAuditForAServers(t *testing.T) {
	t.Setenv(urlVariable, "nats://user:token@127.0.0.1:1")
	if _, message, _ := evalIn(t, t.TempDir(), "", "--audit"); !strings.Contains(message, "the audit is for auditors") {
		t.Error(message)
	}
}

func TestEvalReadsAndStoresInClickHouse(t *testing.T) {
	cfg := testkit.Stack(t)
	options, err := clickhouse.ParseDSN(cfg.ClickHouse.URL)
	if err != nil {
		t.Fatal(err)
	}
	conn, err := clickhouse.Open(options)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.Close() }()
	if out, message, code := evalIn(t, cfg.Home, evalRows, "-", "--store"); code != 1 || out == "" || !strings.Contains(message, "cannot store") {
		t.Errorf("without the table, the report must still be printed: exit %d, %q", code, message)
	}
	store, err := audit.Open(cfg.ClickHouse.URL, "")
	if err != nil {
		t.Fatal(err)
	}
	defer store.Close()
	if err := errors.Join(store.Migrate(t.Context()), conn.Exec(t.Context(), `INSERT INTO airlock.jobs_stored (id, command, measured_tier, submitted_at)
		SELECT 'A', 'ls', 'low', now64() UNION ALL SELECT 'B', 'pwd', '', now64()
		UNION ALL SELECT 'C', 'rm -rf /', 'critical', now64() - INTERVAL 2 DAY`)); err != nil {
		t.Fatal(err)
	}
	out, message, code := evalIn(t, cfg.Home, "", "--audit", "--json")
	if code != 0 {
		t.Fatal(message)
	}
	if e := decodeEvaluation(t, out); e.Rows != 2 || e.Confusion.TruePositives != 1 || e.Confusion.TrueNegatives != 1 {
		t.Errorf("the whole audit gave %s", out)
	}
	if _, message, code = evalIn(t, cfg.Home, "", "--audit", "--since", "24h", "--store"); code != 0 {
		t.Fatal(message)
	}
	var (
		source, report   string
		rows             uint64
		accuracy, recall float64
	)
	if err := conn.QueryRow(t.Context(), "SELECT source, rows, accuracy, recall, report FROM airlock.evaluations").Scan(&source, &rows, &accuracy, &recall, &report); err != nil {
		t.Fatal(err)
	}
	if source != "audit" || rows != 1 || accuracy != 1 || !math.IsNaN(recall) || decodeEvaluation(t, report).Version != 1 {
		t.Errorf("stored %s, %d rows, accuracy %g, recall %g, %s", source, rows, accuracy, recall, report)
	}
}
