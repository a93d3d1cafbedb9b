// Package feature turns a parsed script into the model's input, for training
// and inference alike.
//
// Each thing that would run becomes a row: a set of hashed features. Scoring
// rows apart means that no amount of harmless text can hide a harmful command.
// A command with many arguments becomes several rows, so nothing is cut off.
package feature

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"

	"github.com/airlock/airlock/classifier/internal/lexicon"
	"github.com/airlock/airlock/classifier/internal/shell"
)

// revision changes whenever the same text would give other features.
const revision = "2"

// Fingerprint identifies this extractor. A model fits only the one it was trained with.
func Fingerprint() string {
	sum := sha256.Sum256([]byte(lexicon.Text()))
	return revision + "-" + hex.EncodeToString(sum[:4])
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
			b := builder{unit: u, flows: flows}
			if u.Kind == shell.Call && !b.call(argv) {
				continue
			}
			if u.Kind != shell.Call {
				b.command(argv)
			}
			if from == 0 {
				b.surroundings()
			}
			flows[i] |= b.out
			slices.Sort(b.ids)
			rows = append(rows, Row{Unit: i, IDs: slices.Compact(b.ids), Meaning: b.meaning})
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
)

type builder struct {
	unit    *shell.Unit
	flows   []flow
	ids     []ID
	meaning []string
	out     flow

	program, family string
	prose           bool
	verb            string // the first concept that is a verb
}

func (b *builder) general(parts ...string) {
	if b.ids == nil {
		b.ids = make([]ID, 0, 64)
	}
	b.ids = append(b.ids, hash(parts))
}

func (b *builder) specific(parts ...string) {
	b.general(parts...)
	b.ids[len(b.ids)-1] |= 1
}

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
			if how = "writes"; empties {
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
	for _, fact := range u.Facts {
		b.general("fact", fact)
		b.general("fact", fact, b.family)
		b.mean(fact)
	}
	for _, pair := range u.Env[:min(len(u.Env), window)] {
		name, value, _ := strings.Cut(pair, "=")
		b.specific("env", name)
		b.general("env", lexicon.Target(value))
		if c := lexicon.Concept(strings.ToLower(value)); c != "" {
			b.general("env", c)
		}
	}
	b.out |= in
}

// target is the kind of a path, read from the unit's directory where that makes it
// matter more. It never makes it matter less, since the cd may have failed.
func (b *builder) target(name string) string {
	class := lexicon.Target(name)
	if b.unit.Dir == "" || !lexicon.OneOf(class, "here parent glob file name scratch") {
		return class
	}
	full := shell.Resolve(b.unit.Dir, name)
	there := lexicon.Target(full)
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
	case "here", "parent", "inhome", "absolute", "glob", "file", "name", "variable", "text", "remote", "bucket", "mailbox":
		return "2"
	case "temp", "generated", "scratch", "made":
		return "1"
	}
	return "0"
}

// call describes a call in an inline program. Most calls mean nothing here,
// and it reports whether this one does.
func (b *builder) call(argv []string) bool {
	name := strings.ToLower(argv[0])
	last := argv[0][strings.LastIndexByte(name, '.')+1:]
	var buffer [8]string
	for _, part := range lexicon.Parts(append(buffer[:0], strings.ToLower(last)), last) {
		if c := lexicon.Concept(part); b.verb == "" && strings.HasPrefix(c, "v.") {
			b.verb = c
		}
	}
	last = strings.ToLower(last)
	idle := lexicon.OneOf(last, "dump dumps replace format close") || b.verb == "v.read" && !lexicon.OneOf(last, "read_text read_bytes readfile readfilesync get getenv file_get_contents") ||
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
		class := lexicon.Target(a)
		if class == "name" && a == strings.ToUpper(a) && lexicon.Target("$"+a) == "secretvar" {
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
