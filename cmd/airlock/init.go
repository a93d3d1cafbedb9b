package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/airlock/airlock/integration"
	"github.com/airlock/airlock/internal/node"
	"github.com/airlock/airlock/internal/text"
)

// installation is what init did.
type installation struct {
	Settings        string               `json:"settings"`
	SettingsChanged bool                 `json:"settings_changed"`
	Changes         []integration.Change `json:"changes"`
	Agent           string               `json:"agent,omitempty"`
	Policy          node.PolicyOutcome   `json:"policy"`
	SelfTest        string               `json:"self_test,omitempty"`
	// Tested is the version of the agent that the self-test ran, if it could.
	Tested string `json:"tested,omitempty"`
}

func newInitCommand(a *app) *cobra.Command {
	var h integration.Hook
	var project, remove, alone bool
	cmd := command("init "+strings.Join(integration.Kinds(), "|"), "Send a coding agent's commands and edits through Airlock",
		"airlock init claude-code", "airlock init codex --alone --wait 90s", "airlock init opencode --project --remove")
	cmd.Args = cobra.ArbitraryArgs
	cmd.Long = `Give the coding agent the coding preset unless it has a policy, test the guard
with a harmless command, and add it to the agent's settings. Your own settings
and rules are kept. Running this again is safe, and brings a guard up to date.`
	cmd.ValidArgs = integration.Kinds()
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		here, err := os.Getwd()
		if err := cmp.Or(a.completeHook(&h, args), err); err != nil {
			return err
		}
		root, scope := integration.ProjectRoot(here), ""
		if project {
			scope = root
		}
		g, err := integration.NewGuard(h, scope)
		if err != nil {
			return err
		}
		if remove {
			return a.uninstall(cmd.Context(), g)
		}
		done, err := a.install(cmd.Context(), g, root, alone)
		if err != nil {
			return err
		}
		return render(a, done, func(done installation) { a.sayInstallation(g, done, alone) })
	}
	hookFlags(cmd, &h)
	cmd.Flags().BoolVar(&project, "project", false, "change the current project's settings instead of the user's")
	cmd.Flags().BoolVar(&alone, "alone", false, "let one person decide critical jobs, by a second step")
	cmd.Flags().BoolVar(&remove, "remove", false, "take the guard out, and restore the agent's settings")
	cmd.MarkFlagsMutuallyExclusive("alone", "remove")
	return cmd
}

// install writes the settings last: a guard that does not work would block every command.
func (a *app) install(ctx context.Context, g integration.Guard, root string, alone bool) (done installation, err error) {
	done = installation{Settings: g.Settings(), Policy: node.PolicyKept}
	if err := g.Validate(ctx); err != nil {
		return done, err
	}
	anywhere, protected := false, false
	switch {
	case os.Getenv(urlVariable) == "":
		done.Agent = cmp.Or(g.Agent, g.Kind)
		err = a.asOperator(ctx, func(n *node.Node) error {
			p, outcome, err := n.EnsurePolicy(ctx, done.Agent, integration.PolicyPaths(g), alone)
			done.Policy = outcome
			if err == nil {
				home, _ := os.UserHomeDir() // without one, no glob under ~ matches
				anywhere, protected = p.Sandbox.Filesystem.AnyWorkspace, p.Protected(home, root, g.Program)
			}
			return err
		})
	case alone:
		err = errors.New("--alone changes the policy, which only the operator can, and " + urlVariable + " makes you a user")
	}
	if err != nil {
		return done, err
	}
	if g.Exposed(root) && !protected {
		a.note("warning: %s lies within this project, where a command could replace it; list it under protected in the policy, or install it elsewhere and run init again", text.Line(g.Program))
	}
	if anywhere {
		if root, err = os.MkdirTemp("", "airlock-self-test-"); err != nil {
			return done, err
		}
		defer func() { _ = os.RemoveAll(root) }()
	}
	if done.Tested, err = g.SelfTest(ctx, root); err != nil {
		return done, fmt.Errorf("the self-test in %s failed, so %s was left as it is: %w\nRun this in a project that the agent's policy allows, or see 'airlock doctor'", root, done.Settings, err)
	}
	done.Changes, err = g.Install(ctx)
	done.SelfTest, done.SettingsChanged = "passed", len(done.Changes) > 0
	return done, err
}

func (a *app) sayInstallation(g integration.Guard, done installation, alone bool) {
	switch done.Policy {
	case node.PolicyInstalled:
		a.say("Installed the coding preset for the agent %s; see 'airlock policy show %[1]s'.", done.Agent)
	case node.PolicyKept:
		a.say("Kept the agent's policy.")
	}
	if alone && done.Policy != node.PolicyKept {
		a.say("One person now decides the critical jobs of %s, by approving and then confirming.", done.Agent)
	}
	if done.Tested != "" {
		a.say("The self-test passed: %s (%s) ran a command in a sandbox.", g.Kind, text.Line(done.Tested))
	} else {
		a.say("The self-test passed, but without %s, which is not on the PATH or does not start. Once it does, run this again.", g.Kind)
	}
	for _, change := range done.Changes {
		a.say("Wrote to %s: %s.", text.Line(change.File), change.What)
	}
	if done.SettingsChanged {
		a.say("Restart %s. The same command with --remove restores its settings.", g.Kind)
	} else {
		a.say("The guard in %s is up to date.", text.Line(done.Settings))
	}
	a.say("Decide on held jobs with 'airlock review'.")
}

func (a *app) uninstall(ctx context.Context, g integration.Guard) error {
	changes, err := g.Remove(ctx)
	if err != nil {
		return err
	}
	if a.json {
		return a.print(installation{Settings: g.Settings(), SettingsChanged: len(changes) > 0, Changes: changes, Policy: node.PolicyKept})
	}
	for _, change := range changes {
		a.say("Restored %s.", text.Line(change.File))
	}
	if len(changes) == 0 {
		a.say("There is no guard in %s.", text.Line(g.Settings()))
	} else {
		a.say("Restart %s; it then runs unguarded. Its policy and its jobs are kept.", g.Kind)
	}
	return nil
}

// checkGuards gives doctor a check for each coding agent's guard.
func (a *app) checkGuards(ctx context.Context) (checks []check) {
	var h integration.Hook
	here, err := os.Getwd()
	if err := cmp.Or(err, a.locateHook(&h)); err != nil {
		return []check{{"agents", checkWarn, err.Error()}}
	}
	for _, found := range integration.CheckGuards(ctx, h, integration.ProjectRoot(here)) {
		status := checkWarn
		if found.Guarded {
			status = checkOK
		} else if found.Broken {
			status = checkFail
		}
		checks = append(checks, check{found.Kind, status, found.Detail})
	}
	return checks
}
