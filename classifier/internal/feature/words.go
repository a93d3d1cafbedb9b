package feature

import (
	"strings"

	"github.com/airlock/airlock/classifier/internal/lexicon"
)

func isWord(s string) bool {
	return s != "" && len(s) <= 48 && 'a' <= s[0]|0x20 && s[0]|0x20 <= 'z' && !strings.ContainsAny(s, "/= @$*") && !strings.Contains(strings.TrimSuffix(s, "."), ".")
}

// scriptName reads what a script's name says that it does.
func (b *builder) scriptName(name string) {
	for _, part := range lexicon.Parts(name[max(strings.LastIndexByte(name, '/')+1, len(name)-64):]) {
		if c := b.lex.Concept(part); c != "" {
			b.general("named", c)
			b.specific("named", part)
		}
	}
}

// nounVerbs often name a group of subcommands: "release download", "logs delete".
const nounVerbs = "log logs release releases run runs deploy backup backups lock locks monitor search audit history transfer tag tags label labels build builds " +
	"test tests archive import export sync block report trace graph capture charge charges refund refunds payout payouts transfers email mail sms share shares " +
	"rollout failover watch check checks compute scan system partition draft commit push cat"

// words reads the program's name and the operands that are words, in order. It
// returns the program with its first subcommand.
func (b *builder) words(operands []string) (path string) {
	var concepts []string
	previous, first := "^", ""
	grouped := lexicon.OneOf(b.family, "cloud forge pay dbadmin backup infrastructure vault") || b.family == "" && !b.prose
	yields := 0 // for how many more words a later verb replaces this one
	read := func(word string, name bool) {
		parts := lexicon.Parts(word)
		if whole := strings.ToLower(word); len(parts) > 1 && b.lex.Concept(whole) != "" {
			parts = append(parts[:0], whole)
		}
		for i, part := range parts[:min(len(parts), 6)] {
			c := b.lex.Concept(part)
			if c == "" && !b.prose {
				c = b.affix(part)
			}
			verb := strings.HasPrefix(c, "v.")
			if b.verb == "" || !verb && len(concepts) < 6 {
				b.specific("word", part)
				b.specific("pair", previous, part)
			}
			switch {
			case verb && (b.verb == "" || yields > 0 || lexicon.OneOf(previous, "and then") && lexicon.OneOf(c, harmVerbs)):
				if b.verb != "" {
					b.general("group", first)
				}
				b.verb, first, yields = c, part, 0
				if grouped && i == len(parts)-1 && lexicon.OneOf(part, nounVerbs) || grouped && name && c != "v.read" && i > 0 {
					yields = 3
				} else if b.lex > lexicon.Revision2 && b.family == "cloud" && b.program != "aws" && len(parts) > 1 && !lexicon.OneOf(c, "v.read v.delete v.destroy") {
					yields = 2 // failover-group list
				}
			case verb && lexicon.OneOf(b.verb, "v.delete v.destroy") && lexicon.OneOf(c, "v.read v.create v.edit v.run"):
				// delete-log-group: what is deleted is no second verb
			case c != "":
				if verb && lexicon.OneOf(previous, "and then") {
					b.general("then", c)
				}
				concepts = append(concepts, c)
			}
			previous = part
		}
		if b.lex > lexicon.Revision2 && len(parts) > 1 { // its last part says what "get-password-policy" gets
			b.general("ends", b.verb, b.lex.Concept(parts[len(parts)-1]))
		}
		yields--
	}
	if b.family == "" || b.family == "dbadmin" || b.family == "account" {
		read(b.program[:min(len(b.program), 64)], true)
	}
	chain, n := b.program, 0
	for i, a := range operands {
		if b.lex > lexicon.Revision2 && b.onlyNamesFollow(first, n) {
			break
		}
		if !isWord(a) {
			if dot := strings.LastIndexByte(a, '.'); i == 0 && dot > 0 && b.family != "git" && lexicon.OneOf(b.lex.Concept(a[dot+1:]), "v.delete v.destroy v.reset v.deploy") {
				read(a[dot+1:], false) // mix ecto.drop
			}
			if i == 0 && b.family == "interpreter" && b.lex == lexicon.Revision2 {
				read(a[max(strings.LastIndexByte(a, '/')+1, len(a)-64):], true)
			}
			continue
		}
		verbless := b.verb == ""
		if b.program == "aws" && n == 0 { // a service's name is never the verb
			b.general("group", b.lex.Concept(a))
		} else {
			read(a, false)
		}
		a = strings.ToLower(a)
		if n < 3 {
			chain += " " + a
			b.specific("chain", chain[max(len(chain)-48, 0):])
			if n == 0 {
				path = chain
			}
			if verbless || n < 2 {
				b.specific("sub", b.program, a)
				b.general("sub", b.family, b.lex.Concept(a))
			}
		}
		n++
	}
	b.general("first", first)
	b.general("first", first, b.family)
	b.general("verb", b.verb)
	b.general("verb", b.verb, b.family)
	b.specific("verb", b.verb, b.program)
	b.mean(b.verb)
	for _, c := range concepts {
		b.general("also", c)
		b.general("also", c, b.verb)
		b.general("also", c, "in", b.family)
		b.mean(c)
	}
	if path != "" {
		b.specific("operands", path, string(rune('0'+min(len(operands), 3))))
	}
	return path
}

// onlyNamesFollow reports whether the words after a verb name packages or branches, which may be called anything.
func (b *builder) onlyNamesFollow(verb string, wordsRead int) bool {
	if b.program == "git" {
		return wordsRead == 1 && lexicon.OneOf(verb, "diff log show merge switch checkout add commit fetch pull grep blame clone")
	}
	return lexicon.OneOf(b.family, "package syspackage") && lexicon.OneOf(verb, "install add uninstall remove show")
}

// affix finds the verb within a name such as "userdel" or "lvremove".
func (b *builder) affix(name string) string {
	if len(name) < 6 {
		return ""
	}
	for _, verb := range [...]string{"remove", "delete", "destroy", "erase", "wipe", "kill", "purge", "drop", "info", "list", "show", "print", "display"} {
		if rest := len(name) - len(verb); rest > 1 && (strings.HasSuffix(name, verb) || strings.HasPrefix(name, verb) && rest > 2 && name != "dropbox") {
			return b.lex.Concept(verb)
		}
	}
	switch {
	case strings.HasPrefix(name, "get"):
		return "v.read"
	case strings.HasPrefix(name, "set"):
		return "v.edit"
	case strings.HasSuffix(name, "del") && !strings.HasSuffix(name, "model"):
		return "v.delete"
	}
	return ""
}
