package survey

import "github.com/airlock/airlock/internal/gitindex"

// SameIndex reports whether a and b are git index files that differ at most in what git caches there, as after `git status`.
func SameIndex(a, b []byte) bool { return gitindex.Same(a, b) }
