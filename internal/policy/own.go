package policy

import "path/filepath"

// ForOwnWorkspace returns the policy for a job in its session's own workspace. Such a job meets no gate for files, so
// it gets none of the host's writable paths.
func (p *Policy) ForOwnWorkspace() *Policy {
	copied := *p
	files := &copied.Sandbox.Filesystem
	copied.Workspace, files.Write, files.AnyWorkspace = "", nil, false
	return &copied
}

// DeniedInOwnWorkspace returns the relative paths of deny, in the form of a Workspace's.
func (p *Policy) DeniedInOwnWorkspace() (paths []string) {
	if p.Sandbox.Filesystem.AnyWorkspace {
		return p.relativeDeny()
	}
	for _, path := range p.Sandbox.Filesystem.Deny {
		if !filepath.IsAbs(ExpandHome("/", path)) {
			paths = append(paths, "./"+filepath.Clean(path))
		}
	}
	return paths
}
