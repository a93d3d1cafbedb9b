package policy

import (
	"path"
	"slices"
	"strings"

	"github.com/airlock/airlock/internal/fspath"
)

// protection is the policy's protected globs as they lie on this host.
type protection struct {
	globs *globs
	home  string
	// tops are where the relative globs start.
	tops []string
	// anywhere says that any directory can be the workspace, so that they start at each.
	anywhere bool
	// links lead to the roots, and so give a path the other names that a glob may use.
	links []Link
	// resolved are the anchored globs, each split at where its literal start leads.
	resolved []resolvedGlob
}

type resolvedGlob struct {
	dir  string
	rest []anchored
}

// Protected reports whether it is critical to change path, which is absolute,
// clean and free of links. It covers what Policy.Protected cannot see without
// the host's files: globs that are spelled through links, and a workspace that
// was chosen above or below the place where a relative glob starts.
func (m Mounts) Protected(path string) bool {
	p := &m.protection
	if p.globs == nil {
		return false
	}
	for _, glob := range p.resolved {
		if rest, ok := fspath.Below(path, glob.dir); ok && matchAnchored(glob.rest, rest) {
			return true
		}
	}
	for _, l := range p.links {
		if rest, ok := fspath.Below(path, l.Target); ok && p.globs.match(p.home, l.Path+rest, l.Path+rest) {
			return true
		}
	}
	for dir := path; p.anywhere && strings.Count(dir, "/") > 1; {
		dir = dir[:strings.LastIndexByte(dir, '/')]
		if p.globs.match(p.home, dir, path) {
			return true
		}
	}
	return slices.ContainsFunc(p.tops, func(top string) bool { return p.globs.match(p.home, top, path) })
}

// protect must run before tidy, which drops links.
func (r *resolver) protect(tops []string) {
	if len(r.policy.Sandbox.Filesystem.Protected) == 0 {
		return
	}
	g := &r.policy.protected
	r.protection = protection{globs: g, home: r.home, tops: tops, links: slices.Clone(r.Links)}
	r.protection.anywhere = r.policy.Sandbox.Filesystem.AnyWorkspace
	r.resolveGlobs("", g.absolute)
	r.resolveGlobs(r.home, g.home)
	for _, top := range tops {
		r.resolveGlobs(top, g.relative)
	}
}

func (r *resolver) resolveGlobs(from string, globs []anchored) {
	everything := []anchored{{literal: true}}
	for _, glob := range globs {
		start, rest := glob.prefix, everything
		if !glob.literal {
			start = start[:strings.LastIndexByte(start, '/')]
			rest = []anchored{{prefix: glob.prefix[len(start):], pattern: glob.pattern[len(start):]}}
		}
		p, err := r.walk(path.Join("/", from, start))
		if err == nil {
			r.protection.resolved = append(r.protection.resolved, resolvedGlob{p.real, rest})
		}
		// Pointing a link on the way elsewhere would lift the protection.
		for _, l := range p.links {
			r.protection.resolved = append(r.protection.resolved, resolvedGlob{l.Path, everything})
		}
	}
}
