package client

import (
	"context"
	"crypto/rand"
	"io"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/airlock/airlock/internal/protocol"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// Attach ties a request to this connection. Once that has ended, however it did, the job never
// starts, or is canceled if it runs. A job that waits for approval stays, as do the processes that a command left.
func (c *Client) Attach(request *pb.Request) (err error) {
	request.Caller, err = c.caller()
	return err
}

func (c *Client) announce() (token string, sub *nats.Subscription, err error) {
	token = rand.Text()
	sub, err = c.nc.Subscribe(protocol.Caller(c.user, token), func(*nats.Msg) {})
	return token, sub, err
}

// Share returns a second client on this connection, unless that is down. Its Close
// leaves the connection open, and ends only the requests that were attached through it.
func (c *Client) Share() (_ *Client, connected bool) {
	if !c.nc.IsConnected() {
		return nil, false
	}
	token, sub, err := c.announce()
	return &Client{nc: c.nc, user: c.user, caller: func() (string, error) { return token, nil }, close: func() { _ = sub.Unsubscribe() }}, err == nil
}

// EndSession cancels a session's queued, running and background jobs, and returns them. Held
// changes stay. agent may be "", unless a reviewer asks and several agents use that name.
func (c *Client) EndSession(ctx context.Context, agent, session string) ([]*pb.Result, error) {
	const wait = 30 * time.Second
	list := &pb.JobList{}
	err := c.ask(ctx, protocol.VerbEnd, wait, &pb.JobRequest{Agent: agent, Session: session, Wait: wait.String()}, list)
	return list.Jobs, err
}

// Conn is a TCP connection to a job. One goroutine may read while another writes.
// It ends with the context that it was dialed with, or when nobody has read it for a minute.
type Conn struct {
	ask  func(protocol.Verb, []byte) (*pb.Chunk, error)
	rest []byte
	over bool
}

// Dial connects to a port on which a job of the session listens. agent is as for EndSession.
func (c *Client) Dial(ctx context.Context, agent, session string, port int) (*Conn, error) {
	opened := &pb.Chunk{}
	if err := c.page(ctx, protocol.VerbConnect, &pb.JobRequest{Agent: agent, Session: session, Port: int32(port)}, opened); err != nil {
		return nil, err
	}
	return &Conn{ask: func(verb protocol.Verb, data []byte) (*pb.Chunk, error) {
		answer := &pb.Chunk{}
		return answer, c.page(ctx, verb, &pb.JobRequest{Connection: opened.Data, Data: data}, answer)
	}}, nil
}

func (c *Conn) Read(p []byte) (int, error) {
	for len(c.rest) == 0 {
		if c.over {
			return 0, io.EOF
		}
		chunk, err := c.ask(protocol.VerbReceive, nil)
		if err != nil {
			return 0, err
		}
		c.rest, c.over = chunk.DataBase64, !chunk.More
	}
	n := copy(p, c.rest)
	c.rest = c.rest[n:]
	return n, nil
}

func (c *Conn) Write(p []byte) (n int, err error) {
	for n < len(p) {
		piece := p[n:min(n+protocol.ChunkSize, len(p))]
		taken, err := c.ask(protocol.VerbSend, piece)
		if err != nil {
			return n, err
		}
		n += min(max(int(taken.Next), 0), len(piece))
		if !taken.More {
			return n, io.ErrClosedPipe
		}
	}
	return n, nil
}

// CloseWrite tells the job that no more will be written.
func (c *Conn) CloseWrite() error {
	_, err := c.ask(protocol.VerbSend, nil)
	return err
}

// ListedVariables returns sandbox.env of the user's own policy: the names and globs of the variables to put in Request.CallerEnv.
func (c *Client) ListedVariables(ctx context.Context) ([]string, error) {
	reply := &pb.VariableList{}
	err := c.ask(ctx, protocol.VerbEnv, 0, &pb.JobRequest{}, reply)
	return reply.Names, err
}
