package daemon

import (
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"syscall"
)

// keepDescriptors stops children from inheriting what this process inherited.
// A stack that held a caller's pipe would keep its reader waiting for ever.
func keepDescriptors() {
	open, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range open {
		if fd, err := strconv.Atoi(entry.Name()); err == nil && fd > 2 {
			syscall.CloseOnExec(fd)
		}
	}
}

func peer(conn net.Conn) (int, error) {
	raw, err := conn.(*net.UnixConn).SyscallConn()
	if err != nil {
		return 0, err
	}
	var cred *syscall.Ucred
	controlErr := raw.Control(func(fd uintptr) {
		cred, err = syscall.GetsockoptUcred(int(fd), syscall.SOL_SOCKET, syscall.SO_PEERCRED)
	})
	if err := errors.Join(controlErr, err); err != nil {
		return 0, fmt.Errorf("find the stack's process: %w", err)
	}
	if cred.Pid == 0 {
		return 0, errors.New("the stack runs in another PID namespace; stop it from there")
	}
	return int(cred.Pid), nil
}
