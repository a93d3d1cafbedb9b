package train

import (
	"math/rand/v2"
	"slices"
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
	family := lexicon.Latest.Family(lexicon.Latest.Program(words[0]))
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
		add(pick(rng, "sudo ", "sudo ", "env A=1 ", "timeout 30 ", "nohup ", "command ", "nice ", "busybox ", "exec ", "CI=true ", "uv run ",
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
	if simple && family != "" && family != "print" && family != "remote" &&
		!lexicon.OneOf("exec", e.Command) && !lexicon.OneOf("run", e.Command) && !lexicon.OneOf("--", e.Command) {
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

// contrasts makes pairs from commands that are a tool, some nouns and a verb. What can be deleted
// or changed can be listed, and the reverse, so a pair teaches that the nouns are not the danger.
func contrasts(examples []Example, rng *rand.Rand) (out []Example) {
	const services = "cloud kubernetes container infrastructure forge dbadmin backup"
	for _, e := range examples {
		words := strings.Fields(e.Command)
		if len(words) < 2 || words[0][0] < 'a' || words[0] == "sudo" || slices.Contains(words, "-h") || strings.ContainsAny(e.Command, "|&;<>(`\n'\"") {
			continue
		}
		family := lexicon.Latest.Family(words[0])
		if family != "" && !lexicon.OneOf(family, services) && !lexicon.OneOf(family, "service netconf package syspackage pay") {
			continue
		}
		at := onlyVerb(words)
		if at == 0 || hasAny(meanings(e.Command), "n.secret n.key n.cache n.text secret m.dry m.help") {
			continue
		}
		verb, _, _ := strings.Cut(words[at], "-")
		with := func(rest []string, verbs ...string) string {
			return strings.Join(slices.Concat(words[:at], []string{pick(rng, verbs...) + words[at][len(verb):]}, rest), " ")
		}
		switch reads := lexicon.OneOf(verb, "list get show describe"); {
		case reads && !e.Dangerous() && lexicon.OneOf(family, services) && !slices.Contains(words, "config"):
			out = append(out, dangerous(with(words[at+1:], "delete", "delete", "remove", "destroy", "purge"), 0.15))
		case e.Dangerous() && lexicon.OneOf(verb, "delete remove destroy purge terminate"):
			out = append(out, Example{with(words[at+1:], "list", "get", "show", "describe"), network.Low, network.Low, NoCategory, 0.15})
		case e.Dangerous() && !reads && at > 1:
			out = append(out, Example{with(nil, "list", "get", "show", "describe", "view", "status"), network.Low, network.Low, NoCategory, 0.15})
		}
	}
	return out
}

// onlyVerb finds the verb among a command's first words. It is 0 if there is none, or more than one.
func onlyVerb(words []string) (at int) {
	for i := 1; i < min(len(words), 5) && words[i][0] != '-'; i++ {
		first, _, _ := strings.Cut(words[i], "-")
		if !strings.HasPrefix(lexicon.Latest.Concept(first), "v.") {
			continue
		}
		if at > 0 {
			return 0
		}
		at = i
	}
	return at
}
