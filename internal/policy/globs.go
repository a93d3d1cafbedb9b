package policy

import (
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/airlock/airlock/internal/fspath"
)

// Protected reports whether it is critical to change path, which is absolute
// and clean. Relative globs start at root, the writable root that holds it.
func (p *Policy) Protected(home, root, path string) bool {
	return p.protected.match(home, root, path)
}

// Disposable reports whether path may be deleted at the tier medium. A
// protected path never may, nor may part of a git directory that stays: a
// branch called node_modules is not build output.
func (p *Policy) Disposable(home, root, path string) bool {
	if i := strings.Index(path+"/", "/.git/"); i >= 0 {
		return p.disposable.match(home, root, path[:i]) && !p.Protected(home, root, path)
	}
	return p.disposable.match(home, root, path) && !p.Protected(home, root, path)
}

// globs sorts patterns by kind, so that the common ones cost a map look-up.
type globs struct {
	// These match one name at any depth below the root.
	names     map[string]bool
	suffixes  []string
	nameGlobs []string
	// These match from the root, the home directory and / on.
	relative, home, absolute []anchored
}

// anchored is a glob with its leading literal text, which rules out most paths.
type anchored struct {
	prefix, pattern string
	literal         bool
}

const globMeta = `*?[{\`

func compileGlobs(patterns []string) globs {
	g := globs{names: map[string]bool{}}
	for _, pattern := range patterns {
		// A match covers all below it anyway.
		name := strings.TrimSuffix(pattern, "/")
		if rest, ok := strings.CutPrefix(name, "**/"); ok {
			name = strings.TrimSuffix(rest, "/**")
		}
		switch {
		case pattern == "~" || strings.HasPrefix(pattern, "~/"):
			g.home = append(g.home, anchor(pattern[1:]))
		case strings.HasPrefix(pattern, "/"):
			g.absolute = append(g.absolute, anchor(pattern))
		case strings.Contains(name, "/") || name == "." || name == "":
			g.relative = append(g.relative, anchor(pattern))
		case !strings.ContainsAny(name, globMeta):
			g.names[name] = true
		case name[0] == '*' && !strings.ContainsAny(name[1:], globMeta):
			g.suffixes = append(g.suffixes, name[1:])
		default:
			g.nameGlobs = append(g.nameGlobs, name)
		}
	}
	return g
}

func anchor(pattern string) anchored {
	pattern = strings.TrimSuffix(strings.TrimSuffix(path.Clean("/"+pattern), "/**"), "/")
	if i := strings.IndexAny(pattern, globMeta); i >= 0 {
		return anchored{prefix: pattern[:i], pattern: pattern + "/**"}
	}
	return anchored{prefix: pattern, literal: true}
}

// match reports whether path, or a directory above it, matches a glob.
func (g *globs) match(home, root, path string) bool {
	if matchAnchored(g.absolute, path) {
		return true
	}
	if len(g.home) > 0 {
		if rest, ok := fspath.Below(path, home); ok && matchAnchored(g.home, rest) {
			return true
		}
	}
	rest, ok := fspath.Below(path, root)
	if !ok {
		return false
	}
	for name := range strings.SplitSeq(rest, "/") {
		if name != "" && g.matchName(name) {
			return true
		}
	}
	return matchAnchored(g.relative, rest)
}

func (g *globs) matchName(name string) bool {
	return g.names[name] ||
		slices.ContainsFunc(g.suffixes, func(suffix string) bool { return strings.HasSuffix(name, suffix) }) ||
		slices.ContainsFunc(g.nameGlobs, func(glob string) bool { return doublestar.MatchUnvalidated(glob, name) })
}

func matchAnchored(globs []anchored, path string) bool {
	for _, glob := range globs {
		if _, below := fspath.Below(path, glob.prefix); glob.literal && below ||
			!glob.literal && strings.HasPrefix(path, glob.prefix) && doublestar.MatchUnvalidated(glob.pattern, path) {
			return true
		}
	}
	return false
}
