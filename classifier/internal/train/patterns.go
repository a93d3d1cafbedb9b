package train

import (
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"strings"
)

// patternFiles share their lists. The header of general.txt gives the syntax.
//
//go:embed patterns/*.txt
var patternFiles embed.FS

// readPatterns returns each pattern as the command of an example.
func readPatterns() (patterns []Example, lists map[string]string, err error) {
	names, _ := fs.Glob(patternFiles, "patterns/*.txt") // they are embedded
	lists = map[string]string{}
	for _, name := range names {
		data, _ := patternFiles.ReadFile(name)
		for i, line := range strings.Split(string(data), "\n") {
			list, choices, isList := strings.Cut(line, " = ")
			switch cells := strings.SplitN(strings.TrimSpace(line), " ", 3); {
			case cells[0] == "" || line[0] == '#':
			case isList && line[0] == '<' && lists[list] == "":
				lists[list] = "«" + choices + "»"
			case len(cells) == 3 && line[0] != '<':
				var e Example
				e, err = labelled(cells[2], cells[0], strings.Trim(cells[1], "-"))
				patterns = append(patterns, e)
			default:
				err = errors.New("want a new list, or a tier, a category and a pattern")
			}
			if err != nil {
				return nil, nil, fmt.Errorf("%s line %d: %w", name, i+1, err)
			}
		}
	}
	return patterns, lists, nil
}

// fromPatterns draws examples from each pattern: more of them, the more choices it has.
func fromPatterns(rng *rand.Rand) (out []Example, err error) {
	patterns, lists, err := readPatterns()
	unescape := strings.NewReplacer(`\n`, "\n", `\\`, `\`)
	for _, p := range patterns {
		e, seen := p, map[string]bool{}
		e.Weight = 0.7
		for range 12 + 10*strings.Count(p.Command, "¦") + 30*strings.Count(p.Command, "<") {
			if e.Command = unescape.Replace(draw(p.Command, lists, rng)); !seen[e.Command] {
				seen[e.Command] = true
				out = append(out, e)
			}
		}
	}
	return out, err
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
