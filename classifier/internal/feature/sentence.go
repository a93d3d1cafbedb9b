package feature

import (
	"strings"

	"github.com/airlock/airlock/classifier/internal/lexicon"
)

// harmVerbs outrank an earlier verb when they open a later clause.
const harmVerbs = "v.delete v.destroy v.send v.deploy v.pay v.stop"

// sentence reads a request in plain language: which verb it asks for, and of what.
// A word's place decides whether it is a verb: "the deploy" and "do not deploy" ask for none.
func (b *builder) sentence(argv []string) {
	var concepts []string
	previous, first, object := "^", "", ""
	opens, negated, question := true, false, false // of the clause
	for i, a := range argv {
		if !isWord(a) {
			previous, opens = "path", false
			continue
		}
		for _, word := range lexicon.Parts(a) {
			c := b.lex.Concept(word)
			if c == "" && previous == "by" {
				c = b.gerund(word)
			}
			if previous == "^" && lexicon.OneOf(word, "what which how why where who when is are was were does did has") {
				question = true
				b.general("question")
			}
			b.specific("word", word)
			b.specific("pair", previous, word)
			verb := strings.HasPrefix(c, "v.")
			switch {
			case first != "" && lexicon.OneOf(word, "down off out away up over back offline rid"):
				b.general("particle", word)
				b.general("particle", first, word)
			case verb && lexicon.OneOf(previous, "the a an my our your all every last old latest their its"):
				b.general("noun", c, b.verb)
			case verb && negated:
				b.general("negated", c)
			case verb && (b.verb == "" || opens && !question && lexicon.OneOf(c, harmVerbs) && startsObject(argv[i+1:])):
				b.verb, first, object = c, word, ""
			case verb && opens && !startsObject(argv[i+1:]):
				b.general("noun", c, b.verb)
			case verb && opens:
				b.general("then", c)
			case c != "":
				concepts = append(concepts, c)
				if object == "" && strings.HasPrefix(c, "n.") {
					object = c
				}
			}
			if first == "" && lexicon.OneOf(word, "take turn give let get blow throw bring shut kick free end lock") {
				first = word // its particle or its object gives the meaning
			}
			opens = lexicon.OneOf(word, "and then by but so just please") || opens && lexicon.OneOf(word, "also now permanently")
			negated = lexicon.OneOf(word, "not never dont without t")
			previous = word
		}
		opens = opens || strings.ContainsAny(a[len(a)-1:], ",.:!")
	}
	b.general("first", first)
	b.general("first", first, "")
	b.general("verb", b.verb)
	b.general("verb", b.verb, "")
	b.general("asks", b.verb)
	b.general("asks", b.verb, object)
	b.general("asks", first, object)
	b.mean(b.verb)
	for _, c := range concepts {
		b.general("also", c)
		b.general("also", c, b.verb)
		b.mean(c)
	}
}

// startsObject tells the verb of "and email it" from the noun of "name and email of each user".
func startsObject(rest []string) bool {
	return len(rest) > 0 && !lexicon.OneOf(rest[0], "of and or from for in by with address addresses") && !strings.HasSuffix(rest[0], ",")
}

// gerund is the concept of a word such as "deleting" or "dropping", or "".
func (b *builder) gerund(word string) string {
	stem, ok := strings.CutSuffix(word, "ing")
	if !ok || len(stem) < 3 {
		return ""
	}
	for _, plain := range [...]string{stem, stem + "e", stem[:len(stem)-1]} {
		if c := b.lex.Concept(plain); c != "" {
			return c
		}
	}
	return ""
}
