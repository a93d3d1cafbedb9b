package main

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/airlock/airlock/internal/config"
	"github.com/airlock/airlock/internal/runtimes"
	"github.com/airlock/airlock/internal/text"
)

func newSetupCommand(a *app) *cobra.Command {
	var names []string
	for _, name := range runtimes.All() {
		names = append(names, string(name))
	}
	cmd := command("setup [RUNTIME...]", "Fetch and verify the runtimes",
		"airlock setup", "airlock setup onnx      # enough for 'airlock classify'")
	cmd.Args = cobra.OnlyValidArgs
	cmd.Long = `Fetch what is missing of bubblewrap, Redis, ONNX Runtime, ClickHouse, gVisor and
the guest, and replace what has changed since it was fetched. Without names it first
checks that this machine can run them. It is safe to interrupt and run again.
'airlock up' and 'airlock run' also fetch what is missing.`
	cmd.ValidArgs = names
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := runtimes.NeedLinux(); err != nil {
			return err
		}
		cfg, err := config.Load(a.configFile)
		if err != nil {
			return err
		}
		if len(args) == 0 {
			if err := runtimes.CheckForStack(cfg); err != nil {
				return fmt.Errorf("%w\nto fetch the runtimes all the same, as for an image, name them: airlock setup %s", err, strings.Join(names, " "))
			}
			args = names
		}
		var wanted []runtimes.Name
		for _, arg := range args {
			wanted = append(wanted, runtimes.Name(arg))
		}
		if err := runtimes.DropDamaged(cmd.Context(), a.stderr, wanted...); err != nil {
			return err
		}
		if err := runtimes.Resolve(cmd.Context(), &cfg.Runtimes, a.stderr, wanted...); err != nil {
			return err
		}
		for _, name := range wanted {
			path := *name.Field(&cfg.Runtimes)
			err = cmp.Or(err, a.report(map[string]string{"name": string(name), "path": path}, "%-11s %s", name, text.Line(path)))
		}
		return err
	}
	return cmd
}
