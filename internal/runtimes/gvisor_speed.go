package runtimes

import "embed"

//go:embed moment/moment.go
var momentSource embed.FS

const (
	importsVFS    = "\t\"gvisor.dev/gvisor/pkg/sentry/vfs\"\n"
	imports       = "import (\n"
	importsMoment = "\t\"gvisor.dev/gvisor/pkg/sentry/moment\"\n"
)

// speedPatches spare gVisor work that Airlock does not need. A plain `runsc do` meets none of it.
var speedPatches = []patch{
	// Asking a host's file for this attribute, which overlays keep from jobs, starts a moment: see wire.ForgetAttribute.
	{"fsimpl/gofer/filesystem.go", imports, imports + importsMoment},
	{"fsimpl/gofer/filesystem.go", "opts vfs.GetXattrOptions) (string, error) {\n", `opts vfs.GetXattrOptions) (string, error) {
	if opts.Name == "user.overlay.airlock.forget" {
		moment.End()
		return "", nil
	}
`},
	// Within a moment, a name is checked against the host once, and not at each step of each path.
	{"fsimpl/gofer/gofer.go", imports, imports + importsMoment},
	{"fsimpl/gofer/gofer.go", "type dentry struct {\n", "type dentry struct {\n\tnameChecked, statChecked moment.Stamp\n"},
	{"fsimpl/gofer/filesystem.go", "\tchild, err := parent.getRemoteChild(ctx, name)\n", `	now := moment.Now()
	child, err := parent.getRemoteChild(ctx, name)
	if err == nil {
		child.nameChecked.Store(now)
		child.statChecked.Store(now)
	}
`},
	{"fsimpl/gofer/directfs_inode.go", imports, imports + importsMoment},
	{"fsimpl/gofer/directfs_inode.go", "\tif state.refreshStart {\n", `	now := moment.Now()
	if state.refreshStart && !state.start.statChecked.In(now) {
		defer state.start.statChecked.Store(now)
`},
	{"fsimpl/gofer/directfs_inode.go", "\tfor _, d := range state.dentries {\n", `	for _, d := range state.dentries {
		if d.nameChecked.In(now) {
			parent = d.inode.impl.(*directfsInode)
			continue
		}
`},
	{"fsimpl/gofer/directfs_inode.go", "\t\t// Advance parent.\n", "\t\td.nameChecked.Store(now)\n\t\td.statChecked.Store(now)\n"},
	// Within a moment, an overlay keeps the directories that it has merged.
	{"fsimpl/overlay/filesystem.go", imports, imports + importsMoment},
	{"fsimpl/overlay/filesystem.go", "\tchild, topLookupLayer, err := fs.lookupLocked(ctx, parent, name)\n", `	now := moment.Now()
	child, topLookupLayer, err := fs.lookupLocked(ctx, parent, name)
	if err == nil && child.isDir() {
		moment.Keep(now, child.IncRef, func() { child.DecRef(context.Background()) })
	}
`},
	// Of the first process's calls, which are the guest's, only those that start at its working directory are traced.
	{"kernel/task_syscall.go", "\tfe := s.FeatureEnable.Word(sysno)\n", `	fe := s.FeatureEnable.Word(sysno)
	if t.tg == t.k.globalInit {
		if fe &^= StraceEnableBits | SecCheckRawEnter | SecCheckRawExit; args[0].Int() != linux.AT_FDCWD {
			fe &^= SecCheckEnter | SecCheckExit
		}
	}
`},
	// Go's monitor thread, which the guest has little use for, would wake every 20 µs while a job starts or ends.
	{"syscalls/linux/sys_time.go", "\tc := t.Kernel().MonotonicClock()\n\treturn 0, nil, clockNanosleepUntil(t, c, c.Now().Add(dur), rem, true)\n",
		`	if dur >= 20*time.Microsecond && t.Kernel().RootPIDNamespace().IDOfThreadGroup(t.ThreadGroup()) == 1 {
		dur = max(dur, 2*time.Millisecond)
	}
	c := t.Kernel().MonotonicClock()
	return 0, nil, clockNanosleepUntil(t, c, c.Now().Add(dur), rem, true)
`},
	// Of what a thread writes to the debug log, Airlock reads only which system calls were refused.
	{"kernel/task_log.go", imports, imports + "\t\"strings\"\n" + importsMoment},
	{"kernel/task_log.go", "Debugf(fmt string, v ...any) {\n", `Debugf(fmt string, v ...any) {
	if moment.Begun() && !strings.Contains(fmt, "seccomp") {
		return
	}
`},
	// A file that was opened only to be read gets no trace point, unless the point asks for the time.
	{"kernel/task_syscall.go", imports, imports + importsVFS},
	{"kernel/task_syscall.go", "seccheck.GetPointForSyscall(seccheck.SyscallExit, sysno))\n", `seccheck.GetPointForSyscall(seccheck.SyscallExit, sysno))
		if sysno == unix.SYS_OPENAT && err == nil && args[2].Uint()&(linux.O_ACCMODE|linux.O_CREAT|linux.O_TRUNC) == 0 &&
			!fields.Context.Contains(seccheck.FieldCtxtTime) {
			if file := t.GetFile(int32(rval)); file != nil {
				stat, errStat := file.Stat(t, vfs.StatOptions{Mask: linux.STATX_TYPE, Sync: linux.AT_STATX_DONT_SYNC})
				if file.DecRef(t); errStat == nil && stat.Mode&linux.S_IFMT == linux.S_IFREG {
					return
				}
			}
		}
`},
	// A thread's system calls are rewritten into faster jumps only once it has made enough of them to repay that.
	{"platform/systrap/systrap.go", imports, imports + importsMoment},
	{"platform/systrap/systrap.go", "type platformContext struct {\n", "type platformContext struct {\n\tswitches int\n"},
	{"platform/systrap/systrap.go", "\tif needPatch {\n", "\tif c.switches++; needPatch && (c.switches > 512 || !moment.Begun()) {\n"},
}
