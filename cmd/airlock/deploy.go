package main

import (
	"path/filepath"

	"github.com/spf13/cobra"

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
	return parent("deploy", "Prepare an installation on several machines", generate)
}
