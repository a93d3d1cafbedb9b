package child

import "syscall"

// tiedToParent also leaves the terminal's session, so that Ctrl-C reaches only
// the parent, which stops its children after their clients.
func tiedToParent() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
}
