package main

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/airlock/airlock/server"
)

func (a *app) newServer(roles ...server.Role) *server.Server {
	return &server.Server{Config: server.Config{File: a.configFile}, Roles: roles, Log: a.stderr, Version: releaseVersion()}
}

func roleCommand(role server.Role, short string) func(*app) *cobra.Command {
	return func(a *app) *cobra.Command {
		name := string(role)
		cmd := command(name, short, "airlock --config /etc/airlock/config.yaml "+name, "airlock "+name+" --set log.format=json")
		cmd.Long = short + ", against the NATS, Redis and ClickHouse\nthat the configuration names. It runs until SIGTERM or Ctrl-C."
		settings := cmd.Flags().StringArray("set", nil, "override a setting: `key=value`")
		cmd.RunE = func(cmd *cobra.Command, _ []string) error {
			s := a.newServer(role)
			s.Config.Settings = map[string]string{}
			for _, setting := range *settings {
				key, value, _ := strings.Cut(setting, "=")
				s.Config.Settings[key] = value
			}
			if err := s.Start(cmd.Context()); err != nil {
				return err
			}
			<-cmd.Context().Done()
			return s.Close()
		}
		return cmd
	}
}
