package wire

import (
	"io"
	"net/netip"
)

// The streams by which a job reaches allowed hosts without a proxy setting. The guest starts both.
const (
	// Reach carries a connection that a job made to a service's address, which follows the head.
	Reach Op = iota + 0x40
	// Lookup carries a DNS query, whose length stands in the head for the port. The answer is a count in
	// one byte, that many addresses for the guest to listen on, and the DNS reply.
	Lookup
)

// Resolver is where a job's DNS queries go.
var Resolver = netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), 53)

// MaxQuery bounds a DNS query and its reply.
const MaxQuery = 1232

// AppendAddress adds an address in the form that ReadAddress reads.
func AppendAddress(b []byte, at netip.AddrPort) []byte {
	ip := at.Addr().As16()
	return append(append(b, ip[:]...), byte(at.Port()>>8), byte(at.Port()))
}

// ReadAddress reads an address and its port.
func ReadAddress(r io.Reader) (netip.AddrPort, error) {
	var b [18]byte
	_, err := io.ReadFull(r, b[:])
	return netip.AddrPortFrom(netip.AddrFrom16([16]byte(b[:16])).Unmap(), uint16(b[16])<<8|uint16(b[17])), err
}
