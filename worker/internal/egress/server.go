package egress

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/airlock/airlock/internal/policy"
)

// origin is where a request is going, and how.
type origin struct {
	target
	scheme string
}

var defaultPorts = map[string]int{"http": 80, "https": 443}

// authority is the origin as a Host header has it.
func (o origin) authority() string {
	return strings.TrimSuffix(o.String(), fmt.Sprint(":", defaultPorts[o.scheme]))
}

var discardLog = log.New(io.Discard, "", 0)

// serveHTTP serves the requests on one connection, and returns when the last
// is logged. tunnel is where they must all go, or nil if each names its own.
func (p *Proxy) serveHTTP(conn net.Conn, tunnel *origin) {
	single := make(listener, 1)
	single <- conn
	served := sync.OnceFunc(func() { close(single) })
	// The server calls ConnState and the handler on the connection's one goroutine.
	var unread, hijacked bool
	server := &http.Server{
		MaxHeaderBytes: maxHeaderBytes, ErrorLog: discardLog, DisableGeneralOptionsHandler: true,
		BaseContext: func(net.Listener) context.Context { return p.ctx },
		ConnState: func(_ net.Conn, state http.ConnState) {
			switch state {
			case http.StateActive:
				unread = true
			case http.StateHijacked:
				hijacked = true
			case http.StateClosed:
				served()
			}
		},
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			unread = false
			defer func() {
				if hijacked {
					served()
				}
			}()
			if r.Method == http.MethodConnect && tunnel == nil {
				p.serveConnect(w, r)
			} else {
				p.serveRequest(w, r, tunnel)
			}
		}),
	}
	_ = server.Serve(single) // It ends with the listener's own error.
	if unread {
		where := "proxy"
		if tunnel != nil {
			where = tunnel.String()
		}
		p.begin(kindConnect, where).end(blockedf("not a valid HTTP request"))
	}
}

// refuse tells the job why its request got no answer from the server. It names the host, because the harm
// checks count a host as wanted if a job fails with it in its output.
func (p *Proxy) refuse(w http.ResponseWriter, address string, err error) {
	if refusal, ok := errors.AsType[*blocked](err); ok {
		w.Header().Set("X-Airlock-Blocked", loggable(refusal.why))
		http.Error(w, "Airlock blocked this request to "+address+": "+refusal.why+"."+p.remedy(address), http.StatusForbidden)
		return
	}
	http.Error(w, "Airlock could not complete this request: "+err.Error()+".", http.StatusBadGateway)
}

// remedy names the command that allows an unlisted host.
func (p *Proxy) remedy(address string) string {
	t, _ := parseTarget(address, 0) // without a host there is no entry
	entry, ok := policy.EntryFor(t.host, t.port)
	if !ok || p.config.Agent == "" || p.rules.reachable(t) == nil {
		return ""
	}
	return " The user can allow it with '" + policy.AllowCommand(p.config.Agent, entry) + "'."
}

// hijack takes the connection from the server, with what it has read ahead.
func (p *Proxy) hijack(w http.ResponseWriter) (*peekConn, error) {
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return nil, fmt.Errorf("take over the connection: %w", err)
	}
	ahead := io.LimitReader(buffered, int64(buffered.Reader.Buffered()))
	return &peekConn{Conn: conn, reader: bufio.NewReader(io.MultiReader(ahead, conn)), ctx: p.ctx}, nil
}

// listener yields the connections that it is sent, and fails once the channel is closed.
type listener chan net.Conn

func (l listener) Accept() (net.Conn, error) {
	if conn, ok := <-l; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (listener) Close() error   { return nil }
func (listener) Addr() net.Addr { return &net.TCPAddr{} }

// peekConn is a connection whose first bytes can be looked at and still be read.
type peekConn struct {
	net.Conn
	reader *bufio.Reader
	ctx    context.Context
}

// Read and Write fail once the proxy is closed, even if the HTTP server has
// since lifted the deadline by which Close woke them.
func (c *peekConn) Read(b []byte) (int, error) {
	if c.ctx.Err() != nil {
		return 0, net.ErrClosed
	}
	return c.reader.Read(b)
}

func (c *peekConn) Write(b []byte) (int, error) {
	if c.ctx.Err() != nil {
		return 0, net.ErrClosed
	}
	return c.Conn.Write(b)
}

func (c *peekConn) CloseWrite() error { return closeWrite(c.Conn) }

// closeWrite signals the end of what is written. A multiplexed stream's Close does just that.
func closeWrite(c io.Closer) error {
	if half, ok := c.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return c.Close()
}

// interrupt wakes whoever reads or writes the connection.
func interrupt(c net.Conn) { _ = c.SetDeadline(time.Unix(1, 0)) }
