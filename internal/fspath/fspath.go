// Package fspath compares and joins clean paths by their text. It never looks at the disk.
package fspath

import (
	"path"
	"slices"
	"strings"
)

// Within reports whether p is dir or lies below it. Nothing is within "", and every relative path is within ".".
func Within(p, dir string) bool {
	_, below := Below(p, dir)
	return below && dir != "" || dir == "." && !path.IsAbs(p)
}

// WithinAny reports whether p is within one of dirs.
func WithinAny(p string, dirs []string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return Within(p, dir) })
}

// Below returns what follows dir in p: nothing, or a slash and more.
func Below(p, dir string) (rest string, ok bool) {
	rest, ok = strings.CutPrefix(p, strings.TrimSuffix(dir, "/"))
	return rest, ok && (rest == "" || rest[0] == '/')
}

// Resolve cleans p, which starts from dir unless it is absolute.
func Resolve(dir, p string) string {
	if path.IsAbs(p) {
		return path.Clean(p)
	}
	return path.Join(dir, p)
}
