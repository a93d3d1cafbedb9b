//go:build linux

package lab

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/airlock/airlock/internal/routine"
)

// The kinds of process.
const (
	NATS       = "nats"
	Redis      = "redis"
	ClickHouse = "clickhouse"
	Producer   = "producer"
	Worker     = "worker"
	Monitor    = "monitor"
)

// Process is a server or a role, on a host of its own. One goroutine at a time may control it.
type Process struct {
	*host
	Kind, Name string
	// Dir holds its state, and outlasts it.
	Dir string
	// Settings are a role's own, as key=value. They count from its next start.
	Settings []string

	command func() *exec.Cmd
	ready   string // what it logs once it serves
	logFile string
	cmd     *exec.Cmd
	exited  chan struct{}
	killed  bool
}

// Start returns once the process serves. One that gives up because another is
// not there yet is started again, as a service manager would.
func (p *Process) Start(ctx context.Context) error {
	for {
		logged := len(p.Log())
		if err := p.launch(); err != nil {
			return fmt.Errorf("start %s: %w", p.Name, err)
		}
		for p.Alive() && routine.Sleep(ctx, 50*time.Millisecond) {
			if strings.Contains(p.Log()[logged:], p.ready) {
				return nil
			}
		}
		if !routine.Sleep(ctx, time.Second) {
			return fmt.Errorf("%s did not get ready: %w; its log ends with:\n%s", p.Name, ctx.Err(), p.Tail())
		}
	}
}

func (p *Process) launch() error {
	log, err := os.OpenFile(p.logFile, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	cmd, exited := p.command(), make(chan struct{})
	// Its own group keeps Ctrl-C from it, so that the cluster can stop in order.
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = p.Dir, log, log, &syscall.SysProcAttr{Setpgid: true}
	err = p.on(func() error {
		if err := unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0); err != nil {
			return fmt.Errorf("drop the lab's capabilities: %w", err)
		}
		return cmd.Start()
	})
	if err != nil {
		return err
	}
	p.cmd, p.exited, p.killed = cmd, exited, false
	go func() {
		_ = cmd.Wait() // ProcessState has the outcome
		close(exited)
	}()
	return nil
}

// Alive reports whether the process exists, paused or not.
func (p *Process) Alive() bool {
	select {
	case <-p.exited:
		return false
	default:
		return p.cmd != nil
	}
}

// Kill returns once SIGKILL has ended the process.
func (p *Process) Kill() {
	if p.Alive() {
		p.Signal(unix.SIGKILL)
		<-p.exited
		p.killed = true
	}
}

// Stop sends SIGTERM and waits. It is an error if the process does not end cleanly.
func (p *Process) Stop(ctx context.Context) error {
	p.Signal(unix.SIGTERM)
	return p.Wait(ctx)
}

// Wait waits for the process to exit with 0, and kills it if ctx ends first.
func (p *Process) Wait(ctx context.Context) error {
	select {
	case <-p.exited:
	case <-ctx.Done():
		p.Kill()
	}
	if !p.cmd.ProcessState.Success() {
		return fmt.Errorf("%s ended with %s; its log ends with:\n%s", p.Name, p.cmd.ProcessState, p.Tail())
	}
	return nil
}

// Pause stops the process where it is. Its connections stay open.
func (p *Process) Pause() { p.signalServer(unix.SIGSTOP) }

// Resume ends a Pause.
func (p *Process) Resume() { p.signalServer(unix.SIGCONT) }

// Signal sends a signal, unless the process has gone.
func (p *Process) Signal(signal unix.Signal) {
	if p.cmd != nil {
		_ = p.cmd.Process.Signal(signal)
	}
}

// signalServer also reaches ClickHouse's engine, which is a child.
func (p *Process) signalServer(signal unix.Signal) {
	p.Signal(signal)
	if p.Kind != ClickHouse || !p.Alive() {
		return
	}
	files, _ := filepath.Glob("/proc/[0-9]*/status")
	for _, file := range files {
		if status, _ := os.ReadFile(file); bytes.Contains(status, fmt.Appendf(nil, "\nPPid:\t%d\n", p.cmd.Process.Pid)) {
			if pid, err := strconv.Atoi(filepath.Base(filepath.Dir(file))); err == nil {
				_ = unix.Kill(pid, signal)
			}
		}
	}
}

// Log returns all that the process has logged, over all its starts.
func (p *Process) Log() string {
	data, _ := os.ReadFile(p.logFile) // missing before the first start
	return string(data)
}

// Tail returns the end of the log.
func (p *Process) Tail() string {
	log := p.Log()
	return log[max(len(log)-2000, 0):]
}
