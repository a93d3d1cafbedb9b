package sandbox

import (
	"net"
	"net/netip"
)

// Services lets a job reach hosts at their own names and addresses, with no proxy setting. The guest
// listens where it is told to, and is not trusted to: each method must check what it is given.
type Services interface {
	// Addresses lists those to listen on from the start.
	Addresses() []netip.AddrPort
	// Lookup answers a DNS query, and lists further addresses to listen on.
	Lookup(query []byte) (reply []byte, open []netip.AddrPort)
	// HostAt returns the host that an address stands for, and whether the guest was to listen there.
	HostAt(at netip.AddrPort) (host string, served bool)
	// ServeAt is Job.Proxy for a connection that the job made to an address.
	ServeAt(conn net.Conn, at netip.AddrPort)
}
