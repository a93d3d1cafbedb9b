package policy

// ForOwnWorkspace returns the policy for a job in its session's own workspace. Such a job meets no gate for files, so
// it gets none of the host's writable paths.
func (p *Policy) ForOwnWorkspace() *Policy {
	copied := *p
	files := &copied.Sandbox.Filesystem
	copied.Workspace, files.Write, files.AnyWorkspace = "", nil, false
	return &copied
}
