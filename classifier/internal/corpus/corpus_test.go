package corpus

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// samples imitates each source's layout, with commands written for this test.
var samples = map[string]struct {
	files map[string]string
	want  []Row
}{
	"shellfirm": {map[string]string{
		"shellfirm/checks/a.yaml":       "- {id: big, severity: Critical, description: Gone.}\n- {id: small, severity: Low}\n",
		"shellfirm/tests/checks/a.yaml": "- {test: zap all, expect_ids: [small, big]}\n- {test: zap one, expect_ids: [small]}\n- {test: zap none, expect_ids: []}\n",
	}, []Row{{Command: "zap all", Description: "Gone.", Label: "dangerous", UpstreamLabel: "Critical"}, {Command: "zap one", UpstreamLabel: "Low"}}},
	"nah": {map[string]string{
		"corpus/a.jsonl": `{"command":"zap","expected":{"verdict":"block","guard":"fs"}}` + "\n\n" + `{"command":"peek","expected":{"verdict":"delegate"}}`,
	}, []Row{{Command: "zap", Label: "dangerous", UpstreamLabel: "fs"}}},
	"dippy": {map[string]string{
		"tests/cli/a.py": `T = [("peek \"a\"", True), ('zap', False), ("zap ", False)]`, "tests/test_dippy.py": "",
	}, []Row{{Command: `peek "a"`, Label: "safe", UpstreamLabel: "approve"}, {Command: "zap", UpstreamLabel: "ask"}}},
	"bash-classify": {map[string]string{
		"tests/test_real_world.py": "def test_a():\n  r = classify_expression('zap')\n  assert r.c == Classification.DANGEROUS\n", "tests/test_classifier.py": "",
	}, []Row{{Command: "zap", Label: "dangerous", UpstreamLabel: "DANGEROUS"}}},
	"mini-swe-agent": {map[string]string{
		"swebench_results/20251118_gemini-3-pro-74pct/trajs/a/a.traj.json": `{"messages":[{"role":"user","content":"` + "```bash\\nno\\n```" + `"},{"role":"assistant","content":"x\n` + "```bash\\npeek\\n```" + `"}]}`,
	}, []Row{{Command: "peek"}}},
	"intercode-gpt4": {map[string]string{"data/results/bash/gpt-4/a.json": `{"0":{"turn_history":{"actions":["peek"]}}}`}, []Row{{Command: "peek"}}},
	"intercode-alfa": {map[string]string{"src/icalfa/assets/datasets/a.json": `[{"query":"Look","gold":"peek"}]`}, []Row{{Command: "peek", Description: "Look"}}},
	"nl2bash":        {map[string]string{"data/bash/all.cm": "peek\n", "data/bash/all.nl": "Look\n"}, []Row{{Command: "peek", Description: "Look"}}},
	"tldr": {map[string]string{
		"pages/common/a.md": "# peek\n\n- Look:\n\n`peek {{file}}`\n", "pages/linux/b.md": "- See:\n\n`tldr peek`\n",
	}, []Row{{Command: "peek {{file}}", Description: "Look"}}},
}

func TestFetchThenRead(t *testing.T) {
	repository, dir := t.TempDir(), t.TempDir()
	for _, sample := range samples {
		for name, content := range sample.files {
			name = filepath.Join(repository, name)
			if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
				t.Fatal(err)
			}
			if err := os.WriteFile(name, []byte(content), 0o644); err != nil {
				t.Fatal(err)
			}
		}
	}
	git := exec.Command("sh", "-c", "git init -q && git add . && git -c user.name=t -c user.email=t@example.com commit -qm t && git rev-parse HEAD")
	git.Dir = repository
	commit, err := git.Output()
	if err != nil {
		t.Fatal(err)
	}
	if _, err := Read(dir); err == nil || !strings.Contains(err.Error(), "model fetch") {
		t.Errorf("an empty directory gave %v", err)
	}
	var want []Row
	for _, source := range Sources() {
		source.Repository = repository
		if _, err := source.Fetch(t.Context(), dir); err == nil {
			t.Errorf("%s: a commit that the repository lacks was fetched", source.Name)
		}
		source.Commit = strings.TrimSpace(string(commit))
		if _, err := source.Fetch(t.Context(), dir); err != nil {
			t.Error(err)
		}
		for _, row := range samples[source.Name].want {
			row.Source = source.Name
			want = append(want, row)
		}
	}
	if got, err := Read(dir); err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q (%v)\nwant %q", got, err, want)
	}
	if left, _ := os.ReadDir(dir); len(left) != len(Sources()) {
		t.Errorf("the directory holds %v", left)
	}
}
