// Package stack runs the services that Airlock needs on one machine.
//
// A home has at most one stack: NATS with JetStream in this process, and Redis
// and ClickHouse as children that are restarted when they die and never outlive
// this process. Everything listens on loopback or a private socket, behind
// generated credentials; only listen.host opens NATS to other machines.
// Nothing that a killed stack leaves behind stops the next.
package stack

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"syscall"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"github.com/airlock/airlock/internal/config"
	"github.com/airlock/airlock/internal/lockfile"
	"github.com/airlock/airlock/internal/routine"
	"github.com/airlock/airlock/internal/runtimes"
	"github.com/airlock/airlock/internal/serverconf"
	"github.com/airlock/airlock/internal/stack/child"
)

// ErrRunning says that the home already has a stack.
var ErrRunning = errors.New("a stack is already running in this home")

// Process is one process of a stack.
type Process struct {
	Name string `json:"name"`
	PID  int    `json:"pid"`
}

// Stack is a home's running services.
type Stack struct {
	lock       *os.File
	nats       *server.Server
	watching   *routine.Group // runs keepStoring
	redis      *child.Child
	redisDir   *os.File // keeps the short name of a long socket path valid
	clickhouse *child.Child
	closing    sync.Once
}

// Start starts the stack of cfg.Home and returns once every service answers;
// ctx bounds only that. It fills in cfg's addresses and credentials, with free
// ports for the HTTP servers, and records them for [config.Load]. Ports
// stay the same from one start to the next while they are free. A Redis or
// ClickHouse whose URL the user chose is used instead of a child.
func Start(ctx context.Context, cfg *config.Config, log *slog.Logger) (_ *Stack, err error) {
	if runtime.GOOS != "linux" {
		return nil, fmt.Errorf("the stack needs Linux, not %s; set AIRLOCK_URL to use one that runs elsewhere", runtime.GOOS)
	}
	if cfg.Chosen("nats.url") {
		return nil, errors.New("nats.url names an outside server; run 'airlock producer', 'worker' and 'monitor' against it, or remove that setting")
	}
	s := &Stack{watching: routine.NewGroup(ctx)}
	if s.lock, err = lockHome(cfg.Home); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			_ = s.Close()
		}
	}()
	state, err := loadState(cfg.Home)
	if err != nil {
		return nil, err
	}
	state.Listening = nil // each start must ask for it
	cfg.UseStack(state)

	ownRedis := !cfg.Chosen("redis.url")
	ownClickHouse := !cfg.Chosen("clickhouse.url")
	if !ownClickHouse {
		state.ClickHouse, state.ClickHouseHTTP = "", ""
	}
	// Each goroutine writes its own fields of s, state and cfg.Runtimes.
	group, starting := errgroup.WithContext(ctx)
	launch := func(name runtimes.Name, start func(context.Context, *config.Config, *config.Stack, *slog.Logger) error) {
		group.Go(func() error {
			if err := runtimes.Resolve(starting, &cfg.Runtimes, nil, name); err != nil {
				return err
			}
			return start(starting, cfg, state, log)
		})
	}
	if ownClickHouse {
		launch(runtimes.ClickHouse, s.startClickHouse)
	}
	if ownRedis {
		launch(runtimes.Redis, s.startRedis)
	}
	group.Go(func() error { return s.startNATS(starting, cfg, state, log) })
	if err := group.Wait(); err != nil {
		return nil, err
	}

	if ownClickHouse {
		if err := s.serveAuditLogins(cfg, state, log); err != nil {
			return nil, err
		}
	}
	if err := pickPorts(&state.Console, &state.Metrics, &state.API); err != nil {
		return nil, err
	}
	cfg.UseStack(state)
	if err := state.Write(cfg.Home); err != nil {
		return nil, err
	}
	return s, nil
}

func lockHome(home string) (*os.File, error) {
	if err := os.MkdirAll(home, 0o700); err != nil {
		return nil, fmt.Errorf("%w; set AIRLOCK_HOME to a directory that you may write", err)
	}
	if err := os.Chmod(home, 0o700); err != nil {
		return nil, fmt.Errorf("%w; set AIRLOCK_HOME to a directory that you own", err)
	}
	lock, err := lockfile.Try(filepath.Join(home, "stack.lock"))
	if errors.Is(err, lockfile.ErrHeld) {
		return nil, fmt.Errorf("%w, %s; stop it with 'airlock down'", ErrRunning, home)
	}
	return lock, err
}

// loadState saves new credentials before any service stores data under them.
func loadState(home string) (*config.Stack, error) {
	state, err := config.ReadStack(home)
	if !errors.Is(err, fs.ErrNotExist) {
		return state, err
	}
	state = &config.Stack{Secrets: serverconf.NewSecrets()}
	return state, state.Write(home)
}

// InProcess lets a NATS client in this process skip the network. It still has to log in.
func (s *Stack) InProcess() nats.InProcessConnProvider { return s.nats }

// Processes lists this process, as "airlock", and the children that are alive now.
func (s *Stack) Processes() []Process {
	list := []Process{{"airlock", os.Getpid()}}
	for _, c := range s.children() {
		if pid := c.PID(); pid != 0 {
			list = append(list, Process{c.Name(), pid})
		}
	}
	return list
}

func (s *Stack) children() []*child.Child {
	return slices.DeleteFunc([]*child.Child{s.redis, s.clickhouse}, func(c *child.Child) bool { return c == nil })
}

// Close stops every service and returns once all are gone. Close their clients
// first: ClickHouse waits some seconds for an open one.
func (s *Stack) Close() (err error) {
	s.closing.Do(func() {
		var stopping sync.WaitGroup
		for _, c := range s.children() {
			stopping.Go(c.Stop)
		}
		s.watching.Stop()
		if s.nats != nil {
			s.nats.Shutdown()
			s.nats.WaitForShutdown()
		}
		stopping.Wait()
		if s.redisDir != nil {
			err = s.redisDir.Close()
		}
		// Closing alone would leave the lock with any child that is between fork and exec.
		err = errors.Join(err, syscall.Flock(int(s.lock.Fd()), syscall.LOCK_UN), s.lock.Close())
	})
	return err
}

// writeFiles makes dir and puts private files in it.
func writeFiles(dir string, files map[string]string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	for name, content := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			return err
		}
	}
	return nil
}
