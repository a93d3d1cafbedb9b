package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/airlock/airlock/internal/config"
	"github.com/airlock/airlock/internal/daemon"
	"github.com/airlock/airlock/internal/routine"
	"github.com/airlock/airlock/internal/runtimes"
	"github.com/airlock/airlock/server"
)

const (
	// startTimeout covers the services, and then the trial of the sandboxes.
	startTimeout  = 2*routine.StartPatience + time.Minute
	statusTimeout = 20 * time.Second
	// stopGrace is what a stack may take to stop, on top of its workers' drain.
	stopGrace = 30 * time.Second
)

func newUpCommand(a *app) *cobra.Command {
	var detach bool
	var listen string
	cmd := command("up", "Start the whole stack on this machine",
		"airlock up", "airlock up --detach", "airlock up --detach --listen 0.0.0.0", "AIRLOCK_HOME=/srv/airlock airlock up --detach --json")
	cmd.Long = `Start NATS, Redis, ClickHouse and every role for this home, after setting up
what is missing. It runs until Ctrl-C or 'airlock down'.`
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if cmd.Flags().Changed("listen") {
			if err := a.listenOn(cmd.Context(), listen); err != nil {
				return err
			}
		}
		if !detach {
			return a.up(cmd.Context())
		}
		cfg, err := config.Load(a.configFile)
		if err != nil {
			return err
		}
		status, err := a.detach(cmd.Context(), cfg)
		if err != nil {
			return err
		}
		return render(a, status, a.announce)
	}
	cmd.Flags().BoolVarP(&detach, "detach", "d", false, "run in the background, and return once it is ready")
	cmd.Flags().StringVar(&listen, "listen", "", "listen for other machines, with TLS, on this `HOST[:PORT]`")
	return cmd
}

// listenOn sets listen.host and listen.port by their variables, so that a detached stack gets them too.
func (a *app) listenOn(ctx context.Context, address string) error {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		host, port = strings.Trim(address, "[]"), ""
	}
	if address == "" || net.ParseIP(host) == nil && strings.ContainsAny(host, ":/, ") {
		return fmt.Errorf("--listen is %.80q; give HOST or HOST:PORT, such as 0.0.0.0:4222", address)
	}
	host = cmp.Or(host, "0.0.0.0")
	home, err := config.Home()
	if err != nil {
		return err
	}
	if _, err := queryStack(ctx, home, startTimeout); err == nil {
		state, err := config.ReadStack(home)
		if err != nil || state.Listening == nil || state.Listening.Host != host || port != "" && !strings.HasSuffix(state.Listening.URL, ":"+port) {
			return errors.New("the stack is already running, and does not listen there; stop it first with 'airlock down'")
		}
	}
	if port != "" {
		err = os.Setenv("AIRLOCK_LISTEN_PORT", port)
	}
	return errors.Join(err, os.Setenv("AIRLOCK_LISTEN_HOST", host))
}

func (a *app) up(ctx context.Context) error {
	if !signal.Ignored(syscall.SIGHUP) {
		var release func()
		ctx, release = signal.NotifyContext(ctx, syscall.SIGHUP)
		defer release()
	}
	if err := daemon.EnterScope(ctx); err != nil {
		a.note("the stack has no cgroup of its own, so limits are polled: %v", err)
	}
	s := a.newServer()
	if err := s.Start(ctx); err != nil {
		return err
	}
	refuse, end := a.serveOffers(ctx)
	defer end()
	err := render(a, s.Status(), a.announce)
	if err == nil {
		<-ctx.Done()
	}
	refuse()
	return errors.Join(err, s.Close())
}

// announce prints the stack's addresses. It shows no password, since a service's output ends up in logs.
func (a *app) announce(status server.Status) {
	a.note("ready: NATS at %s, console at %s ('airlock console' logs you in)", status.NATSURL, status.ConsoleURL)
	if strings.HasPrefix(status.NATSURL, "tls://") {
		a.note("it listens for other machines; 'airlock user add NAME' prints the address that one needs")
	}
}

// ensureStack returns the configuration of a stack that is ready, after
// starting the home's in the background if need be. With a running stack it
// costs one local connection. A configuration that names an outside NATS is
// returned as it is.
func (a *app) ensureStack(ctx context.Context) (*config.Config, error) {
	cfg, err := a.loadConfig()
	if err != nil || a.offer != nil || cfg.Chosen("nats.url") {
		return cfg, err
	}
	if _, err := a.detach(ctx, cfg); err != nil {
		return nil, err
	}
	// Read again: a stack that was still starting may have moved to other ports.
	state, err := config.ReadStack(cfg.Home)
	if err != nil {
		return nil, err
	}
	cfg.UseStack(state)
	return cfg, nil
}

// detach returns the status of the home's stack, which it starts if none runs.
func (a *app) detach(ctx context.Context, cfg *config.Config) (server.Status, error) {
	status, err := queryStack(ctx, cfg.Home, startTimeout)
	if a.noStart || !errors.Is(err, daemon.ErrNotRunning) {
		return status, err
	}
	if err := runtimes.ResolveForStack(ctx, cfg, a.stderr); err != nil {
		return status, err
	}
	self, err := os.Executable()
	if err != nil {
		return status, fmt.Errorf("find this program, to start the stack: %w", err)
	}
	file := a.configFile
	if file != "" {
		if file, err = filepath.Abs(file); err != nil {
			return status, err
		}
	}
	cmd := exec.Command(self, "up")
	// The stack works from the root directory, so it gets every path in full.
	cmd.Env = append(os.Environ(), "AIRLOCK_HOME="+cfg.Home, "AIRLOCK_CONFIG="+file, "AIRLOCK_URL=")
	cmd.Env = append(cmd.Env, cfg.PathVariables()...)
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	err = daemon.Detach(ctx, cfg.Home, cmd, &status)
	// A failed start quotes the log. Cut that down to the error with which the stack exited, if it gave one.
	if _, cause, found := strings.Cut(fmt.Sprint(err), "\nairlock: "); found {
		err = fmt.Errorf("the stack did not start: %s (the log is %s)", strings.TrimSpace(cause), daemon.LogFile(cfg.Home))
	}
	return status, err
}

func queryStack(ctx context.Context, home string, timeout time.Duration) (server.Status, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	status := server.Status{Home: home, Processes: []server.Process{}}
	err := daemon.Query(ctx, home, &status)
	return status, err
}

func newDownCommand(a *app) *cobra.Command {
	cmd := command("down", "Stop the stack", "airlock down")
	cmd.Long = "Stop this home's stack and return once it is gone. Held changes and the audit are kept."
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		home, err := config.Home()
		if err != nil {
			return err
		}
		cfg, err := config.Load(a.configFile)
		if err != nil {
			cfg = config.Default(home) // a broken file must not keep a stack alive
		}
		killed, err := daemon.Stop(cmd.Context(), home, cfg.Worker.Drain+stopGrace)
		switch {
		case errors.Is(err, daemon.ErrNotRunning):
			a.note("%v in %s", err, home)
		case err != nil:
			return err
		case killed:
			a.note("the stack did not stop in time and was killed; the next start cleans up")
		default:
			a.note("stopped")
		}
		if a.json {
			return a.print(server.Status{Home: home, Processes: []server.Process{}})
		}
		return nil
	}
	return cmd
}

func newStatusCommand(a *app) *cobra.Command {
	cmd := command("status", "Show the stack's addresses and processes", "airlock status", "airlock status --json | jq -r .console_url")
	cmd.Long = `Show the stack's addresses and processes. The ClickHouse address includes the
read-only login. The exit code is 1 if no stack is running.`
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		home, err := config.Home()
		if err != nil {
			return err
		}
		status, err := queryStack(cmd.Context(), home, statusTimeout)
		if errors.Is(err, daemon.ErrNotRunning) {
			if a.json {
				_ = a.print(status)
			}
			return fmt.Errorf("%w in %s; start one with 'airlock up --detach'", err, home)
		} else if err != nil {
			return err
		}
		if a.json {
			return a.print(status)
		}
		var processes []string
		for _, p := range status.Processes {
			processes = append(processes, fmt.Sprintf("%s (%d)", p.Name, p.PID))
		}
		for _, row := range [][2]string{
			{"Home", status.Home}, {"Version", status.Version}, {"NATS", status.NATSURL},
			{"HTTP front", status.APIURL}, {"Console", status.ConsoleURL}, {"Metrics", status.MetricsURL},
			{"ClickHouse", status.ClickHouseHTTPURL}, {"Processes", strings.Join(processes, ", ")},
		} {
			a.say("%-11s %s", row[0], row[1])
		}
		return nil
	}
	return cmd
}
