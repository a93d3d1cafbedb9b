//go:build linux

package differential_test

import (
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/airlock/airlock/internal/testkit/rig"
)

// startServices starts, on loopback, a database's port, a web server with TLS and the company's proxy. It returns
// the variables that name them, for the user and for the stack, and the entries of a policy that allows them.
func startServices(t *testing.T, dir string) (env []string, allowed string) {
	// It answers for every host itself, and so can play the proxy too.
	echo := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = fmt.Fprintln(w, r.Method, r.URL) })
	web, proxy := httptest.NewTLSServer(echo), httptest.NewServer(echo)
	t.Cleanup(web.Close)
	t.Cleanup(proxy.Close)
	rig.Write(t, dir+"/roots.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: web.Certificate().Raw})))
	plain := httptest.NewServer(echo)
	t.Cleanup(plain.Close)

	database, err := net.Listen("tcp", "127.0.0.1:0")
	rig.Check(t, err)
	t.Cleanup(func() { _ = database.Close() })
	go func() {
		for conn, err := database.Accept(); err == nil; conn, err = database.Accept() {
			_, _ = io.WriteString(conn, "ready\n")
			_ = conn.Close()
		}
	}()
	env = []string{
		fmt.Sprint("SERVICE_PORT=", database.Addr().(*net.TCPAddr).Port), "SERVICE_TLS=" + web.URL, "SERVICE_WEB=" + plain.URL,
		"SSL_CERT_FILE=" + dir + "/roots.pem", "NODE_EXTRA_CA_CERTS=" + dir + "/roots.pem", "http_proxy=" + proxy.URL, "no_proxy=localhost,127.0.0.1",
		"GODEBUG=netdns=go", // which asks no server for a name under .onion
	}
	return env, fmt.Sprintf("{host: '%s', tcp: true}, '%s', '%s', 'outside.onion:80'", database.Addr(), web.Listener.Addr(), plain.Listener.Addr())
}
