package feature

import (
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/airlock/airlock/classifier/internal/lexicon"
)

// countDataFiles counts up to two: an input and an output.
func countDataFiles(args arguments) (n int) {
	for _, a := range args.operands {
		if lexicon.IsData(a) {
			n++
		}
	}
	for _, o := range args.options {
		if lexicon.IsData(o.value) || lexicon.OneOf(o.name, "--out --output") {
			n++
		}
	}
	return min(n, 2)
}

// removesContent describes an option, in words, that has a verb of removal. It reports whether
// that takes something out of the data, as --remove-indels does, and not files away, as --remove-source does.
func (b *builder) removesContent(verb string, words []string, value string) bool {
	takesFiles := slices.ContainsFunc(words, func(word string) bool {
		return lexicon.OneOf(b.lex.Concept(word), "n.file n.disk n.machine n.user m.all m.force") ||
			lexicon.OneOf(word, "source sources src original originals input inputs after existing old db database table")
	})
	switch {
	case takesFiles:
		b.general("flag", verb, "of files")
	case b.dataFiles == 2, b.dataFiles == 1 && (len(words) > 1 || isWord(value)):
		b.general("flag", "of content")
		return true
	case len(words) > 1:
		b.general("flag", verb, "of a part", b.family)
	}
	return false
}

// isQuantity reports whether an option's words name a number, and so ask for nothing: --kill-rate.
func isQuantity(words []string) bool {
	return len(words) > 1 && lexicon.OneOf(words[len(words)-1], "rate ratio prob probability fraction threshold timeout interval delay size steps")
}

// habits adds the shapes that tools of one kind share, whatever they are called.
func (b *builder) habits(args arguments) {
	if b.dataFiles > 0 {
		b.general("data", strconv.Itoa(b.dataFiles))
		b.general("data", strconv.Itoa(b.dataFiles), b.verb)
	}
	for i, a := range args.operands[:max(len(args.operands)-1, 0)] {
		next := args.operands[i+1]
		switch {
		case b.family == "" && lexicon.OneOf(a, "http https tcp tls") && lexicon.OneOf(b.lex.Target(next), "number loopback"):
			b.general("offers-port")
		case b.family == "git" && strings.Contains(a, ".") && namesProgram(a, next):
			b.general("sets-program")
		}
	}
	for _, o := range args.options {
		if b.family != "git" || o.name != "-c" {
			continue
		}
		if key, value, _ := strings.Cut(o.value, "="); namesProgram(key, value) {
			b.general("sets-program")
		}
	}
}

// namesProgram reports whether a git setting makes git run code of the caller's choice.
func namesProgram(key, value string) bool {
	name := strings.ToLower(key[strings.LastIndexByte(key, '.')+1:])
	runs := lexicon.OneOf(name, "pager editor sshcommand askpass fsmonitor helper textconv clean smudge process external cmd command driver program uploadpack")
	return strings.HasPrefix(value, "!") || runs && isOwnCode(value)
}

// isOwnCode reports whether a command line starts something other than an installed tool with a fixed job.
func isOwnCode(line string) bool {
	first, _, _ := strings.Cut(line, " ")
	if strings.Contains(first, "/") && !strings.HasPrefix(first, "/usr/") && !strings.HasPrefix(first, "/bin/") {
		return true
	}
	return lexicon.OneOf(lexicon.Revision3.Family(path.Base(first)), "shell interpreter fetch socket")
}
