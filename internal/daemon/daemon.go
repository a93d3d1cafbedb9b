// Package daemon lets commands find, start and stop the "airlock up" of a home.
//
// That process listens on a socket in the home from before it starts anything,
// and accepts only once everything is ready. So one connection tells the three
// states apart: it is refused if nothing runs, waits while the stack starts, and
// otherwise yields the status. No file can go stale: the kernel closes the
// socket and drops the lock when the process dies.
package daemon

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/airlock/airlock/internal/lockfile"
	"github.com/airlock/airlock/internal/routine"
)

const (
	socketName = "up.sock"
	lockName   = "up.lock"
	// maxSocketPath is what fits in a sockaddr_un everywhere.
	maxSocketPath = 103
	pollInterval  = 10 * time.Millisecond
)

var (
	// ErrNotRunning says that the home has no stack.
	ErrNotRunning = errors.New("no stack is running")
	// ErrRunning says that the home has a stack already.
	ErrRunning = errors.New("a stack is already running")
)

// Server is the claim of this process on a home.
type Server struct {
	lock     *os.File
	listener *net.UnixListener
}

// Claim makes this process the home's stack, after waiting for one that is on
// its way down. It returns ErrRunning if another is starting or running.
func Claim(ctx context.Context, home string) (*Server, error) {
	if err := makeHome(home); err != nil {
		return nil, err
	}
	for {
		lock, err := lockfile.Try(filepath.Join(home, lockName))
		if err == nil {
			return listen(home, lock)
		} else if !errors.Is(err, lockfile.ErrHeld) {
			return nil, err
		}
		if conn, err := dial(ctx, home); err == nil {
			_ = conn.Close()
			return nil, ErrRunning
		}
		if !routine.Sleep(ctx, pollInterval) {
			return nil, fmt.Errorf("wait for the last stack to stop: %w", ctx.Err())
		}
	}
}

func makeHome(home string) error {
	if err := os.MkdirAll(home, 0o700); err != nil {
		return fmt.Errorf("%w; set AIRLOCK_HOME to a directory that you may write", err)
	}
	return nil
}

func listen(home string, lock *os.File) (*Server, error) {
	_ = os.Remove(filepath.Join(home, socketName))
	listener, err := atSocket(home, func(path string) (*net.UnixListener, error) {
		return net.ListenUnix("unix", &net.UnixAddr{Name: path})
	})
	if err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	listener.SetUnlinkOnClose(false) // its short name may mean something else by then
	return &Server{lock, listener}, nil
}

// Serve declares the stack ready, and answers with status until ctx ends. From
// then on the home counts as not running, though it stays claimed until Close.
func (s *Server) Serve(ctx context.Context, status func() any) {
	defer func() { _ = s.listener.Close() }()
	defer context.AfterFunc(ctx, func() { _ = s.listener.Close() })()
	for ctx.Err() == nil {
		conn, err := s.listener.Accept()
		if err != nil {
			routine.Sleep(ctx, pollInterval) // out of descriptors, perhaps
			continue
		}
		_ = json.NewEncoder(conn).Encode(status()) // fits in the socket's buffer, so it cannot block
		_ = conn.Close()
	}
}

// Close gives up the claim.
func (s *Server) Close() error {
	_ = s.listener.Close()
	return s.lock.Close()
}

// Query decodes the stack's status into v, waiting while the stack starts. It
// returns ErrNotRunning if there is none.
func Query(ctx context.Context, home string, v any) error {
	conn, err := dial(ctx, home)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	switch err := json.NewDecoder(conn).Decode(v); {
	case errors.Is(err, io.EOF), errors.Is(err, syscall.ECONNRESET):
		return ErrNotRunning
	case err != nil && ctx.Err() != nil:
		return fmt.Errorf("the stack did not answer: %w; see %s, or stop it with 'airlock down'", ctx.Err(), LogFile(home))
	default:
		return err
	}
}

func dial(ctx context.Context, home string) (net.Conn, error) {
	for {
		conn, err := atSocket(home, func(path string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", path)
		})
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED) {
			return nil, ErrNotRunning
		}
		if !errors.Is(err, syscall.EAGAIN) || !routine.Sleep(ctx, pollInterval) { // EAGAIN is a full backlog
			return conn, err
		}
	}
}

// atSocket calls use with a name for the socket that is short enough, however deep the home lies.
func atSocket[T any](home string, use func(path string) (T, error)) (none T, _ error) {
	if path := filepath.Join(home, socketName); len(path) <= maxSocketPath {
		return use(path)
	}
	dir, err := os.Open(home)
	if err != nil {
		return none, err
	}
	defer func() { _ = dir.Close() }()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), socketName))
}
