package sandbox

import (
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/airlock/airlock/internal/fspath"
	"github.com/airlock/airlock/worker/internal/wire"
)

// holder returns the nearest mount strictly above name. The nodes must be sorted.
func (p *planner) holder(name string) *node {
	for _, n := range slices.Backward(p.nodes) {
		if len(n.Files) == 0 && n.Path != name && fspath.Within(name, n.Path) {
			return n
		}
	}
	return p.nodes[0]
}

func (n *node) add(name string, kind wire.EntryKind, target string) {
	if e := (wire.Entry{Path: relative(name, n.Path), Kind: kind, Target: target}); !slices.Contains(n.Entries, e) {
		n.Entries = append(n.Entries, e)
	}
}

func (p *planner) addMountPoints() {
	for _, n := range p.nodes[1:] {
		holder := p.holder(n.place())
		switch {
		case holder.Kind == wire.Devices:
		case len(n.Files) > 0:
			for _, name := range n.Files {
				holder.add(path.Join(n.Path, name), wire.FilePoint, "")
			}
		case n.hostSource != "" && p.seen.at(n.hostSource).isRegular():
			holder.add(n.Path, wire.FilePoint, "")
		default:
			holder.add(n.Path, wire.DirPoint, "")
		}
	}
}

// leadsToMount reports whether a mount lies at or beneath name.
func (p *planner) leadsToMount(name string) bool {
	return slices.ContainsFunc(p.nodes, func(n *node) bool { return fspath.Within(n.place(), name) })
}

func (p *planner) addMasks() {
	for _, denied := range p.deny {
		if p.leadsToMount(denied) {
			continue // only a private mount can, which shows nothing of the host
		}
		own := slices.ContainsFunc(p.own, func(dir string) bool { return fspath.Within(dir, denied) })
		switch n := p.holder(denied); {
		case n.hostSource != "":
			p.maskOverHost(n, denied, own)
		case n.private && !own && p.seen.at(denied).exists() && (fspath.Within(denied, p.home) || p.leadsToMount(path.Dir(denied))):
			// Nothing of the host shows here, but a write must not seem to succeed.
			n.add(denied, placeholder(p.seen.at(denied)), "")
		}
	}
}

func placeholder(id identity) wire.EntryKind {
	if id.isDir() {
		return wire.DeniedDir
	}
	return wire.DeniedFile
}

func (p *planner) maskOverHost(n *node, denied string, own bool) {
	rel := relative(denied, n.Path)
	if id := p.seen.at(n.hostSource + "/" + rel); id.exists() && !own {
		n.add(denied, placeholder(id), "")
		return
	}
	// Hide the first name that is missing, in case the host makes it while the job runs.
	at := ""
	for part := range strings.SplitSeq(rel, "/") {
		at = path.Join(at, part)
		onHost, held := p.seen.at(n.hostSource+"/"+at), identity{}
		if n.hostDelta != "" {
			held = p.seen.at(n.hostDelta + "/" + at)
		}
		name := path.Join(n.Path, at)
		switch {
		case at == rel:
		case onHost.isDir() || held.isDir() || p.leadsToMount(name):
			continue
		case onHost.exists() || held.exists():
			return // a file, which can hold nothing
		}
		n.add(name, wire.Hidden, "")
		return
	}
}

// addLinks shows links where the host's own directories do not.
func (p *planner) addLinks() {
	for _, name := range slices.Sorted(maps.Keys(p.spec.Links)) {
		p.links = append(p.links, link{name, p.spec.Links[name]})
		target := p.spec.Links[name]
		if fspath.WithinAny(target, p.view.Write) {
			p.view.Write = append(p.view.Write, name)
		} else if fspath.WithinAny(target, p.view.Read) {
			p.view.Read = append(p.view.Read, name)
		}
	}
	for _, l := range p.links {
		n := p.holder(l.path)
		rel := relative(l.path, n.Path)
		// Nothing may be planted through a link, which the guest would follow in its own root.
		clash := slices.ContainsFunc(n.Entries, func(e wire.Entry) bool { return fspath.Within(rel, e.Path) || fspath.Within(e.Path, rel) })
		if (n.hostSource == "" || n.hostSource == p.etc) && n.Kind != wire.Devices && !clash && !p.leadsToMount(l.path) {
			n.add(l.path, wire.Link, l.target)
		}
	}
	// Activity names a path as the job spelled it.
	for _, l := range p.links {
		resolved, _ := p.seen.resolve(l.path)
		for _, denied := range p.deny {
			if fspath.Within(denied, resolved) && len(p.view.Deny) < 4096 && !fspath.WithinAny(l.path, systemPaths) {
				p.view.Deny = append(p.view.Deny, path.Join(l.path, relative(denied, resolved)))
			}
		}
	}
}
