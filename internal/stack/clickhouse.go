package stack

import (
	"context"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/ClickHouse/clickhouse-go/v2"

	"github.com/airlock/airlock/internal/config"
	"github.com/airlock/airlock/internal/stack/chdb"
	"github.com/airlock/airlock/internal/stack/child"
)

func (s *Stack) startClickHouse(ctx context.Context, cfg *config.Config, state *config.Stack, log *slog.Logger) error {
	dir, spec, err := clickHouseSpec(cfg.Home, state.Secrets)
	if err != nil {
		return err
	}
	files := map[string]string{"config.xml": spec.RenderServer(), "users.xml": spec.RenderUsers(), "boot.sql": chdb.BootScript}
	if err := writeFiles(dir, files); err != nil {
		return err
	}
	// The engine of a stack that was killed may still be dying, and its ports would seem taken.
	if err := child.AwaitEnd(ctx, dir); err != nil {
		return err
	}
	library := cfg.Runtimes.ClickHouse
	return onFreePorts(func() (err error) {
		native := state.ClickHouse
		_, tcpPort, _ := net.SplitHostPort(native)
		_, httpPort, _ := net.SplitHostPort(state.ClickHouseHTTP)
		s.clickhouse, err = child.Start(ctx, child.Spec{
			Name: "clickhouse",
			Dir:  dir,
			Launch: func(log *os.File, start func(*exec.Cmd) error) (func(), error) {
				return chdb.Launch(library, filepath.Join(dir, "data"), tcpPort, httpPort, log, start)
			},
			Ready: func(ctx context.Context) error { return createDatabase(ctx, native, spec.Writer) },
		}, log)
		return err
	}, &state.ClickHouse, &state.ClickHouseHTTP)
}

func dialClickHouse(addr, password string) (clickhouse.Conn, error) {
	return clickhouse.Open(&clickhouse.Options{
		Addr: []string{addr},
		Auth: clickhouse.Auth{Database: "system", Username: "airlock", Password: password},
	})
}

// createDatabase makes the database, and so tests readiness: an engine that failed to start may hang or exit 0, so only a
// query that needs the login proves anything.
func createDatabase(ctx context.Context, addr, password string) error {
	conn, err := dialClickHouse(addr, password)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	return conn.Exec(ctx, "CREATE DATABASE IF NOT EXISTS airlock ENGINE = Atomic")
}
