package runtimes

// bulkRead adds the ioctl with which the guest reads a directory's files in one system call, where it would take four
// for each. worker/internal/upper describes it. It does nothing that fstatat, openat and pread would not do for the
// caller, but is not traced, so it needs a capability that no job has.
var bulkRead = []patch{
	{"syscalls/linux/sys_file.go", "\t// Handle ioctls that apply to all FDs.\n", `	if args[1].Uint() == 0x41a1 && t.HasRootCapability(linux.CAP_SYS_ADMIN) {
		used, err := readFiles(t, file.VirtualDentry(), args)
		return uintptr(used), nil, err
	}

	// Handle ioctls that apply to all FDs.
`},
	{"syscalls/linux/sys_stat.go", "import (\n", `import (
	"strings"

	"gvisor.dev/gvisor/pkg/usermem"
`},
	{"syscalls/linux/sys_stat.go", "// Stat implements Linux syscall stat(2).\n", `func readFiles(t *kernel.Task, dir vfs.VirtualDentry, args arch.SyscallArguments) (used int, err error) {
	names, err := t.CopyInString(args[2].Pointer(), 64<<10)
	if err != nil {
		return 0, err
	}
	out, room := args[3].Pointer(), int(args[4].Int())
	var stat linux.Stat
	head := make([]byte, stat.SizeBytes()+8)
	for name := range strings.SplitSeq(names, "/") {
		pop := &vfs.PathOperation{Root: dir, Start: dir, Path: fspath.Parse(name)}
		statx, err := t.Kernel().VFS().StatAt(t, t.Credentials(), pop, &vfs.StatOptions{Mask: linux.STATX_BASIC_STATS})
		left := room - used - len(head)
		if err != nil || left < 0 {
			break
		}
		var length int64
		if statx.Mode&linux.S_IFMT == linux.S_IFREG && statx.Size > 0 && statx.Size <= uint64(left) {
			length = readWhole(t, pop, out+hostarch.Addr(used+len(head)), int(statx.Size))
		}
		convertStatxToUserStat(t, &statx, &stat)
		hostarch.ByteOrder.PutUint64(stat.MarshalBytes(head), uint64(length))
		if _, err := t.CopyOutBytes(out+hostarch.Addr(used), head); err != nil {
			return 0, err
		}
		if used += len(head) + int(length); statx.Mode&linux.S_IFMT == linux.S_IFDIR {
			break
		}
	}
	return used, nil
}

func readWhole(t *kernel.Task, pop *vfs.PathOperation, to hostarch.Addr, size int) int64 {
	file, err := t.Kernel().VFS().OpenAt(t, t.Credentials(), pop, &vfs.OpenOptions{Flags: linux.O_RDONLY | linux.O_NOFOLLOW | linux.O_NONBLOCK})
	if err != nil {
		return 0
	}
	defer file.DecRef(t)
	dst, err := t.SingleIOSequence(to, size, usermem.IOOpts{})
	if err != nil {
		return 0
	}
	n, _ := file.PRead(t, dst, 0, vfs.ReadOptions{})
	return n
}

// Stat implements Linux syscall stat(2).
`},
}
