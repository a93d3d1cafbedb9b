// Package shell converts between argument lists and lines of shell.
package shell

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"
)

// Quote writes one word so that any POSIX shell reads back exactly its bytes.
func Quote(word string) string {
	plain := word != "" && !strings.ContainsFunc(word, func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && !strings.ContainsRune("_-./:,+@%", r)
	})
	if plain {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}

// Join writes an argument list as a line of shell.
func Join(argv []string) string {
	words := make([]string, len(argv))
	for i, word := range argv {
		words[i] = Quote(word)
	}
	return strings.Join(words, " ")
}

// Split reads a line that is one program with plain arguments. Quotes and a
// leading ~ work; anything that would need a shell is refused.
func Split(line, home string) ([]string, error) {
	if strings.Count(line, "(")+strings.Count(line, "{")+strings.Count(line, "`") > 1000 {
		return nil, errors.New("it nests too deeply")
	}
	file, err := syntax.NewParser().Parse(strings.NewReader(line), "")
	if err != nil {
		return nil, fmt.Errorf("it does not parse: %w", err)
	}
	if len(file.Stmts) != 1 {
		return nil, errors.New("it is not exactly one command")
	}
	stmt := file.Stmts[0]
	call, ok := stmt.Cmd.(*syntax.CallExpr)
	if !ok || len(call.Assigns) > 0 || len(stmt.Redirs) > 0 || stmt.Background || stmt.Negated {
		return nil, errors.New("it has a pipe, chain, redirection, assignment or other shell syntax")
	}
	syntax.Walk(call, func(node syntax.Node) bool {
		switch node.(type) {
		case nil, *syntax.CallExpr, *syntax.Word, *syntax.Lit, *syntax.SglQuoted, *syntax.DblQuoted:
		default:
			ok = false
		}
		return ok
	})
	if !ok {
		return nil, errors.New("it has a variable or a substitution")
	}
	for _, word := range call.Args {
		if copied := *word; syntax.SplitBraces(&copied) && slices.ContainsFunc(copied.Parts, isBraces) {
			return nil, errors.New("it has a brace expansion")
		}
	}
	return expand.Fields(&expand.Config{Env: expand.ListEnviron("HOME=" + home)}, call.Args...)
}

func isBraces(part syntax.WordPart) bool {
	_, ok := part.(*syntax.BraceExp)
	return ok
}
