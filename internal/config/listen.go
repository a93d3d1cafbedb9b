package config

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/airlock/airlock/internal/atomicfile"
)

// Listen opens a home's own stack to other machines, always with TLS.
type Listen struct {
	Host  string `key:"host"`  // an address of this machine, 0.0.0.0 for all, or a name for it; empty is loopback without TLS
	Port  int    `key:"port"`  // of NATS; zero keeps the stack's usual one
	Names string `key:"names"` // comma-separated: other names and addresses by which it is reached
	// Without these, the home's own authority signs a certificate at each start.
	CertFile string `key:"cert_file" is:"path"`
	KeyFile  string `key:"key_file" is:"path"`
}

// ListenHost returns the address to listen on. A name may stand for any of the machine's.
func (c *Config) ListenHost() string {
	switch host := c.Listen.Host; {
	case host == "", host == "localhost":
		return "127.0.0.1"
	case net.ParseIP(host) != nil:
		return host
	}
	return "0.0.0.0"
}

// PublicHost returns the name or address that users are told.
func (c *Config) PublicHost() string {
	if c.Listen.Host == "" {
		return "127.0.0.1"
	}
	return c.listenNames()[0]
}

// listenNames lists what the machine may be called, the most likely first.
func (c *Config) listenNames() []string {
	names := strings.FieldsFunc(c.Listen.Names, func(r rune) bool { return r == ',' || r == ' ' })
	if !net.ParseIP(c.Listen.Host).IsUnspecified() {
		names = append(names, c.Listen.Host)
	}
	addresses, _ := net.InterfaceAddrs() // the names will have to do
	for _, four := range []bool{true, false} {
		for _, address := range addresses {
			if n, ok := address.(*net.IPNet); ok && n.IP.IsGlobalUnicast() && four == (n.IP.To4() != nil) {
				names = append(names, n.IP.String())
			}
		}
	}
	names = append(names, "127.0.0.1", "::1", "localhost")
	if host, err := os.Hostname(); err == nil {
		names = append(names, host)
	}
	return names
}

// OwnCAFile is the certificate of the home's own authority, or "" if none is in use.
func (c *Config) OwnCAFile() string {
	if c.Listen.Host == "" || c.Listen.CertFile != "" {
		return ""
	}
	return filepath.Join(c.Home, "tls", "ca.pem")
}

// ListenTLS returns a server's settings, or nil if it does not listen for other machines. A certificate of the home's own
// authority is followed by the authority's.
func (c *Config) ListenTLS() (*tls.Config, error) {
	var certificate tls.Certificate
	var err error
	switch l := c.Listen; {
	case l.Host == "":
		return nil, nil
	case l.CertFile != "" || l.KeyFile != "":
		if certificate, err = tls.LoadX509KeyPair(l.CertFile, l.KeyFile); err != nil {
			return nil, fmt.Errorf("read listen.cert_file and listen.key_file: %w", err)
		}
	default:
		if certificate, err = c.issueCertificate(); err != nil {
			return nil, fmt.Errorf("make the certificate for listen.host: %w", err)
		}
	}
	return &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS12}, nil
}

const day = 24 * time.Hour

func (c *Config) issueCertificate() (tls.Certificate, error) {
	ca, err := openAuthority(c.OwnCAFile())
	if err != nil {
		return ca, err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "Airlock"}, NotAfter: time.Now().Add(820 * day), // macOS takes no longer
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(c.listenNames()))) {
		if ip := net.ParseIP(name); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, name)
		}
	}
	return sign(template, ca)
}

// sign makes a key and its certificate. Without an issuer, it signs itself.
func sign(template *x509.Certificate, issuer tls.Certificate) (tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return tls.Certificate{}, err
	}
	template.NotBefore = time.Now().Add(-day) // other machines' clocks may lag
	if issuer.PrivateKey == nil {
		issuer.PrivateKey = key
	}
	der, err := x509.CreateCertificate(rand.Reader, template, cmp.Or(issuer.Leaf, template), key.Public(), issuer.PrivateKey)
	return tls.Certificate{Certificate: append([][]byte{der}, issuer.Certificate...), PrivateKey: key}, err
}

// openAuthority reads the home's authority, or makes it. One file has its key and certificate, and caFile is the copy to hand out.
func openAuthority(caFile string) (ca tls.Certificate, err error) {
	write := func(file string, mode fs.FileMode, blocks ...*pem.Block) error {
		return atomicfile.Write(file, func(f *os.File) (err error) {
			for _, block := range blocks {
				err = errors.Join(err, pem.Encode(f, block))
			}
			return errors.Join(err, f.Chmod(mode))
		})
	}
	public := func() *pem.Block { return &pem.Block{Type: "CERTIFICATE", Bytes: ca.Certificate[0]} }
	private := filepath.Join(filepath.Dir(caFile), "ca-key.pem")
	if _, err := os.Stat(private); errors.Is(err, fs.ErrNotExist) {
		ca, err = sign(&x509.Certificate{
			Subject: pkix.Name{CommonName: "Airlock authority " + rand.Text()[:8]}, NotAfter: time.Now().Add(7300 * day),
			IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
		}, tls.Certificate{})
		if err != nil {
			return ca, err
		}
		key, err := x509.MarshalPKCS8PrivateKey(ca.PrivateKey)
		if err = errors.Join(err, os.MkdirAll(filepath.Dir(private), 0o700)); err == nil {
			err = write(private, 0o600, &pem.Block{Type: "PRIVATE KEY", Bytes: key}, public())
		}
		if err != nil {
			return ca, err
		}
	}
	if ca, err = tls.LoadX509KeyPair(private, private); err != nil {
		return ca, fmt.Errorf("read %s: %w", private, err)
	}
	return ca, write(caFile, 0o644, public())
}
