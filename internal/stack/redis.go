package stack

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/airlock/airlock/internal/config"
	"github.com/airlock/airlock/internal/serverconf"
	"github.com/airlock/airlock/internal/stack/child"
)

const (
	redisSocket = "redis.sock"
	// maxSocketPath is what fits in a sockaddr_un.
	maxSocketPath = 107
)

func (s *Stack) startRedis(ctx context.Context, cfg *config.Config, state *config.Stack, log *slog.Logger) (err error) {
	dir, password := filepath.Join(cfg.Home, "redis"), state.Secrets.Redis
	conf := serverconf.Redis{Socket: redisSocket, Dir: ".", Password: password}.Render()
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

// dropRedisData deletes Redis's files. Nothing is lost: monitors rebuild the queue from the event log.
func dropRedisData(dir string) (err error) {
	for _, name := range []string{"appendonlydir", "appendonly.aof", "dump.rdb"} {
		err = errors.Join(err, os.RemoveAll(filepath.Join(dir, name)))
	}
	return err
}

// go-redis would log each refused dial while the server starts.
func init() { logging.Disable() }

func pingRedis(ctx context.Context, socket, password string) error {
	client := redis.NewClient(&redis.Options{
		Network: "unix", Addr: socket, Password: password, DisableIdentity: true, ContextTimeoutEnabled: true,
		MaxRetries: -1, DialerRetries: 1, // the caller tries again
	})
	defer func() { _ = client.Close() }()
	return client.Ping(ctx).Err()
}
