package runtimes

import (
	"context"
	"fmt"
	"io"
	"runtime"
	"slices"

	"github.com/airlock/airlock/internal/config"
	"github.com/airlock/airlock/internal/text"
)

// NeedLinux returns an error on any other system.
func NeedLinux() error {
	if runtime.GOOS != "linux" {
		return fmt.Errorf("the sandboxes need Linux, not %s; set AIRLOCK_URL to use an Airlock that runs elsewhere", runtime.GOOS)
	}
	return nil
}

// ForStack returns the runtimes that a whole stack needs.
func ForStack(cfg *config.Config) []Name {
	return slices.DeleteFunc(All(), func(name Name) bool { return cfg.Chosen(string(name) + ".url") }) // an outside Redis or ClickHouse
}

// CheckForStack is CheckHost for a whole stack. A ClickHouse library of the user's own may need less of the processor.
func CheckForStack(cfg *config.Config) error {
	return CheckHost(slices.DeleteFunc(ForStack(cfg), func(name Name) bool { return name == ClickHouse && cfg.Chosen("runtimes.clickhouse") })...)
}

// ResolveForStack fills in cfg.Runtimes. It lets the stack start without the
// model or without one lane, because the roles then fail closed and say why.
func ResolveForStack(ctx context.Context, cfg *config.Config, progress io.Writer) error {
	if err := CheckForStack(cfg); err != nil {
		return err
	}
	err := Resolve(ctx, &cfg.Runtimes, progress, ForStack(cfg)...)
	if err == nil {
		return nil
	}
	r := cfg.Runtimes
	if ctx.Err() != nil || r.Guest == "" || r.Bwrap == "" && r.Runsc == "" ||
		r.Redis == "" && !cfg.Chosen("redis.url") || r.ClickHouse == "" && !cfg.Chosen("clickhouse.url") {
		return err
	}
	say(progress, "starting without a runtime: %s", text.Block(err.Error()))
	return nil
}
