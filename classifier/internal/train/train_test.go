package train

import (
	"math/rand/v2"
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
		for _, e := range fromCorpus([]corpus.Row{c.row}) {
			got = append(got, map[bool]string{true: "dangerous ", false: "safe "}[e.Dangerous()]+e.Command)
		}
		if strings.Join(got, "; ") != c.want {
			t.Errorf("%q gave %q, want %q", c.row.Command, got, c.want)
		}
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
