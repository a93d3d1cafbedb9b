package egress

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"
)

func (p *Proxy) newTransport() *http.Transport {
	// Each job has its own, so that no job's request rides on a connection that
	// was checked against another's policy. Its TLS roots are the host's.
	transport := &http.Transport{
		Proxy: func(r *http.Request) (*url.URL, error) { return upstreamOf(r.Context()), nil },
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			if upstreamOf(ctx) != nil { // the operator's proxy, whose address no policy has to list
				return (&net.Dialer{Timeout: dialPatience}).DialContext(ctx, "tcp", address)
			}
			t, err := parseTarget(address, 0)
			if err != nil {
				return nil, err
			}
			return p.dial(ctx, t)
		},
		DisableCompression: true, TLSHandshakeTimeout: 30 * time.Second, MaxResponseHeaderBytes: 4 * maxHeaderBytes,
		MaxIdleConns: 64, MaxIdleConnsPerHost: 16, IdleConnTimeout: 30 * time.Second,
	}
	context.AfterFunc(p.ctx, transport.CloseIdleConnections)
	return transport
}

func (p *Proxy) serveRequest(w http.ResponseWriter, r *http.Request, tunnel *origin) {
	o, err := originOf(r, tunnel)
	a := p.begin(kindRequest, o.scheme+"://"+cmp.Or(r.Host, o.host)+r.URL.RequestURI(), loggable(r.Method))
	var response *http.Response
	if err == nil {
		response, err = p.send(a, r, o)
	}
	if err != nil {
		a.end(err)
		p.refuse(w, o.String(), err)
		return
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode == http.StatusSwitchingProtocols {
		err = p.relayUpgrade(a, w, response)
	} else {
		err = relay(a, w, response)
	}
	a.end(err)
	if err != nil {
		// Only a broken connection tells the client that the body is not whole.
		panic(http.ErrAbortHandler)
	}
}

func originOf(r *http.Request, tunnel *origin) (origin, error) {
	if tunnel != nil {
		// One server answers for many hosts, and picks among them by this header.
		if named, err := parseTarget(r.Host, tunnel.port); r.Host != "" && (err != nil || named.port != tunnel.port || !sameHost(named.host, tunnel.host)) {
			return *tunnel, blockedf("the Host header names another host than %s, which the connection is for", tunnel.target)
		}
		return *tunnel, nil
	}
	port, ok := defaultPorts[r.URL.Scheme]
	if !ok {
		return origin{scheme: cmp.Or(r.URL.Scheme, "http")}, blockedf("a request to this proxy needs a whole http:// or https:// URL")
	}
	t, err := parseTarget(r.URL.Host, port)
	return origin{t, r.URL.Scheme}, err
}

// send judges a request, sends it, and returns a response that is free of the credential.
func (p *Proxy) send(a *attempt, r *http.Request, o origin) (*http.Response, error) {
	q, d, err := p.judge(r, o.target)
	if err != nil {
		return nil, err
	}
	out := outgoing(r, o, q.path)
	if r.ContentLength != 0 {
		out.Body = io.NopCloser(meter{r.Body, func(n int) error { return a.charge(n, 0, 0) }})
	}
	headSize := len(out.Method) + len(out.URL.RequestURI()) + len(out.Host) + headerSize(out.Header)
	var secrets scrubber
	if d.credential != nil && o.scheme != "https" && !o.loopback() {
		a.activity.Detail = "sent without the credential, which needs https"
	} else if d.credential != nil {
		if secrets, err = addCredential(out, d.credential, p.config.Home); err != nil {
			return nil, blockedf("the worker lacks the credential for %s: %v", o.target, err)
		}
	}
	if err := a.admit(d); err != nil {
		return nil, err
	}
	if err := a.charge(headSize, 0, 0); err != nil {
		return nil, err
	}
	response, err := p.roundTrip(out, o)
	if err != nil {
		return nil, secrets.scrubError(err)
	}
	if response.StatusCode == http.StatusSwitchingProtocols && upgradeOf(r) == "" {
		err = errors.New("the server switched protocols unasked")
	} else if err = a.charge(0, headerSize(response.Header), 0); err == nil {
		err = secrets.scrubResponse(response)
	}
	if err != nil {
		_ = response.Body.Close()
		return nil, err
	}
	p.noteRepository(r, q, response)
	return response, nil
}

// outgoing builds the request to send from the parts that were judged.
func outgoing(r *http.Request, o origin, path urlPath) *http.Request {
	header := r.Header.Clone()
	dropHopHeaders(header)
	for name := range header {
		switch foldHeader(name) {
		// With these a server acts on another host or path than the one that was judged.
		case "forwarded", "x-forwarded-host", "x-forwarded-server", "x-host", "x-original-host", "x-http-host-override",
			"x-original-url", "x-original-uri", "x-rewrite-url", "x-forwarded-uri", "x-forwarded-prefix",
			"expect", "http2-settings", "transfer-encoding", "content-length":
			delete(header, name)
		}
	}
	if _, ok := header["User-Agent"]; !ok {
		header.Set("User-Agent", "")
	}
	if protocol := upgradeOf(r); protocol != "" {
		header.Set("Connection", "Upgrade")
		header.Set("Upgrade", protocol)
	}
	out := &http.Request{
		Method: r.Method, Host: o.authority(), Header: header, ContentLength: r.ContentLength,
		URL: &url.URL{Scheme: o.scheme, Host: o.authority(), Path: r.URL.Path, RawPath: path.escaped, RawQuery: r.URL.RawQuery},
	}
	return out.WithContext(r.Context())
}

func dropHopHeaders(header http.Header) {
	for _, names := range header["Connection"] {
		for name := range strings.SplitSeq(names, ",") {
			header.Del(strings.TrimSpace(name))
		}
	}
	for _, name := range []string{"Connection", "Proxy-Connection", "Keep-Alive", "Proxy-Authenticate", "Proxy-Authorization", "Te", "Trailer", "Upgrade"} {
		delete(header, name)
	}
}

func headerSize(header http.Header) (size int) {
	for name, values := range header {
		for _, value := range values {
			size += len(name) + len(": ") + len(value) + len("\r\n")
		}
	}
	return size
}

// relay passes the response on as it arrives, since it may be a stream of events.
func relay(a *attempt, w http.ResponseWriter, response *http.Response) error {
	dropHopHeaders(response.Header)
	w.Header()["Content-Type"] = nil // Or the server would guess one.
	maps.Copy(w.Header(), response.Header)
	w.WriteHeader(response.StatusCode)
	client := flusher{w}
	if response.ContentLength < 0 {
		if _, err := client.Write(nil); err != nil {
			return err
		}
	}
	_, err := io.Copy(client, meter{response.Body, func(n int) error { return a.charge(0, n, 0) }})
	return err
}

func (p *Proxy) relayUpgrade(a *attempt, w http.ResponseWriter, response *http.Response) error {
	server, ok := response.Body.(io.ReadWriteCloser)
	if !ok {
		return errors.New("the server switched protocols without naming one")
	}
	client, err := p.hijack(w)
	if err != nil {
		return err
	}
	head := bytes.NewBufferString("HTTP/1.1 101 Switching Protocols\r\n")
	_ = response.Header.Write(head) // A buffer takes all.
	if _, err := fmt.Fprintf(client, "%s\r\n", head); err != nil {
		return err
	}
	return p.splice(a, client, server)
}

// meter withholds what it reads until it has been charged for.
type meter struct {
	source io.Reader
	charge func(bytes int) error
}

func (m meter) Read(b []byte) (int, error) {
	n, err := m.source.Read(b)
	if n > 0 {
		if refusal := m.charge(n); refusal != nil {
			return 0, refusal
		}
	}
	return n, err
}

type flusher struct{ w http.ResponseWriter }

func (f flusher) Write(b []byte) (int, error) {
	n, err := f.w.Write(b)
	if err != nil {
		return n, err
	}
	return n, http.NewResponseController(f.w).Flush()
}
