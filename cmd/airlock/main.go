// Command airlock runs the shell commands of AI agents in sandboxes, and lets
// people review what they changed. This package holds flags and wiring only.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/airlock/airlock/internal/caller"
	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/internal/wirejson"
	"github.com/airlock/airlock/producer/client"
)

// version is set by the release build; otherwise the module's version is used.
var version string

// app is what every command shares.
type app struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	json           bool
	configFile     string
	// noStart keeps a command from starting the stack.
	noStart bool
	// from and offer are set when the stack runs a command that another process has handed to it.
	from  *caller.Process
	offer *offer
}

// print writes v as one line of JSON.
func (a *app) print(v any) error {
	line, err := wirejson.Marshal(v)
	if err != nil {
		return err
	}
	_, err = a.stdout.Write(append(line, '\n'))
	return err
}

// say writes a line of data for people.
func (a *app) say(format string, args ...any) {
	_, _ = fmt.Fprintf(a.stdout, format+"\n", args...)
}

// report prints v with --json, and otherwise the formatted line.
func (a *app) report(v any, format string, args ...any) error {
	if a.json {
		return a.print(v)
	}
	a.say(format, args...)
	return nil
}

// note writes Airlock's own words, which never mix with data.
func (a *app) note(format string, args ...any) {
	_, _ = fmt.Fprintf(a.stderr, "airlock: "+format+"\n", args...)
}

// exitError ends the process with a chosen code. With a nil err it is silent.
type exitError struct {
	code int
	err  error
}

func (e *exitError) Error() string {
	if e.err == nil {
		return fmt.Sprintf("exit status %d", e.code)
	}
	return e.err.Error()
}

func (e *exitError) Unwrap() error { return e.err }

// exitWith ends the process with a code, and says nothing.
func exitWith(code int) error {
	if code == 0 {
		return nil
	}
	return &exitError{code: code}
}

func newRoot(a *app) *cobra.Command {
	root := emptyRoot(a)
	addCommands(root, a)
	explainArguments(root)
	return root
}

func emptyRoot(a *app) *cobra.Command {
	root := parent("airlock", "Run an agent's commands in a sandbox, and approve what they changed")
	root.Example = `  airlock run -- ls
  airlock run --reason "clean up" -- rm -rf old_project
  airlock review`
	root.SilenceUsage, root.SilenceErrors = true, true
	root.PersistentFlags().BoolVar(&a.json, "json", false, "print only JSON on standard output")
	root.PersistentFlags().StringVar(&a.configFile, "config", a.from.Getenv("AIRLOCK_CONFIG"), "configuration `file` (default: the home's)")
	wantVersion := root.Flags().BoolP("version", "v", false, "print the version") // cobra's own ignores --json
	root.RunE = func(cmd *cobra.Command, args []string) error {
		if !*wantVersion {
			return listCommands(cmd, args)
		}
		return a.report(map[string]string{"version": releaseVersion()}, "airlock version %s", releaseVersion())
	}
	root.SetFlagErrorFunc(pointToHelp)
	return root
}

func releaseVersion() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

func main() {
	a := &app{stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	code := a.execute(ctx, newRoot(a))
	stop()
	os.Exit(code)
}

func (a *app) execute(ctx context.Context, root *cobra.Command) (exitCode int) {
	cmd, err := root.ExecuteContextC(client.WithTraceparent(ctx, a.from.Getenv("TRACEPARENT")))
	if err == nil {
		return 0
	}
	exit := &exitError{code: 1, err: err}
	if cmd.Name() == "run" {
		exit.code = 125 // any other code could be the command's own
	}
	errors.As(err, &exit)
	if exit.err != nil {
		a.note("%s", text.Block(exit.err.Error()))
	}
	return exit.code
}
