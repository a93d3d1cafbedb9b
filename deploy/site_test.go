package deploy_test

import (
	"crypto/sha256"
	"crypto/x509"
	"encoding/pem"
	"encoding/xml"
	"fmt"
	"net"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"go.yaml.in/yaml/v3"

	"github.com/airlock/airlock/internal/config"
	"github.com/airlock/airlock/internal/runtimes"
	"github.com/airlock/airlock/internal/serverconf"
	"github.com/airlock/airlock/internal/testkit"
)

var composeSite = serverconf.Site{NATS: []string{"nats"}, Redis: "valkey", ClickHouse: "clickhouse"}

func writeSite(t *testing.T, site serverconf.Site) (string, *config.Config) {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "site")
	_, err := site.Write(dir)
	must(t, err)
	cfg, err := config.Load(filepath.Join(dir, "airlock.yaml"))
	must(t, err)
	return dir, cfg
}

func read(t *testing.T, path ...string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	must(t, err)
	return data
}

func passwordOf(t *testing.T, address string) string {
	t.Helper()
	u, err := url.Parse(address)
	must(t, err)
	password, _ := u.User.Password()
	return password
}

func TestSiteHasNoDefaultPassword(t *testing.T) {
	seen := map[string]bool{}
	for range 2 {
		dir, c := writeSite(t, composeSite)
		for i, secret := range []string{
			c.NATS.FrontPassword, c.NATS.CorePassword, c.NATS.IssuerSeed, c.ClickHouse.ChainKey, c.Owner.AgentToken, c.Owner.ReviewerToken,
			passwordOf(t, c.Redis.URL), passwordOf(t, c.ClickHouse.URL), passwordOf(t, c.ClickHouse.ReaderURL),
		} {
			if len(secret) < 26 || seen[secret] {
				t.Errorf("secret %d is short or used twice: %q", i, secret)
			}
			seen[secret] = true
		}
		if info, err := os.Stat(dir); err != nil || info.Mode().Perm() != 0o700 {
			t.Errorf("the directory: %v, %v", info, err)
		}
		if _, err := composeSite.Write(dir); err == nil || !strings.Contains(string(read(t, dir, "airlock.yaml")), c.ClickHouse.ChainKey) {
			t.Errorf("writing again must fail and keep the credentials: %v", err)
		}
	}
}

func TestSiteRefusesBadHosts(t *testing.T) {
	for want, hosts := range map[string][]string{
		"leave out the scheme": {"nats://a:4222"},
		"not a host name":      {"a\"\ninclude x"},
		"majority":             {"a", "b"},
		"different":            {"a", "b", "a"},
	} {
		site, dir := composeSite, filepath.Join(t.TempDir(), "site")
		site.NATS = hosts
		if _, err := site.Write(dir); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: %v", hosts, err)
		}
		if _, err := os.Stat(dir); err == nil {
			t.Errorf("%q left a directory", hosts)
		}
	}
}

// loopbackCertificate borrows httptest's, which is its own authority.
func loopbackCertificate(t *testing.T) string {
	web := httptest.NewTLSServer(nil)
	web.Close()
	key, err := x509.MarshalPKCS8PrivateKey(web.TLS.Certificates[0].PrivateKey)
	must(t, err)
	dir, cert := t.TempDir(), &pem.Block{Type: "CERTIFICATE", Bytes: web.Certificate().Raw}
	for name, block := range map[string]*pem.Block{"ca.pem": cert, "cert.pem": cert, "key.pem": {Type: "PRIVATE KEY", Bytes: key}} {
		must(t, os.WriteFile(filepath.Join(dir, name), pem.EncodeToMemory(block), 0o600))
	}
	return dir
}

func TestSiteNATSServesOverTLS(t *testing.T) {
	site := composeSite
	site.TLSDir = loopbackCertificate(t)
	dir, cfg := writeSite(t, site)
	opts, err := server.ProcessConfigFile(filepath.Join(dir, "nats.conf"))
	must(t, err)
	if !opts.SyncAlways || opts.AuthCallout == nil {
		t.Errorf("sync always: %v, callout: %v", opts.SyncAlways, opts.AuthCallout)
	}
	opts.Host, opts.Port, opts.StoreDir, opts.NoSigs = "127.0.0.1", server.RANDOM_PORT, t.TempDir(), true
	srv, err := server.NewServer(opts)
	must(t, err)
	srv.Start()
	defer srv.Shutdown()
	eventually(t, func() error {
		if srv.Addr() == nil {
			return net.ErrClosed
		}
		return nil
	})
	js := connect(t, "tls://"+srv.Addr().String(), nats.RootCAs(cfg.NATS.CAFile), nats.UserInfo(cfg.NATS.CoreUser, cfg.NATS.CorePassword))
	_, err = js.AccountInfo(t.Context())
	must(t, err)
}

func TestSiteNATSClusterParses(t *testing.T) {
	dir, cfg := writeSite(t, serverconf.Site{NATS: []string{"n1", "192.0.2.2", "2001:db8::3"}, Redis: "r", ClickHouse: "c", TLSDir: loopbackCertificate(t)})
	if want := "tls://n1:4222,tls://192.0.2.2:4222,tls://[2001:db8::3]:4222"; cfg.NATS.URL != want || cfg.NATS.Replicas != 3 {
		t.Errorf("the roles get %s with %d replicas", cfg.NATS.URL, cfg.NATS.Replicas)
	}
	for _, name := range []string{"nats-1", "nats-2", "nats-3"} {
		opts, err := server.ProcessConfigFile(filepath.Join(dir, name+".conf"))
		must(t, err)
		if opts.ServerName != name || len(opts.Routes) != 3 || opts.Cluster.TLSConfig == nil ||
			opts.Cluster.Password == "" || passwordOf(t, opts.Routes[2].String()) != opts.Cluster.Password {
			t.Errorf("%s: name %q, routes %v, cluster %+v", name, opts.ServerName, opts.Routes, opts.Cluster)
		}
	}
}

func TestSiteRedisServes(t *testing.T) {
	dir, cfg := writeSite(t, composeSite)
	// Only the place changes: a socket of the test's own, for every interface.
	t.Chdir(dir)
	conf := strings.Replace(string(read(t, "valkey.conf")), `"/data"`, ".", 1)
	cmd := exec.CommandContext(t.Context(), testkit.Runtimes(t, runtimes.Redis).Redis, "-")
	cmd.Stdin = strings.NewReader(conf + "port 0\nunixsocket s\n")
	must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	eventually(t, func() error {
		got, err := redisDo("unix://default:"+passwordOf(t, cfg.Redis.URL)+"@/proc/self/cwd/s", "CONFIG", "GET", "appendonly")
		if err == nil && !strings.Contains(fmt.Sprint(got), "yes") {
			t.Errorf("got %v", got)
		}
		return err
	})
	if _, err := redisDo("unix:///proc/self/cwd/s", "GET", "k"); err == nil || !strings.Contains(err.Error(), "NOAUTH") {
		t.Errorf("without a password: %v", err)
	}
}

func TestSiteClickHouseLoginsMatch(t *testing.T) {
	dir, cfg := writeSite(t, composeSite)
	var users struct {
		Default struct {
			Remove string `xml:"remove,attr"`
		} `xml:"users>default"`
		Writer string `xml:"users>airlock>password_sha256_hex"`
		Reader string `xml:"users>auditor>password_sha256_hex"`
	}
	must(t, xml.Unmarshal(read(t, dir, "clickhouse-users.xml"), &users))
	var server struct {
		Listen []string `xml:"listen_host"`
	}
	must(t, xml.Unmarshal(read(t, dir, "clickhouse.xml"), &server))
	if !slices.Contains(server.Listen, "0.0.0.0") {
		t.Errorf("other machines cannot reach a server that listens on %q", server.Listen)
	}
	hash := func(dsn string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(passwordOf(t, dsn)))) }
	if users.Default.Remove == "" || users.Writer != hash(cfg.ClickHouse.URL) || users.Reader != hash(cfg.ClickHouse.ReaderURL) {
		t.Errorf("got %+v", users)
	}
}

func TestCompose(t *testing.T) {
	site, _ := writeSite(t, composeSite)
	dir := filepath.Dir(site)
	must(t, os.WriteFile(filepath.Join(dir, "compose.yaml"), read(t, "compose.yaml"), 0o600))
	argv := []string{"docker", "compose"}
	if exec.Command("docker", "compose", "version").Run() != nil {
		argv = []string{"docker-compose"}
	}
	cmd := exec.CommandContext(t.Context(), argv[0], append(argv[1:], "-f", "compose.yaml", "config")...)
	cmd.Dir, cmd.Stderr = dir, t.Output()
	out, err := cmd.Output()
	must(t, err)

	var project struct {
		Services map[string]struct {
			Privileged bool
			CapAdd     []string `yaml:"cap_add"`
			CapDrop    []string `yaml:"cap_drop"`
			Ports      []any
			Build      any
		}
		Secrets map[string]struct{ File string }
	}
	must(t, yaml.Unmarshal(out, &project))
	if len(project.Services) != 6 || len(project.Secrets) != 7 {
		t.Fatalf("got %+v", project)
	}
	for name, s := range project.Services {
		if s.Privileged || len(s.CapAdd) > 0 || !slices.Equal(s.CapDrop, []string{"ALL"}) {
			t.Errorf("%s keeps a privilege: %+v", name, s)
		}
		if (s.Build != nil) != (name == "producer") {
			t.Errorf("only the producer may build the image, and %s has %v", name, s.Build)
		}
		for _, port := range s.Ports {
			if !strings.Contains(fmt.Sprint(port), "127.0.0.1") {
				t.Errorf("%s publishes %v beyond loopback", name, port)
			}
		}
	}
	for _, secret := range project.Secrets {
		read(t, secret.File)
	}
}

func TestSystemdUnits(t *testing.T) {
	self, err := os.Executable()
	must(t, err)
	dir, argv := t.TempDir(), []string{"verify", "--man=no"}
	for _, role := range []string{"producer", "worker", "monitor"} {
		name := "airlock-" + role + ".service"
		// The check wants the program to exist.
		unit := strings.Replace(string(read(t, "systemd", name)), "/opt/airlock/airlock ", self+" ", 1)
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(unit), 0o644))
		argv = append(argv, filepath.Join(dir, name))
	}
	// An unknown or malformed option is only a warning, which names the unit.
	if out, err := exec.CommandContext(t.Context(), "systemd-analyze", argv...).CombinedOutput(); err != nil || strings.Contains(string(out), "airlock-") {
		t.Errorf("%v\n%s", err, out)
	}
}

// No engine is needed to see that the image builds what exists, with the checkout's Go, and drops root.
func TestDockerfileMatchesTheCheckout(t *testing.T) {
	file := string(read(t, "Dockerfile"))
	for word := range strings.FieldsSeq(file) {
		if strings.HasPrefix(word, "./cmd/") {
			_, err := os.Stat(filepath.Join("..", word))
			must(t, err)
		}
		if strings.HasPrefix(word, "GOTOOLCHAIN=") && !strings.Contains(string(read(t, "../task")), word+"\n") {
			t.Errorf("./task does not use %s", word)
		}
	}
	if final := file[strings.LastIndex(file, "\nFROM "):]; !strings.Contains(final, "\nUSER 10001\n") {
		t.Error("the image runs as root")
	}
}
