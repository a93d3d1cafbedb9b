package egress

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"

	"go.uber.org/goleak"
	"golang.org/x/net/dns/dnsmessage"

	"github.com/airlock/airlock/internal/policy"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// serverCA signs the mocks. The host trusts it through SSL_CERT_FILE, and no other.
var serverCA, proxyCA = NewCA(), NewCA()

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "egress-roots")
	if err != nil {
		log.Fatal(err)
	}
	root, err := serverCA.root()
	if err != nil {
		log.Fatal(err)
	}
	file := filepath.Join(dir, "roots.pem")
	if err := errors.Join(os.WriteFile(file, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Leaf.Raw}), 0o600),
		os.Setenv("SSL_CERT_FILE", file), os.Setenv("SSL_CERT_DIR", dir)); err != nil {
		log.Fatal(err)
	}
	m.Run()
	if err := errors.Join(os.RemoveAll(dir), goleak.Find()); err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s:\n got %+v\nwant %+v", what, got, want)
	}
}

func contains(t testing.TB, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) {
		t.Errorf("got %q, want it to contain %q", got, want)
	}
}

// journal is a list that goroutines append to.
type journal[T any] struct {
	mu      sync.Mutex
	entries []T
}

func (j *journal[T]) add(entry T) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.entries = append(j.entries, entry)
}

func (j *journal[T]) all() []T {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.entries)
}

// mock is a server on loopback that keeps the requests that reach it.
type mock struct {
	// url and host name it as mock.test, and address by number.
	url, host, address string
	seen               journal[string]
}

// newMock serves HTTPS under a certificate from ca, or HTTP if ca is nil.
func newMock(t testing.TB, ca *CA, handler http.HandlerFunc) *mock {
	m := new(mock)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		m.seen.add(r.Method + " " + r.RequestURI)
		if handler == nil {
			_, _ = fmt.Fprintf(w, "hello%s", must(io.ReadAll(r.Body)))
		} else {
			handler(w, r)
		}
	}))
	server.Config.ErrorLog = discardLog
	m.address = server.Listener.Addr().String()
	m.host = strings.Replace(m.address, "127.0.0.1", "mock.test", 1)
	if m.url = "http://" + m.host; ca != nil {
		m.url = "https://" + m.host
		server.Listener = tls.NewListener(server.Listener, &tls.Config{GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			return ca.certificate(cmp.Or(hello.ServerName, "127.0.0.1"))
		}})
	}
	server.Start()
	t.Cleanup(server.Close)
	return m
}

// listed returns YAML that lists the mock, by name with the extra keys, under allow or ask.
func (m *mock) listed(list, extra string) string {
	return fmt.Sprintf("{%s: [%q, {host: %q, %s}]}", list, m.address, m.host, extra)
}

func network(yaml string) policy.Network {
	return must(policy.Parse("test.yaml", []byte("agent: a\nsandbox: {network: "+yaml+"}"))).Sandbox.Network
}

// job is a proxy that listens on loopback, as the guest does for it. Every name
// resolves to 127.0.0.1 or, under outside.test, to nothing, so nothing can leave this machine.
type job struct {
	*Proxy
	address  string
	activity journal[*pb.Activity]
	lookups  journal[string]
	// admitted has the announcements, and activity the attempts that have ended.
	admitted chan *pb.Activity
}

func newJob(t testing.TB, yaml string, config Config) *job {
	j := &job{admitted: make(chan *pb.Activity, 16)}
	config.Network, config.CA = network(yaml), proxyCA
	config.Activity = func(a *pb.Activity) {
		if a.GetKind() != KindAdmit {
			j.activity.add(a)
		} else if len(j.admitted) < cap(j.admitted) {
			j.admitted <- a
		}
	}
	j.Proxy = New(config)
	j.resolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		near, far := net.Pipe()
		go j.answerLookup(far)
		return near, nil
	}}
	j.address = listen(t, j.Serve)
	t.Cleanup(j.Close)
	return j
}

func listen(t testing.TB, serve func(net.Conn)) string {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go serve(conn)
		}
	}()
	return listener.Addr().String()
}

func (j *job) answerLookup(conn net.Conn) {
	defer func() { _ = conn.Close() }()
	var message dnsmessage.Message
	packet := make([]byte, 1024)
	if n, err := conn.Read(packet); err != nil || message.Unpack(packet[2:n]) != nil {
		return
	}
	question := message.Questions[0]
	j.lookups.add(question.Name.String())
	message.Response, message.Authoritative = true, true
	if strings.Contains(question.Name.String(), "outside.test") {
		message.RCode = dnsmessage.RCodeNameError
	} else if question.Type == dnsmessage.TypeA {
		message.Answers = []dnsmessage.Resource{{
			Header: dnsmessage.ResourceHeader{Name: question.Name, Class: question.Class},
			Body:   &dnsmessage.AResource{A: [4]byte{127, 0, 0, 1}},
		}}
	}
	answer := must(message.Pack())
	_, _ = conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(answer))), answer...))
}

func trustProxy() *tls.Config {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(must(proxyCA.Bundle()))
	return &tls.Config{RootCAs: roots}
}

func (j *job) client() *http.Client {
	return &http.Client{Transport: &http.Transport{Proxy: http.ProxyURL(&url.URL{Scheme: "http", Host: j.address}), TLSClientConfig: trustProxy()}}
}

// do returns the status and body, or the client's error. Headers are "Name: value".
func (j *job) do(method, target, body string, headers ...string) string {
	r := must(http.NewRequest(method, target, strings.NewReader(body)))
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		r.Header.Set(name, value)
	}
	r.Host = cmp.Or(r.Header.Get("Host"), r.Host)
	response, err := j.client().Do(r)
	if err != nil {
		return err.Error()
	}
	defer func() { _ = response.Body.Close() }()
	data, err := io.ReadAll(response.Body)
	if err != nil {
		return err.Error()
	}
	return fmt.Sprintf("%d %s", response.StatusCode, data)
}

// connect opens a tunnel, which the proxy must accept.
func (j *job) connect(t testing.TB, address string) net.Conn {
	t.Helper()
	conn := must(net.Dial("tcp", j.address))
	t.Cleanup(func() { _ = conn.Close() })
	must(fmt.Fprintf(conn, "CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\n\r\n", address))
	answer := make([]byte, len("HTTP/1.1 200 Connection established\r\n\r\n"))
	must(io.ReadFull(conn, answer))
	contains(t, string(answer), " 200 ")
	return conn
}

// asked ends the job and returns its asks as "METHOD path".
func (j *job) asked() (asks []string) {
	j.Close()
	for _, ask := range j.Asks() {
		asks = append(asks, strings.TrimSpace(ask.GetMethod()+" "+ask.GetPath()))
	}
	return asks
}

// blocks ends the job and returns why each blocked attempt was, a line each.
func (j *job) blocks() (details string) {
	j.Close()
	for _, a := range j.activity.all() {
		if a.GetBlocked() {
			details += a.GetDetail() + "\n"
		}
	}
	return details
}
