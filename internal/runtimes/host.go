package runtimes

import (
	"context"
	"fmt"
	"io"
	"runtime"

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

// ResolveForStack fills in cfg.Runtimes. It lets the stack start without the
// model or without one lane, because the roles then fail closed and say why.
func ResolveForStack(ctx context.Context, cfg *config.Config, progress io.Writer) error {
	if err := CheckHost(); err != nil {
		return err
	}
	var wanted []Name
	for _, name := range All() {
		if !cfg.Chosen(string(name) + ".url") { // an outside Redis or ClickHouse
			wanted = append(wanted, name)
		}
	}
	err := Resolve(ctx, &cfg.Runtimes, progress, wanted...)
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
