// Package lockfile takes locks between processes. The kernel drops a
// lock when its holder dies, so none is ever stale. Lock files are never
// removed: that would let two processes lock two files of one name.
package lockfile

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/airlock/airlock/internal/routine"
)

// ErrHeld says that someone else has the lock.
var ErrHeld = errors.New("the lock is held")

// Try takes the lock or returns ErrHeld. Closing the file releases it.
func Try(path string) (*os.File, error) { return try(path, syscall.LOCK_EX) }

func try(path string, how int) (*os.File, error) {
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(f.Fd()), how|syscall.LOCK_NB); err != nil {
		_ = f.Close()
		if errors.Is(err, syscall.EWOULDBLOCK) {
			return nil, ErrHeld
		}
		return nil, fmt.Errorf("lock %s: %w", path, err)
	}
	return f, nil
}

// Wait takes the lock, waiting until ctx ends. It polls, because a blocked
// flock cannot be canceled.
func Wait(ctx context.Context, path string) (*os.File, error) {
	return wait(ctx, path, syscall.LOCK_EX)
}

// Share is Wait for a lock that others may share too. It keeps Try and Wait out.
func Share(ctx context.Context, path string) (*os.File, error) {
	return wait(ctx, path, syscall.LOCK_SH)
}

func wait(ctx context.Context, path string, how int) (*os.File, error) {
	for {
		if f, err := try(path, how); !errors.Is(err, ErrHeld) {
			return f, err
		}
		if !routine.Sleep(ctx, 20*time.Millisecond) {
			return nil, fmt.Errorf("wait for %s: %w: %w", path, ErrHeld, ctx.Err())
		}
	}
}

// FirstFree locks the first of the paths dir/0, dir/1 and so on that nobody has locked, by a file PATH.lock. It makes dir.
func FirstFree(dir string) (path string, lock *os.File, err error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", nil, err
	}
	for n := 0; ; n++ {
		path = filepath.Join(dir, strconv.Itoa(n))
		if lock, err = Try(path + ".lock"); !errors.Is(err, ErrHeld) {
			return path, lock, err
		}
	}
}
