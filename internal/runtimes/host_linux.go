package runtimes

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"syscall"
)

// CheckHost says in one line why this machine can run no sandbox, before anything is downloaded for it.
func CheckHost() error {
	// A job is known by its first process. This only spares an agent that calls
	// airlock a pointless set-up: the sandbox is what keeps it from the stack.
	if first, _ := os.ReadFile("/proc/1/cmdline"); bytes.HasPrefix(first, []byte("/airlock/guest\x00")) {
		return errors.New("this runs inside an Airlock sandbox, from which no stack can be reached or started; ask the user to run it in their own terminal")
	}
	// No program has this path, so the child ends as soon as it has its namespace.
	_, err := syscall.ForkExec("/dev/null/none", nil, &syscall.ProcAttr{Sys: &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWUSER}})
	var remedy string
	switch {
	case errors.Is(err, syscall.ENOSPC):
		remedy = "raise the sysctl user.max_user_namespaces"
	case errors.Is(err, syscall.EPERM):
		remedy = "set the sysctl kernel.unprivileged_userns_clone to 1 or, in a container, lift its seccomp profile"
	case errors.Is(err, syscall.EINVAL):
		remedy = "use a kernel with CONFIG_USER_NS"
	default:
		return nil
	}
	return fmt.Errorf("this system cannot run the sandboxes, since it allows no user namespace; %s", remedy)
}
