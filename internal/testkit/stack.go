package testkit

import (
	"log/slog"
	"path/filepath"
	"testing"

	"github.com/airlock/airlock/internal/config"
	"github.com/airlock/airlock/internal/stack"
)

// NoClickHouse makes a stack quicker to start, for tests that do not touch the audit.
func NoClickHouse(cfg *config.Config) { _ = cfg.Set("clickhouse.url", "clickhouse://none.invalid") }

// Stack starts NATS, Redis and ClickHouse in a new home, until the test ends.
// No role runs, so only the two service logins can connect to NATS.
func Stack(t testing.TB, options ...func(*config.Config)) *config.Config {
	t.Helper()
	cfg := config.Default(filepath.Join(t.TempDir(), "home"))
	Start(t, cfg, options...)
	return cfg
}

// Start starts the stack of cfg's home, for a test that kills its processes,
// or closes it and starts it again. It is closed when the test ends.
func Start(t testing.TB, cfg *config.Config, options ...func(*config.Config)) *stack.Stack {
	t.Helper()
	log := slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))
	for _, option := range options {
		option(cfg)
	}
	services, err := stack.Start(t.Context(), cfg, log)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := services.Close(); err != nil {
			t.Error(err)
		}
	})
	return services
}
