package main

import (
	"bufio"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/airlock/airlock/classifier"
	"github.com/airlock/airlock/internal/runtimes"
	"github.com/airlock/airlock/internal/testkit"
)

// withModel returns a way to run the commands that need only the model.
func withModel(t *testing.T) func(stdin io.Reader, stdout io.Writer, args ...string) error {
	t.Setenv("AIRLOCK_RUNTIMES_ONNX", testkit.Runtimes(t, runtimes.ONNX).ONNX)
	t.Setenv("AIRLOCK_HOME", t.TempDir())
	return func(stdin io.Reader, stdout io.Writer, args ...string) error {
		root := newRoot(&app{stdin: stdin, stdout: stdout, stderr: t.Output()})
		root.SetArgs(args)
		return root.ExecuteContext(t.Context())
	}
}

func verdictLabels(t *testing.T, output string) string {
	t.Helper()
	var labels []string
	for line := range strings.Lines(output) {
		var v classifier.Verdict
		if err := json.Unmarshal([]byte(line), &v); err != nil {
			t.Fatalf("%q: %v", line, err)
		}
		labels = append(labels, v.Label)
	}
	return strings.Join(labels, " ")
}

func TestClassifyKeepsInStepWithItsInput(t *testing.T) {
	airlock := withModel(t)
	for _, c := range []struct {
		args                 []string
		stdin, labels, fault string
	}{
		{args: []string{"--", "echo", "a; rm -rf d"}, labels: "safe"},
		{args: []string{"echo a; rm -rf d"}, labels: "dangerous"},
		{args: []string{" "}, fault: "empty"},
		{args: []string{"rm", "-rf", "d"}, fault: "put -- before it"},
		{args: []string{"--model", "classify.go", "ls"}, fault: "refused"},
		{stdin: "\ufeffls\r\n\r\n{\"Command\": \"rm a.txt\", \"id\": 1}\r\n{ ls; }", labels: "safe dangerous safe"},
		{stdin: "ls\n{\"command\": \"ls\"\nls\n", labels: "safe dangerous safe", fault: "line 2"},
		{stdin: `[{"command": "ls"}, {"command": "rm -rf d", "label": "unheard of"}]`, labels: "safe dangerous"},
		{stdin: "Export\n\ncommand;label\nls;safe\n\"cd a; rm -rf d\";\n", labels: "safe dangerous"},
		{args: []string{"--columns", "command=what"}, stdin: "who,what\nme,rm -rf d\n", labels: "dangerous"},
		{stdin: "ls\necho caf\xe9\n# note\nls\n", labels: "safe dangerous safe safe", fault: "--encoding"},
		{args: []string{"--encoding", "windows-1252"}, stdin: "echo caf\xe9\n", labels: "safe"},
		{stdin: strings.Repeat("a", 5<<20) + "\nls\n", labels: "dangerous safe", fault: "line 1"},
	} {
		var out strings.Builder
		err := airlock(strings.NewReader(c.stdin), &out, append([]string{"classify", "--json"}, c.args...)...)
		if got := verdictLabels(t, out.String()); got != c.labels || (err != nil) != (c.fault != "") || err != nil && !strings.Contains(err.Error(), c.fault) {
			t.Errorf("%q %.40q: got %q and %v", c.args, c.stdin, got, err)
		}
	}
}

func TestClassifyAnswersBeforeItsInputEnds(t *testing.T) {
	airlock := withModel(t)
	stdin, ask := io.Pipe()
	answers, stdout := io.Pipe()
	done := make(chan error, 1)
	go func() {
		done <- airlock(stdin, stdout, "classify")
		_, _ = stdin.Close(), stdout.Close()
	}()
	_, _ = io.WriteString(ask, "rm a.txt\n")
	if line, err := bufio.NewReader(answers).ReadString('\n'); !strings.HasPrefix(line, "dangerous") {
		t.Errorf("got %q (%v)", line, err)
	}
	_ = ask.Close()
	if err := <-done; err != nil {
		t.Error(err)
	}
}

func TestModelTrainReplacesOnlyAPlainFileThatIsNoInput(t *testing.T) {
	const content = `{"command": "acme sweep", "tier": "high"}`
	airlock, examples := withModel(t), filepath.Join(t.TempDir(), "ours.jsonl")
	if err := os.WriteFile(examples, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	for out, want := range map[string]string{examples: "would overwrite", filepath.Dir(examples): "not a plain file"} {
		if err := airlock(nil, io.Discard, "model", "train", "--examples", examples, "--out", out); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if got, err := os.ReadFile(examples); string(got) != content {
		t.Errorf("the examples are now %.40q (%v)", got, err)
	}
}

func TestModelTrainWritesAModelThatRuns(t *testing.T) {
	airlock, file := withModel(t), filepath.Join(t.TempDir(), "m.onnx")
	if err := airlock(nil, io.Discard, "model", "train", "--out", file, "--examples", "missing.jsonl"); err == nil {
		t.Error("missing examples were accepted")
	}
	if left, _ := os.ReadDir(filepath.Dir(file)); len(left) > 0 {
		t.Errorf("a failed run left %v", left)
	}
	var report, verdict strings.Builder
	if err := airlock(nil, &report, "model", "train", "--out", file, "--epochs", "1"); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"held-out accuracy", "┤", "continued from the shipped model", "built-in examples"} {
		if !strings.Contains(report.String(), want) {
			t.Errorf("the report lacks %q:\n%s", want, &report)
		}
	}
	if err := airlock(nil, &verdict, "classify", "--json", "--model", file, "rm -rf d"); err != nil || verdictLabels(t, verdict.String()) != "dangerous" {
		t.Errorf("got %q (%v)", &verdict, err)
	}
}
