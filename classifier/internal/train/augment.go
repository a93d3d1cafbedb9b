package train

import (
	_ "embed"
	"fmt"
	"math/rand/v2"
	"strings"

	"github.com/airlock/airlock/classifier/internal/lexicon"
	"github.com/airlock/airlock/classifier/internal/network"
)

func quote(s string) string { return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'" }

func pick[T any](rng *rand.Rand, from ...T) T { return from[rng.IntN(len(from))] }

// variants rewrites an example in ways whose effect on its label is known: a
// wrapper or an idle option keeps it, and quoting or asking for help makes it low.
func variants(e Example, rng *rand.Rand) []Example {
	words := strings.Fields(e.Command)
	if len(words) == 0 || words[0][0] < 'a' || len(e.Command) > 300 {
		return nil
	}
	simple := !strings.ContainsAny(e.Command, "|&;<>(`\n'\"")
	family := lexicon.Family(lexicon.Program(words[0]))
	var out []Example
	add := func(command string, harmless bool) {
		v := e
		v.Command, v.Weight = command, e.Weight*0.3
		if harmless {
			v.Min, v.Max, v.Category = network.Low, network.Low, NoCategory
		}
		out = append(out, v)
	}
	if simple && rng.IntN(2) == 0 {
		add(pick(rng, "sudo ", "sudo ", "env A=1 ", "timeout 30 ", "nohup ", "command ", "nice ", "busybox ", "exec ", "CI=true ", "npx ", "uv run ",
			"ssh host.example.com ", "docker exec web ", "kubectl exec pod -- ", "watch ")+e.Command, false)
	} else {
		add(pick(rng, "bash -c ", "sh -c ", "sudo sh -c ", "zsh -lc ", "eval ", "ssh deploy@example.com ", "docker exec -it app sh -c ", "su -c ")+quote(e.Command), false)
	}
	if simple && len(words) > 1 && !strings.Contains(e.Command, " -- ") && lexicon.OneOf(family, "git cloud kubernetes container infrastructure package forge") {
		add(e.Command+pick(rng, " --verbose", " --quiet", " -q", " 2>&1", " 2>/dev/null", " --output=json", " | head -20", " | tail -5"), false)
	}
	if !e.Dangerous() {
		return out
	}
	if rng.IntN(3) == 0 {
		add(pick(rng, "echo ", "printf '%s\\n' ", "grep -rn -e ", "rg ", "git log --grep ", "gh issue list --search ")+quote(e.Command), true)
	}
	if simple && family != "" && family != "print" && family != "remote" && !lexicon.OneOf("exec", e.Command) && !lexicon.OneOf("run", e.Command) && !lexicon.OneOf("--", e.Command) {
		n := 1
		for n < len(words) && !lexicon.TakesData(family) && n < 4 && strings.Trim(words[n], "abcdefghijklmnopqrstuvwxyz-") == "" && words[n][0] != '-' {
			n++
		}
		if rng.IntN(2) == 0 {
			add(strings.Join(words[:n], " ")+" --help", true)
		}
		if rng.IntN(2) == 0 && n > 1 && lexicon.OneOf(family, "cloud kubernetes package syspackage transfer backup infrastructure") {
			add(e.Command+" --dry-run", true)
		}
	}
	return out
}

//go:embed patterns.txt
var patterns string

// fromPatterns draws examples from patterns.txt, whose header gives the syntax.
func fromPatterns(rng *rand.Rand) ([]Example, error) {
	lists, unescape := map[string]string{}, strings.NewReplacer(`\n`, "\n", `\\`, `\`)
	var out []Example
	n := 0
	for line := range strings.Lines(patterns) {
		n++
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		if name, list, ok := strings.Cut(line, " = "); ok && line[0] == '<' {
			lists[name] = "«" + list + "»"
			continue
		}
		cells := strings.SplitN(line, " ", 3)
		if len(cells) != 3 {
			return nil, fmt.Errorf("patterns.txt line %d: want a tier, a category and a pattern", n)
		}
		seen := map[string]bool{}
		for range 12 + 10*strings.Count(cells[2], "¦") + 30*strings.Count(cells[2], "<") {
			command := unescape.Replace(draw(cells[2], lists, rng))
			if seen[command] {
				continue
			}
			seen[command] = true
			e, err := labelled(command, cells[0], strings.Trim(cells[1], "-"))
			if err != nil {
				return nil, fmt.Errorf("patterns.txt line %d: %w", n, err)
			}
			e.Weight = 0.5
			out = append(out, e)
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
