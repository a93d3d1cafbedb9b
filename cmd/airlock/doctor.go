package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"runtime"
	"slices"

	"github.com/spf13/cobra"

	"github.com/airlock/airlock/internal/config"
	"github.com/airlock/airlock/internal/daemon"
	"github.com/airlock/airlock/internal/disk"
	"github.com/airlock/airlock/internal/lane"
	"github.com/airlock/airlock/internal/node"
	"github.com/airlock/airlock/internal/runtimes"
	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/worker"
)

// check is one line of the doctor's report. Unless it is ok, Detail names the next step.
type check struct {
	Name   string      `json:"name"`
	Status checkStatus `json:"status"`
	Detail string      `json:"detail"`
}

type checkStatus string

const (
	checkOK   checkStatus = "ok"
	checkWarn checkStatus = "warn" // Airlock runs, but cannot enforce something
	checkFail checkStatus = "fail" // some jobs, or all, cannot run
)

func newDoctorCommand(a *app) *cobra.Command {
	cmd := command("doctor", "Say what this host can and cannot enforce",
		"airlock doctor", `airlock doctor --json | jq 'select(.status != "ok")'`)
	cmd.Long = `Check the runtimes, write to the disk and the stack, ask its workers about both
sandboxes or else try them here, and check the guards of the coding agents.
Nothing is installed. The exit code is 1 if a check fails; a warning is
something that Airlock can run without.`
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		failed := 0
		for _, c := range a.diagnose(cmd.Context()) {
			if c.Status == checkFail {
				failed++
			}
			if err := a.report(c, "%-5s %-15s %s", c.Status, c.Name, text.Line(c.Detail)); err != nil {
				return err
			}
		}
		if failed > 0 {
			return fmt.Errorf("%s failed", text.Count(int64(failed), "check"))
		}
		return nil
	}
	return cmd
}

func (a *app) diagnose(ctx context.Context) []check {
	cfg, err := config.Load(a.configFile)
	if err != nil {
		return []check{{"configuration", checkFail, err.Error()}}
	}
	if err := runtimes.CheckForStack(cfg); err != nil {
		return []check{{"system", checkFail, err.Error()}}
	}
	checks := []check{{"system", checkOK, fmt.Sprintf("%s/%s, as user %d", runtime.GOOS, runtime.GOARCH, os.Geteuid())}}
	for _, name := range runtimes.All() {
		checks = append(checks, checkRuntime(cfg, name))
	}
	stack, lanes := checkStack(ctx, cfg)
	checks = append(checks, checkDisk(cfg), stack)
	if lanes == nil {
		lanes = probeSandboxes(ctx, cfg)
	}
	return slices.Concat(checks, lanes, a.checkGuards(ctx))
}

// checkDisk writes to each of Airlock's directories that exists.
func checkDisk(cfg *config.Config) check {
	found := check{"disk", checkOK, "nothing is stored yet"}
	for _, dir := range []string{cfg.Worker.RunDir, cfg.Worker.DataDir, cfg.Home} {
		if _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err := disk.Check(dir); err != nil {
			return check{"disk", checkFail, err.Error() + "; no job runs until there is space to write"}
		}
		if space := disk.Of(dir); space.Room() < 0 {
			found = check{"disk", checkWarn, fmt.Sprintf("%s has %s; free some, or jobs that write will fail", dir, space)}
		} else if found.Status == checkOK {
			found.Detail = space.String()
		}
	}
	return found
}

// checkRuntime also fills in the runtime's path, for the probes.
func checkRuntime(cfg *config.Config, name runtimes.Name) check {
	if key := string(name) + ".url"; cfg.Chosen(key) {
		return check{string(name), checkOK, "not needed: " + key + " names a server"}
	}
	path := name.Field(&cfg.Runtimes)
	if *path == "" {
		*path = runtimes.Find(name)
	}
	if *path == "" {
		return check{string(name), checkFail, "not set up; run 'airlock setup'"}
	}
	if _, err := os.Stat(*path); err != nil {
		return check{string(name), checkFail, fmt.Sprintf("%v; correct runtimes.%s or remove it", err, name)}
	}
	return check{string(name), checkOK, *path}
}

// checkStack writes to NATS and Redis, and asks the running workers about their lanes.
func checkStack(ctx context.Context, cfg *config.Config) (stack check, lanes []check) {
	stack = check{"stack", checkOK, "running in " + cfg.Home}
	switch status, err := queryStack(ctx, cfg.Home, statusTimeout); {
	case cfg.Chosen("nats.url"):
		stack.Detail = "NATS and Redis take writes"
	case errors.Is(err, daemon.ErrNotRunning):
		return check{"stack", checkOK, "not running in " + cfg.Home}, nil
	case err != nil:
		return check{"stack", checkFail, err.Error()}, nil
	case status.Version != releaseVersion():
		stack.Status = checkWarn
		stack.Detail = fmt.Sprintf("runs version %s, and this is %s; restart it with 'airlock down' and 'airlock up'", status.Version, releaseVersion())
	}
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	n, err := node.Connect(ctx, cfg, slog.New(slog.DiscardHandler))
	if err == nil {
		defer n.Close()
		lanes, err = askWorkers(ctx, n), errors.Join(n.Registry.TryWrite(ctx), n.Queue.TryWrite(ctx))
	}
	if err != nil && stack.Status == checkOK {
		stack = check{"stack", checkFail, err.Error() + "; check that the server runs and that its disk has space"}
	}
	return stack, lanes
}

func checkLane(name, unenforced string, err error) check {
	name += " lane"
	switch {
	case err != nil:
		return check{name, checkFail, err.Error()}
	case unenforced != "":
		return check{name, checkWarn, "runs jobs, but cannot enforce: " + unenforced}
	default:
		return check{name, checkOK, "runs jobs and enforces every limit"}
	}
}

// askWorkers returns what the running workers found when they started. Their cgroups, mounts and
// profiles are not this process's, so a trial here would tell nothing of them.
func askWorkers(ctx context.Context, n *node.Node) (checks []check) {
	for _, w := range liveWorkers(ctx, n) {
		for _, name := range []string{string(lane.Namespace), string(lane.GVisor)} {
			var problem error
			if !slices.Contains(w.Lanes, name) {
				problem = errors.New(w.LaneProblem)
			}
			c := checkLane(name, w.Unenforced[name], problem)
			c.Detail += " (worker " + w.Id + ")"
			checks = append(checks, c)
		}
	}
	return checks
}

// probeSandboxes tries each lane as a stack would. A path in cfg.Runtimes is empty if that runtime is not set up.
func probeSandboxes(ctx context.Context, cfg *config.Config) (checks []check) {
	if err := daemon.EnterScope(ctx); err != nil {
		checks = append(checks, check{"cgroup", checkWarn, err.Error()})
	}
	worker.Probe(ctx, cfg, func(name, unenforced string, err error) { checks = append(checks, checkLane(name, unenforced, err)) })
	return checks
}
