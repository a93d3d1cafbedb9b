//go:build linux

// Package lab runs Airlock as a cluster on one machine: each server and role is
// a process on a host of its own, which is a network namespace on a bridge.
//
// [Enter] first moves the whole program into new network, mount and PID
// namespaces. So the machine's interfaces and mounts are never touched, no host
// has a route to the outside, and however the program ends, the kernel takes
// every process, link and mount with it.
package lab

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/airlock/airlock/internal/config"
	"github.com/airlock/airlock/internal/runtimes"
	"github.com/airlock/airlock/internal/script"
	"github.com/airlock/airlock/internal/testkit"
)

const (
	// partVariable tells a copy of this program which part it plays.
	partVariable = "LAB_PART"
	// binaryVariable names the airlock program. Unless it is set, the checkout's is built.
	binaryVariable = "LAB_BINARY"
	self           = "/proc/self/exe"
)

var entered bool

// Enter starts the program again inside the lab's namespaces, and returns only
// there. Call it first in main or TestMain. It needs root or user namespaces.
func Enter() {
	part := os.Getenv(partVariable)
	entered = part == "inside"
	if entered {
		return
	}
	code := 0
	script.Main("lab", func() {
		switch part {
		case "init":
			code = reap()
		case NATS:
			serveNATS(os.Args[1], os.Args[2])
		case ClickHouse:
			serveClickHouse(os.Args[1])
		default:
			code = isolate()
		}
	})
	os.Exit(code)
}

func again(part string, env ...string) *exec.Cmd {
	inherited := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "AIRLOCK_") })
	return &exec.Cmd{
		Path: self, Args: os.Args, Env: slices.Concat(inherited, env, []string{partVariable + "=" + part}),
		Stdout: os.Stdout, Stderr: os.Stderr,
	}
}

// isolate does what needs the outside network, and then waits for the lab.
func isolate() (code int) {
	binary := os.Getenv(binaryVariable)
	if binary == "" {
		binary = script.Must(testkit.Build())
	}
	script.Check(runtimes.Resolve(context.Background(), &config.Runtimes{}, os.Stderr,
		runtimes.ONNX, runtimes.Runsc, runtimes.Bwrap, runtimes.Redis, runtimes.ClickHouse))
	dir := script.Must(os.MkdirTemp("", "airlock-lab-"))
	defer func() { script.Check(removeAll(dir)) }()

	cmd := again("init", binaryVariable+"="+binary, "TMPDIR="+dir, "PATH="+os.Getenv("PATH")+":/usr/sbin:/sbin")
	attr := &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET | unix.CLONE_NEWNS | unix.CLONE_NEWPID, Pdeathsig: unix.SIGKILL}
	if uid, gid := os.Geteuid(), os.Getegid(); uid != 0 {
		// The user id is mapped to itself, so that workers behave as they do for that user outside the lab.
		attr.Cloneflags |= unix.CLONE_NEWUSER
		attr.UidMappings = []syscall.SysProcIDMap{{ContainerID: uid, HostID: uid, Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{ContainerID: gid, HostID: gid, Size: 1}}
		attr.AmbientCaps = []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN}
	}
	cmd.SysProcAttr = attr
	runtime.LockOSThread() // Pdeathsig follows the thread
	if err := cmd.Start(); err != nil {
		script.Check(fmt.Errorf("make the lab's namespaces, which needs root or unprivileged user namespaces: %w", err))
	}
	forwardSignals(cmd.Process)
	if err := cmd.Wait(); !cmd.ProcessState.Exited() {
		script.Check(err)
	}
	return cmd.ProcessState.ExitCode()
}

// reap is the lab's first process. It collects the orphans of killed processes.
func reap() (code int) {
	err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "")
	if err == nil {
		err = unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "")
	}
	if err != nil {
		script.Check(fmt.Errorf("mount the lab's /proc, which needs root or unprivileged user namespaces: %w", err))
	}
	script.Check(ip("link set lo up"))
	cmd := again("inside")
	script.Check(cmd.Start())
	forwardSignals(cmd.Process)
	for {
		var status unix.WaitStatus
		switch pid, err := unix.Wait4(-1, &status, 0, nil); {
		case err != nil && !errors.Is(err, unix.EINTR):
			script.Check(err)
		case pid == cmd.Process.Pid && status.Signaled():
			return 128 + int(status.Signal())
		case pid == cmd.Process.Pid:
			return status.ExitStatus()
		}
	}
}

func forwardSignals(to *os.Process) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, unix.SIGINT, unix.SIGTERM, unix.SIGQUIT)
	go func() {
		for s := range signals {
			_ = to.Signal(s)
		}
	}()
}

// removeAll also removes the closed directories that an overlay leaves.
func removeAll(dir string) error {
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = os.Chmod(path, 0o700) // RemoveAll reports what follows from a failure
		}
		return nil
	})
	return os.RemoveAll(dir)
}
