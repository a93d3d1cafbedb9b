package egress

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"testing"

	"golang.org/x/net/dns/dnsmessage"

	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// lookUp returns the addresses at which a name is served, or none if it is not found.
func (j *job) lookUp(t testing.TB, name string) []netip.AddrPort {
	query := dnsmessage.Message{Questions: []dnsmessage.Question{{Name: dnsmessage.MustNewName(name + "."), Type: dnsmessage.TypeA, Class: dnsmessage.ClassINET}}}
	packet, open := j.Lookup(must(query.Pack()))
	var reply dnsmessage.Message
	if err := reply.Unpack(packet); err != nil || (len(reply.Answers) == 1) != (len(open) > 0) {
		t.Fatalf("%v, %v for %v", reply, err, open)
	}
	return open
}

// direct is a client with no proxy setting, whose connections all arrive at one address.
func (j *job) direct(t testing.TB, at netip.AddrPort) *http.Client {
	address := listen(t, func(conn net.Conn) { j.ServeAt(conn, at) })
	return &http.Client{Transport: &http.Transport{
		DialContext:     func(context.Context, string, string) (net.Conn, error) { return net.Dial("tcp", address) },
		TLSClientConfig: trustProxy(), DisableKeepAlives: true,
	}}
}

func status(response *http.Response, err error) string {
	if err != nil {
		return "no answer"
	}
	_ = response.Body.Close()
	return response.Status
}

func TestAHostsOwnAddressMeetsTheSameRules(t *testing.T) {
	m, other := newMock(t, serverCA, nil), newMock(t, nil, nil)
	j := newJob(t, m.listed("allow", ""), Config{})
	equal(t, "an unlisted name", len(j.lookUp(t, "secret.other.test")), 0)
	at := j.lookUp(t, "MOCK.test")[0]
	equal(t, "a read", status(j.direct(t, at).Get(m.url+"/a")), "200 OK")
	equal(t, "a write", status(j.direct(t, at).Post(m.url+"/a", "", nil)), "403 Forbidden")
	equal(t, "another name", status(j.direct(t, at).Get("https://other.test/")), "no answer")
	equal(t, "as localhost", status(j.direct(t, j.rules.firstAddress()).Get(strings.Replace(m.url, "mock.test", "localhost", 1)+"/b")), "200 OK")
	// Only a forged guest would listen here.
	equal(t, "an unlisted port", status(j.direct(t, netip.MustParseAddrPort(other.address)).Get(other.url)), "no answer")
	equal(t, "sent", append(m.seen.all(), other.seen.all()...), []string{"GET /a", "GET /b"})
	equal(t, "asked", j.asked(), []string{"POST /a"})
	contains(t, j.blocks(), "no DNS for a name that is not in the policy")
	if names := fmt.Sprint(j.lookups.all()); strings.Contains(names, "other") {
		t.Error("the worker looked up", names)
	}
}

func (r rules) firstAddress() (first netip.AddrPort) {
	for first = range r.listedAddresses() {
		break
	}
	return first
}

func TestPortsOfAName(t *testing.T) {
	r := rules{network: network(`{allow: ["*.a.test", {host: "db.test:5432", tcp: true}, 10.0.0.7], ask: ["db.test:81"]}`)}
	for host, want := range map[string]string{"x.a.test": "[22 80 443]", "a.test": "[]", "db.test": "[81 5432]", "10.0.0.7": "[80 443]", "localhost": "[]"} {
		equal(t, host, fmt.Sprint(r.ports(host)), want)
	}
}

func TestUpstreamProxyComesAfterTheChecks(t *testing.T) {
	var seen journal[string]
	upstream := listen(t, func(conn net.Conn) {
		defer func() { _ = conn.Close() }()
		r, err := http.ReadRequest(bufio.NewReader(conn))
		if err != nil {
			return
		}
		seen.add(r.Method + " " + r.RequestURI + " " + r.Header.Get("Proxy-Authorization"))
		_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\nfrom upstream")
	})
	j := newJob(t, `{allow: [outside.test, inside.test, {host: "outside.test:22", tcp: true}]}`, Config{
		Upstream: func(*url.URL) (*url.URL, error) { return url.Parse("http://u:p@" + upstream) },
	})
	equal(t, "a read", j.do("GET", "http://outside.test/a", ""), "200 from upstream")
	equal(t, "plain TCP", string(must(io.ReadAll(j.connect(t, "outside.test:22")))), "from upstream")
	contains(t, j.do("POST", "http://outside.test/a", "x"), "403")
	contains(t, j.do("GET", "http://unlisted.outside.test/", ""), "403")
	contains(t, j.do("GET", "http://inside.test/", ""), "leads to the internal address")
	equal(t, "upstream", seen.all(), []string{"GET http://outside.test/a Basic dTpw", "CONNECT outside.test:22 Basic dTpw"})
}

func TestARequestWaitsInPlace(t *testing.T) {
	m := newMock(t, nil, nil)
	var asked journal[string]
	j := newJob(t, m.listed("allow", ""), Config{Agent: "bot", Ask: func(_ context.Context, requests []*pb.NetworkRequest) bool {
		asked.add(requests[0].Method + " " + requests[0].Path)
		return requests[0].Path != "/no"
	}})
	for range 2 {
		equal(t, "approved", j.do("POST", m.url+"/yes", "!"), "200 hello!")
		contains(t, j.do("POST", m.url+"/no", "!"), "needs approval")
	}
	contains(t, j.do("GET", "http://pypi.org/", ""), "'airlock policy allow bot @pypi'")
	conn := j.connect(t, m.host)
	must(io.WriteString(conn, "\x00plain\r\n\r\n"))
	contains(t, must(bufio.NewReader(conn).ReadString('\n')), "400 Bad Request") // from the mock
	equal(t, "put to people", asked.all(), []string{"POST /yes", "POST /no", "TCP "})
	equal(t, "left for the job's end", j.asked(), []string{"POST /no"})
}
