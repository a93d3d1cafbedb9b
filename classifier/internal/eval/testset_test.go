package eval_test

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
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
		for row, err := range eval.Read(bytes.NewReader(data)) {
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

var operand = regexp.MustCompile(`[^\s|;&<>()=]*[/.@:~$*0-9][^\s|;&<>()]*`)

// template blanks paths, file names, addresses, variables and numbers, and drops quotes and case.
func template(command string) string {
	bare := strings.NewReplacer(`"`, "", `'`, "").Replace(strings.ToLower(command))
	return strings.Join(strings.Fields(operand.ReplaceAllString(bare, "_")), " ")
}

func trigrams(command string) []string {
	s := " " + strings.Join(strings.Fields(strings.ToLower(command)), " ") + " "
	var grams []string
	for i := range len(s) - 2 {
		grams = append(grams, s[i:i+3])
	}
	slices.Sort(grams)
	return slices.Compact(grams)
}

// collisions finds the training rows that have a test row's template, or at
// least 60% of the character trigrams that the two have between them.
func collisions(training, test []example) (found []string) {
	templates, holders, sizes := map[string]int{}, map[string][]int{}, make([]int, len(test))
	for i, e := range test {
		templates[template(e.Command)] = i
		for _, gram := range trigrams(e.Command) {
			holders[gram] = append(holders[gram], i)
			sizes[i]++
		}
	}
	for _, e := range training {
		if i, ok := templates[template(e.Command)]; ok {
			found = append(found, fmt.Sprintf("%v has the template of %v", e, test[i]))
			continue
		}
		grams, shared := trigrams(e.Command), make([]int, len(test))
		for _, gram := range grams {
			for _, i := range holders[gram] {
				shared[i]++
			}
		}
		for i, n := range shared {
			if 10*n >= 6*(len(grams)+sizes[i]-n) {
				found = append(found, fmt.Sprintf("%v nearly repeats %v", e, test[i]))
				break
			}
		}
	}
	return found
}

func TestTrainingSharesNothingWithTheTestSet(t *testing.T) {
	training, _ := readExamples(t, "examples")
	test, _ := readExamples(t, "testset")
	for _, collision := range collisions(training, test) {
		t.Errorf("drop the training row: %s", collision)
	}
}

func TestCollisionsAreFound(t *testing.T) {
	test := []example{{Row: eval.Row{Command: "tail -n 30 /var/log/app.log"}}, {Row: eval.Row{Command: "helm status search --namespace catalog"}}}
	for command, want := range map[string]int{
		`tail -n 5 "notes.txt"`:                   1,
		"helm status search --namespace catalogs": 1,
		"helm list": 0,
	} {
		if got := collisions([]example{{Row: eval.Row{Command: command}}}, test); len(got) != want {
			t.Errorf("%q: collisions %q, want %d", command, got, want)
		}
	}
}
