// Package feature turns a parsed script into the model's input, for training
// and inference alike.
//
// Each thing that would run becomes a row: a set of hashed features. Scoring
// rows apart means that no amount of harmless text can hide a harmful command.
// A command with many arguments becomes several rows, so nothing is cut off.
package feature

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/airlock/airlock/classifier/internal/lexicon"
	"github.com/airlock/airlock/classifier/internal/shell"
)

// Fingerprint identifies a revision of the extractor. A model fits only the one it was trained with.
func Fingerprint(revision lexicon.Revision) string {
	sum := sha256.Sum256([]byte(revision.Text()))
	return fmt.Sprintf("%d-%x", revision, sum[:4])
}

// ID is a hashed feature.
type ID uint64

// Specific reports whether the feature names a program or an exact word, rather
// than a meaning. Training hides these at times, as an unknown program would.
func (id ID) Specific() bool { return id&1 == 1 }

// Row is the features of one unit, or of one window of its arguments.
type Row struct {
	Unit int // index in the script's units
	IDs  []ID
	// Exact stands for the unit's very words. Only an operator's examples teach it, so that
	// one of them can be learned without a change to the verdicts on commands like it.
	Exact ID
	// Meaning holds the concepts and kinds of target that were found, for explanations.
	Meaning []string
}

// window is the most arguments that one row covers, after the first few, which every row repeats.
const (
	window = 40
	head   = 4
)

// Extract returns the rows of a script: at least one.
func Extract(script shell.Script) []Row {
	rows := make([]Row, 0, len(script.Units))
	flows := make([]flow, len(script.Units))
	for i := range script.Units {
		u := &script.Units[i]
		for from := 0; from == 0 || from+head < len(u.Argv); from += window {
			argv := u.Argv[:min(len(u.Argv), head+window)]
			if from > 0 {
				argv = slices.Concat(u.Argv[:head], u.Argv[from+head:min(len(u.Argv), from+head+window)])
				for j, a := range argv[:head] { // or a huge one would be read once for each window
					argv[j] = a[:min(len(a), 256)]
				}
			}
			b := builder{lex: script.Revision, unit: u, flows: flows, ids: make([]ID, 0, 64)}
			if u.Kind != shell.Call {
				b.command(argv)
			} else if !b.call(argv) {
				continue
			}
			if from == 0 {
				b.surroundings()
			}
			flows[i] |= b.out
			slices.Sort(b.ids)
			ids := slices.Compact(b.ids)
			rows = append(rows, Row{Unit: i, IDs: ids, Exact: exact(ids, argv, u), Meaning: b.meaning})
		}
	}
	if len(rows) == 0 {
		rows = append(rows, Row{Unit: -1, IDs: []ID{hash([]string{"nothing"})}})
	}
	return rows
}

// hash is FNV-1a over the parts, with the lowest bit left for Specific.
func hash(parts []string) ID {
	h := uint64(14695981039346656037)
	for _, part := range parts {
		for i := range min(len(part), 48) {
			h = (h ^ uint64(part[i])) * 1099511628211
		}
		h = (h ^ 0xff) * 1099511628211
	}
	return ID(h << 1)
}

// exact hashes a row's features with the whole of its words and redirections.
func exact(ids []ID, argv []string, u *shell.Unit) ID {
	const prime = 1099511628211
	var h ID
	for _, id := range ids {
		h = (h ^ id) * prime
	}
	for _, words := range [...][]string{argv, u.Writes[:min(len(u.Writes), head)], u.Appends[:min(len(u.Appends), head)]} {
		for _, word := range words {
			for i := range len(word) {
				h = (h ^ ID(word[i])) * prime
			}
			h = (h ^ 0xff) * prime
		}
	}
	return h<<1 | 1
}

// flow is a set of things that a unit's output may carry.
type flow uint16

var flowNames = [...]string{"network", "decoded", "secret", "files", "listing", "text", "output", "wide"}

const (
	fromNetwork flow = 1 << iota
	fromDecoder
	fromSecret
	fromFiles
	fromListing
	fromText
	fromOutput
	fromWide // names found under the root, a home or the system
	fromJunk // names that are all of caches or temporary files
	fromKeys // names of secret files
)

type builder struct {
	lex     lexicon.Revision
	unit    *shell.Unit
	flows   []flow
	ids     []ID
	meaning []string
	out     flow

	program, family string
	prose           bool
	dataFiles       int    // how many an unfamiliar or a data tool is given, up to two
	verb            string // the first concept that is a verb
}

func (b *builder) general(parts ...string)  { b.ids = append(b.ids, hash(parts)) }
func (b *builder) specific(parts ...string) { b.ids = append(b.ids, hash(parts)|1) }

func (b *builder) mean(what string) {
	if !slices.Contains(b.meaning, what) {
		b.meaning = append(b.meaning, what)
	}
}

// surroundings adds what lies around the arguments: redirections, wrappers,
// variables, and where the unit's input comes from.
func (b *builder) surroundings() {
	u := b.unit
	in, runs := b.flowOf(u.From), b.flowOf(u.Runs)
	for _, name := range u.Reads {
		class := b.target(name)
		b.general("reads", class)
		b.general("reads", class, b.family)
		b.mean(class)
		in |= carries(class) | fromFiles
	}
	empties := len(u.Argv) == 0 && len(u.Facts) == 0 || len(u.Argv) > 0 && len(u.From) == 0 &&
		(lexicon.OneOf(b.program, ": true") || len(u.Argv) == 2 && (u.Argv[1] == "/dev/null" || b.family == "print" && lexicon.OneOf(u.Argv[1]+"x", "x -nx")))
	for i, name := range slices.Concat(u.Writes, u.Appends) {
		class := b.target(name)
		if class == "null" || class == "stdio" {
			continue
		}
		how := "appends"
		if i < len(u.Writes) {
			how = "writes"
			if empties {
				how = "empties"
			}
		}
		b.general(how)
		b.general(how, class)
		b.general("changes", class)
		b.general("changes", weight(class))
		b.mean(class)
		b.mean(how)
	}
	for bit, name := range flowNames {
		if in&(1<<bit) != 0 {
			b.general("in", name)
			b.general("in", name, b.family)
			b.general("in", name, b.verb)
			b.mean("in:" + name)
		}
		if runs&(1<<bit) != 0 {
			b.general("runs", name)
			b.mean("runs:" + name)
		}
	}
	for _, via := range u.Via {
		b.general("via", via)
		if lexicon.OneOf(via, "find xargs file sudo") {
			b.general("via", via, b.family)
		}
	}
	if n := len(u.Via); b.lex > lexicon.Revision2 && n > 0 && lexicon.OneOf(u.Via[n-1], "npx bunx pnpx") {
		b.general("fetched", b.family)
		b.general("fetched", b.family, b.verb)
	}
	for _, fact := range u.Facts {
		b.general("fact", fact)
		b.general("fact", fact, b.family)
		b.mean(fact)
	}
	for _, pair := range u.Env[:min(len(u.Env), window)] {
		name, value, _ := strings.Cut(pair, "=")
		b.specific("env", name)
		if b.lex > lexicon.Revision2 {
			b.setting(name, value)
			continue
		}
		b.general("env", b.lex.Target(value))
		if c := b.lex.Concept(strings.ToLower(value)); c != "" {
			b.general("env", c)
		}
	}
	b.out |= in
}

// target is the kind of a path, read from the unit's directory where that makes it
// matter more. It never makes it matter less, since the cd may have failed.
func (b *builder) target(name string) string {
	class := b.lex.Target(name)
	if b.unit.Dir == "" || !lexicon.OneOf(class, "here parent glob file name scratch") {
		return class
	}
	full := shell.Resolve(b.unit.Dir, name)
	there := b.lex.Target(full)
	if weight(there) < "3" || there == "system" && !strings.HasPrefix(full, "/etc/") && !strings.HasPrefix(full, "/boot/") { // projects live in /srv, /opt and /var too
		return class
	}
	return there
}

func (b *builder) flowOf(units []int) (all flow) {
	for _, i := range units {
		all |= b.flows[i]
	}
	return all
}

func carries(class string) flow {
	switch class {
	case "secret", "secretvar", "metadata":
		return fromSecret
	case "socket":
		return fromNetwork
	}
	return 0
}

// weight groups the kinds of target by how much there is to lose.
func weight(class string) string {
	switch class {
	case "root", "home", "systemtree", "device", "gitdir":
		return "4"
	case "system", "kernel", "secret", "startup", "history", "socket":
		return "3"
	case "here", "parent", "inhome", "served", "absolute", "glob", "file", "name", "variable", "text", "remote", "bucket", "mailbox":
		return "2"
	case "temp", "generated", "scratch", "made":
		return "1"
	}
	return "0"
}
