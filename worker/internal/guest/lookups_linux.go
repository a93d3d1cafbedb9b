package guest

import (
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/airlock/airlock/worker/internal/wire"
)

// dropLookups empties the kernel's cache of an overlay, but for what is in use. Reconfiguring it does that.
func dropLookups(dir int, name string) error {
	picked, err := unix.Fspick(dir, name, unix.FSPICK_CLOEXEC|unix.FSPICK_EMPTY_PATH)
	if err != nil {
		return fmt.Errorf("pick an overlay: %w", err)
	}
	defer closeFD(&picked)
	if err := unix.FsconfigReconfigure(picked); err != nil && !errors.Is(err, unix.EROFS) { // which a View answers afterwards
		return fmt.Errorf("empty an overlay's cache: %w", err)
	}
	return nil
}

// canForget tries dropLookups out, since Linux does not promise its effect.
var canForget = sync.OnceValue(func() bool {
	const lower, point = wire.ScratchDir + "/trial", wire.ScratchDir + "/tried"
	return errors.Join(unix.Mkdir(lower, 0o700), unix.Mkdir(point, 0o700),
		mount("overlay", point, "overlay", unix.MS_RDONLY, "userxattr,lowerdir="+lower+":"+emptyDir)) == nil &&
		unix.Access(point+"/new", unix.F_OK) != nil && unix.Mkdir(lower+"/new", 0o700) == nil &&
		dropLookups(unix.AT_FDCWD, point) == nil && unix.Access(point+"/new", unix.F_OK) == nil
})

// noKernelCopy answers copy_file_range as between two file systems, so that programs read and write instead. That call
// stops at the size that an overlay has cached, and no watcher hears of a write through a hard link that is newer than it.
var noKernelCopy = [...]unix.SockFilter{
	{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS},
	{Code: unix.BPF_JMP | unix.BPF_JEQ, K: unix.SYS_COPY_FILE_RANGE, Jf: 1},
	{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EXDEV)},
	{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW},
}

// watching reports whether any of the container's overlays has a watcher.
func (c *container) watching() bool {
	for _, o := range c.kept {
		if o.names != nil {
			return true
		}
	}
	return false
}

// refresh makes sure that what the container shows next is what the host has now.
func (c *container) refresh(due bool) {
	for _, o := range c.kept {
		c.err = errors.Join(c.err, o.refresh(due))
	}
	if c.boot.GVisor {
		forgetHost()
	}
}

// forgetHost makes gVisor check each name against the host at its next use.
func forgetHost() { _, _ = unix.Getxattr(wire.GuestPath, wire.ForgetAttribute, nil) }
