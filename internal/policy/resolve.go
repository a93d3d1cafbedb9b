package policy

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/airlock/airlock/internal/fspath"
)

// Resolve's errors wrap one of these.
var (
	// ErrWorkspaceOutside is a workspace that the policy does not permit.
	ErrWorkspaceOutside = errors.New("the policy does not permit this workspace")
	// ErrWorkspaceMissing is a workspace that is not a directory on this worker.
	ErrWorkspaceMissing = errors.New("the workspace is not a directory on this worker")
	// ErrBadPath is a path of the policy that cannot be mounted as it is now.
	ErrBadPath = errors.New("a path of the policy cannot be used")
)

// Mounts is what a job sees of the host. Every path is absolute, and but for
// those of Deny and Links free of symbolic links. The same policy, workspace and
// files give the same Mounts, in the same order.
type Mounts struct {
	// Workspace is empty for a scratch directory. Otherwise it lies within a
	// path of Write, or else, when it is read-only, of Read.
	Workspace string
	// Read are files and directories that exist. None lies within another or
	// within Write, but one may contain a path of Write: mount Read first.
	Read []string
	// Write are directories, none within another, the workspace's first.
	Write []string
	// Missing are the paths of Write that do not exist yet, which may include
	// the workspace. A job should find them empty.
	Missing []string
	// Deny is every denied path, as written and as resolved, whether or not it
	// exists. No change may be applied within one, nor remove one.
	Deny []string
	// Links are the host's links, outside Read and Write, that lead to them.
	// With these a job can use a path as the policy or the request spelled it.
	Links []Link
	// Env holds NAME=value for the toolchains, PATH among them, or is empty.
	Env []string
	// PathWritable says that the caller's PATH has a directory in which a job could put programs.
	PathWritable bool
	// Caches and Settings map paths below a home to the host's downloads, and to its tools' files of settings.
	// They are not in Read: a job gets the first below its own cache, and the second only without their credentials.
	Caches, Settings map[string]string
	// HomeReadOnly says that a job sees the real home but cannot write its hidden
	// files, so that it needs another place for its caches.
	HomeReadOnly bool
	// HomeShut says that the home's hidden files are in Deny, but for those that the policy lists.
	HomeShut bool
	// Listed are Write and Read without the toolchains: where the user's own files are.
	Listed []string

	protection protection
}

// Link is a symbolic link and the absolute path that it leads to.
type Link struct{ Path, Target string }

// Denied returns the path of Deny that covers path, if one does.
func (m Mounts) Denied(path string) (string, bool) {
	i := holder(m.Deny, path)
	if i < 0 {
		return "", false
	}
	return m.Deny[i], true
}

// Writable reports whether a job may change path.
func (m Mounts) Writable(path string) bool {
	return fspath.WithinAny(path, m.Write) && !fspath.WithinAny(path, m.Deny)
}

// mounted reports whether path lies within Read or Write, denied or not.
func (m Mounts) mounted(path string) bool {
	return fspath.WithinAny(path, m.Write) || fspath.WithinAny(path, m.Read)
}

// Resolve turns the policy's paths into the host's for one job. home is what ~
// stands for, and requested is the request's workspace or empty. Relative
// paths of deny also start at each directory of holding: see DeniedNames.
//
// A link in a writable directory may be the work of an earlier job, so it is
// followed only to a place that the policy allows without it. Other links are
// the operator's. Resolve costs one lstat for each distinct path component.
func (p *Policy) Resolve(home, requested string, holding ...string) (Mounts, error) {
	r := resolver{walker: walker{}, policy: p, home: home}
	if !filepath.IsAbs(home) {
		return Mounts{}, fmt.Errorf("%w: the worker's home directory %q is not absolute; set HOME", ErrBadPath, home)
	}
	if err := r.resolve(requested, holding); err != nil {
		return Mounts{}, err
	}
	return r.Mounts, nil
}

type resolver struct {
	Mounts
	walker
	policy *Policy
	home   string
	// open is every directory in which a job could have planted a link.
	open  []string
	tools *toolchains // nil unless the policy has them
}

func (r *resolver) resolve(requested string, holding []string) error {
	fs := &r.policy.Sandbox.Filesystem
	write, errWrite := r.walkAll(fs.Write)
	read, errRead := r.walkAll(fs.Read)
	workspace, errWorkspace := r.findWorkspace(requested)
	if err := cmp.Or(errWrite, errRead, errWorkspace); err != nil {
		return err
	}
	r.Workspace = workspace.real
	if fs.AnyWorkspace && workspace.dir {
		r.Write = append(r.Write, workspace.real)
		r.open = append(r.open, workspace.real)
	}
	for _, w := range write {
		if w.exists && !w.dir {
			return fmt.Errorf("%w: write lists %q, which is not a directory; list the directory that holds it", ErrBadPath, w.given)
		}
		r.open = append(r.open, w.real)
	}
	if err := r.allow(&r.Write, write, true); err != nil {
		return err
	}
	if err := r.allow(&r.Read, read, false); err != nil {
		return err
	}
	tops := r.tops(write)
	r.deny(slices.Concat(tops, holding, directories(read), directories([]place{workspace})))
	if workspace.real != "" {
		if err := r.checkWorkspace(workspace); err != nil {
			return err
		}
		if fs.Worktrees {
			r.addGitDirectories()
		}
	}
	r.Listed = outermost(slices.Concat(r.Write, r.Read))
	if fs.Toolchains {
		r.tools = r.findTools()
		r.addToolchains(r.tools)
		r.addCachesAndSettings()
	}
	if home, err := r.walk(r.home); err == nil {
		r.HomeShut = r.opensHome(home.real, tops)
		r.HomeReadOnly = r.HomeShut || fspath.WithinAny(home.real, r.Read)
		if r.HomeShut {
			r.shutHome(home.real, r.needed(slices.Concat(write, read)))
		}
	}
	r.protect(tops)
	r.tidy()
	return nil
}

// tops are the directories at which the policy's relative paths start. The
// request picks the workspace, so picking a deeper one must not lift a rule.
func (r *resolver) tops(write []place) []string {
	tops := directories(write)
	if r.policy.Workspace != "" {
		if own, err := r.walk(ExpandHome(r.home, r.policy.Workspace)); err == nil {
			tops = append(tops, directories([]place{own})...)
		}
	}
	if r.policy.Sandbox.Filesystem.AnyWorkspace && r.Workspace != "" {
		for dir := r.Workspace; dir != "/"; dir = filepath.Dir(dir) {
			tops = append(tops, dir)
		}
		tops = append(tops, "/")
	}
	slices.Sort(tops)
	return slices.Compact(tops)
}

// directories returns where the places lead that are directories, or may become so.
func directories(places []place) (dirs []string) {
	for _, p := range places {
		if p.real != "" && (p.dir || !p.exists) {
			dirs = append(dirs, p.real)
		}
	}
	return dirs
}

func (r *resolver) walkAll(paths []string) ([]place, error) {
	places := make([]place, len(paths))
	for i, path := range paths {
		var err error
		if places[i], err = r.walk(ExpandHome(r.home, path)); err != nil {
			return nil, fmt.Errorf("%w: %q: %w", ErrBadPath, path, err)
		}
	}
	return places, nil
}

func (r *resolver) findWorkspace(requested string) (place, error) {
	if requested = cmp.Or(requested, r.policy.Workspace); requested == "" {
		return place{}, nil
	}
	path := ExpandHome(r.home, requested)
	if !filepath.IsAbs(path) {
		return place{}, fmt.Errorf("%w: %s is relative; give a path that starts with / or ~/", ErrWorkspaceOutside, quote(requested))
	}
	workspace, err := r.walk(path)
	switch {
	case err == nil:
		return workspace, nil
	case r.policy.Sandbox.Filesystem.AnyWorkspace:
		return place{}, fmt.Errorf("%w: %s: %w", ErrWorkspaceMissing, quote(requested), err)
	}
	// The cause would tell the agent about files that it may not see.
	return place{}, r.outside(path)
}

// allow adds places to a list. One behind a link that a job could have planted adds nothing.
func (r *resolver) allow(list *[]string, places []place, keepMissing bool) error {
	for _, p := range places {
		if _, planted := r.plantable(p); !planted && (p.exists || keepMissing) {
			*list = append(*list, p.real)
			r.Links = append(r.Links, p.links...)
		}
	}
	for _, p := range places {
		if link, planted := r.plantable(p); planted && !fspath.WithinAny(p.real, r.Write) && !fspath.WithinAny(p.real, *list) {
			return fmt.Errorf("%w: %q passes through the link %q, which a job could have made, and leads outside the policy; remove the link, or list its target instead",
				ErrBadPath, p.given, link)
		}
	}
	return nil
}

func (r *resolver) plantable(p place) (link string, found bool) {
	for _, l := range p.links {
		if fspath.WithinAny(l.Path, r.open) {
			return l.Path, true
		}
	}
	return "", false
}

// deny fills in Deny. A relative path starts at each of tops.
func (r *resolver) deny(tops []string) {
	var paths []string
	for _, path := range r.policy.Sandbox.Filesystem.Deny {
		if path = ExpandHome(r.home, path); filepath.IsAbs(path) {
			paths = append(paths, path)
			continue
		}
		for _, top := range tops {
			paths = append(paths, top+"/"+path)
		}
	}
	for _, path := range paths {
		r.Deny = append(r.Deny, filepath.Clean(path))
		// Where the walk fails, a job's would too, but it could repair the
		// path with chmod: deny as far as the walk got.
		p, _ := r.walk(path)
		r.Deny = append(r.Deny, p.real)
		// A denied path that is itself a link must not be pointed elsewhere.
		if parent, err := r.walk(filepath.Dir(filepath.Clean(path))); err == nil && len(p.links) > 0 {
			r.Deny = append(r.Deny, filepath.Join(parent.real, filepath.Base(path)))
		}
	}
	r.Deny = outermost(r.Deny)
}

func (r *resolver) checkWorkspace(w place) error {
	anywhere := r.policy.Sandbox.Filesystem.AnyWorkspace
	if !anywhere && !r.mounted(w.real) && !r.listed(w.given) {
		return r.outside(w.given)
	}
	if rule, denied := r.Denied(w.real); denied {
		return fmt.Errorf("%w: %q lies within the denied path %q", ErrWorkspaceOutside, w.given, rule)
	}
	if w.real == "/" || fspath.WithinAny(w.real, []string{"/proc", "/sys", "/dev"}) {
		return fmt.Errorf("%w: the sandbox has its own %q; name a project's directory", ErrWorkspaceOutside, w.real)
	}
	if !w.dir && (w.exists || !slices.Contains(r.Write, w.real)) {
		return fmt.Errorf("%w: %q; create it, or name another", ErrWorkspaceMissing, w.given)
	}
	r.Links = append(r.Links, w.links...)
	return nil
}

// listed reports whether path is one of read that does not exist.
func (r *resolver) listed(path string) bool {
	return slices.ContainsFunc(r.policy.Sandbox.Filesystem.Read, func(entry string) bool {
		p, err := r.walk(ExpandHome(r.home, entry))
		return err == nil && !p.exists && fspath.Within(filepath.Clean(path), filepath.Clean(p.given)) && !strings.Contains(path, "..")
	})
}

func (r *resolver) outside(path string) error {
	fs := &r.policy.Sandbox.Filesystem
	listed := slices.Concat(fs.Write, fs.Read)
	if len(listed) == 0 {
		return fmt.Errorf("%w: %s; agent %s has no paths, so leave the workspace out or add a policy that lists it", ErrWorkspaceOutside, quote(path), r.policy.Agent)
	}
	return fmt.Errorf("%w: %s is not within %s", ErrWorkspaceOutside, quote(path), strings.Join(listed[:min(len(listed), 8)], ", "))
}

// tidy sorts and prunes the lists of Mounts, so that they meet its documented invariants.
func (r *resolver) tidy() {
	isDenied := func(path string) bool { return fspath.WithinAny(path, r.Deny) }
	r.Write = slices.DeleteFunc(outermost(r.Write), isDenied)
	r.Read = slices.DeleteFunc(outermost(r.Read), func(path string) bool { return isDenied(path) || fspath.WithinAny(path, r.Write) })
	if i := holder(r.Write, r.Workspace); i > 0 && r.Workspace != "" {
		first := r.Write[i]
		r.Write = slices.Insert(slices.Delete(r.Write, i, i+1), 0, first)
	}
	for _, path := range r.Write {
		if p, err := r.walk(path); err == nil && !p.exists {
			r.Missing = append(r.Missing, path)
		}
	}
	r.Links = slices.DeleteFunc(r.Links, func(l Link) bool {
		return r.mounted(l.Path) || isDenied(l.Path) || fspath.WithinAny(l.Path, systemPaths)
	})
	slices.SortFunc(r.Links, func(a, b Link) int { return strings.Compare(a.Path, b.Path) })
	r.Links = slices.Compact(r.Links)
}

// holder returns the index of the first of dirs that path lies within, or -1.
func holder(dirs []string, path string) int {
	return slices.IndexFunc(dirs, func(dir string) bool { return fspath.Within(path, dir) })
}

// outermost sorts paths and drops those that lie within another.
func outermost(paths []string) []string {
	slices.Sort(paths)
	var kept []string
	for _, path := range paths {
		if !fspath.WithinAny(path, kept) {
			kept = append(kept, path)
		}
	}
	return kept
}
