package sandbox

import (
	"os"
	"path"
	"slices"
	"strings"

	"github.com/airlock/airlock/internal/fspath"
	"github.com/airlock/airlock/worker/internal/wire"
)

// shows reports whether a job's view starts with anything at a path that is free of links.
func (p *plan) shows(stateDir, name string) bool {
	onHost := func(inGuest string) string {
		if rest, ok := strings.CutPrefix(inGuest, wire.StateDir); ok {
			return stateDir + rest
		}
		for i, s := range p.sources {
			if fspath.Within(inGuest, sourcePath(i)) {
				return s.path + strings.TrimPrefix(inGuest, sourcePath(i))
			}
		}
		return ""
	}
	for _, m := range slices.Backward(p.layout.Mounts) {
		if fspath.Within(m.Path, name) {
			return true
		}
		if !fspath.Within(name, m.Path) {
			continue
		}
		rel := relative(name, m.Path)
		if len(m.Files) > 0 && !slices.Contains(m.Files, rel) {
			continue
		}
		for _, lower := range []string{m.Base, m.Source, m.Delta} {
			if dir := onHost(lower); dir != "" {
				if _, err := os.Lstat(path.Join(dir, rel)); err == nil {
					return true
				}
			}
		}
		return slices.ContainsFunc(m.Entries, func(e wire.Entry) bool { return e.Kind != wire.Hidden && fspath.Within(e.Path, rel) })
	}
	return false
}
