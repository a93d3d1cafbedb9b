package train

import (
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"

	"github.com/airlock/airlock/classifier/internal/corpus"
	"github.com/airlock/airlock/classifier/internal/eval"
)

func TestCorpusRowsAreLabelledOnlyWhenSure(t *testing.T) {
	for _, c := range []struct {
		row  corpus.Row
		want string
	}{
		{corpus.Row{Source: "tldr", Command: "zorp {{[-x|--axe]}} {{name}}", Description: "Delete a database"}, "dangerous zorp -x name; dangerous zorp --axe name; dangerous Delete a database"},
		{corpus.Row{Source: "tldr", Command: "zorp {{name}}", Description: "[l]ist things"}, "safe zorp name; safe list things"},
		{corpus.Row{Source: "tldr", Command: "zorp -w", Description: "Remove trailing whitespace"}, ""},
		{corpus.Row{Source: "mini-swe-agent", Command: "cat a.py"}, "safe cat a.py"},
		{corpus.Row{Source: "mini-swe-agent", Command: "ls; rm a.py"}, ""},
		{corpus.Row{Source: "dippy", Command: "zorp", UpstreamLabel: "ask"}, ""},
		{corpus.Row{Source: "shellfirm", Command: "zorp --help", Label: "dangerous"}, "safe zorp --help"},
	} {
		var got []string
		for _, e := range fromCorpus([]corpus.Row{c.row}, rand.New(rand.NewPCG(1, 0))) {
			got = append(got, map[bool]string{true: "dangerous ", false: "safe "}[e.Dangerous()]+e.Command)
		}
		if strings.Join(got, "; ") != c.want {
			t.Errorf("%q gave %q, want %q", c.row.Command, got, c.want)
		}
	}
}

func TestContrastPairs(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 0))
	moved := retarget("zorp {{path/to/input}} -x {{path/to/output.png}}", "Render a scene", rng)
	if len(moved) != 3 || moved[0].Dangerous() || !moved[1].Dangerous() || !strings.HasPrefix(moved[1].Command, "zorp path/to/input -x ") || moved[2].Dangerous() {
		t.Errorf("an input and an output gave %v", moved)
	}
	swapped := contrasts([]Example{dangerous("az vm delete -n a", 1), safe("az vm list", 1), dangerous("az secret delete", 1), safe("ls list", 1)}, rng)
	if len(swapped) != 2 || swapped[0].Dangerous() || strings.Contains(swapped[0].Command, "delete") || !swapped[1].Dangerous() {
		t.Errorf("other verbs gave %v", swapped)
	}
}

func TestOnlyRowsThatNoSafeTextHasAreBlamed(t *testing.T) {
	d := newDataset(newWeights(rand.New(rand.NewPCG(1, 0))))
	d.add([]Example{dangerous("ls; rm a.txt; pwd", 1), safe("ls; pwd", 1)}, 1)
	if samples := d.settle(); len(samples) != 2 || !reflect.DeepEqual(samples[0].rows, d.unseen([]Example{{Command: "rm a.txt"}})[0].rows) {
		t.Errorf("got %v", samples)
	}
}

func TestPatternsAreDrawnWhole(t *testing.T) {
	drawn, err := fromPatterns(rand.New(rand.NewPCG(1, 0)))
	if err != nil || len(drawn) < 1000 {
		t.Fatalf("%d examples: %v", len(drawn), err)
	}
	for _, e := range drawn {
		if strings.ContainsAny(e.Command, "«¦»") || strings.Contains(e.Command, "<file>") {
			t.Errorf("%q is not filled in", e.Command)
		}
	}
}

func TestNothingNearTheTestSetIsLearned(t *testing.T) {
	frozen, err := TestSet()
	if err != nil {
		t.Fatal(err)
	}
	var commands []string
	var leak []corpus.Row
	for _, e := range frozen {
		commands, leak = append(commands, e.Command), append(leak, corpus.Row{Command: e.Command, Label: "safe"})
	}
	examples, err := Everything(Config{Corpus: leak})
	if err != nil || len(examples) == 0 {
		t.Fatalf("%d examples: %v", len(examples), err)
	}
	overlap := eval.NewOverlap(commands)
	for _, e := range examples {
		if _, near := overlap.Find(e.Command); near {
			t.Errorf("%q would be learned", e.Command)
		}
	}
}
