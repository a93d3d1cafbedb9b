//go:build linux

package lab

import (
	"context"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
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

	"github.com/airlock/airlock/internal/certs"
	"github.com/airlock/airlock/internal/config"
	"github.com/airlock/airlock/internal/script"
	"github.com/airlock/airlock/internal/stack"
)

const clickHouseReady = "ClickHouse is ready"

// serveNATS is nats-server's own main, with another store than the file's /data.
func serveNATS(file, store string) {
	options := script.Must(server.ProcessConfigFile(file))
	options.StoreDir = store
	s := script.Must(server.NewServer(options))
	s.ConfigureLogger()
	script.Check(server.Run(s))
	s.WaitForShutdown()
}

// serveClickHouse runs the engine of `airlock up` with the site's passwords.
// That listens on loopback only, so the site's port is forwarded to it. The
// NATS server that comes with a stack stays unused.
func serveClickHouse(siteFile string) {
	site := script.Must(config.Load(siteFile))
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
	script.Check(errors.Join(state.Write(cfg.Home), cfg.Set("redis.url", site.Redis.URL)))
	script.Must(stack.Start(context.Background(), cfg, slog.Default()))
	engine, listener := script.Must(config.ReadStack(cfg.Home)).ClickHouse, script.Must(net.Listen("tcp", ":9000"))
	fmt.Println(clickHouseReady)
	for {
		go forward(script.Must(listener.Accept()), engine)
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
func writeCertificates(dir string, addresses []string) {
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "lab"}, NotAfter: time.Now().AddDate(0, 0, 7),
		IsCA: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	for _, address := range addresses {
		template.IPAddresses = append(template.IPAddresses, net.ParseIP(address))
	}
	made := script.Must(certs.Issue(template, nil))
	script.Check(os.Mkdir(dir, 0o700))
	for name, data := range map[string][]byte{"ca.pem": certs.PEM(made), "cert.pem": certs.PEM(made), "key.pem": certs.KeyPEM(made)} {
		script.Check(os.WriteFile(filepath.Join(dir, name), data, 0o600))
	}
}
