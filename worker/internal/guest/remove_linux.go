package guest

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// remove deletes a discarded container's files, and mounts that were kept. On a real disk that waits
// for I/O, so the next container is made meanwhile; in gVisor they would count against its job.
func (g *guest) remove(dir string, kept []string) error {
	if err := <-g.removed; err != nil {
		return fmt.Errorf("remove an earlier job's files: %w", err)
	}
	removeAll := func() {
		err := removeContainer(dir)
		for _, home := range kept {
			if errMount := unix.Unmount(home+keptPoint, unix.MNT_DETACH); errMount == nil || errors.Is(errMount, unix.EINVAL) || errors.Is(errMount, unix.ENOENT) { // or never mounted
				err = errors.Join(err, removeContainer(home))
			}
		}
		g.removed <- err
	}
	if g.boot.GVisor {
		removeAll()
	} else {
		go removeAll()
	}
	return nil
}

// removeContainer deletes a container's directory. Most of it is a few empty
// directories, for which os.RemoveAll makes twice the system calls.
func removeContainer(dir string) error {
	const levels = 4
	if removeShallow(unix.AT_FDCWD, dir, levels) {
		return nil
	}
	return os.RemoveAll(dir)
}

// removeShallow follows no link, and reports whether it removed everything.
func removeShallow(parent int, name string, levels int) bool {
	switch err := unix.Unlinkat(parent, name, unix.AT_REMOVEDIR); {
	case errors.Is(err, unix.ENOTDIR):
		return unix.Unlinkat(parent, name, 0) == nil
	case !errors.Is(err, unix.ENOTEMPTY) || levels == 0:
		return err == nil
	}
	dir, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer closeFD(&dir)
	buf := make([]byte, 1024) // one read: a larger directory is left to os.RemoveAll
	n, _ := unix.ReadDirent(dir, buf)
	_, _, names := unix.ParseDirent(buf[:max(n, 0)], -1, nil)
	for _, name := range names {
		if !removeShallow(dir, name, levels-1) {
			return false
		}
	}
	return unix.Unlinkat(parent, name, unix.AT_REMOVEDIR) == nil
}
