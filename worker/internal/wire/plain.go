package wire

import (
	"slices"
	"strings"
)

// bashWords are the names that bash does not look up in PATH: its builtins and
// those reserved words that are made of letters.
var bashWords = strings.Fields(`alias bg bind break builtin caller case cd command compgen complete compopt continue coproc
	declare dirs disown do done echo elif else enable esac eval exec exit export false fc fg fi for function getopts hash help
	history if in jobs kill let local logout mapfile popd printf pushd pwd read readarray readonly return select set shift shopt
	source suspend test then time times trap true type typeset ulimit umask unalias unset until wait while`)

// PlainWords returns the words of a script for which `bash -c` would only look
// a program up and become it, and nil for any other.
func (r *Run) PlainWords() []string {
	const longest = 4096
	only := func(text, punctuation string) bool {
		return !strings.ContainsFunc(text, func(c rune) bool {
			return (c < 'a' || c > 'z') && (c < 'A' || c > 'Z') && (c < '0' || c > '9') && !strings.ContainsRune(punctuation, c)
		})
	}
	if r.CaptureState || r.Prelude != "" || len(r.Script) > longest || !only(r.Script, " _-./:,+@%=") {
		return nil
	}
	words := strings.Fields(r.Script)
	if len(words) == 0 || words[0][0] == '-' || !only(words[0], "_-") || slices.Contains(bashWords, words[0]) {
		return nil
	}
	return words
}
