package sandbox

import (
	"maps"
	"path"
	"slices"

	"github.com/airlock/airlock/internal/fspath"
	"github.com/airlock/airlock/worker/internal/wire"
)

// addBelow lays the host's directories of Spec.Below under private mounts. An overlay does not look
// into the mounts within its directories, so one that lies deeper needs an overlay of its own.
func (p *planner) addBelow(private, deltas map[string]string, readable []string) error {
	homes := slices.DeleteFunc(slices.Clone(p.nodes), func(n *node) bool { return !n.private || n.name == "" })
	for _, name := range slices.Sorted(maps.Keys(p.spec.Below)) {
		dir := p.spec.Below[name]
		i := slices.IndexFunc(homes, func(n *node) bool { return fspath.Within(name, n.name) })
		if i < 0 || !p.seen.at(dir).isDir() {
			continue
		}
		home := homes[i]
		if name == home.name {
			home.Base = p.source(dir)
			continue
		}
		rel := relative(name, home.name)
		point := path.Join(home.Path, rel)
		hides := func(denied string) bool {
			return fspath.Within(denied, dir) || fspath.Within(dir, denied) || fspath.Within(point, denied)
		}
		if fspath.WithinAny(point, readable) || fspath.WithinAny(point, p.writable) || slices.ContainsFunc(p.deny, hides) || p.holdsMounts(dir) {
			continue
		}
		n := &node{Mount: wire.Mount{Path: point, Kind: wire.Overlay, Mode: 0o755, Base: p.source(dir)}, name: name, private: true}
		for _, delta := range []string{private[home.name], deltas[home.name]} {
			if delta == "" {
				continue
			}
			if n.Delta != "" {
				n.Source, n.Delta = n.Delta, ""
			}
			if err := p.setDelta(n, path.Join(delta, rel)); err != nil {
				return err
			}
			p.stamp = append(p.stamp, p.seen.at(path.Join(delta, rel)))
		}
		p.nodes = append(p.nodes, n)
	}
	return nil
}
