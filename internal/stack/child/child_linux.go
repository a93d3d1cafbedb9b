package child

import "syscall"

// tiedToParent has the kernel kill the child with its parent. A session of its own keeps Ctrl-C from it, so that the parent can stop clients first.
func tiedToParent() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
}
