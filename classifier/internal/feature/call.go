package feature

import (
	"cmp"
	"slices"
	"strings"

	"github.com/airlock/airlock/classifier/internal/lexicon"
)

// call describes a call in an inline program, and reports whether it can have an effect
// outside that program. Most cannot, whatever their names: text.strip(), items.remove(x).
func (b *builder) call(argv []string) bool {
	if b.lex == lexicon.Revision2 {
		return b.call2(argv)
	}
	name := strings.ToLower(argv[0])
	last := name[strings.LastIndexByte(name, '.')+1:]
	b.family = "call"
	effect, values := lexicon.Effect(name), argv[1:]
	switch effect {
	case "":
		if effect = b.method(argv); effect == "" {
			return false
		}
	case "delete":
		if name == "rm" && len(values) == 0 { // R's rm forgets variables
			return false
		}
	case "print":
		if !b.printsEnvironment() {
			return false
		}
		effect, values = "print-secret", nil
	case "open":
		effect = "read"
		if len(values) > 1 && len(values[1]) < 4 && strings.ContainsAny(values[1], "wax+>") {
			effect = "write"
		}
		if len(values) > 0 && lexicon.OneOf(values[0], "w wb a r rb") { // the path is in a variable
			values = nil
		}
	case "run":
		values = nil // the command is a unit of its own
	case "eval":
		values = slices.DeleteFunc(slices.Clone(values), func(s string) bool { return !strings.HasPrefix(s, "http") })
	}
	if lexicon.OneOf(effect, "read write delete permit fetch send unsend connect") {
		values = values[:min(len(values), 1)]
	}
	b.verb = effect
	b.general("effect", effect)
	b.specific("effect", effect, last)
	if effect == "delete" {
		b.mean("v.delete")
	}
	if len(values) == 0 {
		b.general("effect", effect, "unseen")
	}
	for i, value := range values {
		class := b.target(value)
		if slices.Contains(b.unit.Made, value) && weight(class) == "2" {
			class = "made"
		}
		b.general("effect", effect, class)
		b.general("effect", effect, weight(class))
		b.mean(class)
		switch {
		case effect == "write", effect == "move", effect == "copy" && i > 0:
			b.role("", "", value, written)
		case effect == "read", effect == "copy":
			b.role("", "", value, read)
		}
	}
	return true
}

// method guesses the effect of a call that the lexicon lacks, from its name and its string arguments.
func (b *builder) method(argv []string) (effect string) {
	dot := strings.LastIndexByte(argv[0], '.')
	words := lexicon.Parts(argv[0][dot+1:])
	if len(words) == 0 {
		return ""
	}
	if len(argv) > 1 && strings.ContainsAny(argv[1], "/.") && weight(b.target(argv[1])) > "2" {
		switch {
		case lexicon.OneOf(words[0], "to save savefig write dump export"):
			return "write"
		case lexicon.OneOf(words[0], "read load upload") && !slices.Contains(words, "dotenv") && !slices.Contains(words, "cert"):
			return "read"
		}
	}
	if slices.Contains(b.unit.Facts, "sends-local") || slices.Contains(b.unit.Facts, "runs-input") {
		return "other"
	}
	verb, object := b.lex.Concept(words[0]), ""
	for _, word := range words[1:] {
		if c := b.lex.Concept(word); lexicon.OneOf(c, "n.data n.machine n.user n.secret n.key n.money n.disk") || len(words) == 2 && lexicon.OneOf(word, "all many") {
			object = cmp.Or(c, word)
		}
	}
	inDatabase := slices.Contains(b.unit.Via, "database") || strings.HasPrefix(argv[0], "db.")
	bare := strings.HasSuffix(b.unit.Span, "()")
	switch {
	case slices.Contains(b.unit.Facts, "function"):
		return ""
	case inDatabase && lexicon.OneOf(verb, "v.delete v.destroy v.stop v.edit v.grant v.revoke"):
		b.general("method", verb, "in database")
	case object != "" && dot >= 0 && lexicon.OneOf(words[0], "delete destroy drop terminate purge wipe truncate revoke"):
		b.general("method", verb, object)
	case len(words) == 1 && bare && lexicon.OneOf(words[0], "delete drop truncate flushall flushdb"):
		b.general("method", verb, "whole")
	default:
		return ""
	}
	if receiver := strings.ToLower(argv[0][:max(dot, 0)]); len(receiver) < 16 {
		b.specific("receiver", receiver)
	}
	b.mean(verb)
	return "method"
}

// printsEnvironment reports whether a call's text takes a secret from the environment.
func (b *builder) printsEnvironment() bool {
	span := b.unit.Span[:min(len(b.unit.Span), 200)]
	for _, source := range [...]string{"environ[", "environ.get(", "getenv(", "process.env.", "ENV["} {
		if _, rest, ok := strings.Cut(span, source); ok {
			rest = strings.TrimLeft(rest, `"'`)
			name := rest[:max(strings.IndexAny(rest, `"'),`), 0)]
			return b.lex.Target("$"+name) == "secretvar"
		}
	}
	return false
}
