//go:build linux

package lab

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/airlock/airlock/internal/config"
	"github.com/airlock/airlock/internal/stack"
)

const clickHouseReady = "ClickHouse is ready"

// serveNATS is nats-server's own main, with another store than the file's /data.
func serveNATS(file, store string) error {
	options, err := server.ProcessConfigFile(file)
	if err != nil {
		return err
	}
	options.StoreDir = store
	s, err := server.NewServer(options)
	if err != nil {
		return err
	}
	s.ConfigureLogger()
	if err := server.Run(s); err != nil {
		return err
	}
	s.WaitForShutdown()
	return nil
}

// serveClickHouse runs the engine of `airlock up` with the site's passwords.
// That listens on loopback only, so the site's port is forwarded to it. The
// NATS server that comes with a stack stays unused.
func serveClickHouse(siteFile string) error {
	site, err := config.Load(siteFile)
	if err != nil {
		return err
	}
	password := func(address string) (secret string) {
		if u, err := url.Parse(address); err == nil {
			secret, _ = u.User.Password()
		}
		return secret
	}
	state := &config.Stack{Secrets: config.Secrets{
		NATSFront: rand.Text(), NATSCore: rand.Text(), IssuerSeed: site.NATS.IssuerSeed,
		ClickHouseWriter: password(site.ClickHouse.URL), ClickHouseReader: password(site.ClickHouse.ReaderURL),
	}}
	cfg := config.Default(site.Home)
	if err := errors.Join(state.Write(cfg.Home), cfg.Set("redis.url", site.Redis.URL)); err != nil {
		return err
	}
	if _, err := stack.Start(context.Background(), cfg, slog.Default()); err != nil {
		return err
	}
	if state, err = config.ReadStack(cfg.Home); err != nil {
		return err
	}
	listener, err := net.Listen("tcp", ":9000")
	if err != nil {
		return err
	}
	fmt.Println(clickHouseReady)
	for {
		client, err := listener.Accept()
		if err != nil {
			return err
		}
		go forward(client, state.ClickHouse)
	}
}

func forward(client net.Conn, address string) {
	defer func() { _ = client.Close() }()
	engine, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(engine, client)
		_ = engine.Close()
	}()
	_, _ = io.Copy(client, engine)
}

// writeCertificates makes one self-signed certificate for all the NATS servers, which is also the authority.
func writeCertificates(dir string, addresses []string) error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "lab"}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().AddDate(0, 0, 7),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	for _, address := range addresses {
		template.IPAddresses = append(template.IPAddresses, net.ParseIP(address))
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return err
	}
	private, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return err
	}
	write := func(name, kind string, data []byte) error {
		return os.WriteFile(filepath.Join(dir, name), pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: data}), 0o600)
	}
	return errors.Join(os.Mkdir(dir, 0o700),
		write("ca.pem", "CERTIFICATE", certificate), write("cert.pem", "CERTIFICATE", certificate), write("key.pem", "PRIVATE KEY", private))
}
