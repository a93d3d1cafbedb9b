package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// loadHome loads a new home that holds the given files.
func loadHome(t *testing.T, files map[string]string) (*Config, error) {
	t.Helper()
	home := t.TempDir()
	t.Setenv("AIRLOCK_HOME", home)
	for name, content := range files {
		if err := os.WriteFile(filepath.Join(home, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return Load("")
}

func TestFileOfVersion1(t *testing.T) {
	c, err := Load("testdata/config-v1.yaml")
	if err != nil {
		t.Fatal(err)
	}
	ca, _ := filepath.Abs("testdata/tls/ca.pem")
	if c.NATS.Replicas != 3 || c.NATS.CAFile != ca || c.Worker.Pool != "builds" || c.Worker.MemoryBudget != 3<<29 ||
		c.Prices.CPUSecond != 0.00002 || c.Retention.Audit != 90*24*time.Hour || c.Worker.Capacity != 32 {
		t.Errorf("got %+v", c)
	}
}

func TestStackOfVersion1FillsOnlyWhatWasNotChosen(t *testing.T) {
	stack, err := os.ReadFile("testdata/stack.json")
	if err != nil {
		t.Fatal(err)
	}
	c, err := loadHome(t, map[string]string{stackFile: string(stack), "config.yaml": "console: {listen: ':80'}"})
	if err != nil {
		t.Fatal(err)
	}
	want := ClickHouse{
		URL:       "clickhouse://airlock:WRITER@127.0.0.1:20002/airlock",
		ReaderURL: "clickhouse://auditor:READER@127.0.0.1:20002/airlock",
		HTTPURL:   "http://auditor:READER@127.0.0.1:20003",
		ChainKey:  "CHAIN",
	}
	if c.ClickHouse != want || c.NATS.URL != "nats://127.0.0.1:20001" || c.Owner != (Owner{"AGENT", "REVIEWER"}) ||
		c.Console.Listen != ":80" || c.Metrics.Listen != "127.0.0.1:20005" {
		t.Errorf("got %+v", c)
	}
	if c, err = Load("testdata/config-v1.yaml"); err != nil || c.Owner.AgentToken != "" {
		t.Errorf("a named file must not get the home's credentials: %+v, %v", c, err)
	}
}

func TestLaterSourcesWin(t *testing.T) {
	t.Setenv("AIRLOCK_WORKER_CAPACITY", "2")
	t.Setenv("AIRLOCK_WORKER_DRAIN", "2s")
	c, err := loadHome(t, map[string]string{"config.yaml": "worker: {pool: file, capacity: 1, drain: 1s}"})
	if err != nil {
		t.Fatal(err)
	}
	if err := c.Set("worker.drain", "3s"); err != nil {
		t.Fatal(err)
	}
	if w := c.Worker; w.Pool != "file" || w.Capacity != 2 || w.Drain != 3*time.Second {
		t.Errorf("got %+v", w)
	}
	t.Setenv("AIRLOCK_WORKER_CAPACITY", "many")
	if _, err := Load(""); err == nil || !strings.Contains(err.Error(), "AIRLOCK_WORKER_CAPACITY") {
		t.Errorf("got %v", err)
	}
}

func TestFilesAsUsersSaveThem(t *testing.T) {
	for _, file := range []string{
		"\ufeffworker:\r\n\r\n  run_dir: /r\r\n",
		"---\n# note\nWorker:\n  Run-Dir: /r\n  pool:\nlog:\n---\n",
		`{"version": 1, "worker": {"run_dir": "/r"}}`,
	} {
		if c, err := loadHome(t, map[string]string{"config.yaml": file}); err != nil || c.Worker.RunDir != "/r" || c.Worker.Pool != "default" {
			t.Errorf("%q: %+v, %v", file, c, err)
		}
	}
	if _, err := loadHome(t, map[string]string{"config.yaml": "# nothing yet\n"}); err != nil {
		t.Error(err)
	}
}

func TestBadFilesNameTheCause(t *testing.T) {
	for _, c := range []struct{ name, content, want string }{
		{"config.yaml", "worker:\n  pool: a\n  pol: b", `line 3: unknown setting "worker.pol"; worker has pool`},
		{"config.yaml", "\nworkers:", `line 2: unknown section "workers"`},
		{"config.yaml", "future: {}\nversion: 2", "upgrade Airlock"},
		{"config.yaml", "worker: {pool: a}\nworker: {pool: b}", "already set on line 1"},
		{"config.yaml", "worker: 3", `expected lines of "key: value"`},
		{"config.yaml", "nats: {url: [a, b]}", "takes a single value"},
		{"config.yaml", "worker: {drain: 30}", "not a duration"},
		{"config.yaml", "worker: {capacity: 0}", "more than zero"},
		{"config.yaml", "worker: {memory_budget: 9e9TiB}", "not a size"},
		{"config.yaml", "prices: {cpu_second: NaN}", "not a number"},
		{"config.yaml", "log: {level: loud}", "not one of debug"},
		{"config.yaml", "console: {listen: 8080}", "not an address"},
		{"config.yaml", "redis: {url: 'u:hunter2@host'}", "must start with redis://"},
		{"config.yaml", "log:\n---\nworker: {pool: a}", "second document"},
		{"config.yaml", "a: [", "line 1"},
		{"config.yaml", strings.Repeat("#", maxFileSize+1), "at most 1 MiB"},
		{stackFile, `{"version": 2, "nats": {}}`, "upgrade Airlock"},
		{stackFile, `{"vers`, "damaged"},
	} {
		_, err := loadHome(t, map[string]string{c.name: c.content})
		if err == nil || !strings.Contains(err.Error(), c.want) || !strings.Contains(err.Error(), c.name) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%.40q: %v; want %q", c.content, err, c.want)
		}
	}
	if _, err := Load("testdata/absent.yaml"); err == nil {
		t.Error("a named file must exist")
	}
}

func TestEverySettingIsDocumented(t *testing.T) {
	page, err := os.ReadFile("../../docs/configuration.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, s := range settings() {
		if !strings.Contains(string(page), "`"+s.key+"`") {
			t.Errorf("docs/configuration.md lacks %s", s.key)
		}
	}
}

func BenchmarkLoad(b *testing.B) {
	b.Setenv("AIRLOCK_HOME", "testdata")
	for b.Loop() {
		if _, err := Load(""); err != nil {
			b.Fatal(err)
		}
	}
}
