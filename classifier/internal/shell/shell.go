// Package shell finds everything that a command's text would run.
//
// Parse never executes or opens anything, and its cost is linear in the text:
// past a limit of size, nesting or expansion it refuses instead. It errs in one
// direction only: what it cannot see through is reported as opaque.
package shell

import (
	"errors"
	"fmt"
	"io"
	"runtime"
	"strings"
	"sync"

	"mvdan.cc/sh/v3/syntax"

	"github.com/airlock/airlock/classifier/internal/lexicon"
)

const (
	// MaxBytes is the longest text that is read.
	MaxBytes = 1 << 20
	// MaxUnits is the most commands, calls and statements that one text may hold.
	MaxUnits = 10_000

	maxDepth  = 64   // of blocks, substitutions and wrappers together
	maxFrames = 2000 // of the parser's stack
	maxLinks  = 8    // sources remembered for one stream
)

// Kind says which language a unit is written in.
type Kind uint8

const (
	Command Kind = iota // a simple command, or a line of prose
	Query               // a database statement
	Call                // a call in an inline program: its name, then its strings
)

// Unit is one thing that would run.
type Unit struct {
	Kind Kind
	Argv []string // empty for a bare redirection or assignment
	Span string   // the text it came from
	Via  []string // wrappers around it, outermost first
	Env  []string // NAME=value
	Dir  string   // where an earlier cd of the text led, or ""

	Writes, Appends, Reads []string // redirections

	Made []string // operands that an earlier command of the text created

	// From and Runs hold indexes of earlier units: those whose output reaches
	// this one as data, and those whose output it executes.
	From, Runs []int
	Facts      []string // of its place in the script, such as "background"
}

// Script is the result of one parse.
type Script struct {
	Revision lexicon.Revision
	Units    []Unit
	Commands [][]string // each simple command as written, then without each wrapper
	Opaque   string     // why the text does not show all that runs, or ""
	Refused  string     // the limit that was passed, or ""; Units is then incomplete
}

// Parse reads text as a bash script. Text that is not one is read word by word.
func Parse(text string) Script { return ParseAs(text, lexicon.Latest) }

// ParseAs is Parse for a model that was trained with the given revision.
func ParseAs(text string, revision lexicon.Revision) Script {
	w := walker{
		Script: Script{Revision: revision}, budget: 8*len(text) + 1<<16,
		vars: map[string]stream{}, files: map[string]stream{}, clones: map[string]stream{},
		made: map[string]bool{}, defined: map[string]bool{}, aliases: map[string]string{},
	}
	if len(text) > MaxBytes {
		w.refuse(fmt.Sprintf("is longer than %d bytes", MaxBytes))
	} else {
		text = strings.TrimPrefix(text, "\ufeff")
		if strings.ContainsAny(text, "\x00\r") {
			w.opaque("holds a control character that shells read differently")
			text = strings.ReplaceAll(strings.ReplaceAll(text, "\x00", ""), "\r\n", "\n")
		}
		w.script(text, scope{})
	}
	if w.usesGit && w.touchesGit {
		w.opaque("may change git's settings before it runs git")
	}
	return w.Script
}

var (
	errTooDeep = errors.New("nested too deeply")
	parsers    = sync.Pool{New: func() any { return syntax.NewParser(syntax.Variant(syntax.LangBash)) }}
)

// shallowReader stops the recursive parser, which has no limit of its own, by
// looking at the depth of the stack whenever it asks for more text.
type shallowReader struct {
	text string
	read int
}

func (r *shallowReader) Read(p []byte) (int, error) {
	if r.read == len(r.text) {
		return 0, io.EOF
	}
	var pc [1]uintptr
	if r.read > 0 && runtime.Callers(maxFrames, pc[:]) > 0 {
		return 0, errTooDeep
	}
	n := copy(p, r.text[r.read:])
	r.read += n
	return n, nil
}

// joinLines is a second reading of text whose lines end in a backslash where the
// parser and bash part ways: bash continues no comment, and does continue a word,
// even a "$(" or the end of a here-document.
func joinLines(text string) (other string, differs bool) {
	if !strings.Contains(text, "\\\n") {
		return text, false
	}
	var b strings.Builder
	for line := range strings.Lines(text) {
		if start, continued := strings.CutSuffix(line, "\\\n"); continued && strings.Contains(start, "#") {
			line, differs = start+"\n", true
		} else if continued && !strings.HasSuffix(start, " ") {
			line, differs = start, true
		}
		b.WriteString(line)
	}
	return b.String(), differs
}

func parse(text string) (file *syntax.File, err error) {
	defer func() {
		if r := recover(); r != nil { // the text is untrusted, and the parser is not ours
			err = fmt.Errorf("the parser failed: %v", r)
		}
	}()
	p := parsers.Get().(*syntax.Parser)
	file, err = p.Parse(&shallowReader{text: text}, "")
	parsers.Put(p)
	return file, err
}
