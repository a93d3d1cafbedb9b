package main

import (
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/airlock/airlock/internal/runtimes"
	"github.com/airlock/airlock/internal/serverconf"
	"github.com/airlock/airlock/internal/text"
)

func init() { register(newDeployCommand) }

func newDeployCommand(a *app) *cobra.Command {
	var site serverconf.Site
	generate := &cobra.Command{
		Use:   "config DIR",
		Short: "Generate credentials and the configuration of outside servers",
		Long: `Write into the new directory DIR the configuration of NATS, Valkey and ClickHouse,
a file for each role with only that role's secrets, and the operator's airlock.yaml,
with credentials generated for this installation. The default hosts are the services of deploy/compose.yaml.`,
		Example: `  airlock deploy config deploy/site
  airlock deploy config site --nats n1,n2,n3 --redis db1 --clickhouse db2 --tls-dir /etc/airlock-tls`,
		Args: takes(1, 1),
		RunE: func(_ *cobra.Command, args []string) error {
			names, err := site.Write(args[0])
			if err != nil {
				return err
			}
			for _, name := range names {
				file := filepath.Join(args[0], name)
				if !a.json {
					a.say("%s", text.Line(file))
				} else if err := a.print(map[string]string{"file": file}); err != nil {
					return err
				}
			}
			return nil
		},
	}
	flags := generate.Flags()
	flags.StringSliceVar(&site.NATS, "nats", []string{"nats"}, "the NATS `hosts`: one, or the three or more of a cluster")
	flags.StringVar(&site.Redis, "redis", "valkey", "the Redis or Valkey `host`")
	flags.StringVar(&site.ClickHouse, "clickhouse", "clickhouse", "the ClickHouse `host`")
	flags.StringVar(&site.TLSDir, "tls-dir", "", "use TLS for NATS, with ca.pem, cert.pem and key.pem in this `directory` on each machine")
	return parent("deploy", "Prepare an installation", generate, newAppArmorCommand(a))
}

func newAppArmorCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "apparmor",
		Short:   "Print the AppArmor profile that Ubuntu 24.04 and later need",
		Long:    "Print a profile that opens user namespaces to this program, at its present path, and to what it starts.",
		Example: `  airlock deploy apparmor | sudo sh -c 'cat > /etc/apparmor.d/airlock && apparmor_parser -r /etc/apparmor.d/airlock'`,
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			program, err := os.Executable()
			if err != nil {
				return err
			}
			profile, err := runtimes.AppArmorProfile(program)
			if err != nil {
				return err
			}
			if a.json {
				return a.print(map[string]string{"profile": profile})
			}
			_, err = io.WriteString(a.stdout, profile)
			return err
		},
	}
}
