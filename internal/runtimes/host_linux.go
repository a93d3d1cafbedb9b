package runtimes

import (
	"bytes"
	"errors"
	"os"
	"runtime"
	"syscall"

	"golang.org/x/sys/cpu"
	"golang.org/x/sys/unix"
)

// CheckHost says why this machine cannot run the named runtimes, and how to
// mend that. It is called before anything is downloaded for them.
func CheckHost(names ...Name) error {
	// A job is known by its first process. This only spares an agent that calls
	// airlock a pointless set-up: the sandbox is what keeps it from the stack.
	if first, _ := os.ReadFile("/proc/1/cmdline"); bytes.HasPrefix(first, []byte("/airlock/guest")) {
		return errors.New("this runs inside an Airlock sandbox, from which no stack can be reached or started; ask the user to run it in their own terminal")
	}
	var system unix.Utsname
	_ = unix.Uname(&system) // it fails only for a bad address
	restricted, _ := os.ReadFile("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
	program, _ := os.Executable()
	return host{
		kernel:     unix.ByteSliceToString(system.Release[:]),
		namespace:  tryChild(&syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWUSER}),
		capability: tryChild(&syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWUSER, Unshareflags: syscall.CLONE_NEWNS}),
		appArmor:   bytes.HasPrefix(restricted, []byte("1")),
		noAVX2:     runtime.GOARCH == "amd64" && !cpu.X86.HasAVX2,
		program:    program,
	}.check(names)
}

// tryChild returns what kept a child from getting as far as its exec. No program has its path, so it ends there.
func tryChild(attributes *syscall.SysProcAttr) error {
	_, err := syscall.ForkExec("/dev/null/none", nil, &syscall.ProcAttr{Sys: attributes})
	if errors.Is(err, syscall.ENOTDIR) {
		return nil
	}
	return err
}
