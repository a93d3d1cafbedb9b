package main

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/airlock/airlock/internal/runtimes"
	"github.com/airlock/airlock/internal/serverconf"
	"github.com/airlock/airlock/internal/text"
)

func newDeployCommand(a *app) *cobra.Command {
	var site serverconf.Site
	generate := command("config DIR", "Generate credentials and the configuration of outside servers",
		"airlock deploy config deploy/site", "airlock deploy config site --nats n1,n2,n3 --redis db1 --clickhouse db2 --tls-dir /etc/airlock-tls")
	generate.Long = `Write into the new directory DIR the configuration of NATS, Valkey and ClickHouse,
a file for each role with only that role's secrets, and the operator's airlock.yaml,
with credentials generated for this installation. The default hosts are the services of deploy/compose.yaml.`
	generate.RunE = func(_ *cobra.Command, args []string) error {
		names, err := site.Write(args[0])
		for _, name := range names {
			file := filepath.Join(args[0], name)
			err = cmp.Or(err, a.report(map[string]string{"file": file}, "%s", text.Line(file)))
		}
		return err
	}
	flags := generate.Flags()
	flags.StringSliceVar(&site.NATS, "nats", []string{"nats"}, "the NATS `hosts`: one, or the three or more of a cluster")
	flags.StringVar(&site.Redis, "redis", "valkey", "the Redis or Valkey `host`")
	flags.StringVar(&site.ClickHouse, "clickhouse", "clickhouse", "the ClickHouse `host`")
	flags.StringVar(&site.TLSDir, "tls-dir", "", "use TLS for NATS, with ca.pem, cert.pem and key.pem in this `directory` on each machine")
	return parent("deploy", "Prepare an installation", generate, newAppArmorCommand(a))
}

func newAppArmorCommand(a *app) *cobra.Command {
	cmd := command("apparmor", "Print the AppArmor profile that Ubuntu 24.04 and later need",
		"airlock deploy apparmor | sudo sh -c 'cat > /etc/apparmor.d/airlock && apparmor_parser -r /etc/apparmor.d/airlock'")
	cmd.Long = "Print a profile that opens user namespaces to this program, at its present path, and to what it starts."
	cmd.RunE = func(*cobra.Command, []string) error {
		program, err := os.Executable()
		if err != nil {
			return err
		}
		profile, err := runtimes.AppArmorProfile(program)
		if err != nil {
			return err
		}
		return a.report(map[string]string{"profile": profile}, "%s", strings.TrimSuffix(profile, "\n"))
	}
	return cmd
}
