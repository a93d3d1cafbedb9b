package sandbox

import (
	"maps"
	"path"
	"slices"

	"github.com/airlock/airlock/internal/fspath"
	"github.com/airlock/airlock/worker/internal/wire"
)

// addCovers plans Spec.Covers. It comes after the other mounts have their places, since a file that is
// shown already needs no mount point.
func (p *planner) addCovers() {
	for _, name := range slices.Sorted(maps.Keys(p.spec.Covers)) {
		n, file := p.holder(name), p.spec.Covers[name]
		readOnly := n.Kind == wire.Bind || n.Kind == wire.View
		if readOnly && p.seen.at(path.Join(n.hostSource, relative(name, n.Path))).isRegular() && !fspath.WithinAny(name, p.deny) {
			p.nodes = append(p.nodes, &node{Mount: wire.Mount{Path: name, Kind: wire.Bind, Source: p.source(file)}, hostSource: file})
		}
	}
}
