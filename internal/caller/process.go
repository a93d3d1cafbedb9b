package caller

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/airlock/airlock/internal/routine"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// Process is the process that a command is run for: one that handed its command to the stack or, if nil, this one.
type Process struct {
	Env            []string
	Dir, Umask     string
	Stdout, Stderr fs.FileInfo
	// Orphaned reports whether its parent has gone.
	Orphaned func() bool
}

// Self is this process.
var Self *Process

// Getenv is os.Getenv in the process.
func (p *Process) Getenv(name string) string {
	if p == Self {
		return os.Getenv(name)
	}
	for _, pair := range p.Env {
		if key, value, _ := strings.Cut(pair, "="); key == name {
			return value
		}
	}
	return ""
}

// Abs is filepath.Abs in the process.
func (p *Process) Abs(path string) (string, error) {
	if p != Self && !filepath.IsAbs(path) {
		path = filepath.Join(p.Dir, path)
	}
	return filepath.Abs(path)
}

// WhileParentLives returns a context that ends when the process's parent has gone.
func (p *Process) WhileParentLives(ctx context.Context) (_ context.Context, stop context.CancelFunc) {
	if p == Self {
		parent := os.Getppid()
		p = &Process{Orphaned: func() bool { return os.Getppid() != parent }}
		ctx, stop = signal.NotifyContext(ctx, syscall.SIGHUP)
	} else {
		ctx, stop = context.WithCancel(ctx)
	}
	go func() {
		defer stop()
		for routine.Sleep(ctx, 50*time.Millisecond) {
			if p.Orphaned() {
				return
			}
		}
	}()
	return ctx, stop
}

// umask can only be read by setting it.
var umask = sync.OnceValue(func() string {
	mask := syscall.Umask(0o077)
	syscall.Umask(mask)
	return fmt.Sprintf("%04o", mask)
})

// Inherit gives the request the process's variables and umask. listed asks for the policy's sandbox.env.
func (p *Process) Inherit(ctx context.Context, q *pb.Request, listed func(context.Context) ([]string, error)) error {
	globs, err := listed(ctx)
	if err != nil {
		return fmt.Errorf("ask which variables the policy passes on: %w", err)
	}
	if p == Self {
		p = &Process{Env: os.Environ(), Umask: umask()}
	}
	q.CallerEnv, q.Umask = Choose(p.Env, globs), p.Umask
	return nil
}

// OnePlace reports whether the process's two streams lead to the same pipe, file or terminal, where their order shows.
func (p *Process) OnePlace(stdout, stderr io.Writer) bool {
	stat := func(w io.Writer) fs.FileInfo {
		if file, ok := w.(*os.File); ok {
			info, _ := file.Stat() // nil is the same as no file
			return info
		}
		return nil
	}
	if p == Self {
		p = &Process{Stdout: stat(stdout), Stderr: stat(stderr)}
	}
	null, _ := os.Stat(os.DevNull)
	return os.SameFile(p.Stdout, p.Stderr) && !os.SameFile(p.Stdout, null)
}
