package client

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net/url"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/airlock/airlock/internal/protocol"
)

// trustNamed returns the option by which a connection trusts only the authority that its address names, if it names one.
func trustNamed(u *url.URL) nats.Option {
	if !u.Query().Has(protocol.QueryCA) {
		return nil
	}
	return nats.Secure(&tls.Config{
		MinVersion:         tls.VersionTLS12,
		InsecureSkipVerify: true, //nolint:gosec // VerifyConnection checks the chain and the name
		VerifyConnection: func(state tls.ConnectionState) error {
			for _, ca := range state.PeerCertificates {
				if strings.EqualFold(protocol.Fingerprint(ca.Raw), u.Query().Get(protocol.QueryCA)) {
					roots := x509.NewCertPool()
					roots.AddCert(ca)
					_, err := state.PeerCertificates[0].Verify(x509.VerifyOptions{Roots: roots, DNSName: u.Hostname()})
					return err
				}
			}
			return errors.New("its certificate is not from the authority that the address names")
		},
	})
}
