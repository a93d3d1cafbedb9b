package serverconf

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/airlock/airlock/internal/config"
)

// Site names the hosts of the outside servers, which listen on their usual ports.
type Site struct {
	// NATS is one server, or the three or more of a cluster.
	NATS       []string
	Redis      string
	ClickHouse string
	// TLSDir, if set, turns on TLS for NATS. It is where each machine keeps
	// ca.pem, and each NATS server also cert.pem and key.pem.
	TLSDir string
}

var hostName = regexp.MustCompile(`^[A-Za-z0-9]([\w.-]*[A-Za-z0-9])?$`)

func (s Site) validate() error {
	for _, host := range append([]string{s.Redis, s.ClickHouse}, s.NATS...) {
		if !hostName.MatchString(host) && net.ParseIP(host) == nil {
			return fmt.Errorf("%q is not a host name or an IP address; leave out the scheme and the port", host)
		}
	}
	if n := len(s.NATS); n == 0 || n == 2 || len(slices.Compact(slices.Sorted(slices.Values(s.NATS)))) != n {
		return errors.New("name one NATS host, or three or more different ones: JetStream needs a majority")
	}
	if s.TLSDir != "" && !path.IsAbs(s.TLSDir) {
		return fmt.Errorf("the TLS directory %q must be an absolute path, since other machines use it", s.TLSDir)
	}
	return nil
}

// Write generates credentials, and writes into the new directory dir the
// configuration of the roles and of each server. It returns the files' names.
// Only dir is private: containers run as other users, and must be able to read
// the files that are mounted into them.
func (s Site) Write(dir string) ([]string, error) {
	if err := s.validate(); err != nil {
		return nil, err
	}
	files, err := s.render()
	if err != nil {
		return nil, err
	}
	if err := os.Mkdir(dir, 0o700); errors.Is(err, fs.ErrExist) {
		return nil, fmt.Errorf("%s exists, and may hold credentials that are in use; name a new directory", dir)
	} else if err != nil {
		return nil, err
	}
	for name, content := range files {
		file := filepath.Join(dir, name)
		if err := errors.Join(os.WriteFile(file, []byte(content), 0o644), os.Chmod(file, 0o644)); err != nil {
			return nil, errors.Join(err, os.RemoveAll(dir))
		}
	}
	return slices.Sorted(maps.Keys(files)), nil
}

func (s Site) render() (files map[string]string, err error) {
	secrets, cfg := NewSecrets(), config.Default("")
	cfg.UseStack(&config.Stack{
		Secrets:        secrets,
		RedisURL:       "redis://default:" + secrets.Redis + "@" + net.JoinHostPort(s.Redis, "6379"),
		ClickHouse:     net.JoinHostPort(s.ClickHouse, "9000"),
		ClickHouseHTTP: net.JoinHostPort(s.ClickHouse, "8123"),
	})
	scheme := "nats://"
	if s.TLSDir != "" {
		scheme, cfg.NATS.CAFile = "tls://", path.Join(s.TLSDir, "ca.pem")
	}
	clickhouse := ClickHouse{
		Writer: secrets.ClickHouseWriter, Reader: secrets.ClickHouseReader, BackupDir: "/var/lib/clickhouse/backups",
	}
	files = map[string]string{
		"valkey.conf":          Redis{Bind: "* -::*", Dir: "/data", Password: secrets.Redis}.Render(),
		"clickhouse.xml":       clickhouse.RenderServer(),
		"clickhouse-users.xml": clickhouse.RenderUsers(),
	}
	routePassword, workerPassword := rand.Text(), rand.Text()
	var urls []string
	for i, host := range s.NATS {
		urls = append(urls, scheme+net.JoinHostPort(host, "4222"))
		file := "nats.conf"
		server := NATS{
			Name: fmt.Sprintf("nats-%d", i+1), Listen: "0.0.0.0:4222", StoreDir: "/data", Accounts: cfg.NATS, TLSDir: s.TLSDir, Remote: true,
			WorkerPassword: workerPassword,
		}
		if len(s.NATS) > 1 {
			file, server.Peers, server.RoutePassword, cfg.NATS.Replicas = server.Name+".conf", s.NATS, routePassword, 3
		}
		if files[file], err = server.Render(); err != nil {
			return nil, err
		}
	}
	cfg.NATS.URL = strings.Join(urls, ",")
	files["airlock.yaml"] = render("airlock.yaml", roleFile{Config: cfg})
	for _, role := range []string{"producer", "worker", "monitor"} {
		files[role+".yaml"] = render("airlock.yaml", roleFile{cfg, role, workerPassword})
	}
	return files, nil
}
