package shell

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// stream is data on its way between commands: its text, as far as the script
// shows it, and the units that made it.
type stream struct {
	text string
	from []int
}

func link(a, b []int) []int {
	if len(a) == 0 {
		return b
	}
	if len(b) == 0 {
		return a
	}
	all := slices.Concat(a, b)
	return all[max(len(all)-maxLinks, 0):]
}

// scope is what a command inherits from the syntax around it.
type scope struct {
	source     string
	span       string
	via        []string
	stdin      stream
	depth      int
	function   string
	endless    bool // inside a while or until loop, or a for loop without a list
	background bool
	fed        bool // its arguments are extended at run time, as by xargs
}

func (s scope) through(wrapper string) scope {
	s.via = append(slices.Clip(s.via), wrapper)
	s.depth++
	return s
}

type walker struct {
	Script
	budget  int // bytes left for expansions and nested scripts
	vars    map[string]stream
	files   map[string]stream
	made    map[string]bool
	aliases map[string]string
	defined map[string]bool   // functions
	clones  map[string]stream // by directory

	descriptor stream // the last input opened beside standard input
	unpacked   stream // the last archive that another command of the text supplied
	dir        string // where the last cd led, or ""

	usesGit, touchesGit bool
}

func (w *walker) opaque(reason string) { w.Opaque = cmp.Or(w.Opaque, reason) }

func (w *walker) refuse(reason string) {
	if w.Refused == "" {
		w.Refused, w.Opaque = reason, reason
	}
}

// spend charges n bytes of work, and reports whether to go on.
func (w *walker) spend(n int, sc scope) bool {
	if w.budget -= n; w.budget < 0 {
		w.refuse("expands to too much text")
	}
	if sc.depth > maxDepth {
		w.refuse("is nested too deeply")
	}
	return w.Refused == ""
}

func (w *walker) emit(u Unit, sc scope) int {
	if len(w.Units) == MaxUnits {
		w.refuse(fmt.Sprintf("holds more than %d commands", MaxUnits))
		return len(w.Units) - 1
	}
	u.Via, u.Dir = sc.via, w.dir
	if u.Span == "" {
		u.Span = sc.span
	}
	if sc.background && sc.endless {
		u.Facts = append(u.Facts, "spawn-loop")
	}
	if len(u.Argv) > 0 && sc.function != "" && u.Argv[0] == sc.function && (sc.background || len(sc.stdin.from) > 0) {
		u.Facts = append(u.Facts, "spawn-self")
	}
	w.Units = append(w.Units, u)
	return len(w.Units) - 1
}

func (w *walker) script(text string, sc scope) stream {
	if !w.spend(len(text), sc) {
		return stream{}
	}
	if other, differs := joinLines(text); differs {
		w.opaque("continues a line where shells disagree about it")
		w.read(other, sc)
	}
	return w.read(text, sc)
}

func (w *walker) read(text string, sc scope) stream {
	file, err := parse(text)
	switch {
	case errors.Is(err, errTooDeep):
		w.refuse("is nested too deeply")
		return stream{}
	case err != nil:
		w.opaque("does not parse as a shell script")
		w.loose(text, sc)
		return stream{}
	}
	sc.source = text
	return w.stmts(file.Stmts, sc)
}

func (w *walker) stmts(list []*syntax.Stmt, sc scope) (out stream) {
	sc.depth++
	dir := w.dir
	for _, s := range list {
		next := w.stmt(s, sc)
		out = stream{next.text, link(out.from, next.from)}
	}
	if w.dir != dir { // the list may have been a subshell, or not have run
		w.dir = ""
	}
	return out
}

func (w *walker) stmt(s *syntax.Stmt, sc scope) stream {
	if s == nil || !w.spend(0, sc) {
		return stream{}
	}
	if from, to := int(s.Pos().Offset()), int(s.End().Offset()); from < to && to <= len(sc.source) {
		sc.span = strings.TrimRight(sc.source[from:to], "; ")
	}
	sc.background = sc.background || s.Background
	var u Unit
	var sinks []*syntax.ProcSubst
	for _, r := range s.Redirs {
		sinks = append(sinks, w.redirect(r, &u, &sc)...)
	}
	var out stream
	if call, ok := s.Cmd.(*syntax.CallExpr); ok {
		out = w.call(call, u, sc)
	} else {
		out = w.compound(s.Cmd, sc)
		if len(u.Writes)+len(u.Appends)+len(u.Reads) > 0 {
			u.From = out.from
			if s.Cmd != nil {
				u.Facts = []string{"block"}
			}
			out.from = []int{w.emit(u, sc)}
		}
	}
	for _, name := range slices.Concat(u.Writes, u.Appends) {
		w.remember(name, out)
	}
	for _, name := range u.Writes {
		w.made[name] = true
	}
	for _, sink := range sinks {
		sc.stdin = out
		w.stmts(sink.Stmts, sc)
	}
	return out
}

func (w *walker) compound(cmd syntax.Command, sc scope) stream {
	switch c := cmd.(type) {
	case nil:
	case *syntax.BinaryCmd:
		return w.chain(c, sc)
	case *syntax.Block:
		return w.stmts(c.Stmts, sc)
	case *syntax.Subshell:
		return w.stmts(c.Stmts, sc)
	case *syntax.IfClause:
		var out stream
		for ; c != nil; c = c.Else {
			w.stmts(c.Cond, sc)
			out.from = link(out.from, w.stmts(c.Then, sc).from)
		}
		return out
	case *syntax.WhileClause:
		w.stmts(c.Cond, sc)
		sc.endless = sc.endless || len(sc.stdin.from) == 0 && !strings.Contains(sc.span[:min(len(sc.span), 40)], "read ")
		return w.stmts(c.Do, sc)
	case *syntax.ForClause:
		w.loop(c.Loop, &sc)
		return w.stmts(c.Do, sc)
	case *syntax.CaseClause:
		w.word(c.Word, sc, bare)
		for _, item := range c.Items {
			w.words(item.Patterns, sc)
			w.stmts(item.Stmts, sc)
		}
	case *syntax.FuncDecl:
		if c.Name != nil {
			sc.function = c.Name.Value
			w.define(sc.function)
		}
		w.stmts([]*syntax.Stmt{c.Body}, sc)
	case *syntax.TimeClause:
		return w.stmts([]*syntax.Stmt{c.Stmt}, sc)
	case *syntax.CoprocClause:
		w.opaque("starts a coprocess")
		sc.background = true
		return w.stmts([]*syntax.Stmt{c.Stmt}, sc)
	case *syntax.DeclClause:
		w.declare(c, sc)
	case *syntax.TestClause:
		w.test(c.X, sc)
	case *syntax.ArithmCmd:
		w.arithmetic(c.X, sc)
	default:
		w.opaque("uses syntax that can run hidden code")
		w.substitutions(c, sc)
	}
	return stream{}
}

// chain walks pipes and lists with a loop: they nest to the left, and a long
// one is not a deep one.
func (w *walker) chain(c *syntax.BinaryCmd, sc scope) stream {
	links := []*syntax.BinaryCmd{c}
	for {
		left, ok := c.X.Cmd.(*syntax.BinaryCmd)
		if !ok || len(c.X.Redirs) > 0 {
			break
		}
		c = left
		links = append(links, c)
	}
	sc.depth++
	out := w.stmt(c.X, sc)
	for _, l := range slices.Backward(links) {
		next := sc
		if l.Op == syntax.Pipe || l.Op == syntax.PipeAll {
			next.stdin = out
		}
		out = w.stmt(l.Y, next)
	}
	return out
}

func (w *walker) loop(loop syntax.Loop, sc *scope) {
	switch l := loop.(type) {
	case *syntax.WordIter:
		w.set(l.Name.Value, w.mostTelling(w.words(l.Items, *sc)))
	case *syntax.CStyleLoop:
		for _, x := range []syntax.ArithmExpr{l.Init, l.Cond, l.Post} {
			w.arithmetic(x, *sc)
		}
		sc.endless = sc.endless || l.Cond == nil
	}
}

func (w *walker) declare(c *syntax.DeclClause, sc scope) {
	u := Unit{Argv: []string{c.Variant.Value}}
	for _, a := range c.Args {
		switch {
		case a.Name == nil:
			w.opaque("declares a variable with options or a hidden name")
			u.Argv = append(u.Argv, w.word(a.Value, sc, bare).text)
		case a.Naked:
			w.checkVariable(a.Name.Value)
			w.arithmetic(a.Index, sc)
		default:
			if c.Variant.Value != "export" && a.Value != nil && a.Value.Lit() == "" {
				w.opaque("declares a variable whose value can hold code")
			}
			u.Env = append(u.Env, w.assign(a, sc, true))
		}
	}
	w.Commands = append(w.Commands, slices.Concat(u.Argv, u.Env))
	w.emit(u, sc)
}

func (w *walker) call(c *syntax.CallExpr, u Unit, sc scope) stream {
	argv := w.words(c.Args, sc) // before the assignments, as the shell does
	for _, a := range c.Assigns {
		u.Env = append(u.Env, w.assign(a, sc, len(argv) == 0))
	}
	return w.command(argv, u, sc)
}
