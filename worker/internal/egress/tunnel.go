package egress

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/airlock/airlock/internal/policy"
)

func (p *Proxy) serveConnect(w http.ResponseWriter, r *http.Request) {
	p.tunnel(r.Host, func(err error) { p.refuse(w, r.Host, err) }, func() (*peekConn, error) {
		client, err := p.hijack(w)
		if err == nil {
			_, err = io.WriteString(client, "HTTP/1.1 200 Connection established\r\n\r\n")
		}
		return client, err
	})
}

// tunnel serves a CONNECT or its SOCKS equivalent. It calls one of reject and accept.
func (p *Proxy) tunnel(address string, reject func(error), accept func() (*peekConn, error)) {
	a := p.begin(kindConnect, address)
	t, err := parseTarget(address, 0)
	if err == nil {
		err = p.rules.reachable(t)
	}
	if err != nil {
		a.end(err)
		reject(err)
		return
	}
	plain := request{target: t, methods: []string{methodTCP}}
	d := p.decide(plain)
	if len(d.asks) == 0 {
		p.carry(a, t, d, reject, accept)
		return
	}
	client, err := accept()
	if err == nil {
		err = p.inspect(client, t)
	}
	if errors.Is(err, errUntouched) && p.approved(plain) {
		p.carry(a, t, d, func(error) {}, func() (*peekConn, error) { return client, nil })
		return
	}
	if errors.Is(err, errNotHTTP) {
		err = p.ask(d.why, d.asks...)
	}
	// Otherwise the tunnel's requests are the attempts, and each is logged.
	if err != nil {
		a.end(err)
	}
}

// carry passes plain TCP. Nothing tells its reads from its writes, so it counts as a write.
func (p *Proxy) carry(a *attempt, t target, d decision, reject func(error), accept func() (*peekConn, error)) {
	var server net.Conn
	err := a.admit(d)
	if err == nil {
		server, err = p.connect(p.ctx, t)
	}
	if err != nil {
		a.end(err)
		reject(err)
		return
	}
	defer func() { _ = server.Close() }()
	client, err := accept()
	if err == nil {
		err = p.splice(a, client, server)
	}
	a.end(err)
}

// splice copies both ways until both have ended. An error in one ends the other.
func (p *Proxy) splice(a *attempt, client net.Conn, server io.ReadWriteCloser) error {
	ctx, fail := context.WithCancelCause(p.ctx)
	defer fail(nil)
	defer context.AfterFunc(ctx, func() {
		interrupt(client)
		_ = server.Close()
	})()
	pipe := func(to io.WriteCloser, from meter) {
		if _, err := io.Copy(to, from); err != nil {
			fail(err)
		} else {
			_ = closeWrite(to)
		}
	}
	var sending sync.WaitGroup
	sending.Go(func() { pipe(server, meter{client, func(n int) error { return a.charge(n, 0, 0) }}) })
	pipe(client, meter{server, func(n int) error { return a.charge(0, n, 0) }})
	sending.Wait()
	if err := context.Cause(ctx); p.ctx.Err() == nil && !errors.Is(err, net.ErrClosed) {
		return err
	}
	return nil
}

var (
	errNotHTTP = errors.New("not HTTP")
	// errUntouched is errNotHTTP before any handshake, when the connection can still be carried as it is.
	errUntouched = fmt.Errorf("%w, nor TLS", errNotHTTP)
	errUnused    = errors.New("the client sent nothing")
)

// inspect serves a tunnel as HTTP or HTTPS, without having dialled anything.
func (p *Proxy) inspect(client *peekConn, t target) error {
	scheme := "http"
	first, err := p.sniff(client, t)
	if err == nil && first[0] == tlsHandshake {
		scheme = "https"
		if client, err = p.terminate(client, t); err == nil {
			first, err = p.sniff(client, t)
		}
	}
	if err == nil && !requestLine.Match(first) {
		err = errNotHTTP
	}
	if errors.Is(err, errNotHTTP) && scheme == "http" {
		return errUntouched
	}
	if err != nil {
		return err
	}
	p.serveHTTP(client, &origin{t, scheme})
	return nil
}

const tlsHandshake = 0x16

// requestLine matches the start of a request. "GET key" is Redis, not HTTP.
var requestLine = regexp.MustCompile(`^[A-Za-z-]+ (/|\* HTTP/|https?://)`)

// sniff returns enough of the client's first bytes to tell TLS, HTTP and the rest apart.
func (p *Proxy) sniff(client *peekConn, t target) ([]byte, error) {
	// On the web's ports a silent client is one that connects ahead of need.
	if !t.web() {
		_ = client.SetReadDeadline(time.Now().Add(p.patience))
		defer func() { _ = client.SetReadDeadline(time.Time{}) }()
	}
	for n := 1; p.ctx.Err() == nil; {
		_, err := client.reader.Peek(n)
		first, _ := client.reader.Peek(client.reader.Buffered())
		if len(first) == 0 {
			break
		}
		if err != nil || len(first) >= 48 || requestLine.Match(first) || bytes.ContainsFunc(first, func(r rune) bool { return r < ' ' || r > '~' }) {
			return first, nil
		}
		n = len(first) + 1
	}
	if t.web() {
		return nil, errUnused
	}
	return nil, errNotHTTP
}

// terminate answers the client's TLS handshake in the target's name.
func (p *Proxy) terminate(client *peekConn, t target) (*peekConn, error) {
	if p.config.CA == nil {
		return nil, blockedf("the proxy has no certificate authority, so it cannot check HTTPS")
	}
	var refusal error
	secure := tls.Server(client, &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		if name, _ := policy.NormalHost(hello.ServerName); hello.ServerName != "" && !sameHost(name, t.host) {
			refusal = blockedf("TLS names the host %q, but the connection is for %s", hello.ServerName, t)
			return nil, refusal
		}
		if len(hello.SupportedProtos) > 0 && !slices.Contains(hello.SupportedProtos, "http/1.1") {
			refusal = errNotHTTP
			return nil, refusal
		}
		certificate, err := p.config.CA.certificate(t.host)
		if err != nil {
			return nil, err
		}
		return &tls.Config{Certificates: []tls.Certificate{*certificate}, NextProtos: []string{"http/1.1"}, SessionTicketsDisabled: true}, nil
	}})
	if err := secure.Handshake(); refusal != nil {
		return nil, refusal
	} else if err != nil {
		return nil, fmt.Errorf("TLS with the job (does its client trust $SSL_CERT_FILE?): %w", err)
	}
	return &peekConn{Conn: secure, reader: bufio.NewReader(secure), ctx: p.ctx}, nil
}
