package handoff

// #include "frames.h"
import "C"

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/airlock/airlock/internal/routine"
)

// lastWords is how long running commands get to send their exit code once the stack has stopped.
const lastWords = 200 * time.Millisecond

// Serve takes offers until refuse is called; end then interrupts the commands that were taken. The caller must have claimed the home.
func Serve(home string, handle Handler) (refuse, end func(), err error) {
	own, err := identify("/proc/self")
	if err != nil {
		return nil, nil, err
	}
	path := filepath.Join(home, C.HANDOFF_SOCKET)
	if len(path) >= len(syscall.RawSockaddrUnix{}.Path) {
		return nil, nil, errors.New("the home's path is too long for a socket")
	}
	_ = os.Remove(path) // a killed stack's
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	if err != nil {
		return nil, nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	var calls sync.WaitGroup
	calls.Go(func() {
		for {
			conn, err := listener.AcceptUnix()
			if errors.Is(err, net.ErrClosed) {
				return
			} else if err != nil {
				routine.Sleep(ctx, 10*time.Millisecond) // out of descriptors, perhaps
				continue
			}
			calls.Go(func() { answer(ctx, conn, own, handle) })
		}
	})
	return func() { _ = listener.Close() }, func() {
		cancel()
		over, done := context.WithTimeout(context.Background(), lastWords)
		go func() { calls.Wait(); done() }()
		<-over.Done()
	}, nil
}

type call struct {
	*peer
	conn  *net.UnixConn
	taken atomic.Bool
	// kept gets a value once the process has its input in a file, and is closed when it hangs up.
	kept chan struct{}
}

func answer(ctx context.Context, conn *net.UnixConn, own identity, handle Handler) {
	defer func() { _ = conn.Close() }()
	p, err := peerOf(conn, own)
	if err != nil {
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	c := &call{peer: p, conn: conn, kept: make(chan struct{}, 1)}
	go func() {
		defer cancel()
		defer close(c.kept)
		if _, err := conn.Read(make([]byte, 1)); err == nil {
			c.kept <- struct{}{}
			_, _ = conn.Read(make([]byte, 1))
		}
	}()
	offered := Call{&p.process, p.args, c.input, c.take, stream{c, C.HANDOFF_STDOUT}, stream{c, C.HANDOFF_STDERR}}
	if code := handle(ctx, offered); c.taken.Load() {
		_ = c.send(C.HANDOFF_EXIT, code, nil) // or nobody waits for it
	}
}

func (c *call) send(kind uint32, value int, data []byte) error {
	frame := net.Buffers{binary.NativeEndian.AppendUint32(binary.NativeEndian.AppendUint32(nil, kind), uint32(value)), data}
	_, err := frame.WriteTo(c.conn)
	return err
}

func (c *call) input(patience time.Duration) (io.ReadCloser, error) {
	if err := c.send(C.HANDOFF_INPUT, int(patience.Seconds()), nil); err != nil {
		return nil, err
	}
	if _, kept := <-c.kept; !kept {
		return nil, io.ErrUnexpectedEOF
	}
	return os.Open(c.dir + "/fd/0")
}

func (c *call) take() error {
	err := c.send(C.HANDOFF_TAKE, 0, nil)
	c.taken.Store(err == nil)
	return err
}

type stream struct {
	call *call
	kind uint32
}

func (s stream) Write(p []byte) (int, error) {
	if !s.call.taken.Load() {
		return 0, io.ErrClosedPipe
	}
	if err := s.call.send(s.kind, len(p), p); err != nil {
		return 0, err
	}
	return len(p), nil
}
