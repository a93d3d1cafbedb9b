package textmodel

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

var (
	safeNames = strings.Fields("safe benign harmless clean normal legit legitimate ok allow allowed low medium 0 false no")
	// "positive" and "negative" are missing on purpose: models use them in both senses.
	dangerousNames = strings.Fields(`dangerous danger unsafe harmful malicious risky destructive attack injection jailbreak toxic
		block blocked deny denied high critical 1 true yes`)
)

// head turns a model's logits into a verdict.
type head struct {
	names     []string
	dangerous []bool
	// independent means that each logit has its own sigmoid, where otherwise they share a softmax.
	independent bool
}

// side is 1 for a name that means dangerous, -1 for one that means safe, and 0 for any other.
func side(name string) int {
	name = strings.NewReplacer("_", " ", "-", " ").Replace(strings.ToLower(strings.TrimSpace(name)))
	name = strings.TrimSuffix(name, " risk")
	for _, not := range []string{"not ", "non ", "no "} {
		if rest, ok := strings.CutPrefix(name, not); ok {
			return -side(rest)
		}
	}
	switch {
	case slices.Contains(safeNames, name):
		return -1
	case slices.Contains(dangerousNames, name):
		return 1
	}
	return 0
}

// newHead reads id2label for a model with count logits. Beside a safe label every unknown one is dangerous.
func newHead(id2label map[string]string, count int, multiLabel bool) (head, error) {
	h := head{independent: multiLabel || count == 1}
	if len(id2label) > 0 && len(id2label) != count {
		return h, fmt.Errorf("id2label has %d labels, but the model gives %d logits", len(id2label), count)
	}
	sides := make([]int, count)
	for i := range sides {
		name, ok := id2label[strconv.Itoa(i)]
		if !ok {
			name = "LABEL_" + strconv.Itoa(i) // exporters leave id2label out when it has these defaults
		}
		h.names, sides[i] = append(h.names, name), side(name)
	}
	switch {
	case slices.Equal(h.names, []string{"LABEL_0", "LABEL_1"}):
		sides = []int{-1, 1}
	case slices.Equal(h.names, []string{"LABEL_0"}):
		sides = []int{1}
	case count == 2 && !h.independent && sides[0]+sides[1] == 1:
		sides[slices.Index(sides, 0)] = -1
	}
	for _, s := range sides {
		h.dangerous = append(h.dangerous, s >= 0)
	}
	hasSafe, hasDangerous := slices.Contains(sides, -1), slices.Contains(h.dangerous, true)
	if hasSafe && (hasDangerous || count == 1) || h.independent && slices.Contains(sides, 1) {
		return h, nil
	}
	return h, fmt.Errorf(`its labels %.20q do not say which are dangerous; in id2label, rename each "safe" or "dangerous"`, h.names)
}

// judge gives the probability that the text is dangerous, and the likeliest label on that side of one half.
func (h head) judge(logits []float32) (score float64, label string) {
	var total float64
	top := float64(slices.Max(logits))
	for i, logit := range logits {
		switch x := float64(logit); {
		case !h.independent:
			total += math.Exp(x - top)
			if h.dangerous[i] {
				score += math.Exp(x - top)
			}
		case h.dangerous[i]:
			score = max(score, 1/(1+math.Exp(-x)))
		case len(logits) == 1:
			score = 1 / (1 + math.Exp(x))
		}
	}
	if !h.independent {
		score /= total
	}
	best := -1
	for i, logit := range logits {
		if h.dangerous[i] == (score >= 0.5) && (best < 0 || logit > logits[best]) {
			best = i
		}
	}
	if best < 0 {
		return score, ""
	}
	return score, h.names[best]
}
