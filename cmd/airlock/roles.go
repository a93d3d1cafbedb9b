package main

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/airlock/airlock/server"
)

func init() {
	for role, short := range map[server.Role]string{
		server.Producer: "Take, classify and queue requests",
		server.Worker:   "Run jobs in sandboxes, and apply approved changes",
		server.Monitor:  "Check runs for harm, keep the gate and write the audit",
	} {
		register(func(a *app) *cobra.Command { return newRoleCommand(a, role, short) })
	}
}

func (a *app) newServer(roles ...server.Role) *server.Server {
	return &server.Server{Config: server.Config{File: a.configFile}, Roles: roles, Log: a.stderr, Version: releaseVersion()}
}

func newRoleCommand(a *app, role server.Role, short string) *cobra.Command {
	name := string(role)
	var settings []string
	cmd := &cobra.Command{
		Use:     name,
		Short:   short,
		Long:    short + ", against the NATS, Redis and ClickHouse\nthat the configuration names. It runs until SIGTERM or Ctrl-C.",
		Example: "  airlock --config /etc/airlock/config.yaml " + name + "\n  airlock " + name + " --set log.format=json",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			s := a.newServer(role)
			s.Config.Settings = map[string]string{}
			for _, setting := range settings {
				key, value, _ := strings.Cut(setting, "=")
				s.Config.Settings[key] = value
			}
			if err := s.Start(cmd.Context()); err != nil {
				return err
			}
			<-cmd.Context().Done()
			return s.Close()
		},
	}
	cmd.Flags().StringArrayVar(&settings, "set", nil, "override a setting: `key=value`")
	return cmd
}
