// Package config holds the settings that every role shares.
//
// A setting has one name, "section.key". Later sources win: the default, the
// YAML file, the variable AIRLOCK_SECTION_KEY, and then [Config.Set], which
// flags call. A home's own stack ([Stack]) supplies addresses and credentials
// only where none of those did.
//
// Loading reads two small files at most and writes nothing: it is on the path
// of every command.
package config

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

// Config is every setting. Fields of type int64 are sizes in bytes.
type Config struct {
	// Home is the absolute path of the state directory. Loading does not create it.
	Home string
	// File is the absolute path of the configuration file, which need not exist.
	File string

	NATS       NATS       `key:"nats"`
	Listen     Listen     `key:"listen"`
	Redis      Redis      `key:"redis"`
	ClickHouse ClickHouse `key:"clickhouse"`
	Producer   Producer   `key:"producer"`
	API        API        `key:"api"`
	Classifier Classifier `key:"classifier"`
	Worker     Worker     `key:"worker"`
	Prices     Prices     `key:"prices"`
	Review     Review     `key:"review"`
	Breaker    Breaker    `key:"breaker"`
	Retention  Retention  `key:"retention"`
	Audit      Audit      `key:"audit"`
	OTLP       OTLP       `key:"otlp"`
	Console    Console    `key:"console"`
	Metrics    Listener   `key:"metrics"`
	Log        Log        `key:"log"`
	Runtimes   Runtimes   `key:"runtimes"`
	Owner      Owner      `key:"owner"`

	// chosen holds the settings that the user named. It is replaced, never
	// changed, so that copies of a Config stay independent.
	chosen map[string]bool
}

// NATS says how roles reach the two accounts: the front door, where agents
// land, and the core, which only Airlock joins.
type NATS struct {
	URL           string `key:"url"`        // comma-separated, without credentials
	PublicURL     string `key:"public_url"` // what users are told; empty means URL
	FrontUser     string `key:"front_user"`
	FrontPassword string `key:"front_password"`
	CoreUser      string `key:"core_user"`
	CorePassword  string `key:"core_password"`
	IssuerSeed    string `key:"issuer_seed"` // the account nkey that signs the auth callout's answers
	CAFile        string `key:"ca_file" is:"path"`
	CertFile      string `key:"cert_file" is:"path"`
	KeyFile       string `key:"key_file" is:"path"`
	Replicas      int    `key:"replicas" is:"positive"`
}

// Redis locates the queue.
type Redis struct {
	URL string `key:"url" schemes:"redis rediss unix"`
}

// ClickHouse locates the audit.
type ClickHouse struct {
	URL       string `key:"url"`        // the writer's DSN
	ReaderURL string `key:"reader_url"` // the read-only auditor's DSN
	HTTPURL   string `key:"http_url" schemes:"http https"`
	ChainKey  string `key:"chain_key"` // keys the audit's hash chain
}

// Producer bounds the jobs that may wait, in all and for one agent, and how long they stay queued.
type Producer struct {
	Backlog        int           `key:"backlog" is:"positive"`
	AgentBacklog   int           `key:"agent_backlog" is:"positive"`
	AgentHeld      int           `key:"agent_held" is:"positive"` // awaiting approval
	QueueExpiry    time.Duration `key:"queue_expiry" is:"positive"`
	UnservedExpiry time.Duration `key:"unserved_expiry" is:"positive"` // while no worker could take the job
}

// Classifier says where the model runs.
type Classifier struct {
	Device string `key:"device" oneof:"auto cpu cuda"`
}

// Worker describes one worker and its pool.
type Worker struct {
	Pool         string        `key:"pool"`
	DataDir      string        `key:"data_dir" is:"path"` // shared by the pool
	RunDir       string        `key:"run_dir" is:"path"`  // local to this machine
	Capacity     int           `key:"capacity" is:"positive"`
	Background   int           `key:"background" is:"positive"`
	MemoryBudget int64         `key:"memory_budget"` // zero leaves it to the worker
	Drain        time.Duration `key:"drain"`
	ReportExpiry time.Duration `key:"report_expiry" is:"positive"`
}

// Prices turn use into spend.
type Prices struct {
	CPUSecond float64 `key:"cpu_second"`
	GiBSecond float64 `key:"gib_second"`
	EgressGiB float64 `key:"egress_gib"`
}

// Review says how long held work waits, and who is told of it.
type Review struct {
	Expiry        time.Duration `key:"expiry" is:"positive"`
	SessionIdle   time.Duration `key:"session_idle" is:"positive"`
	WebhookURL    string        `key:"webhook_url" schemes:"http https"`
	Desktop       string        `key:"desktop" oneof:"auto on off"`
	WebhookSecret string        `key:"webhook_secret"`
}

// Breaker stops an agent that trips the checks too often within a window.
type Breaker struct {
	Trips  int           `key:"trips"`
	Window time.Duration `key:"window" is:"positive"`
}

// Retention says how long each kind of data is kept.
type Retention struct {
	Jobs       time.Duration `key:"jobs" is:"positive"` // the event log
	Output     time.Duration `key:"output" is:"positive"`
	Undo       time.Duration `key:"undo" is:"positive"`
	UndoBytes  int64         `key:"undo_bytes"`
	AgentBytes int64         `key:"agent_bytes" is:"positive"` // unapplied change sets, output and sessions
	Audit      time.Duration `key:"audit" is:"positive"`
}

// Audit says what the audit keeps of a job's output: its hash, or its redacted text too.
type Audit struct {
	Output string `key:"output" oneof:"hash redacted"`
}

// OTLP names the OpenTelemetry receiver to which monitors send events and traces.
type OTLP struct {
	Endpoint string `key:"endpoint" schemes:"http https"` // without /v1/logs or /v1/traces
	Headers  string `key:"headers"`
	Signals  string `key:"signals" oneof:"all logs traces"`
}

// Listener is an HTTP endpoint. An empty address turns it off, except under
// "airlock up", which picks one.
type Listener struct {
	Listen string `key:"listen" is:"address"`
}

// Console is the console's Listener, with the address that people use behind a proxy.
type Console struct {
	Listen    string `key:"listen" is:"address"`
	PublicURL string `key:"public_url" schemes:"http https"`
}

// Log shapes the roles' logs.
type Log struct {
	Level  string `key:"level" oneof:"debug info warn error"`
	Format string `key:"format" oneof:"text json"`
}

// Runtimes are paths of programs and libraries to use in place of those that set-up would fetch.
type Runtimes struct {
	ONNX       string `key:"onnx" is:"path"`
	Runsc      string `key:"runsc" is:"path"`
	Bwrap      string `key:"bwrap" is:"path"`
	Redis      string `key:"redis" is:"path"`
	ClickHouse string `key:"clickhouse" is:"path"`
	Guest      string `key:"guest" is:"path"`
}

// Owner holds the tokens of the agent "local" and the reviewer "owner".
type Owner struct {
	AgentToken    string `key:"agent_token"`
	ReviewerToken string `key:"reviewer_token"`
}

// Home returns the state directory: AIRLOCK_HOME, else airlock under
// XDG_STATE_HOME, else ~/.local/state/airlock.
func Home() (string, error) {
	if dir := os.Getenv("AIRLOCK_HOME"); dir != "" {
		return filepath.Abs(dir)
	}
	if dir := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(dir) {
		return filepath.Join(dir, "airlock"), nil
	}
	dir, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("no place for Airlock's state: %w; set AIRLOCK_HOME", err)
	}
	return filepath.Abs(filepath.Join(dir, ".local", "state", "airlock"))
}

// Default returns the defaults for a home, reading no file and no variable.
func Default(home string) *Config {
	return &Config{
		Home:       home,
		NATS:       NATS{FrontUser: "airlock-front", CoreUser: "airlock-core", Replicas: 1},
		Producer:   Producer{Backlog: 10000, AgentBacklog: 256, AgentHeld: 1000, QueueExpiry: day, UnservedExpiry: 10 * time.Minute},
		API:        API{AgentSandboxes: 1000},
		Classifier: Classifier{Device: "auto"},
		Worker: Worker{
			Pool:         "default",
			DataDir:      filepath.Join(home, "pool"),
			RunDir:       filepath.Join(home, "sandboxes"),
			Capacity:     32,
			Background:   512,
			Drain:        30 * time.Second,
			ReportExpiry: time.Hour,
		},
		Review:    Review{Expiry: day, SessionIdle: day, Desktop: "auto"},
		Breaker:   Breaker{Trips: 10, Window: 10 * time.Minute},
		Retention: Retention{Jobs: 7 * day, Output: 7 * day, Undo: 7 * day, UndoBytes: 10 << 30, AgentBytes: 20 << 30, Audit: 365 * day},
		Audit:     Audit{Output: "hash"},
		OTLP:      OTLP{Signals: "all"},
		Log:       Log{Level: "info", Format: "text"},
	}
}

// Load reads file and the environment. With an empty file name it reads the
// home's config.yaml, if there is one, and adds what the home's stack recorded
// when it last started; before the first start those fields stay empty.
func Load(file string) (*Config, error) { return LoadHome("", file) }

// LoadHome is Load for the home in dir, if that is not empty.
func LoadHome(dir, file string) (*Config, error) {
	home, err := Home()
	if dir != "" {
		home, err = filepath.Abs(dir)
	}
	if err != nil {
		return nil, err
	}
	c := Default(home)
	own := file == ""
	if own {
		file = filepath.Join(home, "config.yaml")
	}
	c.File, _ = filepath.Abs(file) // on failure, reading it fails too
	if err := c.readFile(file); err != nil && (!own || !errors.Is(err, fs.ErrNotExist)) {
		return nil, err
	}
	if err := c.readEnv(); err != nil {
		return nil, err
	}
	if own {
		switch stack, err := ReadStack(home); {
		case err == nil:
			c.UseStack(stack)
		case !errors.Is(err, fs.ErrNotExist):
			return nil, err
		}
	}
	return c, nil
}
