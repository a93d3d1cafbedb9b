// Package child keeps a server running as a child process.
//
// A child never outlives its parent: the kernel kills it when the thread that
// started it ends, and that thread is held until the child has been reaped. It
// inherits a lock on its directory, so a new one starts only when the last one,
// perhaps of a parent that was killed, has let go of the data.
package child

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/airlock/airlock/internal/lockfile"
	"github.com/airlock/airlock/internal/routine"
)

const (
	readyTimeout = routine.StartPatience
	stopTimeout  = 10 * time.Second
	minBackoff   = 50 * time.Millisecond
	maxBackoff   = 5 * time.Second
	maxLogSize   = 8 << 20
)

var errNeverReady = errors.New("before it was ready")

// Spec says how to run a server.
type Spec struct {
	Name string
	// Dir is its working directory, and holds its lock and its log.
	Dir string
	// Launch starts one process, by calling start on a command whose output goes
	// to log. The returned function asks the process to stop; it is called once,
	// even if the process has already gone.
	Launch func(log *os.File, start func(*exec.Cmd) error) (stop func(), err error)
	// Ready returns nil once the server answers.
	Ready func(context.Context) error
	// Reset, if set, removes the server's data. It is called when a process ends
	// before it is ready, as one does that cannot read its data, and another is then tried.
	Reset func() error
}

// Child is a supervised server.
type Child struct {
	spec   Spec
	pid    atomic.Int64
	cancel context.CancelFunc
	done   chan struct{}
}

// Start returns once the server is ready; ctx bounds only that. From then on
// the server is restarted whenever it ends, until Stop.
func Start(ctx context.Context, spec Spec, log *slog.Logger) (*Child, error) {
	life, cancel := context.WithCancel(context.WithoutCancel(ctx))
	c := &Child{spec: spec, cancel: cancel, done: make(chan struct{})}
	first := make(chan error, 1)
	go c.supervise(life, first, log.With("process", spec.Name))
	select {
	case err := <-first:
		if err != nil {
			c.Stop()
			return nil, fmt.Errorf("start %s: %w%s", spec.Name, err, c.lastWords())
		}
		return c, nil
	case <-ctx.Done():
		c.Stop()
		return nil, fmt.Errorf("start %s: %w", spec.Name, ctx.Err())
	}
}

// AwaitEnd returns once the last server that ran in dir has gone, and its ports with it.
func AwaitEnd(ctx context.Context, dir string) error {
	ctx, cancel := context.WithTimeout(ctx, readyTimeout)
	defer cancel()
	lock, err := lockDir(ctx, dir)
	if err != nil {
		return err
	}
	return lock.Close()
}

func lockDir(ctx context.Context, dir string) (*os.File, error) {
	return lockfile.Wait(ctx, filepath.Join(dir, "lock"))
}

// Name returns the server's name.
func (c *Child) Name() string { return c.spec.Name }

// PID returns the current process, or 0 between two.
func (c *Child) PID() int { return int(c.pid.Load()) }

// Restart kills the process, and returns once the next one is ready.
func (c *Child) Restart(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, readyTimeout)
	defer cancel()
	if pid := c.PID(); pid != 0 {
		if process, err := os.FindProcess(pid); err == nil {
			_ = process.Kill() // it may have just ended
			_ = process.Release()
		}
		for c.PID() == pid && routine.Sleep(ctx, 5*time.Millisecond) {
		}
	}
	return c.await(ctx)
}

// Stop returns once the process is gone.
func (c *Child) Stop() {
	c.cancel()
	<-c.done
}

func (c *Child) supervise(ctx context.Context, first chan<- error, log *slog.Logger) {
	defer close(c.done)
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()

	served := false
	for backoff := minBackoff; ; backoff = min(2*backoff, maxBackoff) {
		ready := func() {
			if served {
				log.Info("restarted", "pid", c.PID())
			} else {
				first <- nil
			}
			served, backoff = true, minBackoff
		}
		err := c.run(ctx, ready)
		if errors.Is(err, errNeverReady) && c.spec.Reset != nil && ctx.Err() == nil {
			log.Warn("could not start; trying again without its data", "error", err, "log", c.logFile())
			if err = c.spec.Reset(); err == nil {
				err = c.run(ctx, ready)
			}
		}
		if !served {
			first <- err
			return
		}
		if ctx.Err() != nil {
			return
		}
		log.Warn("ended; restarting", "error", err, "log", c.logFile())
		if !routine.Sleep(ctx, backoff) {
			return
		}
	}
}

// run sees one process through its life, and says why it ended.
func (c *Child) run(ctx context.Context, ready func()) error {
	booting, cancel := context.WithTimeout(ctx, readyTimeout)
	defer cancel()
	lock, err := lockDir(booting, c.spec.Dir)
	if err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()
	log, err := openLog(c.logFile())
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()

	var cmd *exec.Cmd
	stop, err := c.spec.Launch(log, func(launched *exec.Cmd) error {
		cmd = launched
		cmd.Dir = c.spec.Dir
		cmd.ExtraFiles = append(cmd.ExtraFiles, lock)
		cmd.SysProcAttr = tiedToParent()
		return cmd.Start()
	})
	if err != nil {
		return err
	}
	c.pid.Store(int64(cmd.Process.Pid))
	exited := make(chan struct{})
	go func() {
		_ = cmd.Wait() // ProcessState tells
		c.pid.Store(0)
		close(exited)
		cancel()
	}()
	defer func() {
		stop()
		select {
		case <-exited:
		case <-time.After(stopTimeout):
			_ = cmd.Process.Kill()
			<-exited
		}
	}()

	unready := c.await(booting)
	if unready == nil {
		ready()
	} else if errors.Is(booting.Err(), context.DeadlineExceeded) {
		return fmt.Errorf("not ready after %s: %w", readyTimeout, unready)
	}
	select {
	case <-exited:
		if unready != nil {
			return fmt.Errorf("it ended with %s %w", cmd.ProcessState, errNeverReady)
		}
		return fmt.Errorf("it ended with %s", cmd.ProcessState)
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *Child) await(ctx context.Context) error {
	for {
		attempt, cancel := context.WithTimeout(ctx, 5*time.Second)
		err := c.spec.Ready(attempt)
		cancel()
		if err == nil || !routine.Sleep(ctx, 15*time.Millisecond) {
			return err
		}
	}
}

func (c *Child) logFile() string { return filepath.Join(c.spec.Dir, c.spec.Name+".log") }

func (c *Child) lastWords() string {
	f, err := os.Open(c.logFile())
	if err != nil {
		return ""
	}
	defer func() { _ = f.Close() }()
	_, _ = f.Seek(-1500, io.SeekEnd) // a shorter log is read whole
	tail, _ := io.ReadAll(f)
	return fmt.Sprintf("; %s ends with:\n%s", c.logFile(), bytes.TrimSpace(tail))
}

// openLog opens a log for appending, after setting a long one aside.
func openLog(path string) (*os.File, error) {
	if info, err := os.Stat(path); err == nil && info.Size() > maxLogSize {
		_ = os.Rename(path, path+".1")
	}
	return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
}
