package text

import (
	"regexp"
	"sync"
)

// Pattern compiles a regular expression when it is first used. Every hook starts the
// program anew, and would otherwise pay for all the expressions that it never needs.
func Pattern(expression string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expression) })
}
