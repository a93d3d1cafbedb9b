//go:build linux

package worker

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/work"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

const (
	// forwardWait is how long a verb waits for the job, and forwardIdle how long a connection waits for the next verb.
	forwardWait, forwardIdle = 10 * time.Second, time.Minute
	maxForwarded             = 512 // connections of one user
)

// forwarded is a user's connection to a port of a session.
type forwarded struct {
	net.Conn
	user string
	idle *time.Timer
	// sent and received say that the direction has ended.
	sent, received atomic.Bool
}

// forward serves the verbs on connections and on running jobs, and the worker's part of end. The monitor has checked who may use them.
func (w *worker) forward(ctx context.Context, f *work.Forward) (*pb.Chunk, error) {
	switch protocol.Verb(f.Verb) {
	case protocol.VerbConnect:
		return w.connect(f)
	case protocol.VerbInput, protocol.VerbResize, protocol.VerbSignal:
		return w.control(ctx, f)
	case protocol.VerbEnd:
		w.lastCheckpoint(f)
		return &pb.Chunk{}, nil
	}
	found, _ := w.forwards.Load(f.Request.GetConnection())
	c, _ := found.(*forwarded)
	if c == nil || c.user != f.User {
		return nil, protocol.Refusal(pb.CodeNotFound, "there is no connection %.80q", f.Request.GetConnection())
	}
	c.idle.Reset(forwardIdle)
	answer := c.receive
	if protocol.Verb(f.Verb) == protocol.VerbSend {
		answer = func() *pb.Chunk { return c.send(f.Request.Data) }
	}
	chunk := answer()
	if c.sent.Load() && c.received.Load() {
		c.idle.Reset(0)
	}
	return chunk, nil
}

// send answers with how much the job has taken. No data ends the direction.
func (c *forwarded) send(data []byte) *pb.Chunk {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok && len(data) == 0 {
		_ = half.CloseWrite() // the other direction shows a failure
		c.sent.Store(true)
		return &pb.Chunk{}
	}
	_ = c.SetWriteDeadline(time.Now().Add(forwardWait))
	n, err := c.Write(data)
	return &pb.Chunk{Next: int64(n), More: stillOpen(err)}
}

func (c *forwarded) receive() *pb.Chunk {
	_ = c.SetReadDeadline(time.Now().Add(forwardWait))
	data := make([]byte, protocol.ChunkSize)
	n, err := c.Read(data)
	c.received.Store(!stillOpen(err))
	return &pb.Chunk{DataBase64: data[:n], More: stillOpen(err)}
}

func stillOpen(err error) bool {
	return err == nil || os.IsTimeout(err) || errors.Is(err, os.ErrDeadlineExceeded)
}

func (w *worker) connect(f *work.Forward) (*pb.Chunk, error) {
	open, port := 0, int(f.Request.GetPort())
	w.forwards.Range(func(_, c any) bool {
		if c.(*forwarded).user == f.User {
			open++
		}
		return true
	})
	if open >= maxForwarded {
		return nil, protocol.Refusal(pb.CodeRateLimited, "%s has %d connections to sessions, which is the limit", f.User, maxForwarded)
	}
	var others []int
	for _, l := range w.sessionRuns(&run{agent: f.Agent, session: f.Request.GetSession()}) {
		conn, err := l.sandbox.Dial(port)
		if err != nil {
			others = append(others, l.sandbox.Ports()...)
			continue
		}
		l.observeForward(f.User, fmt.Sprint("localhost:", port))
		id, c := w.id+"."+rand.Text(), &forwarded{Conn: conn, user: f.User}
		c.idle = time.AfterFunc(forwardIdle, func() {
			w.forwards.Delete(id)
			_ = conn.Close()
		})
		w.forwards.Store(id, c)
		return &pb.Chunk{Data: id}, nil
	}
	hint := ""
	slices.Sort(others)
	if len(others) > 0 {
		hint = fmt.Sprintf("; its open ports are %v", others)
	}
	return nil, protocol.Refusal(pb.CodeNotFound, "nothing listens on port %d in the session %.80q%s", port, f.Request.GetSession(), hint)
}
