package config

import (
	"crypto/tls"
	"crypto/x509"
	"net"
	"os"
	"testing"

	"github.com/airlock/airlock/internal/certs"
)

// withCertificate returns the settings of a stack that listens everywhere with a self-signed certificate.
func withCertificate(t *testing.T, names ...string) *Config {
	c := Default(t.TempDir())
	c.Listen = Listen{Host: "0.0.0.0", CertFile: c.Home + "/both.pem", KeyFile: c.Home + "/both.pem"}
	issued, err := c.issueCertificate()
	if err != nil {
		t.Fatal(err)
	}
	made, err := certs.Issue(&x509.Certificate{DNSNames: names, NotAfter: issued.Leaf.NotAfter}, nil)
	if err == nil {
		err = os.WriteFile(c.Listen.CertFile, append(certs.KeyPEM(made), certs.PEM(made)...), 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestUsersAreToldTheCertificatesName(t *testing.T) {
	c := withCertificate(t, "localhost", "*.team.test", "team.test")
	if got := c.PublicHost(); got != "team.test" {
		t.Errorf("they are told %s", got)
	}
	if c.Listen.Host = "one.team.test"; c.PublicHost() != c.Listen.Host {
		t.Errorf("they are told %s", c.PublicHost())
	}
}

func TestOwnClientsReachAServerWithTheUsersCertificate(t *testing.T) {
	c := withCertificate(t, "team.test")
	secure, err := c.ListenTLS()
	if err != nil {
		t.Fatal(err)
	}
	caFile, err := c.TrustLocally(secure)
	if err != nil {
		t.Fatal(err)
	}
	listener, err := tls.Listen("tcp", "127.0.0.1:0", secure)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = listener.Close() }()
	trusted, _ := os.ReadFile(caFile)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(trusted)
	for _, name := range []string{"", "team.test"} {
		go func() {
			if conn, err := listener.Accept(); err == nil {
				_, _ = conn.Read(make([]byte, 1))
				_ = conn.Close()
			}
		}()
		conn, err := tls.DialWithDialer(&net.Dialer{}, "tcp", listener.Addr().String(), &tls.Config{RootCAs: roots, ServerName: name})
		if err != nil {
			t.Fatalf("by the name %q: %v", name, err)
		}
		_ = conn.Close()
	}
}
