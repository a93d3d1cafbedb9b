package config

import (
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
	"github.com/airlock/airlock/internal/certs"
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

// PublicHost returns the name or address that users are told. Among the machine's names, it picks one that its certificate has.
func (c *Config) PublicHost() string {
	if c.Listen.Host == "" {
		return "127.0.0.1"
	}
	names := c.listenNames()
	data, _ := os.ReadFile(c.Listen.CertFile) // ListenTLS says what is wrong with it
	for block, rest := pem.Decode(data); block != nil && c.Listen.Names == ""; block, rest = pem.Decode(rest) {
		leaf, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			continue
		}
		all := slices.Concat([]string{c.Listen.Host}, leaf.DNSNames, names)
		for _, ip := range leaf.IPAddresses {
			all = append(all, ip.String())
		}
		all = slices.DeleteFunc(all, func(name string) bool { return strings.Contains(name, "*") || leaf.VerifyHostname(name) != nil })
		local := func(name string) bool { return name == "localhost" || net.ParseIP(name).IsLoopback() }
		return slices.Concat(slices.DeleteFunc(slices.Clone(all), local), all, names)[0]
	}
	return names[0]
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
	return c.authorityFile()
}

func (c *Config) authorityFile() string { return filepath.Join(c.Home, "tls", "ca.pem") }

// TrustLocally makes a server with the user's certificate reachable for this machine's own clients, which know neither that
// certificate's authority nor, perhaps, its name. It returns the file that they must trust.
func (c *Config) TrustLocally(secure *tls.Config) (caFile string, err error) {
	own, err := c.issueCertificate()
	if err != nil {
		return "", fmt.Errorf("make the certificate for this machine's clients: %w", err)
	}
	users := secure.Certificates[0]
	secure.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		from, _, _ := net.SplitHostPort(hello.Conn.RemoteAddr().String())
		at, _, _ := net.SplitHostPort(hello.Conn.LocalAddr().String())
		if hello.ServerName == "" && (from == at || net.ParseIP(from).IsLoopback()) && users.Leaf.VerifyHostname(at) != nil {
			return &tls.Config{Certificates: []tls.Certificate{own}, MinVersion: secure.MinVersion}, nil
		}
		return nil, nil
	}
	caFile = filepath.Join(c.Home, "tls", "local.pem")
	authority := &tls.Certificate{Certificate: own.Certificate[1:]}
	return caFile, atomicfile.WriteFile(caFile, append(certs.PEM(authority), certs.PEM(&users)...), 0o644)
}

// ListenTLS returns a server's settings, or nil if it does not listen for other machines. A certificate of the home's own
// authority is followed by the authority's.
func (c *Config) ListenTLS() (*tls.Config, error) {
	var certificate tls.Certificate
	var err error
	switch l := c.Listen; {
	case l.Host == "":
		return nil, nil
	case (l.CertFile == "") != (l.KeyFile == ""):
		return nil, errors.New("listen.cert_file and listen.key_file go together; set both, or neither")
	case l.CertFile != "":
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
	ca, err := openAuthority(c.authorityFile())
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
	leaf, err := certs.Issue(template, &ca)
	if err != nil {
		return tls.Certificate{}, err
	}
	leaf.Certificate = append(leaf.Certificate, ca.Certificate...)
	return *leaf, nil
}

// openAuthority reads the home's authority, or makes it. One file has its key and certificate, and caFile is the copy to hand out.
func openAuthority(caFile string) (ca tls.Certificate, err error) {
	private := filepath.Join(filepath.Dir(caFile), "ca-key.pem")
	if _, err := os.Stat(private); errors.Is(err, fs.ErrNotExist) {
		made, err := certs.Issue(&x509.Certificate{
			Subject: pkix.Name{CommonName: "Airlock authority " + rand.Text()[:8]}, NotAfter: time.Now().Add(7300 * day),
			IsCA: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
		}, nil)
		if err = errors.Join(err, os.MkdirAll(filepath.Dir(private), 0o700)); err == nil {
			err = atomicfile.WriteFile(private, append(certs.KeyPEM(made), certs.PEM(made)...), 0o600)
		}
		if err != nil {
			return ca, err
		}
	}
	if ca, err = tls.LoadX509KeyPair(private, private); err != nil {
		return ca, fmt.Errorf("read %s: %w", private, err)
	}
	return ca, atomicfile.WriteFile(caFile, certs.PEM(&ca), 0o644)
}
