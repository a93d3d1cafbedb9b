package egress

import (
	"crypto/rand"
	"crypto/sha1"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/binary"
	"encoding/pem"
	"net"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"
	"unicode/utf16"

	"github.com/airlock/airlock/internal/certs"
	"github.com/airlock/airlock/internal/memo"
)

// CA signs the certificates with which proxies answer jobs. Its key is made on
// first use and never leaves memory. One CA serves a worker's whole life.
type CA struct {
	root   func() (*tls.Certificate, error)
	leaves memo.Map[string, *tls.Certificate]
}

const (
	day       = 24 * time.Hour
	maxLeaves = 1024
)

// NewCA returns a certificate authority. It does no work yet.
func NewCA() *CA {
	return &CA{root: sync.OnceValues(func() (*tls.Certificate, error) {
		return certs.Issue(&x509.Certificate{
			Subject:  pkix.Name{CommonName: "Airlock egress proxy " + rand.Text()[:8]},
			NotAfter: time.Now().Add(3650 * day),
			KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign, IsCA: true, MaxPathLenZero: true,
		}, nil)
	})}
}

// Bundle returns the PEM file that a sandbox must trust: this CA, then the
// host's roots, for TLS that passes as plain TCP. It holds no key.
func (ca *CA) Bundle() ([]byte, error) {
	root, err := ca.root()
	if err != nil {
		return nil, err
	}
	return slices.Concat(certs.PEM(root), hostRoots()), nil
}

var hostRoots = sync.OnceValue(func() (roots []byte) {
	for _, path := range []string{
		os.Getenv("SSL_CERT_FILE"), "/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
		"/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem",
	} {
		data, err := os.ReadFile(path)
		if err != nil {
			continue
		}
		// Such a file can hold a private key as well.
		for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
			if block.Type == "CERTIFICATE" {
				roots = append(roots, pem.EncodeToMemory(block)...)
			}
		}
		break
	}
	return roots
})

func (ca *CA) certificate(host string) (*tls.Certificate, error) {
	root, err := ca.root()
	if err != nil {
		return nil, err
	}
	if leaf := ca.leaves.Get(host); leaf != nil && time.Until(leaf.Leaf.NotAfter) > day {
		return leaf, nil
	}
	template := &x509.Certificate{
		Subject:  pkix.Name{Organization: []string{"Airlock egress proxy"}},
		NotAfter: time.Now().Add(30 * day),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	if sameHost(host, "localhost") {
		template.IPAddresses, template.DNSNames = []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback}, []string{"localhost"}
	} else if address := net.ParseIP(host); address != nil {
		template.IPAddresses = []net.IP{address}
		// Through a proxy, npm checks an address under this name. The connection is bound to its host all the same.
		template.DNSNames = []string{"localhost"}
	} else {
		template.DNSNames = []string{host}
	}
	leaf, err := certs.Issue(template, root)
	if err != nil {
		return nil, err
	}
	ca.leaves.Put(host, leaf, maxLeaves)
	return leaf, nil
}

// JavaStore returns the certificates of Bundle as a trust store in the JKS format, which every JVM
// reads with no password given.
func (ca *CA) JavaStore() ([]byte, error) {
	const magic, version, trustedCertificate = 0xfeedfeed, 2, 2
	bundle, err := ca.Bundle()
	if err != nil {
		return nil, err
	}
	be := binary.BigEndian
	text := func(b []byte, s string) []byte { return append(be.AppendUint16(b, uint16(len(s))), s...) }
	var entries []byte
	count := 0
	for block, rest := pem.Decode(bundle); block != nil; block, rest = pem.Decode(rest) {
		entries = text(be.AppendUint32(entries, trustedCertificate), "root-"+strconv.Itoa(count))
		entries = text(be.AppendUint64(entries, 0), "X.509") // after the time of creation
		entries = append(be.AppendUint32(entries, uint32(len(block.Bytes))), block.Bytes...)
		count++
	}
	store := append(be.AppendUint32(be.AppendUint32(be.AppendUint32(nil, magic), version), uint32(count)), entries...)
	// Tools that do give a password give the JDK's own.
	var password []byte
	for _, unit := range utf16.Encode([]rune("changeit")) {
		password = be.AppendUint16(password, unit)
	}
	sum := sha1.Sum(slices.Concat(password, []byte("Mighty Aphrodite"), store))
	return append(store, sum[:]...), nil
}
