package daemon

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/airlock/airlock/internal/lockfile"
	"github.com/airlock/airlock/internal/routine"
)

const maxLogSize = 16 << 20

// LogFile is where a detached stack writes.
func LogFile(home string) string { return filepath.Join(home, "airlock.log") }

// Detach starts cmd, which is to claim the home, in a session of its own and
// with none of this process's descriptors. It returns once the stack is ready,
// with its status in v. Of several callers at once, one starts it and the rest wait.
func Detach(ctx context.Context, home string, cmd *exec.Cmd, v any) error {
	if err := makeHome(home); err != nil {
		return err
	}
	turn, err := lockfile.Wait(ctx, filepath.Join(home, "detach.lock"))
	if err != nil {
		return err
	}
	defer func() { _ = turn.Close() }()
	if err := Query(ctx, home, v); !errors.Is(err, ErrNotRunning) {
		return err
	}

	if info, err := os.Stat(LogFile(home)); err == nil && info.Size() > maxLogSize {
		_ = os.Rename(LogFile(home), LogFile(home)+".1")
	}
	log, err := os.OpenFile(LogFile(home), os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	before, err := log.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	cmd.Dir, cmd.Stdout, cmd.Stderr = "/", log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	keepDescriptors()
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("start the stack: %w", err)
	}
	exited := make(chan error, 1)
	go func() { exited <- cmd.Wait() }()

	for {
		// Read first: a child that lost to a stack in the foreground has ended, and that one answers.
		ended := len(exited) > 0
		if err := Query(ctx, home, v); !errors.Is(err, ErrNotRunning) {
			return err
		}
		if ended {
			words, _ := io.ReadAll(io.NewSectionReader(log, before, 1<<20))
			return fmt.Errorf("the stack did not start (%s); %s ends with:\n%s",
				cmd.ProcessState, LogFile(home), bytes.TrimSpace(words[max(0, len(words)-3000):]))
		}
		if !routine.Sleep(ctx, pollInterval) {
			return fmt.Errorf("wait for the stack: %w; see %s", ctx.Err(), LogFile(home))
		}
	}
}

// Stop asks the home's stack to stop, kills it if it has not after grace, and
// returns once it is gone. It returns ErrNotRunning if there was none.
func Stop(ctx context.Context, home string, grace time.Duration) (killed bool, err error) {
	conn, err := dial(ctx, home)
	if errors.Is(err, ErrNotRunning) {
		return false, awaitRelease(ctx, home, grace)
	} else if err != nil {
		return false, err
	}
	// The kernel names the process that holds the socket, so no stale number can mislead.
	pid, err := peer(conn)
	_ = conn.Close()
	if err != nil {
		return false, err
	}
	process, err := os.FindProcess(pid)
	if err != nil {
		return false, err
	}
	defer func() { _ = process.Release() }()
	if err := process.Signal(syscall.SIGTERM); err != nil && !errors.Is(err, os.ErrProcessDone) {
		return false, fmt.Errorf("stop process %d: %w", pid, err)
	}
	_ = process.Signal(syscall.SIGCONT) // it may have been suspended with Ctrl-Z
	for deadline := time.Now().Add(grace); alive(pid); {
		if !killed && time.Now().After(deadline) {
			killed = process.Kill() == nil
		}
		if !routine.Sleep(ctx, pollInterval) {
			return killed, fmt.Errorf("wait for process %d to end: %w", pid, ctx.Err())
		}
	}
	return killed, nil
}

// awaitRelease waits for a stack that someone else has told to stop.
func awaitRelease(ctx context.Context, home string, grace time.Duration) error {
	path := filepath.Join(home, lockName)
	if _, err := os.Stat(path); err != nil {
		return ErrNotRunning
	}
	ctx, cancel := context.WithTimeout(ctx, grace)
	defer cancel()
	lock, err := lockfile.Wait(ctx, path)
	if err != nil {
		return fmt.Errorf("the stack has not finished stopping: %w", err)
	}
	_ = lock.Close()
	return ErrNotRunning
}

// alive counts a zombie as gone: reaping it is its parent's business.
func alive(pid int) bool {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return err == nil && !bytes.HasPrefix(stat[bytes.LastIndexByte(stat, ')')+1:], []byte(" Z"))
}
