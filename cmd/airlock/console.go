package main

import (
	"errors"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/airlock/airlock/monitor"
)

func newConsoleCommand(a *app) *cobra.Command {
	cmd := command("console", "Print a link that logs you in to the console", "airlock console", `xdg-open "$(airlock console)"`)
	cmd.Long = `Print a link that logs the home's owner in to the console. It works once, within
five minutes. Other people log in with the name and token from 'airlock user add'.`
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if os.Getenv(urlVariable) != "" {
			return errors.New("the link is for the home's owner, and " + urlVariable + " makes you a user; log in to the console with the name and token in it")
		}
		cfg, err := a.ensureStack(cmd.Context())
		if err != nil {
			return err
		}
		link, expiry, err := monitor.ConsoleLink(cfg)
		if err != nil {
			return err
		}
		if !a.json {
			defer a.note("this link logs you in as the owner, once, until %s", expiry.Format(time.TimeOnly))
		}
		return a.report(map[string]any{"url": link, "expires_at": expiry.UTC()}, "%s", link)
	}
	return cmd
}
