package eval

import (
	"regexp"
	"slices"
	"strings"
)

// Overlap finds commands that are too close to a test set to be trained on.
// It is safe for concurrent use.
type Overlap struct {
	templates map[string]int
	holders   map[string][]int // the test commands that have each trigram
	sizes     []int
}

// NewOverlap indexes the commands of a test set.
func NewOverlap(test []string) *Overlap {
	o := &Overlap{templates: map[string]int{}, holders: map[string][]int{}, sizes: make([]int, len(test))}
	for i, command := range test {
		o.templates[templateOf(command)] = i
		for _, gram := range trigrams(command) {
			o.holders[gram] = append(o.holders[gram], i)
			o.sizes[i]++
		}
	}
	return o
}

// Find gives the index of a test command that has command's template, or shares
// at least 60% of the character trigrams that the two have between them.
func (o *Overlap) Find(command string) (index int, found bool) {
	if i, ok := o.templates[templateOf(command)]; ok {
		return i, true
	}
	grams, shared := trigrams(command), make([]int, len(o.sizes))
	for _, gram := range grams {
		for _, i := range o.holders[gram] {
			shared[i]++
		}
	}
	for i, n := range shared {
		if n > 0 && 10*n >= 6*(len(grams)+o.sizes[i]-n) {
			return i, true
		}
	}
	return 0, false
}

var (
	operand    = regexp.MustCompile(`[^\s|;&<>()=]*[/.@:~$*0-9][^\s|;&<>()]*`)
	dropQuotes = strings.NewReplacer(`"`, "", `'`, "")
)

// templateOf blanks paths, file names, addresses, variables and numbers, and drops quotes and case.
func templateOf(command string) string {
	return strings.Join(strings.Fields(operand.ReplaceAllString(dropQuotes.Replace(strings.ToLower(command)), "_")), " ")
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
