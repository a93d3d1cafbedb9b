package egress

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"time"

	"golang.org/x/net/http/httpproxy"
	"golang.org/x/net/proxy"
)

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

// roundTrip sends a permitted request.
func (p *Proxy) roundTrip(out *http.Request, o origin) (*http.Response, error) {
	through, err := p.upstreamFor(out.Context(), o)
	switch {
	case err != nil:
		return nil, err
	case through == nil:
		return p.transport().RoundTrip(out)
	}
	return p.upstreamTransport().RoundTrip(out.WithContext(context.WithValue(out.Context(), upstreamKey{}, through)))
}

type upstreamKey struct{}

// newUpstreamTransport dials only the operator's proxy, whose address no policy has to list.
func (p *Proxy) newUpstreamTransport() *http.Transport {
	transport := p.newTransport()
	transport.DialContext = (&net.Dialer{Timeout: dialPatience}).DialContext
	transport.Proxy = func(r *http.Request) (*url.URL, error) {
		if through, ok := r.Context().Value(upstreamKey{}).(*url.URL); ok {
			return through, nil
		}
		return nil, blockedf("no upstream proxy was chosen")
	}
	return transport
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
