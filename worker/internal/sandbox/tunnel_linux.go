package sandbox

import (
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/airlock/airlock/worker/internal/wire"
)

const (
	// maxStreams bounds the connections that one job has through the host at a time.
	maxStreams   = 512
	peerPatience = 5 * time.Second
)

// tunnel is the host's end of a sandbox's connections.
type tunnel struct {
	session *yamux.Session
	job     atomic.Pointer[jobLinks]
}

func newTunnel(session *yamux.Session) *tunnel {
	t := &tunnel{session: session}
	go wire.Accept(session, func(stream net.Conn) {
		// A closed stream counts until the guest closes it too, so only a forged guest gets this far.
		if session.NumStreams() > 8*maxStreams {
			_ = session.Close()
		}
		if job := t.job.Load(); job != nil && job.track(stream) {
			go job.serve(stream)
		} else {
			_ = stream.Close()
		}
	})
	return t
}

// jobLinks holds the connections of one job.
type jobLinks struct {
	session  *yamux.Session
	proxy    func(net.Conn)
	services Services
	peers    func() []Peer
	standIns []standIn

	mu     sync.Mutex
	conns  map[net.Conn]bool // nil once the job has ended
	routes map[uint16]*jobLinks
}

// startJob also adds the peers' present ports and processes to the request.
func (t *tunnel) startJob(job *Job, request *wire.Run) *jobLinks {
	l := &jobLinks{session: t.session, proxy: job.Proxy, peers: job.Peers, conns: map[net.Conn]bool{}, routes: map[uint16]*jobLinks{}}
	if l.services = job.Services; l.services != nil {
		request.Services = append(l.services.Addresses(), wire.Resolver)
	}
	if l.peers == nil {
		l.peers = func() []Peer { return nil }
	}
	if request.Ports, _ = l.reroute(); job.StandIns {
		request.StandIns = l.findStandIns()
	}
	t.job.Store(l)
	return l
}

func (l *jobLinks) end() {
	l.mu.Lock()
	conns := l.conns
	l.conns = nil
	l.mu.Unlock()
	for conn := range conns {
		// Closing a stream ends only its writing, and may wait for the guest.
		_ = conn.SetDeadline(time.Now())
		go func() { _ = conn.Close() }()
	}
}

func (l *jobLinks) track(conn net.Conn) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.conns == nil || len(l.conns) >= maxStreams {
		return false
	}
	l.conns[conn] = true
	return true
}

func (l *jobLinks) forget(conn net.Conn) {
	_ = conn.Close()
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.conns, conn)
}

func (l *jobLinks) serve(stream net.Conn) {
	defer l.forget(stream)
	switch op, number, err := wire.ReadHead(stream); {
	case err != nil:
	case op == wire.Follow:
		l.serveStandIn(int(number), stream)
	case op != wire.Connect:
		serveService(l.services, op, number, stream)
	case number == ProxyPort && l.proxy != nil:
		l.proxy(halfCloser{stream})
	default:
		l.servePeer(number, stream)
	}
}

func (l *jobLinks) servePeer(port uint16, stream net.Conn) {
	l.mu.Lock()
	peer := l.routes[port]
	l.mu.Unlock()
	if peer == nil {
		return
	}
	if conn, err := peer.Dial(int(port)); err == nil {
		wire.Splice(halfCloser{stream}, conn)
	}
}

// halfCloser makes a stream close as a TCP connection does.
type halfCloser struct{ net.Conn }

func (c halfCloser) CloseWrite() error { return c.Conn.Close() }

func (c halfCloser) Close() error {
	_ = c.SetReadDeadline(time.Now())
	return c.Conn.Close()
}

// ask opens a stream to the guest, which has so long to answer.
func (l *jobLinks) ask(op wire.Op, number uint16, within time.Duration) (net.Conn, error) {
	if !l.running() {
		return nil, net.ErrClosed
	}
	stream, err := wire.Open(l.session, op, number)
	if err == nil {
		_ = stream.SetDeadline(time.Now().Add(within))
	}
	return stream, err
}

func (l *jobLinks) running() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.conns != nil
}

// Ports lists the TCP ports on which the job listens now.
func (l *jobLinks) Ports() (ports []int) {
	stream, err := l.ask(wire.ListPorts, 0, peerPatience)
	if err != nil {
		return nil
	}
	defer func() { _ = stream.Close() }()
	list, _ := io.ReadAll(io.LimitReader(stream, 2*wire.MaxPorts))
	// If the job has ended meanwhile, the answer may be the next job's.
	for ; len(list) >= 2 && l.running(); list = list[2:] {
		ports = append(ports, int(binary.BigEndian.Uint16(list)))
	}
	return ports
}

// Dial connects to one of its Ports.
func (l *jobLinks) Dial(port int) (net.Conn, error) {
	if port < 1 || port > 65535 {
		return nil, fmt.Errorf("%d is not a TCP port", port)
	}
	stream, err := l.ask(wire.Connect, uint16(port), peerPatience)
	if err != nil {
		return nil, fmt.Errorf("reach the job's port %d: %w", port, err)
	}
	if _, err := io.ReadFull(stream, make([]byte, 1)); err != nil || !l.running() {
		_ = stream.Close()
		return nil, fmt.Errorf("the job does not listen on port %d", port)
	}
	_ = stream.SetDeadline(time.Time{})
	return halfCloser{stream}, nil
}
