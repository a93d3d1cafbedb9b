package config

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/airlock/airlock/internal/atomicfile"
)

const (
	stackFile    = "stack.json"
	stackVersion = 1
)

// Stack is what a home's own stack remembers between starts: its generated
// credentials and the addresses it last had. It says nothing about whether the
// stack runs now.
type Stack struct {
	Version int     `json:"version"`
	Secrets Secrets `json:"secrets"`

	// Each address is host:port, or empty before the service first listened.
	NATS           string `json:"nats"`
	ClickHouse     string `json:"clickhouse"`
	ClickHouseHTTP string `json:"clickhouse_http"`
	Console        string `json:"console"`
	Metrics        string `json:"metrics"`
	API            string `json:"api,omitempty"`
	RedisURL       string `json:"redis_url"`
	// Listening is set if NATS last listened for other machines, instead of at its own address.
	Listening *Listening `json:"listening,omitempty"`
}

// Listening says how this machine and others reach a stack that was started with listen.host.
type Listening struct {
	Host      string `json:"host"`
	URL       string `json:"url"`
	PublicURL string `json:"public_url"`
	CAFile    string `json:"ca_file"`
	CertFile  string `json:"cert_file,omitempty"`
}

// Secrets are the credentials of one installation. All are safe in a URL.
type Secrets struct {
	NATSFront        string `json:"nats_front"`
	NATSCore         string `json:"nats_core"`
	IssuerSeed       string `json:"issuer_seed"`
	Redis            string `json:"redis"`
	ClickHouseWriter string `json:"clickhouse_writer"`
	ClickHouseReader string `json:"clickhouse_reader"`
	ChainKey         string `json:"chain_key"`
	AgentToken       string `json:"agent_token"`
	ReviewerToken    string `json:"reviewer_token"`
}

// ReadStack reads a home's record. The error wraps fs.ErrNotExist if the
// home's stack never started.
func ReadStack(home string) (*Stack, error) {
	file := filepath.Join(home, stackFile)
	data, err := os.ReadFile(file)
	if err != nil {
		return nil, fmt.Errorf("read the stack's credentials: %w", err)
	}
	var s Stack
	err = json.Unmarshal(data, &s)
	switch {
	case s.Version > stackVersion:
		return nil, fmt.Errorf("%s has version %d, newer than this Airlock reads (%d); upgrade Airlock", file, s.Version, stackVersion)
	case err == nil && s.Version < 1:
		err = errors.New("it has no version")
	}
	if err != nil {
		return nil, fmt.Errorf("%s is damaged: %w; restore it from a backup, since it holds the audit's key", file, err)
	}
	return &s, nil
}

// Write replaces the home's record, whole and durably, for its owner's eyes only.
func (s *Stack) Write(home string) error {
	s.Version = stackVersion
	err := atomicfile.Write(filepath.Join(home, stackFile), func(f *os.File) error {
		out := json.NewEncoder(f)
		out.SetIndent("", "  ")
		return out.Encode(s)
	})
	if err != nil {
		return fmt.Errorf("save the stack's credentials: %w", err)
	}
	return atomicfile.SyncDir(home)
}

// UseStack takes from s each address and credential that the user did not choose.
func (c *Config) UseStack(s *Stack) {
	use := func(key string, field *string, value string) {
		if !c.Chosen(key) {
			*field = value
		}
	}
	at := func(prefix, addr, suffix string) string {
		if addr == "" {
			return ""
		}
		return prefix + addr + suffix
	}
	k := s.Secrets
	if l := cmp.Or(s.Listening, &Listening{URL: at("nats://", s.NATS, "")}); !c.Chosen("nats.url") {
		c.NATS.URL = l.URL
		use("nats.public_url", &c.NATS.PublicURL, l.PublicURL)
		use("nats.ca_file", &c.NATS.CAFile, l.CAFile)
		use("listen.host", &c.Listen.Host, l.Host)
		use("listen.cert_file", &c.Listen.CertFile, l.CertFile)
	}
	use("nats.front_password", &c.NATS.FrontPassword, k.NATSFront)
	use("nats.core_password", &c.NATS.CorePassword, k.NATSCore)
	use("nats.issuer_seed", &c.NATS.IssuerSeed, k.IssuerSeed)
	use("redis.url", &c.Redis.URL, s.RedisURL)
	if !c.Chosen("clickhouse.url") {
		c.ClickHouse.URL = at("clickhouse://airlock:"+k.ClickHouseWriter+"@", s.ClickHouse, "/airlock")
		use("clickhouse.reader_url", &c.ClickHouse.ReaderURL, at("clickhouse://auditor:"+k.ClickHouseReader+"@", s.ClickHouse, "/airlock"))
		use("clickhouse.http_url", &c.ClickHouse.HTTPURL, at("http://auditor:"+k.ClickHouseReader+"@", s.ClickHouseHTTP, ""))
	}
	use("clickhouse.chain_key", &c.ClickHouse.ChainKey, k.ChainKey)
	use("console.listen", &c.Console.Listen, s.Console)
	if _, port, err := net.SplitHostPort(s.API); err == nil {
		use("api.listen", &c.API.Listen, net.JoinHostPort(c.ListenHost(), port))
	}
	use("metrics.listen", &c.Metrics.Listen, s.Metrics)
	use("owner.agent_token", &c.Owner.AgentToken, k.AgentToken)
	use("owner.reviewer_token", &c.Owner.ReviewerToken, k.ReviewerToken)
}

// WithLogin puts a credential into each address of a list.
func WithLogin(addresses, name, token string) string {
	list := strings.Split(addresses, ",")
	for i, address := range list {
		scheme, host, ok := strings.Cut(strings.TrimSpace(address), "://")
		if !ok {
			scheme, host = "nats", scheme
		}
		list[i] = scheme + "://" + url.UserPassword(name, token).String() + "@" + host
	}
	return strings.Join(list, ",")
}
