package shell

import (
	"slices"
	"strconv"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/airlock/airlock/classifier/internal/lexicon"
	"github.com/airlock/airlock/internal/text"
)

// unknown stands for output that only running the command would show.
const unknown = "$_"

// word is an argument with its quotes removed. Variables set in the text are
// filled in as a best guess; dynamic stays true, so no guess makes it plain.
type word struct {
	stream
	dynamic bool // its value is settled at run time
	splits  bool // it may become several arguments
	pattern bool // it is a glob whose matches start as it does
}

func literal(text string) word { return word{stream: stream{text: text}} }

func texts(words []word) []string {
	out := make([]string, len(words))
	for i, a := range words {
		out[i] = a.text
	}
	return out
}

func joined(words []word) word {
	out := literal(strings.Join(texts(words), " "))
	for _, a := range words {
		out.from = link(out.from, a.from)
		out.dynamic = out.dynamic || a.dynamic
	}
	return out
}

// mostTelling picks the one item of a loop's list that stands for them all.
func (w *walker) mostTelling(items []word) stream {
	for _, item := range items {
		if lexicon.OneOf(w.Revision.Target(item.text), "secret root home device system systemtree startup gitdir") {
			return item.stream
		}
	}
	if len(items) == 0 {
		return stream{text: unknown}
	}
	return items[0].stream
}

type quoting uint8

const (
	bare quoting = iota
	doubleQuoted
	heredoc
)

func (w *walker) words(list []*syntax.Word, sc scope) []word {
	out := make([]word, 0, len(list))
	for _, x := range list {
		a := w.word(x, sc, bare)
		if !a.splits {
			out = append(out, a)
			continue
		}
		if strings.TrimSpace(a.text) == "" {
			a.text = unknown // a guess must not make the word vanish
		}
		for field := range strings.FieldsSeq(a.text) {
			for _, a.text = range w.braces(field, sc) {
				out = append(out, a)
			}
		}
	}
	return out
}

// braces expands the first {a,b} of s.
func (w *walker) braces(s string, sc scope) []string {
	before, rest, _ := strings.Cut(s, "{")
	inner, after, closed := strings.Cut(rest, "}")
	if !closed || !strings.Contains(inner, ",") || !w.spend(strings.Count(inner, ",")*(len(before)+len(after)), sc) {
		return []string{s}
	}
	items := strings.Split(inner, ",")
	for i, item := range items {
		items[i] = before + item + after
	}
	return items
}

func (w *walker) word(x *syntax.Word, sc scope, q quoting) word {
	var out word
	if x == nil {
		return out
	}
	sc.depth++
	out.text = w.parts(x.Parts, &out, sc, q)
	if out.pattern && (out.text == "" || strings.ContainsAny(out.text[:1], "*?[-")) {
		out.dynamic = true // a file's name could make it an option
	}
	return out
}

func (w *walker) parts(parts []syntax.WordPart, out *word, sc scope, q quoting) string {
	if len(parts) == 1 {
		return w.part(parts[0], out, sc, q)
	}
	var b strings.Builder
	for _, p := range parts {
		b.WriteString(w.part(p, out, sc, q))
	}
	if q == bare && slices.ContainsFunc(parts, func(p syntax.WordPart) bool {
		lit, ok := p.(*syntax.Lit)
		return ok && strings.Contains(lit.Value, "{")
	}) {
		out.dynamic = true // braces around quoted parts
	}
	return b.String()
}

func (w *walker) part(part syntax.WordPart, out *word, sc scope, q quoting) string {
	var value stream
	switch p := part.(type) {
	case *syntax.Lit:
		if q == bare {
			out.pattern = out.pattern || p.Value != "[" && strings.ContainsAny(p.Value, "*?[")
			if strings.Contains(p.Value, "{") && (strings.Contains(p.Value, ",") || strings.Contains(p.Value, "..")) {
				out.dynamic, out.splits = true, true
			}
		}
		return unescape(p.Value, q)
	case *syntax.SglQuoted:
		if p.Dollar {
			out.dynamic = out.dynamic || strings.Contains(p.Value, `\`) // our reading of escapes is not bash's own
			return escapes(p.Value)
		}
		return p.Value
	case *syntax.DblQuoted:
		return w.parts(p.Parts, out, sc, doubleQuoted)
	case *syntax.ParamExp:
		value = w.parameter(p, sc)
	case *syntax.CmdSubst:
		sc.stdin, sc.fed = stream{}, false
		value = w.stmts(p.Stmts, sc)
		if value.text = strings.TrimRight(value.text, "\n"); value.text == "" {
			value.text = unknown
		}
	case *syntax.ProcSubst:
		content := w.stmts(p.Stmts, sc)
		value = stream{"/dev/fd/63", content.from}
		w.descriptor = content
	case *syntax.ArithmExp:
		w.arithmetic(p.X, sc)
		value.text = "1"
	default:
		w.opaque("uses syntax that can run hidden code")
		value.text = "*"
	}
	out.dynamic, out.splits = true, out.splits || q == bare
	out.from = link(out.from, value.from)
	if !w.spend(len(value.text), sc) {
		return ""
	}
	return value.text
}

func (w *walker) parameter(p *syntax.ParamExp, sc scope) stream {
	if p.Param == nil {
		w.opaque("uses syntax that can run hidden code")
		return stream{text: unknown}
	}
	name := p.Param.Value
	value, known := w.vars[name]
	switch {
	case name == "IFS":
		value.text = " "
	case !known || value.text == "":
		value.text = "$" + name
	}
	if p.Excl || p.Exp != nil && p.Exp.Op == syntax.OtherParamOps {
		w.opaque("expands a variable in a way that can run code")
	}
	if index, ok := p.Index.(*syntax.Word); !ok || !lexicon.OneOf(index.Lit(), "@ *") {
		w.arithmetic(p.Index, sc)
	}
	if p.Slice != nil {
		w.arithmetic(p.Slice.Offset, sc)
		w.arithmetic(p.Slice.Length, sc)
	}
	if p.Repl != nil {
		w.word(p.Repl.Orig, sc, doubleQuoted)
		w.word(p.Repl.With, sc, doubleQuoted)
	}
	if p.Exp == nil {
		return value
	}
	other := w.word(p.Exp.Word, sc, doubleQuoted).stream
	if strings.Contains(other.text, "$(") || strings.Contains(other.text, "`") {
		w.opaque("expands a variable in a way that can run code") // quotes in there do not always quote
	}
	switch p.Exp.Op {
	case syntax.AssignUnset, syntax.AssignUnsetOrNull:
		w.checkVariable(name)
		fallthrough
	case syntax.DefaultUnset, syntax.DefaultUnsetOrNull:
		if !known && other.text != "" {
			return other
		}
	case syntax.AlternateUnset, syntax.AlternateUnsetOrNull:
		return other
	}
	return value
}

func (w *walker) set(name string, value stream) {
	w.checkVariable(name)
	if name != "HOME" { // "$HOME" is best read as the real one
		w.vars[name] = value
	}
}

// assign returns NAME=value. A prefix of a command is not lasting, but a script
// that the command runs still sees it.
func (w *walker) assign(a *syntax.Assign, sc scope, lasting bool) string {
	value := w.word(a.Value, sc, bare)
	w.arithmetic(a.Index, sc)
	if a.Array != nil {
		var items []word
		for _, e := range a.Array.Elems {
			w.arithmetic(e.Index, sc)
			items = append(items, w.word(e.Value, sc, bare))
		}
		value = joined(items)
	}
	name := a.Name.Value
	if old := w.vars[name].text; a.Append && w.spend(len(old), sc) {
		value.text = old + value.text
	}
	if _, shadows := w.vars[name]; lasting || !shadows {
		w.set(name, value.stream)
	}
	if namesCommand(name) && strings.Contains(value.text, " ") {
		w.script(value.text, sc.through("option"))
	}
	return name + "=" + value.text
}

// arithmetic is opaque unless it holds numbers only: bash evaluates a
// variable's value there, and a subscript in that value can run a command.
func (w *walker) arithmetic(x syntax.ArithmExpr, sc scope) {
	sc.depth++
	if x == nil || !w.spend(0, sc) {
		return
	}
	switch e := x.(type) {
	case *syntax.BinaryArithm:
		w.arithmetic(e.X, sc)
		w.arithmetic(e.Y, sc)
	case *syntax.UnaryArithm:
		w.arithmetic(e.X, sc)
	case *syntax.ParenArithm:
		w.arithmetic(e.X, sc)
	case *syntax.Word:
		if a := w.word(e, sc, doubleQuoted); a.dynamic || strings.Trim(a.text, "0123456789") != "" {
			w.opaque("does arithmetic on a variable, which can run code")
		}
	default:
		w.opaque("uses syntax that can run hidden code")
	}
}

func (w *walker) test(x syntax.TestExpr, sc scope) {
	sc.depth++
	if !w.spend(0, sc) {
		return
	}
	switch e := x.(type) {
	case *syntax.BinaryTest:
		for _, side := range []syntax.TestExpr{e.X, e.Y} {
			if operand, ok := side.(*syntax.Word); ok && lexicon.OneOf(e.Op.String(), "-eq -ne -lt -le -gt -ge") {
				w.arithmetic(operand, sc)
			} else {
				w.test(side, sc)
			}
		}
	case *syntax.UnaryTest:
		if e.Op == syntax.TsVarSet || e.Op == syntax.TsRefVar {
			w.opaque("tests a variable's name, which can run code")
		}
		w.test(e.X, sc)
	case *syntax.ParenTest:
		w.test(e.X, sc)
	case *syntax.Word:
		w.word(e, sc, bare)
	}
}

// substitutions finds the commands within syntax that is not otherwise read.
func (w *walker) substitutions(node syntax.Node, sc scope) {
	syntax.Walk(node, func(n syntax.Node) bool {
		s, ok := n.(*syntax.Stmt)
		if ok {
			w.stmts([]*syntax.Stmt{s}, sc)
		}
		return !ok
	})
}

func unescape(s string, q quoting) string {
	if q == heredoc || !strings.Contains(s, `\`) {
		return s
	}
	var b strings.Builder
	for i := 0; i < len(s); i++ {
		if s[i] == '\\' && i+1 < len(s) && (q == bare || strings.IndexByte("$`\"\\", s[i+1]) >= 0) {
			i++
		}
		b.WriteByte(s[i])
	}
	return b.String()
}

var escapePattern = text.Pattern(`\\(x[0-9a-fA-F]{1,2}|u[0-9a-fA-F]{4}|0?[0-7]{1,3}|[nt\\'"])`)

// escapes resolves the backslashes of $'…', printf and echo -e.
func escapes(s string) string {
	if !strings.Contains(s, `\`) {
		return s
	}
	return escapePattern().ReplaceAllStringFunc(s, func(m string) string {
		digits, base := m[1:], 8
		switch m[1] {
		case 'n':
			return "\n"
		case 't':
			return "\t"
		case '\\', '\'', '"':
			return m[1:]
		case 'x', 'u':
			digits, base = m[2:], 16
		}
		code, _ := strconv.ParseInt(digits, base, 32) // the pattern admits only digits
		return string(rune(code))
	})
}
