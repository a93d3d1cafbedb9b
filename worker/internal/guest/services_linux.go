package guest

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/hashicorp/yamux"
	"golang.org/x/sys/unix"

	"github.com/airlock/airlock/worker/internal/wire"
)

// services listens, for one job, at the addresses of the hosts that its policy lists, and passes what
// arrives to the host. The host decides everything: a listener here permits nothing.
type services struct {
	session *yamux.Session

	mu        sync.Mutex
	listeners map[netip.AddrPort]bool
	open      map[io.Closer]bool // nil once the job has ended
}

// startServices leaves out an address that cannot be had, which the job can still reach through the proxy.
func startServices(session *yamux.Session, job *wire.Run) *services {
	s := &services{session: session, listeners: map[netip.AddrPort]bool{}, open: map[io.Closer]bool{}}
	for _, at := range job.Services {
		if at == wire.Resolver {
			s.resolve()
		} else {
			s.listen(at)
		}
	}
	return s
}

func (s *services) end() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for c := range s.open {
		_ = c.Close()
	}
	s.open = nil
}

// track has c closed when the job ends, or now if it has ended.
func (s *services) track(c io.Closer) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open == nil {
		_ = c.Close()
		return false
	}
	s.open[c] = true
	return true
}

func (s *services) forget(c io.Closer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.open, c)
}

// holds reports whether a listener on the port is one of these, and not the job's own.
func (s *services) holds(port uint16) bool {
	if s == nil {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for at := range s.listeners {
		if at.Port() == port {
			return true
		}
	}
	return false
}

func (s *services) listen(at netip.AddrPort) {
	if !at.Addr().IsLoopback() {
		_ = addToLoopback(at.Addr()) // an earlier job may have added it
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open == nil || s.listeners[at] {
		return
	}
	l, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(at))
	if err != nil {
		return
	}
	s.listeners[at], s.open[l] = true, true
	go func() {
		for {
			conn, err := l.Accept()
			if errors.Is(err, net.ErrClosed) {
				return
			} else if err != nil {
				time.Sleep(10 * time.Millisecond) // out of descriptors, until a connection ends
			} else if s.track(conn) {
				go s.carry(conn, at)
			}
		}
	}()
}

func (s *services) carry(conn net.Conn, at netip.AddrPort) {
	defer s.forget(conn)
	stream, err := s.start(wire.Reach, 0, wire.AppendAddress(nil, at))
	if err != nil {
		_ = conn.Close()
		return
	}
	wire.Splice(conn, stream)
}

func (s *services) start(op wire.Op, number uint16, body []byte) (net.Conn, error) {
	if s.session.NumStreams() >= maxStreams {
		return nil, unix.EMFILE
	}
	stream, err := s.session.Open()
	if err != nil {
		return nil, err
	}
	var head bytes.Buffer
	_ = wire.WriteHead(&head, op, number) // a buffer takes all
	if _, err := stream.Write(append(head.Bytes(), body...)); err != nil {
		_ = stream.Close()
		return nil, err
	}
	return stream, nil
}

// resolve answers DNS queries, one at a time. The host answers at once, since it looks nothing up.
func (s *services) resolve() {
	conn, err := net.ListenUDP("udp4", net.UDPAddrFromAddrPort(wire.Resolver))
	if err != nil || !s.track(conn) {
		return
	}
	go func() {
		for query := make([]byte, wire.MaxQuery); ; {
			n, from, err := conn.ReadFromUDPAddrPort(query)
			if errors.Is(err, net.ErrClosed) {
				return
			}
			if reply := s.lookUp(query[:n]); len(reply) > 0 {
				_, _ = conn.WriteToUDPAddrPort(reply, from)
			}
		}
	}()
}

// lookUp returns the reply once the addresses in it can be connected to.
func (s *services) lookUp(query []byte) []byte {
	stream, err := s.start(wire.Lookup, uint16(len(query)), query)
	if err != nil {
		return nil
	}
	defer func() { _ = stream.Close() }()
	var count [1]byte
	if _, err := io.ReadFull(stream, count[:]); err != nil {
		return nil
	}
	for range count[0] {
		if at, err := wire.ReadAddress(stream); err == nil {
			s.listen(at)
		}
	}
	reply, _ := io.ReadAll(stream)
	return reply
}

// addToLoopback makes an address one of the sandbox's own, as `ip address add ADDRESS dev lo` does.
func addToLoopback(address netip.Addr) error {
	lo, err := net.InterfaceByName("lo")
	if err != nil {
		return err
	}
	family, ip := unix.AF_INET6, address.AsSlice()
	if address.Is4() {
		family = unix.AF_INET
	}
	attribute := unix.SizeofRtAttr + len(ip)
	var message bytes.Buffer
	for _, part := range []any{
		unix.NlMsghdr{
			Len:  uint32(unix.SizeofNlMsghdr + unix.SizeofIfAddrmsg + attribute),
			Type: unix.RTM_NEWADDR, Flags: unix.NLM_F_REQUEST | unix.NLM_F_CREATE | unix.NLM_F_EXCL,
		},
		unix.IfAddrmsg{Family: uint8(family), Prefixlen: uint8(address.BitLen()), Flags: unix.IFA_F_NODAD, Index: uint32(lo.Index)},
		unix.RtAttr{Len: uint16(attribute), Type: unix.IFA_LOCAL},
		ip,
	} {
		_ = binary.Write(&message, binary.NativeEndian, part) // a buffer takes all
	}
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	defer closeFD(&fd)
	// The kernel has acted on the message when the call returns.
	return unix.Sendto(fd, message.Bytes(), 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK})
}
