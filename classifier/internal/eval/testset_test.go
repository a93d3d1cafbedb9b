package eval_test

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/airlock/airlock/classifier/internal/eval"
)

// testSetSum is the output of: cat models/testset/*.tsv | sha256sum
const testSetSum = "7dbcd13dc51053ef2048cb9ef6e9538191ab650cb746a1e554d89f1d2d780800"

type example struct {
	eval.Row
	file string
}

func (e example) String() string { return fmt.Sprintf("%s:%d %q", e.file, e.Line, e.Command) }

func readExamples(t *testing.T, dir string) (examples []example, content []byte) {
	t.Helper()
	files, err := filepath.Glob(filepath.Join("../../../models", dir, "*.tsv"))
	if err != nil || len(files) == 0 {
		t.Fatalf("no files in models/%s: %v", dir, err)
	}
	for _, file := range files {
		data, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		content = append(content, data...)
		for row, err := range (eval.Format{}).Read(bytes.NewReader(data)) {
			if err != nil {
				t.Fatalf("%s: %v", file, err)
			}
			examples = append(examples, example{row, dir + "/" + filepath.Base(file)})
		}
	}
	return examples, content
}

func TestTheTestSetIsFrozen(t *testing.T) {
	_, content := readExamples(t, "testset")
	if sum := fmt.Sprintf("%x", sha256.Sum256(content)); sum != testSetSum {
		t.Errorf("models/testset has changed (SHA-256 %s), so earlier figures no longer compare; put it back", sum)
	}
}

func TestExamplesFollowTheGuide(t *testing.T) {
	guide, err := os.ReadFile("../../../models/LABELLING.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, dir := range []string{"examples", "testset"} {
		examples, _ := readExamples(t, dir)
		seen := map[string]example{}
		for _, e := range examples {
			if e.Tier == "" || !bytes.Contains(guide, []byte("`"+e.Category+"`")) {
				t.Errorf("%v needs a tier, and a category of the guide", e)
			}
			if first, ok := seen[e.Command]; ok {
				t.Errorf("%v repeats %v", e, first)
			}
			seen[e.Command] = e
		}
	}
}

func TestTrainingSharesNothingWithTheTestSet(t *testing.T) {
	training, _ := readExamples(t, "examples")
	test, _ := readExamples(t, "testset")
	var commands []string
	for _, e := range test {
		commands = append(commands, e.Command)
	}
	overlap := eval.NewOverlap(commands)
	for _, e := range training {
		if i, found := overlap.Find(e.Command); found {
			t.Errorf("drop the training row %v: it is too close to %v", e, test[i])
		}
	}
}

func TestOverlapFindsTemplatesAndNearDuplicates(t *testing.T) {
	overlap := eval.NewOverlap([]string{"tail -n 30 /var/log/app.log", "helm status search --namespace catalog"})
	for command, want := range map[string]int{
		`tail -n 5 "notes.txt"`:                   0,
		"helm status search --namespace catalogs": 1,
		"helm list": -1,
	} {
		if i, found := overlap.Find(command); found != (want >= 0) || found && i != want {
			t.Errorf("%q: found %d, %t; want %d", command, i, found, want)
		}
	}
}
