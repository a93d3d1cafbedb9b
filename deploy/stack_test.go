package deploy_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/redis/go-redis/v9"

	"github.com/airlock/airlock/internal/config"
	"github.com/airlock/airlock/internal/lockfile"
	"github.com/airlock/airlock/internal/stack"
	"github.com/airlock/airlock/internal/testkit"
)

// TestMain doubles as a stack in a process of its own, for a test to kill.
func TestMain(m *testing.M) {
	home := os.Getenv("TEST_STACK_HOME")
	if home == "" {
		os.Exit(m.Run())
	}
	services, err := stack.Start(context.Background(), config.Default(home), slog.Default())
	if err != nil {
		panic(err)
	}
	fmt.Println(pidOf(services, "redis"), pidOf(services, "clickhouse"))
	_, _ = io.Copy(io.Discard, os.Stdin)
	_ = services.Close()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// eventually polls for what another process does without a signal.
func eventually(t *testing.T, check func() error) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(20 * time.Millisecond) {
		if err := check(); err == nil {
			return
		} else if time.Now().After(deadline) {
			t.Fatal(err)
		}
	}
}

func pidOf(services *stack.Stack, name string) int {
	for _, p := range services.Processes() {
		if p.Name == name {
			return p.PID
		}
	}
	return 0
}

func gone(pid int) error {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil || strings.Contains(string(stat), ") Z ") {
		return nil
	}
	return fmt.Errorf("still running: %s", stat)
}

func sql(dsn, query string, into ...any) error {
	opts, err := clickhouse.ParseDSN(dsn)
	if err != nil {
		return err
	}
	conn, err := clickhouse.Open(opts)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	if len(into) > 0 {
		return conn.QueryRow(context.Background(), query).Scan(into...)
	}
	return conn.Exec(context.Background(), query)
}

func redisDo(address string, args ...any) (any, error) {
	opts, err := redis.ParseURL(address)
	if err != nil {
		return nil, err
	}
	client := redis.NewClient(opts)
	defer func() { _ = client.Close() }()
	return client.Do(context.Background(), args...).Result()
}

func connect(t *testing.T, address string, options ...nats.Option) jetstream.JetStream {
	t.Helper()
	nc, err := nats.Connect(address, append(options, nats.NoReconnect(), nats.Timeout(time.Minute))...)
	must(t, err)
	t.Cleanup(nc.Close)
	js, err := jetstream.New(nc, jetstream.WithDefaultTimeout(time.Minute))
	must(t, err)
	return js
}

func core(t *testing.T, cfg *config.Config) jetstream.JetStream {
	return connect(t, cfg.NATS.URL, nats.UserInfo(cfg.NATS.CoreUser, cfg.NATS.CorePassword))
}

// store puts one value in each service, and stored finds all three.
func store(t *testing.T, cfg *config.Config) {
	t.Helper()
	kv, err := core(t, cfg).CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "kept"})
	must(t, err)
	_, err = kv.PutString(t.Context(), "k", "v")
	must(t, err)
	_, err = redisDo(cfg.Redis.URL, "SET", "k", "v")
	must(t, err)
	must(t, sql(cfg.ClickHouse.URL, "CREATE TABLE kept (k String) ENGINE = MergeTree ORDER BY k SETTINGS fsync_after_insert = 1, fsync_part_directory = 1"))
	must(t, sql(cfg.ClickHouse.URL, "INSERT INTO kept SELECT 'v'"))
}

func stored(t *testing.T, cfg *config.Config) error {
	kv, err := core(t, cfg).KeyValue(t.Context(), "kept")
	if err != nil {
		return err
	}
	entry, natsErr := kv.Get(t.Context(), "k")
	queued, redisErr := redisDo(cfg.Redis.URL, "GET", "k")
	var row string
	if err := errors.Join(natsErr, redisErr, sql(cfg.ClickHouse.ReaderURL, "SELECT k FROM kept", &row)); err != nil {
		return err
	}
	if got := fmt.Sprintf("%s %s %s", entry.Value(), queued, row); got != "v v v" {
		return fmt.Errorf("found %q", got)
	}
	return nil
}

func TestRestartKeepsDataAndFreePorts(t *testing.T) {
	// Too long for a socket's path, and awkward in each server's configuration.
	home := filepath.Join(t.TempDir(), strings.Repeat("long", 30), `a "b" & <c> $d 100%`)
	first := config.Default(home)
	services := testkit.Start(t, first)
	store(t, first)
	if _, err := stack.Start(t.Context(), config.Default(home), slog.Default()); !errors.Is(err, stack.ErrRunning) {
		t.Fatalf("a second stack: %v", err)
	}
	children := services.Processes()[1:]
	must(t, services.Close())
	for _, p := range children {
		must(t, gone(p.PID))
	}

	taken, err := net.Listen("tcp", strings.TrimPrefix(first.NATS.URL, "nats://"))
	must(t, err)
	defer func() { _ = taken.Close() }()
	testkit.Start(t, config.Default(home))
	t.Setenv("AIRLOCK_HOME", home)
	second, err := config.Load("")
	must(t, err)
	must(t, stored(t, second))
	if second.NATS.URL == first.NATS.URL || second.ClickHouse != first.ClickHouse || second.Console != first.Console || second.Owner != first.Owner {
		t.Errorf("only the taken port should change:\n%+v\n%+v", first, second)
	}
	for path, want := range map[string]os.FileMode{home: 0o700, filepath.Join(home, "stack.json"): 0o600} {
		if info, err := os.Stat(path); err != nil || info.Mode().Perm() != want {
			t.Errorf("%s: %v, %v; want mode %o", path, info, err, want)
		}
	}
}

func TestKilledChildrenComeBack(t *testing.T) {
	cfg := config.Default(t.TempDir())
	services := testkit.Start(t, cfg)
	store(t, cfg)
	for _, p := range services.Processes()[1:] {
		must(t, syscall.Kill(p.PID, syscall.SIGKILL))
		eventually(t, func() error { return gone(p.PID) })
	}
	eventually(t, func() error { return stored(t, cfg) })
	if got := services.Processes(); len(got) != 3 {
		t.Errorf("processes: %v", got)
	}
}

func TestKilledStackTakesItsChildrenAndStartsAgain(t *testing.T) {
	home := t.TempDir()
	cmd := exec.CommandContext(t.Context(), os.Args[0])
	cmd.Env = append(os.Environ(), "TEST_STACK_HOME="+home)
	cmd.Stderr = os.Stderr
	_, err := cmd.StdinPipe()
	must(t, err)
	out, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	var redisPID, clickhousePID int
	_, err = fmt.Fscan(bufio.NewReader(out), &redisPID, &clickhousePID)
	must(t, err)
	t.Setenv("AIRLOCK_HOME", home)
	cfg, err := config.Load("")
	must(t, err)
	store(t, cfg)

	must(t, cmd.Process.Kill())
	_ = cmd.Wait()
	testkit.Start(t, cfg)
	eventually(t, func() error { return errors.Join(gone(redisPID), gone(clickhousePID)) })
	must(t, stored(t, cfg))
}

// After kill -9 the old engine takes a moment to die. Auditors have its address, so the new one must get it.
func TestPortOfADyingEngineIsKept(t *testing.T) {
	first := config.Default(t.TempDir())
	must(t, testkit.Start(t, first).Close())
	address, err := url.Parse(first.ClickHouse.URL)
	must(t, err)
	port, err := net.Listen("tcp4", address.Host)
	must(t, err)
	lock, err := lockfile.Wait(t.Context(), filepath.Join(first.Home, "clickhouse", "lock"))
	must(t, err)
	go func() {
		// Once NATS listens, the start is well under way.
		for t.Context().Err() == nil {
			if conn, err := net.Dial("tcp", strings.TrimPrefix(first.NATS.URL, "nats://")); err == nil {
				_ = conn.Close()
				break
			}
			time.Sleep(50 * time.Millisecond)
		}
		_, _ = port.Close(), lock.Close()
	}()
	second := config.Default(first.Home)
	testkit.Start(t, second)
	if second.ClickHouse != first.ClickHouse {
		t.Errorf("it moved from %s to %s", first.ClickHouse.URL, second.ClickHouse.URL)
	}
}

func TestFailedStartNamesTheCauseAndFreesTheHome(t *testing.T) {
	cfg := config.Default(t.TempDir())
	cfg.Runtimes.ClickHouse = filepath.Join(t.TempDir(), "empty.so")
	must(t, os.WriteFile(cfg.Runtimes.ClickHouse, nil, 0o600))
	if _, err := stack.Start(t.Context(), cfg, slog.Default()); err == nil || !strings.Contains(err.Error(), "empty.so") {
		t.Fatalf("got %v", err)
	}
	testkit.Start(t, cfg, testkit.NoClickHouse)
}

func TestLogins(t *testing.T) {
	cfg := config.Default(t.TempDir())
	services := testkit.Start(t, cfg)
	store(t, cfg)
	engine := pidOf(services, "clickhouse")
	writer, err := url.Parse(cfg.ClickHouse.URL)
	must(t, err)
	web, err := url.Parse(cfg.ClickHouse.HTTPURL)
	must(t, err)

	t.Run("the NATS accounts are apart", func(t *testing.T) {
		front := connect(t, "", nats.InProcessServer(services.InProcess()), nats.UserInfo(cfg.NATS.FrontUser, cfg.NATS.FrontPassword))
		if _, err := front.KeyValue(t.Context(), "kept"); !errors.Is(err, jetstream.ErrBucketNotFound) {
			t.Errorf("the front door looked for the core's bucket: %v", err)
		}
	})
	t.Run("other NATS logins go to the callout", func(t *testing.T) {
		nc := core(t, cfg).Conn()
		asked := make(chan struct{}, 1)
		_, err := nc.Subscribe("$SYS.REQ.USER.AUTH", func(m *nats.Msg) { asked <- struct{}{}; _ = m.Respond(nil) })
		must(t, errors.Join(err, nc.Flush()))
		if _, err := nats.Connect(cfg.NATS.URL, nats.Timeout(time.Minute)); !errors.Is(err, nats.ErrAuthorization) {
			t.Fatalf("no credentials: %v", err)
		}
		<-asked
	})
	t.Run("Redis wants its password", func(t *testing.T) {
		_, socket, _ := strings.Cut(cfg.Redis.URL, "@")
		if _, err := redisDo("unix://"+socket, "GET", "k"); err == nil || !strings.Contains(err.Error(), "NOAUTH") {
			t.Errorf("got %v", err)
		}
	})
	t.Run("ClickHouse refuses", func(t *testing.T) {
		for _, c := range []struct{ dsn, query, want string }{
			{"clickhouse://airlock:wrong@" + writer.Host, "SELECT 1", "Authentication failed"},
			{"clickhouse://" + writer.Host, "SELECT 1", "session count"},
			{cfg.ClickHouse.URL + "_unknown", "SELECT 1", "airlock_unknown"},
			{cfg.ClickHouse.ReaderURL, "INSERT INTO kept SELECT 'x'", "privileges"},
			{cfg.ClickHouse.ReaderURL, "DROP TABLE kept", "privileges"},
			{cfg.ClickHouse.ReaderURL, "SELECT * FROM file('users.xml', 'LineAsString')", "privileges"},
		} {
			if err := sql(c.dsn, c.query); err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("%s as %s: %v; want %q", c.query, c.dsn, err, c.want)
			}
		}
	})
	t.Run("HTTP needs the auditor's login", func(t *testing.T) {
		for address, want := range map[string]bool{cfg.ClickHouse.HTTPURL: true, "http://" + web.Host: false} {
			resp, err := http.Post(address, "text/plain", strings.NewReader("SELECT 1"))
			must(t, err)
			_ = resp.Body.Close()
			if (resp.StatusCode == http.StatusOK) != want {
				t.Errorf("%s: %s", address, resp.Status)
			}
		}
		http.DefaultClient.CloseIdleConnections()
	})
	t.Run("the writer backs up and restores", func(t *testing.T) {
		for _, query := range []string{
			"BACKUP DATABASE airlock TO File('one')", "DROP TABLE kept SYNC", "RESTORE DATABASE airlock FROM File('one')",
		} {
			must(t, sql(cfg.ClickHouse.URL, query))
		}
		_, err := os.Stat(filepath.Join(cfg.Home, "backups", "one"))
		must(t, err)
	})
	t.Run("ClickHouse outlives all that, stray bytes and a reset", func(t *testing.T) {
		for _, addr := range []string{writer.Host, web.Host} {
			conn, err := net.Dial("tcp", addr)
			must(t, err)
			_, _ = conn.Write([]byte("\xff\x00stray\r\n\r\n"))
			_ = conn.(*net.TCPConn).CloseWrite()
			_, _ = io.Copy(io.Discard, conn)
			_ = conn.Close()
			conn, err = net.Dial("tcp", addr)
			must(t, err)
			must(t, errors.Join(conn.(*net.TCPConn).SetLinger(0), conn.Close()))
		}
		must(t, stored(t, cfg))
		if now := pidOf(services, "clickhouse"); now != engine {
			t.Errorf("the engine was process %d and is now %d", engine, now)
		}
	})
}

func BenchmarkStart(b *testing.B) {
	home := b.TempDir()
	for b.Loop() {
		services := testkit.Start(b, config.Default(home))
		b.StopTimer()
		_ = services.Close()
		b.StartTimer()
	}
}
