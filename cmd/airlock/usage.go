package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
)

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

// topics are the sections of the main help, in the order in which a newcomer needs them.
var topics = []struct{ title, commands string }{
	{"Run commands:", "run push pull workspace init mcp hook"},
	{"Review:", "review console pending approve reject grants undo rewind"},
	{"Follow jobs:", "jobs show wait logs diff fetch cancel watch attach forward"},
	{"Policies and the record:", "policy user image drill audit"},
	{"The classifier:", "classify eval model"},
	{"This machine:", "up down status setup doctor"},
	{"Many machines:", "deploy producer worker monitor workers dead"},
}

// groupCommands puts the root's commands under their topics.
func groupCommands(root *cobra.Command) {
	for _, topic := range topics {
		root.AddGroup(&cobra.Group{ID: topic.title, Title: topic.title})
		for _, cmd := range root.Commands() {
			if slices.Contains(strings.Fields(topic.commands), cmd.Name()) {
				cmd.GroupID = topic.title
			}
		}
	}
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

func refuseNegativeTimes(cmd *cobra.Command, _ []string) error {
	for _, name := range []string{"wait", "timeout"} {
		if d, err := cmd.Flags().GetDuration(name); err == nil && d < 0 {
			return cmd.FlagErrorFunc()(cmd, fmt.Errorf("--%s is %s, and cannot be negative", name, d))
		}
	}
	return nil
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
