// Command fetch sets up the runtimes that do not depend on airlock's own build.
// It compiles in seconds, so "./task build" runs it while airlock is compiled.
package main

import (
	"context"
	"fmt"
	"os"
	"slices"

	"github.com/airlock/airlock/internal/config"
	"github.com/airlock/airlock/internal/runtimes"
)

func main() {
	if err := fetch(); err != nil {
		fmt.Fprintln(os.Stderr, "airlock:", err)
		os.Exit(1)
	}
}

func fetch() error {
	cfg, err := config.Load("")
	if err != nil {
		return err
	}
	// AppArmor's profile names bin/airlock, so only that program can tell whether it may use namespaces.
	names := slices.DeleteFunc(runtimes.ForStack(cfg), func(name runtimes.Name) bool { return name == runtimes.Guest })
	if err := runtimes.CheckHost(names...); err != nil {
		return err
	}
	return runtimes.Resolve(context.Background(), &cfg.Runtimes, os.Stderr, names...)
}
