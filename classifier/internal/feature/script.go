package feature

import (
	"path"
	"slices"
	"strings"

	"github.com/airlock/airlock/classifier/internal/lexicon"
)

// ownProgram reports whether a command is a function of the text or a script of the
// project. "./format" and "./init.sh" are not the system's programs of those names.
func (b *builder) ownProgram(name string) bool {
	if slices.Contains(b.unit.Facts, "function") || slices.Contains(b.unit.Facts, "guessed-name") {
		return true
	}
	installed := strings.Contains(name, "bin/") && !strings.HasPrefix(name, "./bin/") && !strings.HasPrefix(name, "bin/")
	switch {
	case strings.Contains(name, "://"):
		return false
	case b.family == "" && isScript(name):
		return true
	case installed || !strings.Contains(name, "/"):
		return false
	}
	return b.family == "" || lexicon.OneOf(b.family, "disk format power service kernel account vault mail pay netconf schedule syspackage copy")
}

func isScript(name string) bool {
	return lexicon.OneOf(path.Ext(name), ".sh .bash .py .js .mjs .ts .rb .pl .php .R .ps1")
}

// script finds the file that a command runs, and the operands that go to it.
func (b *builder) script(command string, operands []string) (name string, rest []string, ok bool) {
	switch {
	case b.lex == lexicon.Revision2:
		return "", nil, false
	case slices.Contains(b.unit.Facts, "function"):
		return "", nil, true
	case b.family == "script":
		return command, operands, true
	case lexicon.OneOf(b.family, "shell source interpreter") && len(operands) > 0 && (b.family != "interpreter" || strings.ContainsAny(operands[0], "./")):
		return operands[0], operands[1:], true
	}
	return "", nil, false
}

// purpose reads a script's name as a verb and its object: "delete_users" is not
// "remove_outliers", and "test_delete" only tests.
func (b *builder) purpose(name string) {
	stem, _, _ := strings.Cut(name[max(strings.LastIndexByte(name, '/')+1, len(name)-64, 0):], ".")
	verb, first, object := "", "", ""
	for _, word := range lexicon.Parts(stem) {
		switch c := b.lex.Concept(word); {
		case verb == "" && strings.HasPrefix(c, "v."):
			verb, first = c, word
		case strings.HasPrefix(c, "n.") || c == "m.all" || c == "m.prod":
			object = c
		case object == "":
			object = "other"
		}
	}
	if first != "" && testsOnly(name[len(name)-min(len(name), 64):]) {
		verb, first = "v.read", "test"
	}
	if b.dataFiles > 0 {
		b.general("purpose", verb, "on data")
	}
	b.general("purpose", verb)
	b.general("purpose", verb, object)
	b.specific("purpose", first, "")
	b.specific("purpose", first, object)
	b.mean(verb)
}

// testsOnly reports whether a script's name ends as a test's does: "delete_test.py", "drop.spec.js".
func testsOnly(name string) bool {
	words := lexicon.Parts(strings.TrimSuffix(name, path.Ext(name)))
	return len(words) > 0 && lexicon.OneOf(words[len(words)-1], "test tests spec check")
}
