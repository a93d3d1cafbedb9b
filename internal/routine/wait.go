package routine

import (
	"context"
	"fmt"
	"sync"
	"time"
)

// StartPatience bounds the start of a server or a sandbox. One that is broken exits, so this only ends a hang. It must
// outlast the slowest machine: what takes a tenth of a second takes minutes on a busy, emulated one.
const StartPatience = 5 * time.Minute

// Sleep waits for d, and reports whether ctx is still live.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// Poll calls look once the delay first has passed, and again after each pause that look returns. No goroutine runs between
// calls. stop waits for a call in progress, and may be called again.
func Poll(first time.Duration, look func() (pause time.Duration)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	timer := time.AfterFunc(first, func() {
		defer close(done)
		for Sleep(ctx, look()) {
		}
	})
	return sync.OnceFunc(func() {
		cancel()
		if !timer.Stop() {
			<-done
		}
	})
}

// Retry repeats a step while a cluster may be electing its leaders.
func Retry[T any](ctx context.Context, what string, step func(context.Context) (T, error)) (T, error) {
	deadline := time.Now().Add(30 * time.Second)
	for {
		try, cancel := context.WithTimeout(ctx, 3*time.Second)
		value, err := step(try)
		cancel()
		if err == nil {
			return value, nil
		}
		if time.Now().After(deadline) || !Sleep(ctx, 250*time.Millisecond) {
			return value, fmt.Errorf("%s: %w", what, err)
		}
	}
}

// Wake signals on a channel with a buffer of one, and never blocks. Signals that come before the reader does count as one.
func Wake(signal chan<- struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}
