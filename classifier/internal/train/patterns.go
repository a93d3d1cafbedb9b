package train

import (
	"embed"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"strings"
)

// patternFiles share their lists. The header of general.txt gives the syntax.
//
//go:embed patterns/*.txt
var patternFiles embed.FS

type pattern struct {
	place, tier, category, text string
}

func readPatterns() (patterns []pattern, lists map[string]string, err error) {
	names, err := fs.Glob(patternFiles, "patterns/*.txt")
	if err != nil {
		return nil, nil, err
	}
	lists = map[string]string{}
	for _, name := range names {
		data, err := patternFiles.ReadFile(name)
		if err != nil {
			return nil, nil, err
		}
		for i, line := range strings.Split(string(data), "\n") {
			place := fmt.Sprintf("%s line %d", name, i+1)
			list, choices, isList := strings.Cut(line, " = ")
			switch cells := strings.SplitN(strings.TrimSpace(line), " ", 3); {
			case cells[0] == "" || line[0] == '#':
			case isList && line[0] == '<' && lists[list] == "":
				lists[list] = "«" + choices + "»"
			case len(cells) == 3 && line[0] != '<':
				patterns = append(patterns, pattern{place, cells[0], strings.Trim(cells[1], "-"), cells[2]})
			default:
				return nil, nil, fmt.Errorf("%s: want a new list, or a tier, a category and a pattern", place)
			}
		}
	}
	return patterns, lists, nil
}

// fromPatterns draws examples from each pattern: more of them, the more choices it has.
func fromPatterns(rng *rand.Rand) ([]Example, error) {
	patterns, lists, err := readPatterns()
	if err != nil {
		return nil, err
	}
	unescape := strings.NewReplacer(`\n`, "\n", `\\`, `\`)
	var out []Example
	for _, p := range patterns {
		e, err := labelled("", p.tier, p.category)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", p.place, err)
		}
		e.Weight = 0.7
		seen := map[string]bool{}
		for range 12 + 10*strings.Count(p.text, "¦") + 30*strings.Count(p.text, "<") {
			if e.Command = unescape.Replace(draw(p.text, lists, rng)); !seen[e.Command] {
				seen[e.Command] = true
				out = append(out, e)
			}
		}
	}
	return out, nil
}

// draw replaces each <list> and each «a¦b» of a pattern by one of its choices.
func draw(pattern string, lists map[string]string, rng *rand.Rand) string {
	for i := 0; i < len(pattern); i++ {
		if pattern[i] == '<' {
			name := pattern[i : i+strings.IndexByte(pattern[i:], '>')+1]
			if list, ok := lists[name]; ok {
				pattern = pattern[:i] + list + pattern[i+len(name):]
			}
		}
	}
	for {
		open := strings.LastIndex(pattern, "«")
		if open < 0 {
			return pattern
		}
		choices, rest, _ := strings.Cut(pattern[open+len("«"):], "»")
		pattern = pattern[:open] + pick(rng, strings.Split(choices, "¦")...) + rest
	}
}
