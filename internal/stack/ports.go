package stack

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"syscall"
	"time"
)

// Ports come from below the range that Linux gives to outgoing connections, so
// that no client takes one while its server restarts.
const (
	firstPort = 20000
	lastPort  = 32767
)

// portAttempts bounds the retries after another program took a picked port
// before the server could bind it.
const portAttempts = 3

// pickPorts replaces each address that is empty or taken with a free one on loopback.
func pickPorts(addrs ...*string) error {
	// A child forked meanwhile would keep a trial listener open until its exec.
	// Go forks one outside the lock, to test for pidfds on its first use of a process.
	if self, err := os.FindProcess(os.Getpid()); err == nil {
		_ = self.Release()
	}
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	for _, addr := range addrs {
		l, err := listen(*addr)
		if err != nil {
			return err
		}
		defer func() { _ = l.Close() }() // held until the end, so that the ports differ
		*addr = l.Addr().String()
	}
	return nil
}

func listen(addr string) (l net.Listener, err error) {
	for range 100 {
		if addr != "" {
			if l, err = net.Listen("tcp4", addr); err == nil {
				return l, nil
			}
		}
		addr = fmt.Sprintf("127.0.0.1:%d", firstPort+rand.IntN(lastPort-firstPort+1))
	}
	return nil, fmt.Errorf("find a free port on loopback: %w", err)
}

// onFreePorts picks addrs and calls start, again if it failed quickly: one of them may have been taken, however briefly.
func onFreePorts(start func() error, addrs ...*string) error {
	for attempt := 1; ; attempt++ {
		if err := pickPorts(addrs...); err != nil {
			return err
		}
		began := time.Now()
		if err := start(); err == nil || attempt == portAttempts || errors.Is(err, context.Canceled) || time.Since(began) > time.Minute {
			return err
		}
	}
}
