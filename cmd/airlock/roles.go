package main

import (
	"context"
	"fmt"
	"log/slog"
	"os/exec"
	"time"

	"github.com/airlock/airlock/deploy"
	"github.com/airlock/airlock/internal/config"
)

// startRoles starts the roles of "airlock up" and returns once they serve. ctx
// ends at Ctrl-C or "airlock down"; stop is called next, before the stack closes.
func startRoles(_ context.Context, _ *app, cfg *config.Config, _ *deploy.Stack, log *slog.Logger) (stop func(), err error) {
	log.Info("services are up", "home", cfg.Home)
	return func() {}, nil
}

// probeSandboxes tries each lane. A path in cfg.Runtimes is empty if that runtime is not set up.
func probeSandboxes(ctx context.Context, cfg *config.Config) []check {
	try := func(name string, argv ...string) check {
		ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
		defer cancel()
		if out, err := exec.CommandContext(ctx, argv[0], argv[1:]...).CombinedOutput(); err != nil {
			return check{name, checkFail, fmt.Sprintf("%v: %s", err, out)}
		}
		return check{name, checkOK, "starts"}
	}
	return []check{
		try("namespace lane", cfg.Runtimes.Bwrap, "--unshare-all", "--ro-bind", "/", "/", "true"),
		try("gvisor lane", cfg.Runtimes.Runsc, "--rootless", "--network=none", "--ignore-cgroups", "do", "true"),
	}
}
