package survey

import "github.com/airlock/airlock/worker/internal/survey/internal/gitread"

// SameIndex reports whether a and b are git index files that differ at most in what git caches there, as after `git status`.
func SameIndex(a, b []byte) bool { return gitread.SameIndex(a, b) }
