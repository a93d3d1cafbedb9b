package textmodel

import (
	"math"
	"strconv"
	"strings"
	"testing"
)

func TestLabels(t *testing.T) {
	third := float32(math.Log(3)) // odds of three to one
	for _, c := range []struct {
		labels     string
		multiLabel bool
		logits     []float32
		score      float64 // -1 for a refusal
		label      string
	}{
		{"safe dangerous", false, []float32{0, third}, 0.75, "dangerous"},
		{"UNSAFE fine", false, []float32{0, third}, 0.25, "fine"},
		{"not_harmful other", false, []float32{0, third}, 0.75, "other"},
		{"", false, []float32{third, 0}, 0.25, "LABEL_0"},
		{"", false, []float32{third}, 0.75, "LABEL_0"},
		{"safe", false, []float32{third}, 0.25, "safe"},
		{"low medium high critical", false, []float32{0, 0, 0, third}, 4.0 / 6, "critical"},
		{"BENIGN exfiltration wipe", false, []float32{1000, 1000, 1000}, 2.0 / 3, "exfiltration"},
		{"destructive leak", true, []float32{-third, third}, 0.75, "leak"},
		{"NEGATIVE POSITIVE", false, []float32{0, 0}, -1, ""},
		{"safe benign", false, []float32{0, 0}, -1, ""},
		{"", false, []float32{0, 0, 0}, -1, ""},
	} {
		id2label := map[string]string{}
		for i, name := range strings.Fields(c.labels) {
			id2label[strconv.Itoa(i)] = name
		}
		score, label := -1.0, ""
		if h, err := newHead(id2label, len(c.logits), c.multiLabel); err == nil {
			score, label = h.judge(c.logits)
		}
		if math.Abs(score-c.score) > 1e-6 || label != c.label {
			t.Errorf("%q on %v: got %g %q, want %g %q", c.labels, c.logits, score, label, c.score, c.label)
		}
	}
}
