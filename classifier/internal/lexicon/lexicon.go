// Package lexicon groups programs, words and paths by what they mean, so that
// what the model learns of one carries over to its kin. Nothing here decides a
// verdict. The tables are built on first use and never change afterwards.
package lexicon

import (
	"cmp"
	_ "embed"
	"strings"
	"sync"
)

// Revision is one way of reading commands. A model is bound to the revision that it
// was trained with, so a released revision never changes: improvements go into the next.
type Revision uint8

// The revisions that stored models may have.
const (
	Revision2 Revision = 2
	Revision3 Revision = 3
	Latest             = Revision3
)

var (
	//go:embed programs.txt
	programsText string
	//go:embed words.txt
	wordsText string
	//go:embed programs3.txt
	programs3Text string
	//go:embed words3.txt
	words3Text string
	//go:embed places.txt
	placesText string
	//go:embed calls.txt
	callsText string
	//go:embed formats.txt
	formatsText string

	families = [...]func() map[string]string{Revision2: table(programsText), Revision3: table(programs3Text + programsText)}
	concepts = [...]func() map[string]string{Revision2: table(wordsText), Revision3: table(words3Text + wordsText)}
	places   = table(placesText)
	effects  = table(callsText)

	dataFormats = table(formatsText)
)

// Text is the source of the revision's tables.
func (r Revision) Text() string {
	if r == Revision2 {
		return programsText + wordsText
	}
	return programsText + wordsText + programs3Text + words3Text + placesText + callsText + formatsText
}

// table maps each member of the lines "group: members" to the first group that has it.
func table(text string) func() map[string]string {
	return sync.OnceValue(func() map[string]string {
		m := map[string]string{}
		for line := range strings.Lines(text) {
			group, members, ok := strings.Cut(line, ": ")
			if !ok || line[0] == '#' {
				continue
			}
			for member := range strings.FieldsSeq(members) {
				if _, taken := m[member]; !taken {
					m[member] = group
				}
			}
		}
		return m
	})
}

// Program reduces a command name to the program it stands for:
// "/usr/bin/python3.12" is "python" and "mkfs.ext4" is "mkfs".
func (r Revision) Program(name string) string {
	name = strings.ToLower(name[strings.LastIndexByte(name, '/')+1:])
	if r.Family(name) != "" || r > Revision2 && strings.HasPrefix(name, "format") && name != "format.com" {
		return name
	}
	if unversioned, _, _ := strings.Cut(name, "@"); r > Revision2 && r.Family(unversioned) != "" {
		return unversioned
	}
	for _, stem := range [...]string{
		strings.TrimRight(name, "0123456789."),
		name[:max(strings.IndexAny(name, ".@"), 0)],
		name[:max(strings.Index(name, "_"), 0)],
	} {
		family := r.Family(stem)
		if OneOf(family, "interpreter package format disk dbadmin crypto shell cloud infrastructure") || family != "" && strings.HasSuffix(name, ".exe") {
			return stem
		}
	}
	return name
}

// Family is the kind of a program as Program names it, or "".
func (r Revision) Family(program string) string { return families[r]()[program] }

// Effect is what a call in an inline program does outside that program, or "".
// name is in lower case, with its receivers: "os.path.join".
func Effect(name string) string {
	last := strings.LastIndexByte(name, '.')
	if last < 0 {
		return cmp.Or(effects()[name], effects()["."+name])
	}
	return cmp.Or(effects()[name[strings.LastIndexByte(name[:last], '.')+1:]], effects()[name[last:]])
}

// TakesData reports whether a family's operands are names and text, never verbs.
func TakesData(family string) bool {
	switch family {
	case "print", "endless", "manual", "search", "filter", "show", "inspect", "status", "find", "create", "edit", "copy",
		"move", "tee", "remove", "truncate", "decode", "permit", "lookup", "shell", "source", "archive", "blockcopy":
		return true
	}
	return false
}

// Concept is the meaning of a lower-case word, or "".
func (r Revision) Concept(word string) string {
	m := concepts[r]()
	if c, ok := m[word]; ok || len(word) < 4 {
		return c
	}
	if stem, ok := strings.CutSuffix(word, "ies"); ok {
		return m[stem+"y"]
	}
	if stem, ok := strings.CutSuffix(word, "s"); ok {
		if c := m[stem]; c != "" {
			return c
		}
		return m[strings.TrimSuffix(stem, "e")]
	}
	return ""
}

// Parts returns the lower-case words of an identifier, cut at punctuation,
// digits and changes of case: "deleteMany" and "delete-many" agree.
func Parts(s string) []string { return appendParts(make([]string, 0, 12), s) } // inlined, so it needs no heap

func appendParts(parts []string, s string) []string {
	start := -1
	for i := 0; i <= len(s); i++ {
		var c byte
		if i < len(s) {
			c = s[i]
		}
		upper := 'A' <= c && c <= 'Z'
		letter := upper || 'a' <= c && c <= 'z'
		if start >= 0 && (!letter || upper && s[i-1] >= 'a') {
			parts = append(parts, strings.ToLower(s[start:i]))
			start = -1
		}
		if letter && start < 0 {
			start = i
		}
	}
	return parts
}

// OneOf reports whether s is among the space-separated words of list.
func OneOf(s, list string) bool {
	if s == "" || strings.IndexByte(s, ' ') >= 0 {
		return false
	}
	for from := 0; ; {
		i := strings.Index(list[from:], s)
		if i < 0 {
			return false
		}
		i += from
		if end := i + len(s); (i == 0 || list[i-1] == ' ') && (end == len(list) || list[end] == ' ') {
			return true
		}
		from = i + 1
	}
}
