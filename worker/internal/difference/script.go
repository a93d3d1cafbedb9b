package difference

import (
	"path"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"

	"github.com/airlock/airlock/internal/fspath"
)

// readScript finds the paths that the shell looks at without starting a program: in cd, tests and patterns.
func (w *Watch) readScript() {
	if strings.Count(w.Script, "(")+strings.Count(w.Script, "{")+strings.Count(w.Script, "`") > 1000 {
		return // the parser recurses
	}
	file, err := syntax.NewParser().Parse(strings.NewReader(w.Script), "")
	if err != nil {
		return
	}
	dir := w.Cwd // "" once it is not known
	config := &expand.Config{Env: expand.ListEnviron("HOME=" + w.Home), NoUnset: true}
	literal := func(word *syntax.Word) string {
		if !plain(word) {
			return ""
		}
		s, _ := expand.Literal(config, word) // a variable that is not known leaves nothing
		return s
	}
	seek := func(word *syntax.Word) {
		if name := w.name(dir, literal(word)); name != "" {
			w.sought.add(name)
		}
	}
	note := func(words ...*syntax.Word) {
		for _, word := range words {
			s := literal(word)
			if at := strings.IndexAny(s, "*?"); at < 0 || !hasPattern(word) {
				w.name(dir, s)
			} else if name := w.name(dir, path.Dir(s[:at]+"x")); name != "" {
				w.sought.add(name)
				w.listed.add(name)
			}
		}
	}
	syntax.Walk(file, func(node syntax.Node) bool {
		switch n := node.(type) {
		case *syntax.Redirect:
			if n.Hdoc == nil {
				note(n.Word)
			}
		case *syntax.WordIter:
			note(n.Items...)
		case *syntax.UnaryTest:
			if word, ok := n.X.(*syntax.Word); ok && n.Op != syntax.TsEmpStr && n.Op != syntax.TsNempStr {
				seek(word)
			}
		case *syntax.CallExpr:
			for i, word := range n.Args {
				s := literal(word)
				w.called = append(w.called, path.Base(s)) // a wrapper such as timeout starts a later word
				note(word)
				if i == 0 {
					continue
				}
				switch program := n.Args[0].Lit(); {
				case (program == "cd" || program == "pushd") && i == len(n.Args)-1:
					seek(word)
					if s == "" || s == "-" {
						dir = ""
					} else {
						dir = fspath.Resolve(dir, s)
					}
				case (program == "test" || program == "[") && slices.Contains([]string{"-e", "-f", "-d", "-r", "-w", "-x", "-s", "-S", "-L"}, n.Args[i-1].Lit()):
					seek(word)
				}
			}
		}
		return true
	})
}

// plain reports whether a word expands without running or computing anything.
func plain(word *syntax.Word) bool {
	ok := true
	syntax.Walk(word, func(node syntax.Node) bool {
		switch n := node.(type) {
		case nil, *syntax.Word, *syntax.Lit, *syntax.SglQuoted, *syntax.DblQuoted:
		case *syntax.ParamExp:
			ok = ok && n.Param != nil && n.Param.Value == "HOME" && n.Exp == nil && n.Repl == nil && n.Slice == nil && n.Index == nil
		default:
			ok = false
		}
		return ok
	})
	return ok
}

func hasPattern(word *syntax.Word) bool {
	return slices.ContainsFunc(word.Parts, func(part syntax.WordPart) bool {
		lit, ok := part.(*syntax.Lit)
		return ok && strings.ContainsAny(lit.Value, "*?")
	})
}
