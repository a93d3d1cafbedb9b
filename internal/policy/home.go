package policy

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/airlock/airlock/internal/fspath"
)

// downloads are where toolchains keep what they have fetched, below the home. They hold no settings.
var downloads = []string{
	".cargo/registry", ".cargo/git", ".cargo/.package-cache", ".cargo/.package-cache-mutate", ".cargo/.global-cache", ".m2/repository",
}

// opensHome reports whether a job gets the whole home merely by working in it or above it.
func (r *resolver) opensHome(home string, tops []string) bool {
	chosen := r.Workspace != "" && fspath.Within(home, r.Workspace)
	// Under any_workspace, tops also has what lies above the workspace, which is not mounted.
	return r.mounted(home) && (chosen || fspath.WithinAny(home, r.Write) || !r.policy.Sandbox.Filesystem.AnyWorkspace && fspath.WithinAny(home, tops))
}

// needed returns what stays open in a shut home: the listed places and the toolchains.
// Read lacks those that are reached through a link in the home, as version managers have them.
func (r *resolver) needed(listed []place) []string {
	open := slices.Concat(r.Write, r.Read)
	if r.tools != nil {
		listed = slices.Concat(listed, r.tools.places)
	}
	for _, p := range listed {
		open = append(open, p.real)
	}
	return open
}

// shutHome denies the home's hidden files, but for those on the way to the open paths.
func (r *resolver) shutHome(home string, open []string) {
	open = slices.DeleteFunc(open, func(path string) bool { return fspath.Within(home, path) })
	if r.policy.Sandbox.Filesystem.Toolchains {
		for _, name := range downloads {
			open = append(open, filepath.Join(home, name))
		}
	}
	var visit func(dir string)
	visit = func(dir string) {
		entries, _ := os.ReadDir(dir) // what the worker cannot list, neither can a job
		for _, entry := range entries {
			if dir == home && !strings.HasPrefix(entry.Name(), ".") {
				continue
			}
			// A link shuts its target too: dotfiles are often links into a visible directory.
			path := filepath.Join(dir, entry.Name())
			p, err := r.walk(path)
			switch {
			case err != nil || !p.exists || fspath.WithinAny(p.real, open):
			case !fspath.Within(p.real, home) || p.real == home || p.real != path && fspath.Within(r.Workspace, p.real):
			case !slices.ContainsFunc(open, func(o string) bool { return fspath.Within(o, p.real) }):
				r.Deny = append(r.Deny, path, p.real)
			case p.real == path || dir == home && !strings.HasPrefix(p.real, home+"/."):
				visit(p.real)
			}
		}
	}
	visit(home)
	r.Deny = outermost(r.Deny)
}

// DeniedNames returns the first name of each relative path of deny, if a request may name any workspace.
// Such a path then starts at every directory, so Resolve must be told which ones below the workspace have these names.
func (p *Policy) DeniedNames() (names []string) {
	for _, path := range p.relativeDeny() {
		name, _, _ := strings.Cut(path, "/")
		names = append(names, name)
	}
	return names
}

func (p *Policy) relativeDeny() (paths []string) {
	for _, path := range p.Sandbox.Filesystem.Deny {
		if p.Sandbox.Filesystem.AnyWorkspace && !filepath.IsAbs(ExpandHome("/", path)) {
			paths = append(paths, filepath.Clean(path))
		}
	}
	return paths
}

// Denies reports whether the text of deny covers an absolute path. Mounts.Denied also knows the worker's home and links.
func (p *Policy) Denies(path string) bool {
	path = filepath.Clean(path)
	return slices.ContainsFunc(p.Sandbox.Filesystem.Deny, func(deny string) bool { return fspath.Within(path, filepath.Clean(deny)) }) ||
		slices.ContainsFunc(p.relativeDeny(), func(deny string) bool { return strings.Contains(path+"/", "/"+deny+"/") })
}
