package egress

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"syscall"
	"time"

	"golang.org/x/net/http/httpproxy"
	"golang.org/x/net/proxy"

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

const dialPatience = 30 * time.Second

// Upstream returns the operator's proxy for a URL, or nil to dial its host.
type Upstream func(*url.URL) (*url.URL, error)

// UpstreamFromEnvironment follows the worker's HTTPS_PROXY, HTTP_PROXY and NO_PROXY.
func UpstreamFromEnvironment() Upstream { return httpproxy.FromEnvironment().ProxyFunc() }

// upstreamFor returns the proxy through which a permitted origin is reached, or nil.
//
// That proxy dials the host, so the address is checked here first. A host inside the worker's own networks
// is dialled directly, with the usual check. A name that the worker cannot resolve is left to the proxy,
// since such networks often have no outside DNS.
func (p *Proxy) upstreamFor(ctx context.Context, o origin) (*url.URL, error) {
	if p.config.Upstream == nil || internalHost(o.host) {
		return nil, nil
	}
	through, err := p.config.Upstream(&url.URL{Scheme: o.scheme, Host: o.String()})
	if err != nil {
		// The error quotes the setting, which may hold a password.
		return nil, blockedf("the worker's HTTPS_PROXY or HTTP_PROXY is not a URL")
	}
	if through == nil {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	addresses, _ := p.resolver.LookupNetIP(ctx, "ip", o.host)
	if slices.ContainsFunc(addresses, internal) {
		return nil, nil
	}
	return through, nil
}

// upstreamKey holds what upstreamFor chose, in a request's context.
type upstreamKey struct{}

// roundTrip sends a permitted request.
func (p *Proxy) roundTrip(out *http.Request, o origin) (*http.Response, error) {
	through, err := p.upstreamFor(out.Context(), o)
	if err != nil {
		return nil, err
	}
	return p.transport().RoundTrip(out.WithContext(context.WithValue(out.Context(), upstreamKey{}, through)))
}

func upstreamOf(ctx context.Context) *url.URL {
	through, _ := ctx.Value(upstreamKey{}).(*url.URL)
	return through
}

// connect opens a plain connection to a permitted target.
func (p *Proxy) connect(ctx context.Context, t target) (net.Conn, error) {
	through, err := p.upstreamFor(ctx, origin{t, "https"})
	switch {
	case err != nil:
		return nil, err
	case through == nil:
		return p.dial(ctx, t)
	}
	ctx, cancel := context.WithTimeout(ctx, dialPatience)
	defer cancel()
	if _, web := defaultPorts[through.Scheme]; web {
		return connectThrough(ctx, through, t)
	}
	socks, err := proxy.FromURL(through, proxy.Direct)
	if dialer, ok := socks.(proxy.ContextDialer); ok {
		return dialer.DialContext(ctx, "tcp", t.String())
	}
	return nil, fmt.Errorf("use the upstream proxy: %w", err)
}

func connectThrough(ctx context.Context, through *url.URL, t target) (net.Conn, error) {
	var conn net.Conn
	var err error
	address := through.Host
	if through.Port() == "" {
		address = target{through.Hostname(), defaultPorts[through.Scheme]}.String()
	}
	if through.Scheme == "https" {
		conn, err = new(tls.Dialer).DialContext(ctx, "tcp", address)
	} else {
		conn, err = new(net.Dialer).DialContext(ctx, "tcp", address)
	}
	if err != nil {
		return nil, fmt.Errorf("reach the upstream proxy: %w", err)
	}
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: t.String()}, Host: t.String(), Header: http.Header{}}
	if user := through.User; user != nil {
		password, _ := user.Password()
		request.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)))
	}
	defer context.AfterFunc(ctx, func() { interrupt(conn) })()
	reader := bufio.NewReader(io.LimitReader(conn, maxHeaderBytes))
	var response *http.Response
	if err = request.Write(conn); err == nil {
		response, err = http.ReadResponse(reader, request)
	}
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("it answered with the status %d", response.StatusCode)
	}
	if err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("connect through the upstream proxy: %w", err)
	}
	// A server that speaks first may have done so already.
	ahead := io.LimitReader(reader, int64(reader.Buffered()))
	return &peekConn{Conn: conn, reader: bufio.NewReader(io.MultiReader(ahead, conn)), ctx: context.Background()}, nil
}
