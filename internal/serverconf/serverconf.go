// Package serverconf writes the configuration of NATS, Redis and ClickHouse,
// and that of a whole [Site] of outside servers.
// One template serves a home's own stack and an outside server alike, so that
// the accounts and grants that the tests run against are the ones deployed.
package serverconf

import (
	"crypto/rand"
	"crypto/sha256"
	"embed"
	"fmt"
	"net"
	"strings"
	"text/template"

	"github.com/nats-io/nkeys"

	"github.com/airlock/airlock/internal/config"
	"github.com/airlock/airlock/internal/work"
)

//go:embed templates
var files embed.FS

var functions = template.FuncMap{
	"sha256": func(s string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(s))) },
	"issuer": func(seed string) (string, error) {
		key, err := nkeys.FromSeed([]byte(seed))
		if err != nil {
			return "", fmt.Errorf("nats.issuer_seed is not an account's nkey seed: %w", err)
		}
		return key.PublicKey()
	},
	"workerLogin":      func() string { return work.Login },
	"workerPublishes":  func() []string { return work.Publishes },
	"workerSubscribes": func() []string { return work.Subscribes },
	"hostport":         net.JoinHostPort,
	// quote suits the strings of NATS, Redis and YAML.
	"quote": func(s string) string {
		return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`, "\r", `\r`).Replace(s) + `"`
	},
}

func tryRender(name string, data any) (string, error) {
	var out strings.Builder
	templates := template.Must(template.New("").Funcs(functions).ParseFS(files, "templates/*"))
	if err := templates.ExecuteTemplate(&out, name, data); err != nil {
		return "", fmt.Errorf("write %s: %w", name, err)
	}
	return out.String(), nil
}

// render is for the templates that no data can fail.
func render(name string, data any) string {
	text, err := tryRender(name, data)
	if err != nil {
		panic(err)
	}
	return text
}

// NewSecrets generates the credentials of a new installation.
func NewSecrets() config.Secrets {
	issuer, _ := nkeys.CreateAccount() // crypto/rand does not fail
	seed, _ := issuer.Seed()
	return config.Secrets{
		NATSFront: rand.Text(), NATSCore: rand.Text(), IssuerSeed: string(seed),
		Redis:            rand.Text(),
		ClickHouseWriter: rand.Text(), ClickHouseReader: rand.Text(), ChainKey: rand.Text() + rand.Text(),
		AgentToken: rand.Text(), ReviewerToken: rand.Text(),
	}
}

// NATS describes one nats-server.
type NATS struct {
	Name, Listen, StoreDir string
	Accounts               config.NATS
	// WorkerPassword, if set, adds the login of workers that have only their own secrets.
	WorkerPassword string
	// Remote is set where the roles run on other machines.
	Remote bool
	// Peers are the hosts of a cluster, this one included, which log in to each other with RoutePassword.
	Peers         []string
	RoutePassword string
	// TLSDir, if set, holds ca.pem, cert.pem and key.pem on the server's machine.
	TLSDir string
}

// Render returns nats.conf.
func (n NATS) Render() (string, error) { return tryRender("nats.conf", n) }

// roleFile describes a configuration file of the roles. One without a Role is the operator's, and has every secret.
type roleFile struct {
	*config.Config
	Role, WorkerPassword string
}

// Redis describes a Redis or Valkey server, on Socket if that is set and otherwise on TCP.
type Redis struct {
	Socket, Bind, Dir, Password string
}

// Render returns redis.conf.
func (r Redis) Render() string { return render("redis.conf", r) }

// ClickHouse describes the logins and settings of a ClickHouse.
type ClickHouse struct {
	// Embedded is clickhouse-local, which needs a boot login and has no stock configuration to build on.
	Embedded       bool
	Writer, Reader string // passwords
	BackupDir      string
	// Auditors are more read-only logins, each with the SHA-256 of its password.
	Auditors map[string]string
}

// RenderUsers returns users.xml.
func (c ClickHouse) RenderUsers() string { return render("clickhouse-users.xml", c) }

// RenderServer returns config.xml.
func (c ClickHouse) RenderServer() string { return render("clickhouse.xml", c) }
