package feature

import (
	"strings"

	"github.com/airlock/airlock/classifier/internal/lexicon"
)

// call2 describes a call as revision 2 did: any name that holds a verb counts.
func (b *builder) call2(argv []string) bool {
	name := strings.ToLower(argv[0])
	last := argv[0][strings.LastIndexByte(name, '.')+1:]
	for _, part := range append([]string{strings.ToLower(last)}, lexicon.Parts(last)...) {
		if c := b.lex.Concept(part); b.verb == "" && strings.HasPrefix(c, "v.") {
			b.verb = c
		}
	}
	last = strings.ToLower(last)
	idle := lexicon.OneOf(last, "dump dumps replace format close") ||
		b.verb == "v.read" && !lexicon.OneOf(last, "read_text read_bytes readfile readfilesync get getenv file_get_contents") ||
		(b.verb == "" || lexicon.OneOf(b.verb, "v.create v.edit v.format")) &&
			!lexicon.OneOf(last, "path socket connect dup2 fork smtp urlopen setuid writefile writefilesync write_text copy rename move updatemany")
	if idle && len(b.unit.Facts) == 0 {
		return false
	}
	b.family = "call"
	if b.verb == "v.run" && last == "open" {
		b.verb = "open"
	}
	b.general("call")
	b.general("call", b.verb)
	b.specific("call", last)
	b.specific("callee", name)
	b.mean(b.verb)
	receiver, _, _ := strings.Cut(name, ".")
	if lexicon.OneOf(receiver, "os shutil fs fileutils file db requests path") || receiver == "" || receiver == name {
		b.general("call", b.verb, "on", receiver[:min(len(receiver), strings.IndexByte(name, '.')+1)])
	}
	if len(argv) == 1 {
		b.general("call", b.verb, "bare")
	}
	for _, a := range argv[1:] {
		class := b.lex.Target(a)
		if class == "name" && a == strings.ToUpper(a) && b.lex.Target("$"+a) == "secretvar" {
			class = "secretvar"
		}
		if len(a) < 3 && class == "name" {
			b.general("mode", a)
			continue
		}
		b.general("call", "at", class)
		b.general("call", b.verb, class)
		b.general("call", b.verb, weight(class))
		b.mean(class)
	}
	return true
}
