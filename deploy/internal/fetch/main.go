// Command fetch sets up the runtimes that do not depend on airlock's own build.
// It compiles in seconds, so "./task build" runs it while airlock is compiled.
package main

import (
	"context"
	"os"
	"slices"

	"github.com/airlock/airlock/internal/config"
	"github.com/airlock/airlock/internal/runtimes"
	"github.com/airlock/airlock/internal/script"
)

func main() {
	script.Main("airlock", func() {
		cfg := script.Must(config.Load(""))
		// AppArmor's profile names bin/airlock, so only that program can tell whether it may use namespaces.
		names := slices.DeleteFunc(runtimes.ForStack(cfg), func(name runtimes.Name) bool { return name == runtimes.Guest })
		script.Check(runtimes.CheckHost(names...))
		script.Check(runtimes.Resolve(context.Background(), &cfg.Runtimes, os.Stderr, names...))
	})
}
