package e2e_test

import (
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"path/filepath"
	"strings"
	"testing"

	"github.com/airlock/airlock/internal/testkit/rig"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// newGreeter is a plain TCP server on loopback that speaks first, as many databases do.
func newGreeter(t testing.TB) (address, port string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	rig.Check(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			_, _ = io.WriteString(conn, "greetings\n")
			_ = conn.Close()
		}
	}()
	_, port, _ = net.SplitHostPort(listener.Addr().String())
	return listener.Addr().String(), port
}

func TestAnAllowedPortNeedsNoProxySetting(t *testing.T) {
	rig.Lanes(t, nil, func(t *testing.T, _ *rig.Rig, a *rig.Agent) {
		address, port := newGreeter(t)
		_, closed := newGreeter(t)
		// What is under ask is never dialled, so the last two need not exist.
		a.SetPolicy(t, rig.Policy{
			"sandbox.network.allow": []any{map[string]any{"host": address, "tcp": true}},
			"sandbox.network.ask":   []string{"*.corp.invalid:5432", "192.0.2.7:5432"},
		})
		r := a.Sh(t, "cat </dev/tcp/127.0.0.1/"+port+" </dev/tcp/localhost/"+port)
		wantOutput(t, r, "greetings\n")
		if len(r.Findings) > 0 || r.Usage.EgressBytes == 0 {
			t.Errorf("%v", r)
		}
		if r := a.Sh(t, "cat </dev/tcp/127.0.0.1/"+closed); r.GetExitCode() == 0 || r.Stdout != "" {
			t.Errorf("an unlisted port: %v", r)
		}
		r = a.Sh(t, `for host in db.corp.invalid 192.0.2.7; do exec 3<>/dev/tcp/$host/5432; printf '\0' >&3; cat <&3; done`)
		if asks := r.Approval.GetRequests(); len(asks) != 2 || asks[0].Host != "db.corp.invalid" || asks[1].Host != "192.0.2.7" || len(r.Findings) != 1 {
			t.Errorf("by name and by address: %v", r)
		}
		stoppedBy(t, a.Sh(t, "getent hosts db.invalid"), "blocked_network", pb.LayerNetwork, "db.invalid")
	})
}

// TestJavaAndNodeNeedNoProxySetting needs a worker that trusts the mock.
func TestJavaAndNodeNeedNoProxySetting(t *testing.T) {
	mock, roots := newAPIMock(t, true), filepath.Join(t.TempDir(), "roots.pem")
	rig.Write(t, roots, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: mock.Certificate().Raw})))
	a := rig.Start(t, "SSL_CERT_FILE="+roots).Agent(t, "", rig.Policy{
		"sandbox.network.allow": []string{mock.host}, "sandbox.network.ask": []string{"api.invalid"},
	})
	rig.Write(t, a.Path("Get.java"), `class Get { public static void main(String[] urls) throws Exception {
		for (String url : urls) System.out.println(((java.net.HttpURLConnection) new java.net.URL(url).openConnection()).getResponseCode());
	} }`)
	rig.Write(t, a.Path("get.mjs"), `for (const url of process.argv.slice(2)) console.log((await fetch(url)).status)`)
	r := a.Sh(t, fmt.Sprintf("java Get.java %s/java https://api.invalid/java; node get.mjs %[1]s/node https://api.invalid/node", mock.URL))
	if r.Stdout != strings.Repeat("200\n403\n", 2) || r.Stderr != "" || len(r.Approval.GetRequests()) != 2 {
		t.Errorf("%v", r)
	}
	mock.wantCalls(t, "GET /java", "GET /node")
}
