package cgroup

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// Start is cmd.Start with the process born inside the group.
//
// The thread that forks it lives until the group is removed. A parent-death signal follows the thread
// and not the process, so Pdeathsig and bubblewrap's --die-with-parent are dependable here.
func (g *Group) Start(cmd *exec.Cmd) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.isRemoved() {
		return errRemoved
	}
	started := make(chan error)
	go onSpareThread(func() {
		err := g.fork(cmd)
		started <- err
		if err == nil {
			<-g.removed
		}
	})
	if err := <-started; err != nil {
		return err
	}
	if s, err := readStat(cmd.Process.Pid); err == nil {
		g.roots = append(g.roots, s)
	}
	return nil
}

// onSpareThread runs f on a thread that ends with it. That is never the main thread, whose cgroup is
// charged for the whole process's memory.
func onSpareThread(f func()) {
	runtime.LockOSThread()
	if unix.Gettid() != os.Getpid() {
		f()
		return
	}
	defer runtime.UnlockOSThread()
	elsewhere := make(chan struct{})
	go onSpareThread(func() {
		close(elsewhere)
		f()
	})
	<-elsewhere
}

func (g *Group) fork(cmd *exec.Cmd) (err error) {
	if g.v2 && g.cpu != "" {
		dir, err := os.Open(g.cpu)
		if err != nil {
			return fmt.Errorf("open the cgroup: %w", err)
		}
		defer func() { _ = dir.Close() }()
		if cmd.SysProcAttr == nil {
			cmd.SysProcAttr = &syscall.SysProcAttr{}
		}
		cmd.SysProcAttr.UseCgroupFD, cmd.SysProcAttr.CgroupFD = true, int(dir.Fd())
		return cmd.Start()
	}
	// On v1 a thread can join a group alone, and its child is born there. "0" names the writer.
	for _, dir := range g.dirs() {
		if err := write(dir, "tasks", "0"); err != nil {
			return fmt.Errorf("enter the cgroup: %w", err)
		}
		defer func() {
			if back := write(filepath.Dir(dir), "tasks", "0"); back != nil {
				if err == nil {
					_ = cmd.Process.Kill()
					_ = cmd.Wait()
				}
				err = errors.Join(err, fmt.Errorf("leave the cgroup: %w", back))
			}
		}()
	}
	return cmd.Start()
}
