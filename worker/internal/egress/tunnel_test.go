package egress

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/yamux"
	"golang.org/x/net/proxy"
	"google.golang.org/protobuf/proto"

	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// greeter speaks first, and answers once the client has finished.
func greeter(t *testing.T) (address string, connections *journal[bool]) {
	connections = new(journal[bool])
	return listen(t, func(conn net.Conn) {
		connections.add(true)
		_, _ = io.WriteString(conn, "hi ")
		said, _ := io.ReadAll(conn)
		_, _ = conn.Write(said)
		_ = conn.Close()
	}), connections
}

func converse(conn net.Conn, say string) string {
	_, _ = io.WriteString(conn, say)
	_ = closeWrite(conn)
	heard, _ := io.ReadAll(conn)
	return string(heard)
}

func (j *job) socks(address string) (net.Conn, error) {
	conn := must(net.Dial("tcp", j.address))
	_, err := must(proxy.SOCKS5("tcp", j.address, nil, dialed{conn})).Dial("tcp", address)
	return conn, err
}

// dialed hands out a connection that the test keeps, so that it can half-close it.
type dialed struct{ conn net.Conn }

func (d dialed) Dial(string, string) (net.Conn, error) { return d.conn, nil }

func TestPlainTCP(t *testing.T) {
	address, connections := greeter(t)
	plain := fmt.Sprintf("{allow: [%q]}", address)
	var opened []*pb.NetworkRequest
	for _, say := range []string{"SSH-2.0-client\r\n", "GET key\r\n", "\x00\x00\x00\x08", ""} {
		j := newJob(t, plain, Config{})
		equal(t, "answer", converse(j.connect(t, address), say), "")
		equal(t, "asks after "+say, j.asked(), []string{"TCP"})
		contains(t, j.blocks(), "needs approval")
		opened = j.Asks()
	}
	silent := newJob(t, plain, Config{})
	silent.patience = time.Millisecond
	_, _ = io.ReadAll(silent.connect(t, address))
	equal(t, "asks of a client that waits for the server", silent.asked(), []string{"TCP"})
	equal(t, "connections before approval", len(connections.all()), 0)

	for yaml, opened := range map[string][]*pb.NetworkRequest{plain: opened, fmt.Sprintf("{allow: [{host: %q, tcp: true}]}", address): nil} {
		writes := 0
		j := newJob(t, yaml, Config{Opened: opened, BeforeWrite: func() error { writes++; return nil }})
		equal(t, "CONNECT", converse(j.connect(t, address), "there"), "hi there")
		equal(t, "SOCKS", converse(must(j.socks(address)), "there"), "hi there")
		equal(t, "blocks", j.blocks(), "")
		equal(t, "BeforeWrite calls, log entries", []int{writes, len(j.activity.all())}, []int{1, 2})
		a := j.activity.all()[0]
		equal(t, "log", []any{a.GetKind(), a.GetTarget(), a.GetBytesSent(), a.GetBytesReceived()}, []any{"connect", address, int64(5), int64(8)})
	}
}

func TestSOCKSIsInspected(t *testing.T) {
	m := newMock(t, nil, nil)
	j := newJob(t, m.listed("allow", ""), Config{})
	conn := must(j.socks(m.host))
	must(fmt.Fprintf(conn, "GET / HTTP/1.1\r\nHost: %s\r\n\r\nDELETE /a HTTP/1.1\r\nHost: %[1]s\r\nConnection: close\r\n\r\n", m.host))
	contains(t, string(must(io.ReadAll(conn))), "helloHTTP/1.1 403")
	_, err := j.socks("other.test:80")
	contains(t, fmt.Sprint(err), "not allowed")
	equal(t, "asks", j.asked(), []string{"DELETE /a"})
}

func TestTLSThatCannotBeInspected(t *testing.T) {
	m := newMock(t, serverCA, nil)
	for _, c := range []struct {
		name, protocol, say, want string
		asks                      []string
	}{
		{name: "other.test", protocol: "http/1.1", want: `TLS names the host "other.test"`},
		{name: "mock.test", protocol: "h2", want: "needs approval", asks: []string{"TCP"}},
		{name: "mock.test", protocol: "http/1.1", say: "*1\r\n$4\r\nPING\r\n", want: "needs approval", asks: []string{"TCP"}},
	} {
		j, config := newJob(t, m.listed("allow", ""), Config{}), trustProxy()
		config.ServerName, config.NextProtos = c.name, []string{c.protocol}
		equal(t, "answer", converse(tls.Client(j.connect(t, m.host), config), c.say+"\n"), "")
		contains(t, j.blocks(), c.want)
		equal(t, "asks", j.asked(), c.asks)
		equal(t, "look-ups", j.lookups.all(), nil)
	}
}

func TestMalformedInputIsLogged(t *testing.T) {
	for say, want := range map[string]string{
		"nonsense\r\n\r\n":                                                           "not a valid HTTP request",
		"GET / HTTP/1.1\r\nHost: a\r\n\r\n":                                          "whole http:// or https:// URL",
		"CONNECT a.test HTTP/1.1\r\n\r\n":                                            "with a port",
		"\x05\x01\x00\x05\x01\x00\x09":                                               "not a valid SOCKS5 request",
		"\x05\x01\x00\x05\x03\x00\x03\x01\xff\x00\x35":                               "no UDP",
		"GET http://a.test/ HTTP/1.1\r\nX: " + strings.Repeat("x", 2*maxHeaderBytes): "not a valid HTTP request",
	} {
		j := newJob(t, "{allow: [a.test]}", Config{})
		converse(must(net.Dial("tcp", j.address)), say)
		contains(t, j.blocks(), want)
	}
}

func TestConnectionsAreBounded(t *testing.T) {
	j := newJob(t, "{allow: [a.test]}", Config{})
	for range maxConnections {
		j.connect(t, "a.test:443")
	}
	_, _ = io.ReadAll(must(net.Dial("tcp", j.address)))
	equal(t, "blocks", j.blocks(), "the job has 256 connections open already\n")
}

// The guest's tunnels are yamux streams, whose Close ends only one direction.
func TestMultiplexedStreams(t *testing.T) {
	address, _ := greeter(t)
	m := newMock(t, serverCA, nil)
	j := newJob(t, fmt.Sprintf("{allow: [%q, {host: %q, tcp: true}]}", m.address, address), Config{})
	near, far := net.Pipe()
	config := yamux.DefaultConfig()
	config.LogOutput = io.Discard
	guest, host := must(yamux.Client(near, config)), must(yamux.Server(far, config))
	defer func() { _ = guest.Close() }()
	j.address = listen(t, func(conn net.Conn) {
		stream := must(guest.Open())
		go j.Serve(must(host.Accept()))
		go func() { _, _ = io.Copy(stream, conn); _ = stream.Close() }()
		_, _ = io.Copy(conn, stream)
		_ = conn.Close()
	})
	equal(t, "HTTPS", j.do("GET", "https://"+m.address, ""), "200 hello")
	equal(t, "TCP", converse(j.connect(t, address), "there"), "hi there")
	j.connect(t, address)
	j.Close()
	equal(t, "log entries", len(j.activity.all()), 3)
}

// Whatever a job says, Serve returns when it hangs up, and only the listed host is asked for.
func FuzzServe(f *testing.F) {
	f.Add("CONNECT a.test:81 HTTP/1.1\r\n\r\nPOST /a HTTP/1.1\r\nHost: a.test\r\nContent-Length: 1\r\n\r\nx")
	f.Add("GET http://a.test/%2e./r/info/refs?service=git-receive-pack HTTP/1.1\r\nHost: b\r\nUpgrade: x\r\n\r\n")
	f.Add("\x05\x01\x00\x05\x01\x00\x03\x06a.test\x01\xbb\x16\x03\x01\x00\x01\x00")
	askOnly := network("{ask: [a.test]}")
	f.Fuzz(func(t *testing.T, say string) {
		p := New(Config{Network: askOnly, CA: proxyCA,
			Charge: func(int64, float64) error { t.Error("something was about to leave"); return net.ErrClosed },
			Activity: func(a *pb.Activity) {
				if _, err := proto.Marshal(a); err != nil {
					t.Error(err)
				}
			},
		})
		near, far := net.Pipe()
		go func() { _, _ = io.Copy(io.Discard, near) }()
		go func() { _, _ = io.WriteString(near, say); _ = near.Close() }()
		p.Serve(far)
		p.Close()
		for _, ask := range p.Asks() {
			if _, err := proto.Marshal(ask); err != nil || ask.GetHost() != "a.test" {
				t.Errorf("ask %v: %v", ask, err)
			}
		}
	})
}
