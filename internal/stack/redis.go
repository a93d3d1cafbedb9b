package stack

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/airlock/airlock/internal/config"
	"github.com/airlock/airlock/internal/serverconf"
	"github.com/airlock/airlock/internal/stack/child"
)

const (
	redisSocket = "redis.sock"
	// maxSocketPath is what fits in a sockaddr_un.
	maxSocketPath = 107
)

func (s *Stack) startRedis(ctx context.Context, cfg *config.Config, state *config.Stack, log *slog.Logger) error {
	dir, password := filepath.Join(cfg.Home, "redis"), state.Secrets.Redis
	conf, err := serverconf.Redis{Socket: redisSocket, Dir: ".", Password: password}.Render()
	if err != nil {
		return err
	}
	if err := writeFiles(dir, map[string]string{"redis.conf": conf}); err != nil {
		return err
	}
	// The server binds a relative name. Where the full one is too long, clients
	// reach the directory through this process's descriptor of it.
	socket := filepath.Join(dir, redisSocket)
	if len(socket) > maxSocketPath {
		if s.redisDir, err = os.Open(dir); err != nil {
			return err
		}
		socket = fmt.Sprintf("/proc/%d/fd/%d/%s", os.Getpid(), s.redisDir.Fd(), redisSocket)
	}
	state.RedisURL = (&url.URL{Scheme: "unix", User: url.UserPassword("default", password), Path: socket}).String()

	program := cfg.Runtimes.Redis
	s.redis, err = child.Start(ctx, child.Spec{
		Name: "redis",
		Dir:  dir,
		Launch: func(log *os.File, start func(*exec.Cmd) error) (func(), error) {
			cmd := exec.Command(program, "./redis.conf")
			cmd.Env = append(cmd.Environ(), "LC_ALL=C") // it refuses to start under a locale that is not installed
			cmd.Stdout, cmd.Stderr = log, log
			return func() { _ = cmd.Process.Signal(syscall.SIGTERM) }, start(cmd)
		},
		Ready: func(ctx context.Context) error { return pingRedis(ctx, socket, password) },
		Reset: func() error { return dropRedisData(dir) },
	}, log)
	return err
}

// dropRedisData loses nothing: monitors rebuild the queue from the event log.
func dropRedisData(dir string) (err error) {
	for _, name := range []string{"appendonlydir", "appendonly.aof", "dump.rdb"} {
		err = errors.Join(err, os.RemoveAll(filepath.Join(dir, name)))
	}
	return err
}

// pingRedis speaks the protocol itself, because go-redis logs every refused dial.
func pingRedis(ctx context.Context, socket, password string) error {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", socket)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if _, err := fmt.Fprintf(conn, "AUTH %s\r\nPING\r\n", password); err != nil {
		return err
	}
	replies := bufio.NewReader(conn)
	for _, want := range []string{"+OK\r\n", "+PONG\r\n"} {
		if got, err := replies.ReadString('\n'); err != nil {
			return err
		} else if got != want {
			return fmt.Errorf("it answered %q", got)
		}
	}
	return nil
}
