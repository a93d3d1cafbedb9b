package egress

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"syscall"

	"github.com/airlock/airlock/internal/policy"
)

// reserved are the ranges, besides those that netip knows, that lead to the
// host's own networks and not to the internet.
var reserved = []netip.Prefix{
	netip.MustParsePrefix("0.0.0.0/8"),
	netip.MustParsePrefix("100.64.0.0/10"),    // carrier NAT, overlay networks, a cloud's metadata
	netip.MustParsePrefix("168.63.129.16/32"), // Azure's platform services
	netip.MustParsePrefix("192.0.0.0/24"),
	netip.MustParsePrefix("198.18.0.0/15"),
	netip.MustParsePrefix("240.0.0.0/4"),
	netip.MustParsePrefix("2001::/32"), // Teredo and 6to4 wrap any IPv4 address
	netip.MustParsePrefix("2002::/16"),
}

var (
	publicIPv6 = netip.MustParsePrefix("2000::/3")
	nat64      = netip.MustParsePrefix("64:ff9b::/96")
)

// internal reports whether an address is anything but a public one.
func internal(address netip.Addr) bool {
	address = address.Unmap().WithZone("")
	if nat64.Contains(address) {
		address = netip.AddrFrom4([4]byte(address.AsSlice()[12:]))
	}
	return !address.IsGlobalUnicast() || address.IsPrivate() || address.Is6() && !publicIPv6.Contains(address) ||
		slices.ContainsFunc(reserved, func(prefix netip.Prefix) bool { return prefix.Contains(address) })
}

// internalHost reports whether a host is internal without looking it up.
func internalHost(host string) bool {
	address, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && internal(address)
}

// mayDial checks the address at which a permitted target is about to be dialled.
func (r rules) mayDial(t target, address netip.Addr) error {
	at := target{address.Unmap().String(), t.port}
	if !internal(address) || at == t || t.host == "localhost" && address.IsLoopback() {
		return nil
	}
	// Whoever controls the name picks the address, so the name must not get
	// past the paths or the approval that the address's own entry demands.
	allow, ask := r.entries(at)
	nameAllowed, _ := r.entries(t)
	if slices.ContainsFunc(allow, func(h policy.Host) bool { return len(h.Paths) == 0 }) || len(ask) > 0 && len(nameAllowed) == 0 {
		return nil
	}
	return blockedf("%s leads to the internal address %s, which the policy does not list", t.host, at)
}

func (p *Proxy) dial(ctx context.Context, t target) (net.Conn, error) {
	dialer := net.Dialer{
		Timeout:  dialPatience,
		Resolver: p.resolver,
		// Control runs for each address just before connect, after any look-up.
		Control: func(_, address string, _ syscall.RawConn) error {
			at, err := netip.ParseAddrPort(address)
			if err != nil {
				return blockedf("cannot check the address %q", address)
			}
			return p.rules.mayDial(t, at.Addr())
		},
	}
	conn, err := dialer.DialContext(ctx, "tcp", t.String())
	// The job has no business knowing the host's name servers.
	if lookup := new(net.DNSError); errors.As(err, &lookup) {
		return nil, &net.DNSError{Name: t.host, Err: "no address found"}
	}
	return conn, err
}
