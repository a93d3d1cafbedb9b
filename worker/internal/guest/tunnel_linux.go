package guest

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/yamux"
	"golang.org/x/sys/unix"

	"github.com/airlock/airlock/worker/internal/wire"
)

// maxStreams keeps a job from using up the guest's descriptors.
const maxStreams = 768

// tunnels joins the sandbox's loopback to the host, for the running job only.
type tunnels struct {
	session *yamux.Session
	// other answers the streams that are not about ports.
	other func(wire.Op, uint16, net.Conn)
	// job has the latest job's.
	job atomic.Pointer[links]
}

// links holds one job's listeners and connections. The host decides everything: a listener here permits nothing.
type links struct {
	session *yamux.Session

	mu        sync.Mutex
	listeners map[netip.AddrPort]listener
	open      map[io.Closer]bool // nil once the job has ended
}

// listener passes what arrives to the host: by wire.Connect for the proxy and the peers, by wire.Reach for a service.
type listener struct {
	net.Listener
	op wire.Op
}

func newTunnels(fd int, other func(wire.Op, uint16, net.Conn)) (*tunnels, error) {
	if err := unix.SetNonblock(fd, true); err != nil {
		return nil, fmt.Errorf("open the tunnel: %w", err)
	}
	session, err := yamux.Client(os.NewFile(uintptr(fd), "tunnel"), wire.TunnelConfig())
	if err != nil {
		return nil, fmt.Errorf("open the tunnel: %w", err)
	}
	t := &tunnels{session: session, other: other}
	t.job.Store(&links{})
	go wire.Accept(session, func(stream net.Conn) { go t.answer(stream) })
	return t, nil
}

func (t *tunnels) startJob(job *wire.Run) error {
	l := &links{session: t.session, listeners: map[netip.AddrPort]listener{}, open: map[io.Closer]bool{}}
	t.job.Store(l)
	for _, at := range job.Services {
		if at == wire.Resolver {
			l.resolve()
		} else {
			l.serve(at)
		}
	}
	if job.ProxyPort != 0 {
		if err := l.listen(loopback(job.ProxyPort), wire.Connect); err != nil {
			return fmt.Errorf("listen on the proxy's port: %w", err)
		}
	}
	for _, port := range job.Ports {
		_ = l.listen(loopback(port), wire.Connect) // two peers may name the same one
	}
	return nil
}

func loopback(port uint16) netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), port)
}

func (t *tunnels) endJob() {
	l := t.job.Load()
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, own := range l.listeners {
		_ = own.Close()
	}
	for c := range l.open {
		_ = c.Close()
	}
	l.listeners, l.open = nil, nil
}

// track has c closed when the job ends, or now if it has ended.
func (l *links) track(c io.Closer) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.open == nil {
		_ = c.Close()
		return false
	}
	l.open[c] = true
	return true
}

// splice closes both when it is done.
func (l *links) splice(conn, stream net.Conn) {
	l.track(conn) // after the job's end that closes it, which ends the copying
	wire.Splice(conn, stream)
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.open, conn)
}

func (l *links) listen(at netip.AddrPort, op wire.Op) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.open == nil {
		return net.ErrClosed
	} else if _, taken := l.listeners[at]; taken {
		return unix.EADDRINUSE
	}
	socket, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(at))
	if err != nil {
		return err
	}
	l.listeners[at] = listener{socket, op}
	port, address := at.Port(), []byte(nil)
	if op == wire.Reach {
		port, address = 0, wire.AppendAddress(nil, at)
	}
	go func() {
		for {
			conn, err := socket.Accept()
			if errors.Is(err, net.ErrClosed) {
				return
			} else if err != nil {
				time.Sleep(10 * time.Millisecond) // out of descriptors, until a connection ends
			} else if stream, err := l.start(op, port, address); err != nil {
				_ = conn.Close()
			} else {
				go l.splice(conn, stream)
			}
		}
	}()
	return nil
}

// start opens a stream to the host.
func (l *links) start(op wire.Op, number uint16, body []byte) (net.Conn, error) {
	if l.session.NumStreams() >= maxStreams {
		return nil, unix.EMFILE
	}
	return wire.Open(l.session, op, number, body...)
}

func (t *tunnels) answer(stream net.Conn) {
	defer func() { _ = stream.Close() }()
	op, port, err := wire.ReadHead(stream)
	if err != nil {
		return
	}
	switch l := t.job.Load(); op {
	case wire.ListPorts:
		_ = binary.Write(stream, binary.BigEndian, l.ports())
	case wire.Forward:
		if l.listen(loopback(port), wire.Connect) == nil {
			_, _ = stream.Write([]byte{1})
		}
	case wire.Unforward:
		l.unforward(loopback(port))
	case wire.Connect:
		if !slices.Contains(l.ports(), port) {
			return // or a peer could borrow this job's proxy
		}
		for _, ip := range []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback} {
			if conn, err := net.DialTCP("tcp", nil, &net.TCPAddr{IP: ip, Port: int(port)}); err == nil {
				_, _ = stream.Write([]byte{1})
				l.splice(conn, stream)
				return
			}
		}
	default:
		t.other(op, port, stream)
	}
}

func (l *links) unforward(at netip.AddrPort) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if own := l.listeners[at]; own.op == wire.Connect {
		_ = own.Close()
		delete(l.listeners, at)
	}
}

// ports lists the TCP ports on which the job itself listens.
func (l *links) ports() (ports []uint16) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.open == nil {
		return nil // any listener is the next job's
	}
	tunnelled := map[uint16]bool{}
	for at := range l.listeners {
		tunnelled[at.Port()] = true
	}
	for _, file := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		table, _ := os.ReadFile(file)
		for line := range strings.Lines(string(table)) {
			const listening = "0A"
			fields := strings.Fields(line)
			if len(fields) < 4 || fields[3] != listening {
				continue
			}
			_, hex, _ := strings.Cut(fields[1], ":")
			if port, err := strconv.ParseUint(hex, 16, 16); err == nil && !tunnelled[uint16(port)] {
				ports = append(ports, uint16(port))
			}
		}
	}
	slices.Sort(ports)
	ports = slices.Compact(ports)
	return ports[:min(len(ports), wire.MaxPorts)]
}
