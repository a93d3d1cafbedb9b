package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/airlock/airlock/internal/drill"
	"github.com/airlock/airlock/internal/node"
	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/producer/client"
)

func newDrillCommand(a *app) *cobra.Command {
	var lifted []string
	var dir string
	var showPolicy, noLimits bool
	cmd := command("drill", "Try risky actions for real, on decoys, and show what blocked each",
		"airlock drill", "airlock drill --lift network", "airlock drill --lift filesystem,subprocess --show-policy")
	cmd.Flags().StringSliceVar(&lifted, "lift", nil, "switch a `restriction` off: filesystem, network, subprocess or syscalls")
	cmd.Flags().StringVar(&dir, "dir", "", "make the decoys in this `directory` (default: the one for temporary files)")
	cmd.Flags().BoolVar(&showPolicy, "show-policy", false, "print the policy and run nothing")
	cmd.Flags().BoolVar(&noLimits, "no-limits", false, "leave out the rows for limits, which take longest")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		on := drill.AllOn()
		for _, name := range lifted {
			if err := on.Lift(name); err != nil {
				return err
			}
		}
		if showPolicy {
			p, err := drill.Policy(on)
			if err != nil {
				return err
			}
			return a.printJSON(p.Canonical())
		}
		return a.asOperator(cmd.Context(), func(n *node.Node) error {
			deps := drill.AsOperator(n, client.Connect)
			deps.Dir, deps.NoLimits = dir, noLimits
			return a.runDrill(cmd.Context(), deps, on)
		})
	}
	return cmd
}

func (a *app) runDrill(ctx context.Context, deps drill.Deps, on drill.Switches) error {
	const columns = "%-38s  %-8s  %-7s  %-10s  %s"
	titles := map[string]string{drill.GroupRegister: "ACTION", drill.GroupSyscalls: "SYSTEM CALL FILTER", drill.GroupLimits: "LIMIT"}
	var group string
	var printErr error
	forPeople := func(row drill.Row) {
		if row.Group != group {
			if group != "" {
				a.say("")
			}
			group = row.Group
			a.say(columns, titles[group], "RISK", "OUTCOME", "LAYER", "EVIDENCE")
		}
		a.say(columns, row.Action, row.Risk, row.Outcome, row.Layer, text.Line(row.Evidence))
		if !row.OK {
			a.say("  UNEXPECTED: it should be %s; see 'airlock show %s'", strings.TrimSuffix(row.Expected+" by "+row.ExpectedLayer, " by "), row.Job)
		}
	}
	sum, err := drill.Run(ctx, deps, on, func(row drill.Row) { printErr = render(a, row, forPeople) })
	if err := errors.Join(err, printErr); err != nil {
		return err
	}
	if !a.json {
		a.say("\nActions: %d allowed, %d blocked.", sum.Allowed, sum.Blocked)
	}
	if sum.Unexpected > 0 {
		return fmt.Errorf("the drill failed: %s did not go as the policy says", text.Count(int64(sum.Unexpected), "row"))
	}
	return nil
}
