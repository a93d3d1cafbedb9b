package main

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/server"
)

// command describes a command. Its use also says how many arguments it takes, as in "fetch ID PATH", "backup [NAME]" or "reject ID...".
func command(use, short string, examples ...string) *cobra.Command {
	_, operands, _ := strings.Cut(use, " ")
	most := len(strings.Fields(operands))
	fewest := most - strings.Count(" "+operands, " [")
	if strings.Contains(operands, "...") {
		most = math.MaxInt
	}
	return &cobra.Command{Use: use, Short: short, Args: takes(fewest, most), Example: "  " + strings.Join(examples, "\n  ")}
}

// parent makes a command that only holds others. A mistyped one is an error,
// not a help page. Its examples are the first of each child's.
func parent(use, short string, children ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Args: knownCommand, RunE: listCommands, SuggestionsMinimumDistance: 2}
	var examples []string
	for _, child := range children {
		first, _, _ := strings.Cut(child.Example, "\n")
		examples = append(examples, first)
	}
	cmd.Example = strings.Join(examples, "\n")
	cmd.AddCommand(children...)
	return cmd
}

// addCommands fills the sections of the main help, in the order in which a newcomer needs them.
func addCommands(root *cobra.Command, a *app) {
	topic := func(title string, commands ...func(*app) *cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title})
		for _, build := range commands {
			cmd := build(a)
			cmd.GroupID = title
			root.AddCommand(cmd)
		}
	}
	topic("Run commands:", newRunCommand, newPushCommand, newPullCommand, newWorkspaceCommand, newInitCommand, newMCPCommand, newHookCommand)
	topic("Review:", newReviewCommand, newConsoleCommand, newPendingCommand, newApproveCommand, newRejectCommand,
		newGrantsCommand, newUndoCommand, newRewindCommand)
	topic("Follow jobs:", newJobsCommand, newShowCommand, newWaitCommand, newLogsCommand, newDiffCommand, newFetchCommand,
		newCancelCommand, newWatchCommand, newAttachCommand, newForwardCommand)
	topic("Policies and the record:", newPolicyCommand, newUserCommand, newImageCommand, newDrillCommand, newAuditCommand)
	topic("The classifier:", newClassifyCommand, newEvalCommand, newModelCommand)
	topic("This machine:", newUpCommand, newDownCommand, newStatusCommand, newSetupCommand, newDoctorCommand)
	topic("Many machines:", newDeployCommand, newWorkersCommand, newDeadCommand,
		roleCommand(server.Producer, "Take, classify and queue requests"),
		roleCommand(server.Worker, "Run jobs in sandboxes, and apply approved changes"),
		roleCommand(server.Monitor, "Check runs for harm, keep the gate and write the audit"))
}

func knownCommand(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
		return fmt.Errorf("there is no command %.40q (did you mean %s?)", args[0], strings.Join(near, " or "))
	}
	return fmt.Errorf("there is no command %.40q", args[0])
}

func listCommands(cmd *cobra.Command, _ []string) error {
	if asJSON, _ := cmd.Flags().GetBool("json"); asJSON { // the root gives every command that flag
		return pointToHelp(cmd, errors.New("name a command"))
	}
	return cmd.Help()
}

// takes checks the number of arguments, and names what is missing.
func takes(fewest, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < fewest || len(args) > most {
			return errors.New("usage: " + cmd.UseLine())
		}
		return nil
	}
}

// durationFlag takes the durations that policies and requests do.
type durationFlag time.Duration

func (d *durationFlag) Type() string { return "duration" }

func (d *durationFlag) String() string {
	if *d == 0 {
		return "" // so that help shows no default
	}
	return time.Duration(*d).String()
}

func (d *durationFlag) Set(value string) error {
	if strings.HasPrefix(value, "-") {
		return errors.New("it cannot be negative")
	}
	parsed, err := text.ParseDuration(value)
	*d = durationFlag(parsed)
	return err
}

func pointToHelp(cmd *cobra.Command, err error) error {
	return fmt.Errorf("%w; see '%s --help'", err, cmd.CommandPath())
}

// explainArguments gives a next step to each refusal of arguments, by cmd and the commands beneath it.
func explainArguments(cmd *cobra.Command) {
	if check := cmd.Args; check != nil {
		cmd.Args = func(cmd *cobra.Command, args []string) error {
			if err := check(cmd, args); err != nil {
				return pointToHelp(cmd, err)
			}
			return nil
		}
	}
	for _, child := range cmd.Commands() {
		explainArguments(child)
	}
}
