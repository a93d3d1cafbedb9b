package guest

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/airlock/airlock/worker/internal/wire"
)

// serve listens at the address of a host that the job's policy lists. It leaves out
// an address that cannot be had, which the job can still reach through the proxy.
func (l *links) serve(at netip.AddrPort) {
	if !at.Addr().IsLoopback() {
		_ = addToLoopback(at.Addr()) // an earlier job may have added it
	}
	_ = l.listen(at, wire.Reach)
}

// resolve answers DNS queries, one at a time. The host answers at once, since it looks nothing up.
func (l *links) resolve() {
	conn, err := net.ListenUDP("udp4", net.UDPAddrFromAddrPort(wire.Resolver))
	if err != nil || !l.track(conn) {
		return
	}
	go func() {
		for query := make([]byte, wire.MaxQuery); ; {
			n, from, err := conn.ReadFromUDPAddrPort(query)
			if errors.Is(err, net.ErrClosed) {
				return
			}
			if reply := l.lookUp(query[:n]); len(reply) > 0 {
				_, _ = conn.WriteToUDPAddrPort(reply, from)
			}
		}
	}()
}

// lookUp returns the reply once the addresses in it can be connected to.
func (l *links) lookUp(query []byte) []byte {
	stream, err := l.start(wire.Lookup, uint16(len(query)), query)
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
			l.serve(at)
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
